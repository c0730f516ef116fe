// One activity, with its live log.

import { act, complain, confirmLoss } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, form, setDraft, submitButton, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { query, redraw } from "../live.js";
import { href } from "../route.js";
import { actions, button, facts, header, loaded, status, time } from "../ui.js";
import { findWorkspace, sessionLink, workspaceTag } from "../world.js";
import { ending, ports, readiness, shownState, stopButton } from "./activities.js";
import { EVERY_PROJECT } from "./history.js";
import { logPane } from "./log.js";

async function settle(activityId) {
  if (await confirmLoss(t("activities.settle"), t("activities.settleWarning"), t("activities.settle"))) {
    await act("activity.settle", { activityId });
  }
}

/** The last write to each activity's input. The next waits for it, so that lines arrive in order. */
const lastWrites = new Map();

/** Text that did not arrive goes back into the field, with whatever waited behind it. */
function writeInTurn(activityId, name, text, close) {
  const earlier = lastWrites.get(activityId) ?? Promise.resolve(null);
  const write = earlier.then(async (unsent) => {
    if (unsent !== null) return unsent + text;
    const result = await call("activity.write", { activityId, text, close }).catch(complain);
    return result ? null : text;
  });
  lastWrites.set(activityId, write);
  write.then((unsent) => {
    if (lastWrites.get(activityId) !== write) return;
    lastWrites.delete(activityId);
    if (unsent) setDraft(name, unsent + (typed(name) ?? ""));
    redraw();
  });
}

/** Enter sends, also an empty line. Shift-Enter and a paste make several lines. */
function inputLine({ id: activityId, kind }) {
  const name = `input ${activityId}`;
  const takeTyped = () => {
    const text = typed(name) ?? "";
    setDraft(name, "");
    /** @type {HTMLTextAreaElement} */ (document.getElementById("activity-input")).value = "";
    return text;
  };
  const send = () => {
    const text = takeTyped();
    writeInTurn(activityId, name, text.endsWith("\n") ? text : `${text}\n`, false);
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
      id: "activity-input",
      rows: 1,
      onkeydown,
      placeholder: t("activities.input"),
      "aria-label": t("activities.input"),
    }),
    submitButton(t("common.send")),
    kind === "shell"
      ? button("Ctrl-C", () => act("activity.write", { activityId, text: "\u0003" }))
      : button(t("activities.endInput"), () => writeInTurn(activityId, name, takeTyped(), true)),
  );
}

function testResults({ passed, failed, skipped, failures = [] }, historyOf) {
  const unlisted = failed - failures.length;
  return h(
    "section.tests",
    { "aria-label": t("activities.tests") },
    h("p", t("activities.testCounts", { passed, failed, skipped })),
    failures.map(({ id, message }) =>
      h(
        "p",
        { key: id },
        h("a", { href: historyOf(id), title: t("history.open") }, h("code.text", id)),
        h("code.text.muted", message),
      ),
    ),
    unlisted > 0 && h("p.muted", t("activities.moreFailures", { count: unlisted })),
  );
}

function details({ activity, pitfall }) {
  const { id, name, state, command, note, pid, parentActivityId, trackingCoverage } = activity;
  const projectId = findWorkspace(activity.workspaceId)?.projectId;
  const historyOf = (test) => href("history", name, projectId ?? EVERY_PROJECT, test);
  const isUnverified =
    state === "unknown" || (trackingCoverage === "unknown" && activity.exit?.reason === "lost");
  return [
    header(
      name,
      status(shownState(activity)),
      readiness(activity),
      ports(activity),
      actions(
        h("a.button", { href: historyOf() }, t("history.open")),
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
      activity.tests && testResults(activity.tests, historyOf),
      logPane(id),
      activity.takesInput && inputLine(activity),
    ),
  ];
}

export const activityView = (activityId) => loaded(query("activity.status", { activityId }), details);
