// Units, tasks or a workflow's nodes, drawn from left to right in the order of their dependencies and coloured by status.

import { h } from "../dom.js";
import { label } from "../i18n.js";
import { toneOf } from "../ui.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [168, 52, 56, 14];

/** A node's column is its longest chain of dependencies. */
function depthsOf(nodes) {
  const needs = new Map(nodes.map((node) => [node.id, node.needs]));
  const depths = new Map();
  const depth = (id) => {
    if (!needs.has(id)) return -1;
    if (!depths.has(id)) {
      depths.set(id, 0); // So that a cycle in a file that was edited by hand still ends.
      depths.set(id, Math.max(-1, ...needs.get(id).map(depth)) + 1);
    }
    return depths.get(id);
  };
  for (const { id } of nodes) depth(id);
  return depths;
}

/**
 * Each column has a slot for each of its nodes, and a flat one for each line that passes through, so that no
 * line runs behind a node. A slot sits near the slots that lead to it.
 */
function layout(nodes) {
  const depths = depthsOf(nodes);
  const columns = Array.from({ length: Math.max(...depths.values()) + 1 }, () => new Map());
  for (const { id } of nodes) columns[depths.get(id)].set(id, { height: HEIGHT, after: [] });
  const edges = [];
  for (const { id: to, needs } of nodes) {
    for (const from of needs.filter((id) => depths.get(id) < depths.get(to))) {
      const slots = [columns[depths.get(from)].get(from)];
      for (const column of columns.slice(depths.get(from) + 1, depths.get(to))) {
        if (!column.has(from)) column.set(from, { height: 0, after: [slots.at(-1)] });
        slots.push(column.get(from));
      }
      const end = columns[depths.get(to)].get(to);
      end.after.push(slots.at(-1));
      edges.push({ from, to, slots: [...slots, end] });
    }
  }

  const heightOf = (column) => [...column.values()].reduce((sum, slot) => sum + slot.height + DOWN, -DOWN);
  const height = Math.max(...columns.map(heightOf));
  const pull = ({ after }) => after.reduce((sum, slot) => sum + slot.middle / after.length, 0);
  for (const [across, column] of columns.entries()) {
    let y = (height - heightOf(column)) / 2;
    for (const slot of [...column.values()].sort((a, b) => pull(a) - pull(b))) {
      Object.assign(slot, { x: across * (WIDTH + ACROSS), y, middle: y + slot.height / 2 });
      y += slot.height + DOWN;
    }
  }
  const placeOf = (id) => columns[depths.get(id)].get(id);
  return { placeOf, edges, width: columns.length * (WIDTH + ACROSS) - ACROSS, height };
}

function arrow([first, ...rest]) {
  const curve = ({ x, middle }, index) => {
    const before = index ? rest[index - 1] : first;
    return `H${x - ACROSS}C${x - ACROSS / 2} ${before.middle} ${x - ACROSS / 2} ${middle} ${x - 2} ${middle}`;
  };
  return `M${first.x + WIDTH} ${first.middle}${rest.map(curve).join("")}m-5-4 5 4-5 4`;
}

/** Each node is `{id, needs, state, href, name?, aside?}`. */
export function graph(nodes, chosen) {
  const { placeOf, edges, width, height } = layout(nodes);
  const size = (across, down) => ({ width: `${across}px`, height: `${down}px` });
  const box = ({ id, name = id, state, href, aside }) => {
    const { x, y } = placeOf(id);
    const style = { left: `${x}px`, top: `${y}px`, ...size(WIDTH, HEIGHT) };
    return h(
      `a.unit.${toneOf(state)}`,
      { key: id, href, title: name, "aria-current": id === chosen && "true", style },
      h("code.clip", name),
      h("span.line", h("span.grow.clip", label("state", state)), aside),
    );
  };
  const edge = ({ from, to, slots }) =>
    h("path", { key: `${from} ${to}`, d: arrow(slots), class: [from, to].includes(chosen) && "lit" });
  return h(
    ".scrolls",
    h(
      ".graph",
      { style: size(width, height) },
      h("svg", { width, height, "aria-hidden": true }, edges.map(edge)),
      nodes.map(box),
    ),
  );
}
