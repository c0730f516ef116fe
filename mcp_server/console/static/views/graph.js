// A loop's units, drawn from left to right in the order of their dependencies and coloured by status.

import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { href } from "../route.js";
import { facts, status, toneOf } from "../ui.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [168, 52, 56, 14];

/** A unit's column is its longest chain of dependencies. Within one, it sits near those that it needs. */
export function layout(units) {
  const byId = new Map(units.map((unit) => [unit.id, unit]));
  const needs = (unit) => unit.depends_on.filter((id) => byId.has(id));
  const depths = new Map();
  const depth = (id) => {
    if (!depths.has(id)) {
      depths.set(id, 0); // So that a cycle in a file that was edited by hand still ends.
      depths.set(id, Math.max(-1, ...needs(byId.get(id)).map(depth)) + 1);
    }
    return depths.get(id);
  };
  const columns = [];
  for (const unit of units) (columns[depth(unit.id)] ??= []).push(unit);

  const places = new Map();
  const tallest = Math.max(...columns.filter(Boolean).map((column) => column.length));
  const pull = (unit) => needs(unit).reduce((sum, id, _, all) => sum + (places.get(id)?.y ?? 0) / all.length, 0);
  columns.forEach((column, across) => {
    column.sort((a, b) => pull(a) - pull(b));
    const top = (tallest - column.length) / 2;
    column.forEach((unit, down) => places.set(unit.id, { x: across * (WIDTH + ACROSS), y: (top + down) * (HEIGHT + DOWN) }));
  });
  const edges = units.flatMap((unit) => needs(unit).map((from) => [from, unit.id]));
  return { places, edges, width: columns.length * (WIDTH + ACROSS) - ACROSS, height: tallest * (HEIGHT + DOWN) - DOWN };
}

function arrow(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
  return `M${x1} ${y1}C${x1 + ACROSS / 2} ${y1} ${x2 - ACROSS / 2} ${y2} ${x2} ${y2}m-5-4 5 4-5 4`;
}

function unitFacts(loopId, unit) {
  const file = (path, text) => h("a", { href: href("loop", loopId, "documents", `units/${unit.id}/${path}`) }, text);
  return facts(
    [t("loop.unit"), h("code", unit.id)],
    [t("common.state"), status(unit.status)],
    [t("loop.dependsOn"), unit.depends_on.join(", ")],
    [t("loop.retries"), `${unit.retries} / ${unit.retry_budget}`],
    [t("loop.contract"), file("contract.json", unit.contract_hash)],
    [t("loop.lastRun"), unit.last_run && file(`runs/${unit.last_run}/result.json`, unit.last_run)],
  );
}

export function unitGraph(loopId, units, chosen) {
  const { places, edges, width, height } = layout(units);
  const size = (across, down) => ({ width: `${across}px`, height: `${down}px` });
  const node = (unit) => {
    const { x, y } = places.get(unit.id);
    return h(
      `a.unit.${toneOf(unit.status)}`,
      {
        key: unit.id,
        href: href("loop", loopId, "progress", unit.id === chosen ? null : unit.id),
        title: unit.id,
        "aria-current": unit.id === chosen && "true",
        style: { left: `${x}px`, top: `${y}px`, ...size(WIDTH, HEIGHT) },
      },
      h("code.clip", unit.id),
      h("span.line", h("span.grow", label("state", unit.status)), unit.retries > 0 && t("loop.retried", { n: unit.retries })),
    );
  };
  const edge = ([from, to]) =>
    h("path", { key: `${from} ${to}`, d: arrow(places.get(from), places.get(to)), class: [from, to].includes(chosen) && "lit" });
  const unit = units.find((each) => each.id === chosen);
  return h(
    ".card.stack",
    h(".scrolls", h(".graph", { style: size(width, height) }, h("svg", { width, height, "aria-hidden": true }, edges.map(edge)), units.map(node))),
    unit && unitFacts(loopId, unit),
  );
}
