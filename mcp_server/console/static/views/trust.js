// Trusting a project's .moorage.toml: the notice that it waits, and the dialog that shows its text.

import { announce, attempt, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { query, refresh } from "../live.js";
import { button } from "../ui.js";

const KINDS = { "+": ".added", "-": ".removed" };

const changedLine = (line) => h(`div${KINDS[line[0]] ?? ""}`, line.startsWith("@@") ? "⋯" : line);

const part = (title, content) =>
  h(
    "section",
    { "aria-label": title },
    h("p", h("strong", title)),
    h("pre.settings", { tabindex: 0 }, content),
  );

function askToTrust({ isAbsent, shown }, hasChanged) {
  const { path, text, changes, isFirst } = shown;
  const body = [
    hasChanged && h(".notice.warn", t("common.changedMeanwhile")),
    h("p", isAbsent ? t("trust.removalWarning") : t("trust.warning")),
    h("code.text.muted", path),
    !changes && h("p", t("trust.earlierUnknown")),
    changes && !isFirst && part(t("trust.changes"), changes.map(changedLine)),
    !isAbsent && part(t("trust.text"), text),
  ];
  const action = isAbsent ? t("trust.trustRemoval") : t("trust.trust");
  return confirm({ title: t("trust.title"), body, action, isDangerous: true });
}

/** The host trusts only the text that was shown. If the file has changed, the person is asked again. */
async function review(workspace, hasChanged = false) {
  const untrusted = await call("overview.untrustedSettings", { projectId: workspace.projectId }).catch(
    complain,
  );
  if (!untrusted) return;
  if (!untrusted.shown) {
    if (hasChanged) complain({ code: "STALE_CHECK", message: t("common.changedMeanwhile") });
    await refresh();
    return;
  }
  if (!(await askToTrust(untrusted, hasChanged))) return;
  const args = { textDigest: untrusted.shown.textDigest };
  const { result, isStale } = await attempt("workspace.trust", args, workspace.root);
  if (isStale) await review(workspace, true);
  if (result) announce(t("trust.trusted"));
}

/** Nothing, unless the settings of this workspace's project await trust. */
export function trustNotice(workspace) {
  const untrusted = query("overview.untrustedSettings", { projectId: workspace.projectId }).data;
  if (!untrusted?.awaitsTrust) return null;
  return h(
    ".notice.warn.line.wraps",
    h("p.grow", untrusted.isAbsent ? t("trust.absent") : t("trust.untrusted")),
    untrusted.shown
      ? button(t("trust.review"), () => review(workspace), { class: "small" })
      : h("p.muted", t("trust.guarded")),
  );
}
