// Shortcuts. Everything is also reachable with Tab and Enter.

import { confirm, dismiss } from "./acting.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { prefer, preferences } from "./preferences.js";
import { go } from "./route.js";
import { facts, focusOn } from "./ui.js";
import { goToApprovals } from "./views/approvals.js";

/** Moves among the items of the sidebar if the focus is there, and otherwise among those of the view. */
function step(by) {
  const region = document.activeElement.closest(".sidebar") ?? document.querySelector("main");
  const items = [...region.querySelectorAll("a")].filter((link) => link.matches(".item"));
  const focused = items.findIndex((item) => item === document.activeElement);
  const from = focused < 0 ? items.findIndex((item) => item.ariaCurrent) : focused;
  items[Math.max(from + by, 0)]?.focus();
}

const SHORTCUTS = {
  1: [() => t("nav.overview"), () => go()],
  2: [() => t("nav.activities"), () => go("activities")],
  3: [() => t("nav.knowledge"), () => go("knowledge")],
  a: [() => t("keys.approvals"), goToApprovals],
  s: [() => t("keys.sidebar"), () => focusOn(".sidebar a.item")],
  b: [() => t("keys.bar"), () => prefer({ barIsOpen: !preferences.barIsOpen })],
  j: [() => t("keys.next"), () => step(1)],
  k: [() => t("keys.previous"), () => step(-1)],
  "/": [() => t("keys.field"), () => focusOn("main :is(input, textarea)")],
  "?": [() => t("keys.title"), showShortcuts],
};

export function showShortcuts() {
  const rows = Object.entries(SHORTCUTS).map(([key, [name]]) => [h("kbd", key), name()]);
  return confirm({
    title: t("keys.title"),
    body: facts(...rows, [h("kbd", "Ctrl Enter"), t("keys.submit")]),
  });
}

export function onKey(event) {
  if (event.key === "Escape") return dismiss();
  const isTyping = event.target.matches("input, textarea, select") || document.querySelector("dialog[open]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !SHORTCUTS[event.key]) return;
  event.preventDefault();
  SHORTCUTS[event.key][1]();
}
