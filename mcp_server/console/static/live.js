// A view asks for its data while it is drawn. Whatever the last drawing asked for is kept fresh by
// polling, and the rest is forgotten.

import { call, connection, pages } from "./api.js";

const OFTEN = 1500;
const IN_THE_BACKGROUND = 5000;
export const SELDOM = 6000;
/** For what is costly, such as anything that runs git: only `reload` reads it again. */
export const ONCE = Infinity;

const sources = new Map();
let asked = new Set();
let draw;
let scheduled = false;

/** `{data, error, at}`, empty at first. `load` is given the last data, so it can fetch only what is new. */
export function watch(key, load, every = OFTEN) {
  const known = sources.get(key);
  const source = Object.assign(known ?? { queue: Promise.resolve(), waiting: 0 }, { key, load, every });
  sources.set(key, source);
  asked.add(key);
  if (!known) reload(source);
  return source;
}

export const query = (operation, args = {}, every = OFTEN) =>
  watch(`${operation} ${JSON.stringify(args)}`, () => call(operation, args), every);

/** A paged list. `more()` lengthens it. */
export function list(operation, field, args = {}, { most = 50, every = OFTEN } = {}) {
  const load = () => pages(operation, field, args, source.most);
  const source = watch(`${operation} ${field} ${JSON.stringify(args)}`, load, every);
  source.most ??= most;
  source.more = () => {
    source.most = source.data[field].length + most;
    return reload(source);
  };
  return source;
}

/** Equal looks would be drawn alike. The time is in it so that "2 min ago" moves on. */
const lookOf = ({ data, error }) =>
  JSON.stringify([data, error?.message, connection.lost, Math.floor(Date.now() / 15_000)], (name, value) =>
    name === "observedAt" ? undefined : value,
  );

/** Loads of one source take turns, so an older answer never replaces a newer one. */
export function reload(source) {
  source.waiting += 1;
  source.queue = source.queue.then(async () => {
    const began = Date.now();
    try {
      Object.assign(source, { data: await source.load(source.data), error: null, at: Date.now() });
    } catch (error) {
      if (error.code !== "OFFLINE" || !source.data) source.error = error;
    }
    // A slow answer is asked for less often, so that an open page never keeps the machine busy.
    source.rest = 4 * (Date.now() - began);
    source.ended = Date.now();
    source.waiting -= 1;
    const before = source.look;
    source.look = lookOf(source);
    if (source.look !== before) redraw();
  });
  return source.queue;
}

export const isWatched = (source) => sources.get(source.key) === source;

export const refresh = () =>
  Promise.all([...sources.values()].filter((each) => each.every !== ONCE).map(reload));

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    asked = new Set();
    draw();
    for (const key of sources.keys()) if (!asked.has(key)) sources.delete(key);
  });
}

function poll() {
  for (const source of sources.values()) {
    const pause = Math.max(source.every, source.rest, document.hidden ? IN_THE_BACKGROUND : 0);
    if (!source.waiting && Date.now() - source.ended >= pause) reload(source);
  }
}

export function start(drawPage) {
  draw = drawPage;
  setInterval(poll, 250);
  redraw();
}
