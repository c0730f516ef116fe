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

function outcome({ state, choice }, landing) {
  if (state === "lapsed") return h(".notice.warn", { role: "alert" }, t("approvals.lapsed"));
  // A denial with a reason is what Send back makes: the asker is given that reason.
  if (state === "denied" && choice) return h(".notice", h("p", t("approvals.sentBack")), h("p.text", choice));
  if (state === "denied") return h(".notice", t("approvals.denied"));
  return h(
    ".notice",
    h(".line", t("approvals.approved"), status(landing.state)),
    landing.state !== "held" && h("p.text", landing.reason),
  );
}

function evidence({ request, landing, run, taskTitle }) {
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
      !isOpen && outcome(request, landing),
      checked && !tests && h("p.muted", t("approvals.noReport"), " ", reportProblem),
      verdictOf(tests, concerns),
      facts(
        [t("approvals.task"), taskTitle],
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
