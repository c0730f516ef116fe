// Views describe the page with `h`, and `patch` changes only what differs. Elements and text that stay
// are never touched, which is what keeps focus, scroll positions and selections through live updates.
// Strings only ever become text nodes or attribute values: nothing here parses HTML.

const SVG = "http://www.w3.org/2000/svg";

class Described {
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children;
  }
}

/**
 * `h("a.button", {href, onclick}, "text", child, [children])`. The properties are optional; these are special:
 * `key` (identity in a list), `value` and `checked`, `style` (an object), `follow` (stay scrolled to the
 * end) and `autofocus` (take the focus on appearing).
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const props = first?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Described(tag || "div", props, children);
}

// What a model reads but a screen does not draw is spelled out, as in base/invisible.py. A joiner or a
// variation selector after a character that is not ASCII is part of an emoji or a word, and stays.
const INVISIBLE = /(?:(?![\n\t]|\r\n)[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\ufff9-\ufffb])+/gu;
const SHAPING = /^[\ufe0e\ufe0f]?[\u200c\u200d]?$/;

const spelledOut = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

const madeVisible = (text) =>
  text.replace(INVISIBLE, (run, at) =>
    text.charCodeAt(at - 1) > 127 && SHAPING.test(run) ? run : [...run].map(spelledOut).join(""),
  );

// Without a key, a child is known by its position, in which `false` and `null` hold a place.
function keyed(children, path = "", found = new Map()) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) return keyed(child, `${path}${index}.`, found);
    const isElement = child instanceof Described;
    let key = isElement ? `${child.tag} ${path}${child.props.key ?? index}` : `${path}${index}`;
    while (found.has(key)) key += "+"; // Two events may look alike, and both are shown.
    if (child || child === 0) found.set(key, isElement ? child : madeVisible(String(child)));
  });
  return found;
}

const DRAWN = Symbol("the key and the properties that a node was last drawn with");

export function patch(parent, ...children) {
  const afterwards = [];
  patchChildren(parent, children, afterwards);
  for (const job of afterwards) job();
}

function patchChildren(parent, children, afterwards) {
  const wanted = keyed(children);
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = node[DRAWN]?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? create(parent, child, afterwards);
    if (node === next) next = next.nextSibling;
    else if (node.isConnected && parent.moveBefore) parent.moveBefore(node, next);
    else parent.insertBefore(node, next);
    if (child.tag) update(node, child, node[DRAWN]?.props ?? {}, afterwards);
    else if (node.data !== child) retext(node, child);
    node[DRAWN] = { key, props: child.props };
  }
}

// Appending keeps a selection in the text; replacing would not.
function retext(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function create(parent, child, afterwards) {
  if (!child.tag) return document.createTextNode(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  const element = isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  if (child.props.autofocus) afterwards.push(() => element.focus());
  return element;
}

function update(element, { props, children }, before, afterwards) {
  if (props.follow && (!before.follow || isFollowing(element))) {
    afterwards.push(() => (element.scrollTop = element.scrollHeight));
  }
  const { key, follow, autofocus, value, checked, style, ...plain } = props;
  for (const name of Object.keys(before)) {
    if (!(name in props)) set(element, name, null);
  }
  for (const [name, given] of Object.entries(plain)) {
    if (given !== before[name]) set(element, name, given);
  }
  for (const [name, given] of Object.entries(style ?? {})) element.style.setProperty(name, given);
  patchChildren(element, children, afterwards);
  if (value !== undefined && element.value !== String(value)) element.value = value;
  if (checked !== undefined) element.checked = checked;
}

function set(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
}

function isFollowing(element) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && element.contains(selection.anchorNode);
  return !selecting && element.scrollHeight - element.scrollTop - element.clientHeight < 24;
}
