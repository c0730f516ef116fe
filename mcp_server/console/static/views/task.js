// One task: what it asks for, where it is being worked on, its moves and its workflows.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, forget, labelled, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import {
  actions,
  button,
  facts,
  header,
  loaded,
  primary,
  section,
  status,
  time,
  timeline,
  toneOf,
} from "../ui.js";
import { overview, projectLink, sessionLink, workspaceTag } from "../world.js";
import { activityRows } from "./activities.js";
import { advance, priority } from "./board.js";
import { dependencies } from "./dependencies.js";
import { doButton } from "./doing.js";
import { editor } from "./editor.js";
import { runOfTask } from "./runs.js";
import { workflowTable } from "./workflow.js";

function taskEditor(task) {
  const fields = [
    { name: "title", title: t("common.title"), required: true },
    { name: "description", title: t("tasks.description"), rows: 6 },
    { name: "acceptance", title: t("tasks.acceptance"), rows: 3 },
    {
      name: "priority",
      title: t("tasks.priority"),
      options: [0, 1, 2, 3].map((n) => [n, `P${n}`]),
      parse: Number,
    },
  ];
  return editor(task, fields, (changes, was) => act("task.update", { taskId: task.id, ...changes, was }));
}

function moves(task) {
  const note = `note ${task.id}`;
  const move = (to) => async () =>
    (await advance(task, to, typed(note)?.trim() || undefined)) && forget(note);
  return h(
    ".stack.narrow",
    labelled(t("tasks.note"), field("input", note)),
    h(
      ".line.wraps",
      task.next.map((to, index) => button(label("state", to), move(to), index ? {} : primary)),
    ),
  );
}

const historyOf = (history) =>
  timeline(
    history.map((move) => ({
      key: `${move.at} ${move.toStatus}`,
      at: move.at,
      tone: toneOf(move.toStatus),
      what: `${label("state", move.fromStatus)} → ${label("state", move.toStatus)} · ${label("kind", move.actor)}`,
      detail: move.note,
    })),
  );

function details({ task, history }) {
  const edit = taskEditor(task);
  const shelve = (text, changes) => button(text, () => act("task.update", { taskId: task.id, ...changes }));
  const running = overview().activities.filter((each) => each.taskId === task.id);
  return [
    header(
      task.title,
      status(task.status),
      priority(task),
      task.deleted ? status("deleted") : task.archived && status("archived"),
      task.deleted
        ? actions(shelve(t("tasks.undelete"), { deleted: false }))
        : actions(
            doButton(task, primary),
            edit.opener,
            shelve(task.archived ? t("tasks.unarchive") : t("common.archive"), { archived: !task.archived }),
            shelve(t("common.delete"), { deleted: true }),
          ),
    ),
    h(
      ".body",
      facts(
        [t("common.project"), projectLink(task.projectId)],
        [t("common.session"), sessionLink(task.sessionId)],
        [t("common.workspace"), workspaceTag(task.workspace?.id)],
        [t("tasks.reviews"), task.reviewRounds > 0 && t("tasks.sentBack", { n: task.reviewRounds })],
        [t("common.updated"), time(task.updatedAt)],
      ),
      runOfTask(task.id),
      edit.form || [
        task.description && section(t("tasks.description"), h("p.text.narrow", task.description)),
        task.acceptance && section(t("tasks.acceptance"), h("p.text.narrow", task.acceptance)),
      ],
      !task.deleted && section(t("tasks.moveTo"), moves(task)),
      running.length > 0 && section(t("nav.activities"), h(".card.flush", activityRows("task", running))),
      dependencies(task.id),
      workflowTable({ taskId: task.id }),
      history.length > 0 && section(t("common.timeline"), historyOf(history)),
    ),
  ];
}

export const taskView = (taskId) => loaded(query("task.get", { taskId }), details);
