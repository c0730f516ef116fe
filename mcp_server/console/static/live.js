// A view asks for its data while it is drawn. Whatever is on the screen is kept fresh by polling, and the rest
// is forgotten. The page is made of regions, and new data redraws only the regions that asked for it.

import { call, connection, pages } from "./api.js";
import { Component, h, render } from "./vendor/preact.js";

const OFTEN = 1500;
const IN_THE_BACKGROUND = 5000;
export const SELDOM = 6000;
/** For what is costly, such as anything that runs git: only `reload` reads it again. */
export const ONCE = Infinity;

const sources = new Map();
const regions = new Set();
let beingDrawn = null;
/** It grows whenever the person has done something, which may show anywhere. */
let generation = 0;

class Region extends Component {
  asked = new Set();
  generation = -1;

  componentDidMount() {
    regions.add(this);
  }

  componentWillUnmount() {
    regions.delete(this);
  }

  shouldComponentUpdate({ input }) {
    return this.generation !== generation || input !== this.props.input;
  }

  render() {
    [beingDrawn, this.asked, this.generation] = [this, new Set(), generation];
    try {
      return this.props.draw();
    } finally {
      beingDrawn = null;
    }
  }
}

/** A part of the page that `draw` describes. `input` stands for whatever else it depends on. */
export const region = (key, draw, input = "") => h(Region, { key, draw, input });

/** `{data, error, at}`, empty at first. `load` is given the last data, so it can fetch only what is new. */
export function watch(key, load, every = OFTEN) {
  const known = sources.get(key);
  const source = Object.assign(known ?? { queue: Promise.resolve(), waiting: 0 }, { key, load, every });
  sources.set(key, source);
  beingDrawn?.asked.add(key);
  if (!known) reload(source);
  return source;
}

export const query = (operation, args = {}, every = OFTEN) =>
  watch(`${operation} ${JSON.stringify(args)}`, () => call(operation, args), every);

/** A paged list. `more()` lengthens it. One that is read only once keeps the pages that it has. */
export function list(operation, field, args = {}, { most = 50, every = OFTEN } = {}) {
  const load = (known) => pages(operation, field, args, source.most, every === ONCE ? known : undefined);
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
    if (source.look === before) return;
    for (const each of regions) if (each.asked.has(source.key)) each.forceUpdate();
  });
  return source.queue;
}

export const isWatched = (source) => sources.get(source.key) === source;

export function refresh() {
  forgetWhatIsNotShown();
  return Promise.all([...sources.values()].filter((each) => each.every <= SELDOM).map(reload));
}

export function redraw() {
  generation += 1;
  for (const each of regions) each.forceUpdate();
}

function forgetWhatIsNotShown() {
  for (const key of sources.keys())
    if (![...regions].some((each) => each.asked.has(key))) sources.delete(key);
}

function poll() {
  forgetWhatIsNotShown();
  for (const source of sources.values()) {
    const pause = Math.max(source.every, source.rest, document.hidden ? IN_THE_BACKGROUND : 0);
    if (!source.waiting && Date.now() - source.ended >= pause) reload(source);
  }
}

export function start(drawPage, parent) {
  setInterval(poll, 250);
  render(region("page", drawPage), parent);
}
