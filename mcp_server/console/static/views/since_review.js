// A worktree's diff, narrowed to what is new since the person marked it as reviewed. This browser keeps the marks.

import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { prefer, preferences } from "../preferences.js";
import { actions, button } from "../ui.js";
import { changes } from "./changes.js";

/** By a worktree's or a request's id: whether the person has asked for its whole diff, or only for what is new. */
const wantsWhole = new Map();
/** By a request's id, the mark of the diff that its page has shown. */
const shownMarks = new Map();

function remember(workspaceId, mark) {
  wantsWhole.delete(workspaceId);
  prefer({ reviews: { ...preferences.reviews, [workspaceId]: { mark, at: new Date().toISOString() } } });
}

/** A request whose page was never opened has not been reviewed. */
export function markShownAsReviewed(request) {
  if (shownMarks.has(request.id)) remember(request.arguments.workspaceId, shownMarks.get(request.id));
}

/** With `requestId`, the diff that a held landing asks about. That opens whole, since Approve lands all of it. */
export function changesToReview(workspaceId, requestId = undefined) {
  const id = requestId ?? workspaceId;
  const review = preferences.reviews[workspaceId];
  const isWhole = wantsWhole.get(id) ?? Boolean(requestId);
  const since = isWhole ? undefined : review?.mark;
  const small = { class: "small" };
  const lead = ({ files, mark, onlyNew }) => {
    if (requestId) shownMarks.set(requestId, mark);
    const canMark = !requestId && mark && files.length > 0;
    return h(
      ".line.wraps",
      onlyNew && h("span.muted", t("changes.onlyNew", { time: dateTime(review.at) })),
      since && !onlyNew && h(".notice.warn", t("changes.newUnknown")),
      actions(
        onlyNew && button(t("changes.showWhole"), () => wantsWhole.set(id, true), small),
        review && !since && button(t("changes.showNew"), () => wantsWhole.set(id, false), small),
        canMark && button(t("changes.markReviewed"), () => remember(workspaceId, mark), small),
      ),
    );
  };
  return changes({ requestId, workspaceId, since }, { takesComments: true, lead });
}
