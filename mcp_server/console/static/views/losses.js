// The files that a discard would destroy, each with its text.

import { call } from "../api.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { pathList, problem } from "../ui.js";

const lostFile = ({ path, text, isCut }) =>
  h(
    "details",
    h("summary", h("code", path)),
    text ? h("pre", text) : h("p.muted", t("worktrees.lostUnshown")),
    isCut && h("p.muted", t("worktrees.lostCut")),
  );

const described = ({ files, fileCount, output }) => [
  output.length > 0 && [h("strong", t("worktrees.lostOutput")), pathList(output)],
  fileCount > 0 && [
    h("strong", t("worktrees.lostFiles", { n: fileCount })),
    h(".losses", files.map(lostFile)),
    fileCount > files.length && h("p.muted", t("common.cut", { n: files.length })),
  ],
];

/**
 * What to show, and the paths that it names. It is for a dialog, which is drawn only once, so it waits for the answer.
 */
export async function losses(workspaceId) {
  try {
    const found = await call("overview.losses", { workspaceId });
    return { shown: described(found), paths: [...found.files.map((each) => each.path), ...found.output] };
  } catch (error) {
    return { shown: problem(error), paths: [] };
  }
}
