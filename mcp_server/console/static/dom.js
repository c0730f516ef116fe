// Views describe the page with `h`, a shorthand for Preact's. Strings only ever become text nodes or attribute
// values: nothing here parses HTML.

import { Component, h as element } from "./vendor/preact.js";

/**
 * `h("a.button", {href, onclick}, "text", child, [children])`. The properties are optional, and one that is `false`
 * is left out. Two are special: `follow` (stay scrolled to the end) and `autofocus` (take the focus on appearing).
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { follow, autofocus, ...props } = children[0]?.constructor === Object ? children.shift() : {};
  for (const name of Object.keys(props)) if (props[name] === false) delete props[name];
  props.class = [...classes, props.class].filter(Boolean).join(" ") || undefined;
  if (autofocus) props.ref = takeFocus;
  const described = element(tag || "div", props, children.map(visible));
  return follow ? element(Following, { key: props.key }, described) : described;
}

function takeFocus(node) {
  if (!node) return;
  queueMicrotask(() => {
    node.focus();
    node.scrollIntoView({ block: "nearest" });
  });
}

// What a model reads but a screen does not draw is spelled out, as in base/invisible.py. A joiner or a
// variation selector after a character that is not ASCII is part of an emoji or a word, and stays.
const INVISIBLE = /(?:(?![\n\t]|\r\n)[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\ufff9-\ufffb])+/gu;
const SHAPING = /^[\ufe0e\ufe0f]?[\u200c\u200d]?$/;

const spelledOut = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

function visible(child) {
  if (Array.isArray(child)) return child.map(visible);
  if (typeof child !== "string") return child;
  const shown = (run, at) =>
    child.charCodeAt(at - 1) > 127 && SHAPING.test(run) ? run : [...run].map(spelledOut).join("");
  return child.replace(INVISIBLE, shown) || null;
}

/** Keeps its one child scrolled to the end, unless the person has scrolled back or is selecting in it. */
class Following extends Component {
  node = null;

  remember = (node) => {
    this.node = node;
  };

  componentDidMount() {
    this.node.scrollTop = this.node.scrollHeight;
  }

  getSnapshotBeforeUpdate() {
    const selection = getSelection();
    const isSelecting = !selection.isCollapsed && this.node.contains(selection.anchorNode);
    return !isSelecting && this.node.scrollHeight - this.node.scrollTop - this.node.clientHeight < 24;
  }

  componentDidUpdate(_props, _state, wasAtTheEnd) {
    if (wasAtTheEnd) this.componentDidMount();
  }

  render() {
    const { type, props } = this.props.children;
    return element(type, { ...props, ref: this.remember });
  }
}
