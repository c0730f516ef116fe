// A log that follows its activity. Each piece that arrives is a node of its own, so a selection survives.

import { complain } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, form, typed } from "../forms.js";
import { t } from "../i18n.js";
import { redraw, watch } from "../live.js";
import { button, loaded } from "../ui.js";

const PAGE = 24_000;
const PAGES_PER_POLL = 8;
const CHARACTERS_KEPT = 1_000_000;
const filters = new Map();
let serial = 0;

function add(log, page, afterGap) {
  const pieces = [...log.pieces];
  if (afterGap && !pieces.at(-1)?.isGap) pieces.push({ key: serial++, isGap: true, text: "" });
  if (page.text) pieces.push({ key: serial++, text: page.text });
  let size = pieces.reduce((sum, piece) => sum + piece.text.length, 0);
  if (size > CHARACTERS_KEPT) {
    while (size > CHARACTERS_KEPT) size -= pieces.shift().text.length;
    pieces.unshift({ key: "start", isGap: true, text: "" });
  }
  return { pieces, cursor: page.nextCursor, eof: page.eof };
}

async function advance(log, activityId, pattern) {
  const read = (args) => call("activity.readLogs", { activityId, pattern, maxBytes: PAGE, ...args });
  const tail = (cursor) => read({ cursor, tailLines: PAGE });
  log ??= { pieces: [], cursor: 0 };
  for (let count = 0; !log.eof; count++) {
    // When output comes faster than it can be shown, the newest matters most.
    if (count === PAGES_PER_POLL && !pattern) return add(log, await tail(log.cursor), true);
    const page = await read({ cursor: log.cursor });
    const isCaughtUp = page.nextCursor - log.cursor < PAGE / 4;
    log = add(log, page, page.skippedBytes > 0);
    if (isCaughtUp || count === PAGES_PER_POLL) break;
  }
  return log;
}

async function download(activityId) {
  const parts = [];
  for (let cursor = 0, isBehind = true; isBehind; ) {
    const page = await call("activity.readLogs", { activityId, cursor, maxBytes: PAGE });
    parts.push(page.skippedBytes ? `\n[${t("log.gap")}]\n` : "", page.text);
    isBehind = !page.eof && page.nextCursor - cursor >= PAGE / 4;
    cursor = page.nextCursor;
  }
  const address = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href: address, download: `${activityId}.log` }).click();
  URL.revokeObjectURL(address);
}

const literally = (text) => `(?i)${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}`;

export function logPane(activityId) {
  const name = `filter ${activityId}`;
  const filter = filters.get(name);
  const source = watch(`log ${activityId} ${filter}`, (log) => advance(log, activityId, filter && literally(filter)), 700);
  const apply = () => {
    filters.set(name, typed(name) || undefined);
    redraw();
  };
  const search = { type: "search", placeholder: t("log.filter"), "aria-label": t("log.filter") };
  const silence = (log) => (filter ? t("log.noMatch") : log.eof ? t("log.nothing") : t("log.nothingYet"));
  return h(
    "section.log",
    form(
      ".line",
      apply,
      h("h2.grow", t("activities.log")),
      field("input", name, { ...search, oninput: () => typed(name) || apply() }),
      button(t("log.download"), () => download(activityId).catch(complain)),
    ),
    loaded(source, (log) =>
      h(
        "pre",
        { key: filter ?? "", follow: true, tabindex: 0, "aria-label": t("activities.log") },
        log.pieces.map(({ key, isGap, text }) => (isGap ? h("span.gap", { key }, t("log.gap")) : h("span", { key }, text))),
        !log.pieces.length && h("span.muted", silence(log)),
      ),
    ),
  );
}
