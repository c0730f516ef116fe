// A held landing's request, with its evidence: the verdict, the tokens, and the diff that was asked about.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { ONCE, query } from "../live.js";
import { href } from "../route.js";
import { empty, facts, header, loaded, pathList, status } from "../ui.js";
import { overview } from "../world.js";
import { answers } from "./approvals.js";
import { changes } from "./changes.js";
import { verdictOf } from "./landing.js";
import { changesToReview } from "./since_review.js";

function denial(reason, isSentBack, taskId) {
  return h(
    ".notice",
    h("p", isSentBack ? t("approvals.sentBack") : t("approvals.denied")),
    reason && h("p.text", reason),
    reason && taskId && !isSentBack && h("p.muted", t("approvals.reasonGoesBack")),
  );
}

function outcome({ request: { state, choice }, landing, isSentBack, taskId }) {
  if (state === "lapsed") return h(".notice.warn", { role: "alert" }, t("approvals.lapsed"));
  if (state === "denied") return denial(choice, isSentBack, taskId);
  return h(
    ".notice",
    h(".line", t("approvals.approved"), status(landing.state)),
    landing.state !== "held" && h("p.text", landing.reason),
  );
}

function evidence(found) {
  const { request, landing, run, taskId, taskTitle } = found;
  if (!landing) return empty(t("common.noPage"));
  const { tests, concerns, checked, reportProblem } = landing;
  const { workspaceId } = request.arguments;
  const isOpen = request.state === "pending";
  const waiting = overview().approvals.find((each) => each.id === request.id);
  const listed = (ids) => ids?.length > 0 && pathList(ids);
  return [
    header(`${landing.branch} → ${landing.target}`),
    h(
      ".body",
      h("p.text", request.summary.split("\n")[0]),
      !isOpen && outcome(found),
      checked && !tests && h("p.muted", t("approvals.noReport"), " ", reportProblem),
      verdictOf(tests, concerns),
      facts(
        [t("approvals.task"), taskId && h("a", { href: href("task", taskId) }, taskTitle)],
        [t("approvals.removedTests"), listed(tests?.removed)],
        [t("approvals.skippedTests"), listed(tests?.newlySkipped)],
        [t("approvals.tokens"), run?.tokens?.toLocaleString()],
      ),
      h("details", h("summary", t("approvals.whole")), h("p.text", request.summary)),
      h("p", h("a", { href: href("activity", landing.id) }, t("activities.log"))),
      isOpen
        ? changesToReview(workspaceId, request.id)
        : changes({ requestId: request.id, workspaceId }, { every: ONCE }),
    ),
    isOpen && waiting && h(".request-answers", answers(waiting, Boolean(overview().guard))),
  ];
}

export const requestView = (requestId) => loaded(query("overview.request", { requestId }), evidence);
