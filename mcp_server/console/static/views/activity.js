// One activity, with its live log.

import { act, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { field, form, sendDraft, submitButton } from "../forms.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { href } from "../route.js";
import { actions, button, facts, header, loaded, status, time } from "../ui.js";
import { sessionLink, workspaceTag } from "../world.js";
import { ending, isLive, ports, readiness, stopButton } from "./activities.js";
import { logPane } from "./log.js";

async function settle(activityId) {
  if (await confirmLoss(t("activities.settle"), t("activities.settleWarning"), t("activities.settle"))) {
    await act("activity.settle", { activityId });
  }
}

function inputLine(activityId) {
  const name = `input ${activityId}`;
  const write = (text) => act("activity.write", { activityId, text });
  return form(
    ".line",
    () => sendDraft(name, (text) => write(`${text}\n`)),
    field("input.grow.mono", name, {
      placeholder: t("activities.input"),
      "aria-label": t("activities.input"),
    }),
    submitButton(t("common.send")),
    button("Ctrl-C", () => write("\u0003")),
  );
}

function details({ activity, pitfall }) {
  const { id, name, state, command, note, pid, parentActivityId, trackingCoverage } = activity;
  const isUnverified =
    state === "unknown" || (trackingCoverage === "unknown" && activity.exit?.reason === "lost");
  return [
    header(
      name,
      status(state),
      readiness(activity),
      ports(activity),
      actions(isUnverified && button(t("activities.settle"), () => settle(id)), stopButton(activity)),
    ),
    h(
      ".body.fills",
      note && h(".notice.warn", note),
      pitfall &&
        h(
          ".notice.busy",
          t("activities.pitfall"),
          " ",
          h("a", { href: href("knowledge", "published", pitfall.id) }, pitfall.title),
        ),
      h(
        ".columns",
        facts(
          [t("activities.command"), h("code.text.capped", command)],
          [t("activities.origin"), workspaceTag(activity.workspaceId, { withProject: true })],
          [t("common.folder"), h("code", activity.cwd)],
          [t("common.session"), sessionLink(activity.workerSessionId ?? activity.ownerSessionId)],
        ),
        facts(
          [t("common.started"), time(activity.startedAt)],
          [t("activities.ended"), activity.exit && [ending(activity), " ", time(activity.exit.observedAt)]],
          [t("activities.tracking"), [label("coverage", trackingCoverage), pid && ` · PID ${pid}`]],
          [
            t("activities.parent"),
            parentActivityId && h("a", { href: href("activity", parentActivityId) }, parentActivityId),
          ],
          ["ID", h("code", id)],
        ),
      ),
      logPane(id),
      activity.kind === "shell" && isLive(activity) && inputLine(id),
    ),
  ];
}

export const activityView = (activityId) => loaded(query("activity.status", { activityId }), details);
