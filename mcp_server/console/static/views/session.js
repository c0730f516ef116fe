// A session: a hosted agent's conversation, or where a client has been and what it has run.

import { act, announce, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { SELDOM, query } from "../live.js";
import { go, href } from "../route.js";
import {
  actions,
  button,
  danger,
  facts,
  header,
  loaded,
  section,
  status,
  tabs,
  time,
  timeline,
} from "../ui.js";
import {
  projectLink,
  sessionLink,
  sessionName,
  sessionState,
  workspaceName,
  workspaceTag,
} from "../world.js";
import { activityRows, isLive, stopButton } from "./activities.js";
import { conversation } from "./conversation.js";
import { field, form, submitButton, typed } from "../forms.js";

async function close(session) {
  if (await confirmLoss(sessionName(session), t("session.closeWarning"), t("session.close"))) {
    await act("session.close", { sessionId: session.id });
  }
}

async function erase(session) {
  if (!(await confirmLoss(sessionName(session), t("agent.deleteWarning"), t("common.delete")))) return;
  const result = await act("agent.delete", { sessionId: session.id });
  if (!result) return;
  if (result.note) announce(t("knowledge.deleted"), result.note);
  go();
}

export function workspaceOptions(projectId) {
  const all = query("overview.worktrees", { projectId }, SELDOM).data?.workspaces ?? [];
  return all
    .filter((each) => each.availability === "available")
    .map((each) => h("option", { key: each.id, value: each.id }, workspaceName(each)));
}

function moving({ id: sessionId, projectId, workspaceId }) {
  const name = `move ${sessionId}`;
  return form(
    ".line",
    () => act("agent.move", { sessionId, workspaceId: typed(name) ?? workspaceId }),
    field(
      "select",
      name,
      { initial: workspaceId, "aria-label": t("agent.moveTo") },
      workspaceOptions(projectId),
    ),
    submitButton(t("agent.move"), "plain"),
  );
}

const binding = ({ id, createdAt, reason, workspaceId }) => ({
  key: id,
  at: createdAt,
  what: [label("run", reason), " ", workspaceTag(workspaceId)],
});

const record = ({ session, runs, activities }) =>
  h(
    ".body",
    { key: "record" },
    facts(
      [t("common.project"), projectLink(session.projectId, "sessions")],
      [t("common.kind"), label("kind", session.kind)],
      [t("session.task"), session.taskId && h("a", { href: href("task", session.taskId) }, session.taskId)],
      [t("session.parent"), sessionLink(session.parentSessionId)],
      [t("common.started"), time(session.createdAt)],
      ["ID", h("code", session.id)],
    ),
    section(
      t("nav.activities"),
      activities.length
        ? h(
            ".card.flush",
            activityRows("session", activities),
            activities.length >= 50 && h("p.more.muted", t("common.cut", { n: activities.length })),
          )
        : h("p.muted", t("session.noActivities")),
    ),
    section(t("session.bindings"), timeline(runs.map(binding).reverse())),
  );

export function sessionView(sessionId, tab) {
  return loaded(query("overview.session", { sessionId }), (data) => {
    const { session, runs, activities } = data;
    const worker = activities.find((each) => each.workerSessionId === sessionId && isLive(each));
    const canClose = !session.closedAt && !session.attached && ["client", "agent"].includes(session.kind);
    return [
      header(
        sessionName(session),
        status(sessionState(session)),
        workspaceTag(session.workspaceId),
        actions(
          session.agentState && !session.closedAt && moving(session),
          worker ? stopButton(worker) : canClose && button(t("session.close"), () => close(session)),
          session.agentState && !worker && button(t("common.delete"), () => erase(session), danger),
        ),
      ),
      session.agentState &&
        tabs([
          [href("session", sessionId), t("session.conversation"), !tab],
          [href("session", sessionId, "details"), t("session.details"), tab],
        ]),
      session.agentState && !tab ? conversation(sessionId, runs) : record(data),
    ];
  });
}
