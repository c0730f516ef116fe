// Fields. What has been typed lives here until it is sent, so it survives redrawing and a visit to another view.

import { h } from "./dom.js";
import { oneAtATime } from "./ui.js";

const drafts = new Map();

export const setDraft = (name, text) => drafts.set(name, text);
export const typed = (name) => drafts.get(name);

/** The drafts that are not blank and whose names begin like this, as `[name, text]`. */
export const draftsUnder = (prefix) =>
  [...drafts].filter(([name, text]) => name.startsWith(prefix) && text.trim());

/** Drops every draft whose name begins like this. */
export function forget(prefix) {
  for (const name of drafts.keys()) if (name.startsWith(prefix)) drafts.delete(name);
}

/** `tag` is input, textarea or select. `initial` shows until something is typed. */
export function field(tag, name, /** @type {any} */ { initial = "", oninput, ...props } = {}, ...options) {
  const remember = (event) => {
    drafts.set(name, event.target.value);
    oninput?.();
  };
  return h(tag, { ...props, key: name, value: drafts.get(name) ?? initial, oninput: remember }, options);
}

export const labelled = (text, control) => h("label.field", h("span", text), control);

/** Ctrl-Enter or Cmd-Enter submits from inside a text area. */
export function form(selector, submit, ...content) {
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  return h(`form${selector}`, { onsubmit: oneAtATime(submit), onkeydown }, content);
}

export const submitButton = (text, style = "primary") => h(`button.${style}`, { type: "submit" }, text);

/** Hands a draft that is not blank to `send`, and clears it if that succeeds, except for what was typed meanwhile. */
export async function sendDraft(name, send) {
  const text = drafts.get(name) ?? "";
  if (text.trim() && (await send(text))) {
    const now = drafts.get(name) ?? "";
    drafts.set(name, now.startsWith(text) ? now.slice(text.length) : now);
  }
}
