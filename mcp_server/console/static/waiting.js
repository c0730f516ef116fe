// What has happened since the person last looked, and telling them when something begins to wait.

import { h } from "./dom.js";
import { t } from "./i18n.js";
import { list, redraw } from "./live.js";
import { prefer, preferences } from "./preferences.js";
import { button } from "./ui.js";
import { loopsSource, overview } from "./world.js";

const DAY = 86_400_000;
if (!preferences.failuresSeenAt) prefer({ failuresSeenAt: new Date(Date.now() - DAY).toISOString() });

export const failuresSource = () =>
  list("overview.failures", "activities", { since: preferences.failuresSeenAt }, { most: 10 });

export const markFailuresSeen = () => prefer({ failuresSeenAt: new Date().toISOString() });

let known = null;

/** Call it at each drawing. What waits when the page opens is no news. */
export function notifyOfNews() {
  const { approvals, inboxCount } = overview();
  const loops = loopsSource().data?.loops;
  if (!loops) return;
  const waiting = new Map([
    ...approvals.map(({ id, operation }) => [id, t("approvals.notification", { operation })]),
    ...loops
      .filter((each) => each.status === "blocked")
      .map(({ id, name }) => [id, t("home.loopBlocked", { name })]),
    ...loops
      .filter((each) => each.status === "shipped")
      .map(({ id, name }) => [`${id} shipped`, t("home.loopShipped", { name })]),
    ...(inboxCount ? [["inbox", t("home.inbox", { n: inboxCount })]] : []),
  ]);
  for (const [tag, body] of waiting) {
    if (known && !known.has(tag) && globalThis.Notification?.permission === "granted") {
      new Notification("Moorage", { body, tag }).onclick = () => window.focus();
    }
  }
  known = waiting;
}

export const notificationOffer = () =>
  globalThis.Notification?.permission === "default" &&
  h(
    ".line",
    button(t("home.notify"), () => Notification.requestPermission().then(redraw), { class: "small" }),
  );
