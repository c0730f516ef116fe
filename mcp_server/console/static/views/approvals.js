// The requests that wait for a person. They stay on the screen under every view.

import { act, announce } from "../acting.js";
import { h } from "../dom.js";
import { field, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { redraw } from "../live.js";
import { href } from "../route.js";
import { button, facts, pill, time } from "../ui.js";
import { findWorkspace, overview, sessionName, workspaceTag } from "../world.js";

const SETTLING = 600;
let shown = "";
let settling = null;

/** When requests come or go, the buttons move. A press that was aimed before that must not land on another. */
function hasJustMoved(requests) {
  const ids = requests.map((each) => each.id).join();
  if (ids !== shown) {
    shown = ids;
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = null;
      redraw();
    }, SETTLING);
  }
  return settling !== null;
}

/** Whole, never shortened: this is what the person agrees to. */
function argument([name, value]) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const workspace = /^(target)?workspaceId$/i.test(name) && findWorkspace(value);
  return [name, [h("code.text", text), workspace && h("span.muted", ` ${workspace.root}`)]];
}

function answers(request, isHeld) {
  const note = `approval ${request.id}`;
  const answer = (text, approve, choice, style) => {
    const send = async () => {
      const given = { requestId: request.id, approve, choice: choice ?? (typed(note)?.trim() || undefined) };
      if (!(await act("approval.answer", given))) return;
      const mustRepeat = approve && request.sessionKind === "client";
      announce(
        mustRepeat ? t("approvals.repeat") : approve ? t("approvals.approved") : t("approvals.denied"),
      );
    };
    return button(text, send, { class: style, "aria-disabled": isHeld });
  };
  const hasOptions = request.options.length > 0;
  return h(
    ".actions",
    !hasOptions &&
      field("input", note, { placeholder: t("approvals.note"), "aria-label": t("approvals.note") }),
    answer(t("approvals.deny"), false),
    hasOptions
      ? request.options.map((option) => answer(option, true, option, "primary"))
      : answer(t("approvals.approve"), true, undefined, "primary"),
  );
}

function card(request, isHeld) {
  const { id, kind, operation, risk, sessionId, sessionKind, sessionTitle, summary } = request;
  const given = Object.entries(request.arguments).filter(([, value]) => value !== null);
  return h(
    "article.approval",
    { key: id, tabindex: -1 },
    h(
      ".line.wraps",
      kind === "call" ? h("strong.mono", operation) : h("strong", t("approvals.question")),
      kind === "call" && pill(label("risk", risk), risk === "high" ? "bad" : "warn"),
      h(
        "a",
        { href: href("session", sessionId) },
        sessionName({ id: sessionId, kind: sessionKind, title: sessionTitle }),
      ),
      workspaceTag(request.workspaceId, { withProject: true }),
      time(request.createdAt),
    ),
    h(".asked", kind === "call" ? facts(...given.map(argument)) : h("p.text", summary)),
    answers(request, isHeld),
  );
}

export function approvalTray() {
  const { approvals, guard } = overview();
  const isHeld = hasJustMoved(approvals) || Boolean(guard);
  return h(
    "section.tray",
    { "aria-label": t("approvals.title") },
    h(
      "h2",
      { "aria-live": "polite" },
      approvals.length > 0 && t("approvals.waiting", { n: approvals.length }),
    ),
    h(
      ".requests",
      approvals.map((each) => card(each, isHeld)),
    ),
  );
}
