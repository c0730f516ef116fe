// The runs of one name: each with its commit, and where the result turned.

import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { SELDOM, list } from "../live.js";
import { href } from "../route.js";
import { header, loaded, moreButton, pill, row, status, table } from "../ui.js";
import { workspaceTag } from "../world.js";
import { ending, hasPassed, shownState } from "./activities.js";

export function historyView(name) {
  const source = list("activity.list", "activities", { name }, { every: SELDOM });
  return loaded(source, ({ activities }) => {
    const turn = (run, index) => {
      if (run.flaky) return h("p", pill(t("history.flaky"), "warn"));
      const isComparable = (each) => each.workspaceId === run.workspaceId && hasPassed(each) !== undefined;
      const before = activities.slice(index + 1).find(isComparable);
      if (!before || before.flaky || !isComparable(run) || hasPassed(before) === hasPassed(run)) return null;
      const since =
        before.source && ` ${before.source.head.slice(0, 8)}..${run.source?.head.slice(0, 8) ?? ""}`;
      return h(
        "p",
        pill(
          hasPassed(run) ? t("history.turnedGreen") : t("history.turnedRed"),
          hasPassed(run) ? "good" : "bad",
        ),
        h("code.muted", since),
      );
    };
    const entry = (run, index) =>
      row(
        run.id,
        h("a.item", { href: href("activity", run.id) }, dateTime(run.startedAt)),
        [h(".line", status(shownState(run)), h("span.muted", ending(run))), turn(run, index)],
        run.source && [
          h("code", run.source.head.slice(0, 8)),
          run.source.dirty && h("span.muted", ` ${t("work.dirty")}`),
        ],
        workspaceTag(run.workspaceId, { withProject: true }),
      );
    const headings = [t("common.started"), t("common.state"), t("history.commit"), t("common.workspace")];
    return [
      header(t("history.title", { name })),
      h(".body", table(headings, activities.map(entry)), moreButton(source)),
    ];
  });
}
