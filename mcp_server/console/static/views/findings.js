// What a loop's integration run tried, what it found that no case asked for, and who dismissed that.

import { confirm } from "../acting.js";
import { h } from "../dom.js";
import { field, forget, typed } from "../forms.js";
import { t } from "../i18n.js";
import { button, pill, section } from "../ui.js";
import { resolveAndGoOn } from "./steering.js";

const agrees = (problem, warning, action) =>
  confirm({ title: action, body: [h("p.text", problem), h("p", warning)], action });

function accepting(loop, { key, problem }) {
  const name = `finding ${loop.project.id} ${key}`;
  const accept = async () => {
    if (!(await agrees(problem, t("findings.acceptWarning"), t("findings.accept")))) return;
    const text = typed(name)?.trim() || undefined;
    if (await resolveAndGoOn(loop, { action: "acceptFinding", findings: [key], text })) forget(name);
  };
  return h(
    ".line",
    field("input", name, { placeholder: t("findings.reason"), "aria-label": t("findings.reason") }),
    button(t("findings.accept"), accept),
  );
}

function takingBack(loop, { key, problem }) {
  const takeBack = async () =>
    (await agrees(problem, t("findings.takeBackWarning"), t("findings.takeBack"))) &&
    resolveAndGoOn(loop, { action: "reopenFinding", findings: [key] });
  return h(".line", button(t("findings.takeBack"), takeBack));
}

function findingCard(loop, finding) {
  const { key, isCertain, problem, evidence, dismissedBy, reason } = finding;
  const isOpen = !["shipped-final", "abandoned"].includes(loop.project.status);
  const who = dismissedBy === "human" ? t("findings.byYou") : t("findings.byTriager");
  return h(
    ".card.stack.finding",
    { key },
    h(
      ".line",
      h("span.text.grow", problem),
      isCertain ? pill(t("findings.certain"), "bad") : pill(t("findings.likely"), "warn"),
    ),
    dismissedBy && h("p.text", h("strong", who), " · ", reason),
    evidence && h("details", h("summary", t("findings.evidence")), h("pre", evidence.join("\n"))),
    isOpen && (dismissedBy ? takingBack(loop, finding) : accepting(loop, finding)),
  );
}

export function findings(loop) {
  const { tried, findingsLeftOut } = loop;
  if (!tried && !loop.findings) return null;
  return section(
    t("findings.title"),
    tried && h("p", t("findings.tried", tried)),
    tried?.notProbed &&
      h(
        "details",
        h("summary", t("findings.notProbed")),
        tried.notProbed.map((why) => h("p.text", why)),
      ),
    loop.findings?.map((each) => findingCard(loop, each)),
    findingsLeftOut && h("p.muted", t("findings.more", { n: findingsLeftOut })),
  );
}
