// A log that follows its activity.

import { complain } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, form, typed } from "../forms.js";
import { t } from "../i18n.js";
import { redraw, watch } from "../live.js";
import { button, loaded } from "../ui.js";

const PAGE = 24_000;
/** When the reader is further behind than this many bytes, it skips ahead: the newest output matters most. */
const BACKLOG = 200_000;
const CHARACTERS_KEPT = 1_000_000;
const filters = new Map();
let serial = 0;

const gap = () => ({ key: serial++, isGap: true, text: "" });

const MOST_PIECES = 500;

/** The text is kept in pieces that never change, so a selection in them lasts. */
function add(log, { text, nextCursor, eof, skippedBytes }) {
  // A line that has not ended may be redrawn, as a progress bar is, so it is read again next time.
  if (!eof && !skippedBytes && !text.endsWith("\n") && nextCursor - log.cursor < PAGE / 2)
    return { ...log, open: text };
  const pieces = [...log.pieces];
  if (skippedBytes > 0 && !pieces.at(-1)?.isGap) pieces.push(gap());
  if (text) pieces.push({ key: serial++, text });
  if (pieces.length > MOST_PIECES) {
    const small = pieces.findIndex((piece, at) =>
      [piece, pieces[at + 1]].every((each) => each?.text && each.text.length < PAGE),
    );
    if (small >= 0)
      pieces.splice(small, 2, { key: pieces[small].key, text: pieces[small].text + pieces[small + 1].text });
  }
  let size = pieces.reduce((sum, piece) => sum + piece.text.length, 0);
  if (size > CHARACTERS_KEPT) {
    while (size > CHARACTERS_KEPT || pieces[0].isGap) size -= pieces.shift().text.length;
    pieces.unshift(gap());
  }
  return { pieces, cursor: nextCursor, eof, open: "" };
}

const endOf = async (activityId) =>
  (await call("activity.readLogs", { activityId, tailLines: 1, maxBytes: 1 })).nextCursor;

/** The pages from `cursor` to `end`, and at least one. */
async function* pagesUpTo(end, cursor, args) {
  for (let isBehind = true; isBehind;) {
    const page = await call("activity.readLogs", { ...args, cursor, maxBytes: PAGE });
    yield page;
    isBehind = cursor < page.nextCursor && page.nextCursor < end;
    cursor = page.nextCursor;
  }
}

async function advance(log = { pieces: [], cursor: 0, eof: false, open: "" }, activityId, pattern) {
  if (log.eof) return log;
  const end = await endOf(activityId);
  const start = pattern ? log.cursor : Math.max(log.cursor, end - BACKLOG);
  let skippedBytes = start - log.cursor;
  let room = 2 * BACKLOG;
  for await (const page of pagesUpTo(end, start, { activityId, pattern })) {
    // A skip lands in the middle of a line.
    log = add(
      log,
      skippedBytes ? { ...page, skippedBytes, text: page.text.slice(page.text.indexOf("\n") + 1) } : page,
    );
    skippedBytes = 0;
    room -= page.text.length;
    if (log.open || room < 0) break;
  }
  return { ...log, isBehind: room < 0 && !log.eof };
}

/** The host matches whole lines only, so a last line that has not ended is matched here. */
async function advanceFiltered(known, activityId, filter) {
  const log = await advance(known, activityId, literally(filter));
  if (log.eof || log.isBehind) return log;
  const { text } = await call("activity.readLogs", { activityId, tailLines: 1, maxBytes: PAGE });
  const isMatch = !text.endsWith("\n") && text.toLowerCase().includes(filter.toLowerCase());
  return isMatch && !log.open.includes(text) ? { ...log, open: log.open + text } : log;
}

async function download(activityId) {
  const parts = [];
  for (let cursor = 0, end = await endOf(activityId); cursor < end;) {
    const page = await call("overview.log", { activityId, cursor });
    parts.push(page.skippedBytes ? `\n[${t("log.gap")}]\n` : "", page.text);
    cursor = page.nextCursor > cursor ? page.nextCursor : end;
  }
  const address = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href: address, download: `${activityId}.log` }).click();
  URL.revokeObjectURL(address);
}

/** A pattern that matches this text, in either case. */
export const literally = (text) => `(?i)${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}`;

export function logPane(activityId) {
  const name = `filter ${activityId}`;
  const filter = filters.get(name);
  const source = watch(
    `log ${activityId} ${filter}`,
    (log) => (filter ? advanceFiltered(log, activityId, filter) : advance(log, activityId)),
    filter ? 3000 : 700,
  );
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
      filter && source.data?.isBehind && h("span.muted", { role: "status" }, t("log.searching")),
      field("input", name, { ...search, oninput: () => typed(name) || apply() }),
      button(t("log.download"), () => download(activityId).catch(complain)),
    ),
    loaded(source, (log) =>
      h(
        "pre",
        { key: filter ?? "", follow: true, tabindex: 0, "aria-label": t("activities.log") },
        log.pieces.map(({ key, isGap, text }) =>
          isGap ? h("span.gap", { key }, t("log.gap")) : h("span", { key }, text),
        ),
        log.open && h("span", log.open),
        !log.pieces.length && !log.open && h("span.muted", silence(log)),
      ),
    ),
  );
}
