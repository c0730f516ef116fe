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
  fileCount > 0 && [
    h("strong", t("worktrees.lostFiles", { n: fileCount })),
    h(".capped.losses", files.map(lostFile)),
    fileCount > files.length && h("p.muted", t("common.cut", { n: files.length })),
  ],
  output.length > 0 && [h("strong", t("worktrees.lostOutput")), pathList(output)],
];

/** For a dialog, which is drawn only once, so this waits for the answer. */
export const losses = (workspaceId) => call("overview.losses", { workspaceId }).then(described, problem);
