// One activity, with its live log.

import { act, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { field, form, setDraft, submitButton, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { href } from "../route.js";
import { actions, button, facts, header, loaded, status, time } from "../ui.js";
import { sessionLink, workspaceTag } from "../world.js";
import { ending, ports, readiness, shownState, stopButton } from "./activities.js";
import { logPane } from "./log.js";

async function settle(activityId) {
  if (await confirmLoss(t("activities.settle"), t("activities.settleWarning"), t("activities.settle"))) {
    await act("activity.settle", { activityId });
  }
}

/** Enter sends, also an empty line. Shift-Enter and a paste make several lines. */
function inputLine({ id: activityId, kind }) {
  const name = `input ${activityId}`;
  const write = (text, close = false) => act("activity.write", { activityId, text, close });
  const send = async () => {
    const text = typed(name) ?? "";
    if (await write(text.endsWith("\n") ? text : `${text}\n`))
      setDraft(name, (typed(name) ?? "").slice(text.length));
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing)
      return;
    event.preventDefault();
    event.currentTarget.form.requestSubmit();
  };
  return form(
    ".line",
    send,
    field("textarea.grow.mono", name, {
      rows: 1,
      onkeydown,
      placeholder: t("activities.input"),
      "aria-label": t("activities.input"),
    }),
    submitButton(t("common.send")),
    kind === "shell"
      ? button("Ctrl-C", () => write("\u0003"))
      : button(t("activities.endInput"), () => write("", true)),
  );
}

function testResults({ passed, failed, skipped, failures = [] }) {
  const unlisted = failed - failures.length;
  return h(
    "section.tests",
    { "aria-label": t("activities.tests") },
    h("p", t("activities.testCounts", { passed, failed, skipped })),
    failures.map(({ id, message }) => h("p", { key: id }, h("code.text", id), h("code.text.muted", message))),
    unlisted > 0 && h("p.muted", t("activities.moreFailures", { count: unlisted })),
  );
}

function details({ activity, pitfall }) {
  const { id, name, state, command, note, pid, parentActivityId, trackingCoverage } = activity;
  const isUnverified =
    state === "unknown" || (trackingCoverage === "unknown" && activity.exit?.reason === "lost");
  return [
    header(
      name,
      status(shownState(activity)),
      readiness(activity),
      ports(activity),
      actions(
        h("a.button", { href: href("history", name) }, t("history.open")),
        isUnverified && button(t("activities.settle"), () => settle(id)),
        stopButton(activity),
      ),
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
          [t("history.commit"), activity.source && h("code", activity.source.head.slice(0, 10))],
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
      activity.tests && testResults(activity.tests),
      logPane(id),
      activity.takesInput && inputLine(activity),
    ),
  ];
}

export const activityView = (activityId) => loaded(query("activity.status", { activityId }), details);
