// A session: a hosted agent's conversation, or where a client has been and what it has run.

import { act, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { href } from "../route.js";
import { actions, button, facts, header, loaded, section, status, tabs, time, timeline } from "../ui.js";
import { projectLink, sessionLink, sessionName, sessionState, workspaceTag } from "../world.js";
import { activityRows, isLive, stopButton } from "./activities.js";
import { conversation } from "./conversation.js";

async function close(session) {
  if (await confirmLoss(sessionName(session), t("session.closeWarning"), t("session.close"))) {
    await act("session.close", { sessionId: session.id });
  }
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
        ? h(".card.flush", activityRows(activities))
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
        actions(worker ? stopButton(worker) : canClose && button(t("session.close"), () => close(session))),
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
