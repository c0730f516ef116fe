// A worktree's diff, narrowed to what is new since the person marked it as reviewed. This browser keeps the marks.

import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { prefer, preferences } from "../preferences.js";
import { actions, button } from "../ui.js";
import { changes } from "./changes.js";

/** The worktrees whose whole diff the person has asked for. */
const shownWhole = new Set();

export function changesToReview(workspaceId) {
  const review = preferences.reviews[workspaceId];
  const since = shownWhole.has(workspaceId) ? undefined : review?.mark;
  const remember = (mark) => {
    shownWhole.delete(workspaceId);
    prefer({ reviews: { ...preferences.reviews, [workspaceId]: { mark, at: new Date().toISOString() } } });
  };
  const small = { class: "small" };
  const lead = ({ files, mark, onlyNew }) =>
    h(
      ".line.wraps",
      onlyNew && h("span.muted", t("changes.onlyNew", { time: dateTime(review.at) })),
      since && !onlyNew && h(".notice.warn", t("changes.newUnknown")),
      actions(
        onlyNew && button(t("changes.showWhole"), () => shownWhole.add(workspaceId), small),
        review && !since && button(t("changes.showNew"), () => shownWhole.delete(workspaceId), small),
        mark && files.length > 0 && button(t("changes.markReviewed"), () => remember(mark), small),
      ),
    );
  return changes({ workspaceId, since }, { takesComments: true, lead });
}
