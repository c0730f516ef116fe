// Changing things: asking first, making the call, and saying what came of it.

import { call } from "./api.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { redraw, refresh } from "./live.js";
import { actions, button, focusOn, problem } from "./ui.js";
import { render } from "./vendor/preact.js";

const NEWS_LASTS = 6000;
/** An action may open another view as it ends. A message that is younger than this, in ms, goes along. */
const JUST_SHOWN = 250;
let toast = null;
let shownAt = 0;

function show(next) {
  toast = next;
  shownAt = performance.now();
  redraw();
}

export const dismiss = () => show(null);
export const complain = (error) => show({ error });

export function dismissOnLeaving() {
  if (performance.now() - shownAt > JUST_SHOWN) dismiss();
}

/** Good news goes away by itself. A failure stays until it is dismissed, or the next action or view. */
export function announce(...lines) {
  const news = { lines: lines.filter(Boolean) };
  show(news);
  if (news.lines.length === 1) setTimeout(() => toast === news && dismiss(), NEWS_LASTS);
}

export const toasts = () =>
  h(
    ".toasts",
    { "aria-live": "polite" },
    toast &&
      h(
        ".toast",
        toast.error
          ? problem(toast.error)
          : h(
              ".notice.good",
              toast.lines.map((line) => h("p", line)),
            ),
        button("×", dismiss, { class: "quiet", "aria-label": t("common.dismiss") }),
      ),
  );

/** The result, once the page shows its effect; or nothing, with the failure on the screen. */
export async function act(operation, args, root) {
  dismiss();
  const result = await call(operation, args, root).catch(complain);
  await refresh();
  return result;
}

/** As `act`, for a call that pins what a dialog showed. If that has changed, `isStale` says to ask again. */
export async function attempt(operation, args, root) {
  dismiss();
  let isStale = false;
  const result = await call(operation, args, root).catch((error) => {
    isStale = error.code === "STALE_CHECK";
    if (!isStale || error.sideEffects.length > 0) complain(error);
  });
  await refresh();
  return { result, isStale };
}

/** Resolves to whether the person went ahead. The focus starts on the harmless button. */
export function confirm({ title, body, action = "", isDangerous = false }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  const cancel = button(t(action ? "common.cancel" : "common.close"), () => dialog.close());
  const proceed =
    action && button(action, () => dialog.close("yes"), { class: isDangerous ? "grave" : "primary" });
  render([h("h2", title), h(".stack", body), actions(cancel, proceed)], dialog);
  dialog.showModal();
  focusOn("dialog[open] > .actions button");
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** For what cannot be undone. */
export const confirmLoss = (title, warning, action) =>
  confirm({ title, body: h("p", warning), action, isDangerous: true });
