// The runs of one name, or of one test: each with its commit, and where the result turned.

import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { SELDOM, list } from "../live.js";
import { href } from "../route.js";
import { header, loaded, moreButton, pill, row, status, table } from "../ui.js";
import { findWorkspace, workspaceTag } from "../world.js";
import { ending, hasPassed, shownState } from "./activities.js";

export const EVERY_PROJECT = "all";

const projectOf = (run) => findWorkspace(run.workspaceId)?.projectId;

/** Whether the test that was asked for passed, or else the command. Undefined if it did neither. */
function verdict(run) {
  if (!run.test) return hasPassed(run);
  return { passed: true, failed: false }[run.test.result];
}

function result(run) {
  if (!run.test) return h(".line", status(shownState(run)), h("span.muted", ending(run)));
  return [status(run.test.result), run.test.message && h("code.text.muted", run.test.message)];
}

export function historyView(name, projectId = EVERY_PROJECT, test = undefined) {
  if (!name) return null;
  const source = list("activity.list", "activities", test ? { test } : { name }, { every: SELDOM });
  return loaded(source, (data) => {
    const activities = data.activities.filter((run) => [EVERY_PROJECT, projectOf(run)].includes(projectId));
    const turn = (run, index) => {
      if (run.flaky) return h("p", pill(t("history.flaky"), "warn"));
      const isComparable = (each) => projectOf(each) === projectOf(run) && verdict(each) !== undefined;
      const earlier = activities.slice(index + 1).filter(isComparable);
      // A worktree's first run has none of its own to differ from.
      const before = earlier.find((each) => each.workspaceId === run.workspaceId) ?? earlier[0];
      if (!before || before.flaky || !isComparable(run) || verdict(before) === verdict(run)) return null;
      const since =
        before.source && ` ${before.source.head.slice(0, 8)}..${run.source?.head.slice(0, 8) ?? ""}`;
      return h(
        "p",
        pill(verdict(run) ? t("history.turnedGreen") : t("history.turnedRed"), verdict(run) ? "good" : "bad"),
        h("code.muted", since),
      );
    };
    const entry = (run, index) =>
      row(
        run.id,
        h("a.item", { href: href("activity", run.id) }, dateTime(run.startedAt)),
        [result(run), turn(run, index)],
        run.source && [
          h("code", run.source.head.slice(0, 8)),
          run.source.dirty && h("span.muted", ` ${t("work.dirty")}`),
        ],
        workspaceTag(run.workspaceId, { withProject: true }),
      );
    const headings = [t("common.started"), t("common.state"), t("history.commit"), t("common.workspace")];
    return [
      header(t("history.title", { name: test ?? name })),
      h(".body", table(headings, activities.map(entry)), moreButton(source)),
    ];
  });
}
