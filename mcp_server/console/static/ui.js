// The small parts that every view is made of.

import { h } from "./dom.js";
import { ago, dateTime, label, t } from "./i18n.js";
import { redraw } from "./live.js";

const TONES = {
  good: "ready passed done succeeded published verified fixed shipped shipped-final finished exited attached landed promoted",
  busy: "running starting coding testing in_progress in_review prd_drafting fixing queued checking evaluated",
  warn: "stopping unknown blocked paused awaiting-approval awaiting-model interrupted blocked-workspace-change missing unavailable undriven stale held",
  bad: "failed crashed error open conflict",
};
const TONE_OF = new Map(
  Object.entries(TONES).flatMap(([tone, all]) => all.split(" ").map((each) => [each, tone])),
);

export const toneOf = (state) => TONE_OF.get(state) ?? "idle";
export const pill = (text, tone = "idle") => h(`span.pill.${tone}`, text);
export const status = (state) => h(`span.status.${toneOf(state)}`, label("state", state));

export function dot(state) {
  const name = label("state", state);
  return h(`span.dot.${toneOf(state)}`, { role: "img", "aria-label": name, title: name });
}

export const time = (moment) => h("time.muted", { title: dateTime(moment) }, ago(moment));

export const meter = (part, whole, name, tone = "good") =>
  h(`progress.${tone}`, { max: whole || 1, value: Math.min(part, whole), "aria-label": name });

const ICONS = {
  home: "M2.5 7.5 8 3l5.5 4.5V13h-11z",
  activity: "M1.5 8h3l2-4.5 3 9 2-4.5h3",
  book: "M8 4.5C6.5 3.3 4.5 3 2 3v9.5c2.5 0 4.5.3 6 1.3 1.5-1 3.5-1.3 6-1.3V3c-2.5 0-4.5.3-6 1.5zv9",
  branch: "M4.5 2v8.5a1.7 1.7 0 1 0 .01 0M11.5 6.2a1.7 1.7 0 1 0-.01 0c0 3-4 2.3-6.5 4.3",
  folder: "M2 4h4l1.5 1.5H14V13H2z",
  bulb: "M6 14h4M6 11.5C6 9.5 4 9 4 6a4 4 0 0 1 8 0c0 3-2 3.5-2 5.5z",
  plug: "M6 2v3M10 2v3M4 5h8v3a4 4 0 0 1-8 0zM8 12v2.5",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  chevron: "m6 4 4 4-4 4",
};

export const icon = (name) =>
  h(`svg.icon.${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: ICONS[name] }));

/** While `work` runs, the control is marked busy and ignores presses. Disabling it would drop the focus. */
export const oneAtATime = (work) => async (event) => {
  event.preventDefault();
  const control = event.currentTarget;
  // The second half of a double click may land on what the first has brought up, such as the next entry.
  if (event.detail > 1 || control.ariaBusy || control.ariaDisabled === "true") return;
  control.ariaBusy = "true";
  try {
    await work(event);
  } finally {
    control.ariaBusy = null;
    redraw();
  }
};

export const button = (text, work, props = {}) =>
  h("button", { type: "button", key: String(text), ...props, onclick: oneAtATime(work) }, text);

export const primary = { class: "primary" };
export const danger = { class: "danger" };

export const empty = (title, ...help) =>
  h(
    ".empty",
    h("h2", title),
    help.map((each) => each && h("p", each)),
  );

/** The system's number for a fault tells a person nothing that the words after it do not. */
const withoutErrno = (text) => text.replace(/\[Errno -?\d+\] /g, "");

export const problem = (error) =>
  h(
    ".notice.bad",
    { role: "alert" },
    h("strong", label("error", error.code ?? "INTERNAL")),
    [error.message, ...(error.sideEffects ?? [])].map((text) => text && h("p.text", withoutErrno(text))),
    error.recovery && h("p.muted", error.recovery),
  );

/** What `show` makes of a source's data. A failed refresh is reported above the data that it leaves standing. */
export const loaded = (source, show) => [
  source.error && problem(source.error),
  source.data ? show(source.data) : !source.error && h("p.loading", t("common.loading")),
];

export const moreButton = (source) =>
  source.data.nextCursor && h(".more", button(t("common.more"), source.more));

export const section = (title, ...content) => h("section.section", h("h2", title), content);

export const header = (title, ...extras) => h("header.title", h("h1", title), extras);

export const actions = (...buttons) => h(".actions", buttons);

/** `[name, value]` pairs. Those with no value are left out. */
export const facts = (...pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => (value || value === 0) && h("div", h("dt", name), h("dd", value))),
  );

/** `[address, name, isCurrent, count]` for each tab. */
export const tabs = (entries) =>
  h(
    "nav.tabs",
    entries.map(([address, name, isCurrent, count]) =>
      h(
        "a",
        { href: address, "aria-current": isCurrent && "page" },
        name,
        count > 0 && h("span.count", count),
      ),
    ),
  );

export const table = (headings, rows) =>
  h(
    ".scrolls",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          headings.map((each) => h("th", each)),
        ),
      ),
      steadyRows(headings.join(), rows, "tbody"),
    ),
  );

export const row = (key, ...cells) =>
  h(
    "tr",
    { key },
    cells.map((cell) => h("td", cell)),
  );

/** Events as `{key, at, tone, what, detail}`. */
export const timeline = (events) =>
  h(
    "ol.timeline",
    events.map(({ key, at, tone = "idle", what, detail }) =>
      h(
        `li.${tone}`,
        { key },
        h(".line", h("span.grow", what), time(at)),
        detail && h(".muted.text", detail),
      ),
    ),
  );

/** `control` gives what stands beside each path. */
export const pathList = (paths, control = undefined) =>
  h(
    "ul.capped",
    paths.map((path) =>
      control
        ? h("li.line", { key: path }, h("code.grow", path), control({ path }))
        : h("li", h("code", path)),
    ),
  );

export const focusOn = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector))?.focus();

/** The list that the pointer is over, and the ids that it showed when the pointer came. */
let held = null;

/**
 * A list whose rows neither come, go nor change places while the pointer is over it. A row that should have gone
 * is drawn from what was last known of it, with `isGone`.
 */
export function steadyList(selector, name, items, draw) {
  const present = new Map(items.map((each) => [each.id, each]));
  if (held?.name === name)
    held.items = held.items.map((each) => present.get(each.id) ?? { ...each, isGone: true });
  const onpointerleave = () => {
    held = null;
    redraw();
  };
  const hold = () => (held = held?.name === name ? held : { name, items });
  const shown = held?.name === name ? held.items : items;
  return shown.length > 0 && h(selector, { onpointermove: hold, onpointerleave }, shown.map(draw));
}

/** A steady list of rows that are already drawn, each with its key. */
export const steadyRows = (name, rows, selector = `.card.flush.rows.${name}`) =>
  steadyList(
    selector,
    name,
    rows.map((drawn) => ({ id: drawn.key, drawn })),
    (each) => each.drawn,
  );

addEventListener("hashchange", () => (held = null));
