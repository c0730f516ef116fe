// The choices that this browser remembers. Nothing secret is kept here.

import { redraw } from "./live.js";

const NAME = "moorage.preferences";

function stored() {
  try {
    return JSON.parse(localStorage.getItem(NAME));
  } catch {
    return null;
  }
}

export const preferences = {
  theme: "system",
  language: null,
  barIsOpen: innerWidth > 760 && innerHeight > 700,
  isSideBySide: false,
  failuresSeenAt: null,
  folded: [],
  reviews: {},
  ...stored(),
};

export function prefer(changes) {
  Object.assign(preferences, changes);
  redraw();
  try {
    localStorage.setItem(NAME, JSON.stringify(preferences));
  } catch {
    // With storage switched off, a choice lasts as long as the page.
  }
}
