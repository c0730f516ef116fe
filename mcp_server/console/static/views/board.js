// A project's tasks, in a column for each status.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, form, submitButton } from "../forms.js";
import { label, t } from "../i18n.js";
import { list, query } from "../live.js";
import { go, href } from "../route.js";
import { button, empty, focusOn, loaded, moreButton, pill, status, steadyList } from "../ui.js";
import { workspaceTag } from "../world.js";
import { backlogButton, doButton, sendUnlessBlank } from "./doing.js";
import { completionLine } from "./home.js";
import { stagePill } from "./runs.js";

const STEPS = ["todo", "in_progress", "in_review", "testing", "done"];
const ASIDE = ["blocked", "cancelled"];
const SHELVES = ["current", "archived", "deleted"];

/** It names the status and version on the screen, so a move that someone else has made first is refused. */
export const advance = (task, to, note) =>
  act("task.advance", {
    taskId: task.id,
    expectedStatus: task.status,
    expectedVersion: task.version,
    to,
    note,
  });

export const priority = (task) => pill(`P${task.priority}`, ["bad", "warn"][task.priority]);

function card(task) {
  const [to] = task.next;
  // Moving a task by hand takes it from its run, which is too much for one press on a card.
  const isInARun = task.run && !["done", "released"].includes(task.run.stage);
  const canMove = !isInARun && !task.deleted && !["done", "cancelled"].includes(task.status);
  const move = async () => {
    await advance(task, to);
    requestAnimationFrame(() => focusOn(`.task:not([inert]) a[href="${href("task", task.id)}"]`));
  };
  const name = t("tasks.moveOne", { title: task.title, status: label("state", to) });
  return h(
    "li.card.task",
    { key: task.id, inert: task.isGone },
    h("a.item", { href: href("task", task.id) }, task.title),
    isInARun && task.run.stage !== "waiting" && stagePill(task.run),
    task.waitingFor?.length > 0 && pill(t("tasks.waitsFor", { n: task.waitingFor.length }), "warn"),
    task.workspace && workspaceTag(task.workspace.id),
    h(
      ".line.wraps",
      priority(task),
      h("span.grow.muted.clip", task.reviewRounds > 0 && t("tasks.sentBack", { n: task.reviewRounds })),
      doButton(task, { class: "small" }),
      canMove && button("→", move, { class: "small", "aria-label": name, title: name }),
    ),
  );
}

function column(projectId, shelf, state, count) {
  const source = list("task.list", "tasks", { projectId, shelf, status: state }, { most: 30 });
  return h(
    "section",
    { key: state, "aria-label": label("state", state) },
    h("h2.line", status(state), h("span.muted", count)),
    loaded(source, ({ tasks }) => [steadyList("ul", `tasks ${state}`, tasks, card), moreButton(source)]),
  );
}

export function board(project, shelf = "current") {
  const source = query("overview.board", { projectId: project.id, shelf });
  const name = `new task ${project.id}`;
  const create = async (title) => {
    const result = await act("task.create", { projectId: project.id, title });
    if (result && shelf !== "current") go("project", project.id, "tasks");
    return result;
  };
  const add = () => sendUnlessBlank(name, t("tasks.blank"), create);
  const shelfLink = (each) =>
    h(
      "a",
      { href: href("project", project.id, "tasks", each), "aria-current": each === shelf && "true" },
      label("shelf", each),
    );
  return [
    h(
      ".line.wraps",
      h(".completion", completionLine(project.completion)),
      h("nav.switch", SHELVES.map(shelfLink)),
      form(
        ".line",
        add,
        field("input", name, { placeholder: t("tasks.new"), "aria-label": t("tasks.new"), maxlength: 200 }),
        submitButton(t("tasks.add")),
      ),
      shelf === "current" && source.data?.counts.todo > 0 && backlogButton(project),
    ),
    loaded(source, ({ counts }) =>
      Object.keys(counts).length
        ? h(
            ".board",
            [...STEPS, ...ASIDE.filter((each) => counts[each])].map((each) =>
              column(project.id, shelf, each, counts[each] ?? 0),
            ),
          )
        : empty(t("tasks.noneHere"), shelf === "current" && t("tasks.noneHelp")),
    ),
  ];
}
