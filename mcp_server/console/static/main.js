// The frame around every view, and the start of the page.

import { dismissOnLeaving, toasts } from "./acting.js";
import { connection } from "./api.js";
import { h } from "./dom.js";
import { dateTime, t, useLanguage } from "./i18n.js";
import { onKey } from "./keys.js";
import { redraw, region, start } from "./live.js";
import { preferences } from "./preferences.js";
import { route } from "./route.js";
import { button, empty, icon, loaded, problem } from "./ui.js";
import { activitiesView, activityBar } from "./views/activities.js";
import { activityView } from "./views/activity.js";
import { approvalTray } from "./views/approvals.js";
import { homeView } from "./views/home.js";
import { knowledgeView } from "./views/knowledge.js";
import { loopView } from "./views/loop.js";
import { projectView } from "./views/project.js";
import { requestView } from "./views/request.js";
import { sessionView } from "./views/session.js";
import { sidebar } from "./views/sidebar.js";
import { taskView } from "./views/task.js";
import { overview, overviewSource } from "./world.js";
import { healthView } from "./views/health.js";
import { historyView } from "./views/history.js";
import { ideasView } from "./views/ideas.js";
import { workflowView } from "./views/workflow.js";
import { worktreeView } from "./views/worktree.js";
import { notifyOfNews } from "./waiting.js";

/** @type {Map<string | undefined, Function>} */
const VIEWS = new Map(
  /** @type {any} */ ([
    [undefined, homeView],
    ["activities", activitiesView],
    ["activity", activityView],
    ["knowledge", knowledgeView],
    ["project", projectView],
    ["request", requestView],
    ["task", taskView],
    ["session", sessionView],
    ["loop", loopView],
    ["worktree", worktreeView],
    ["history", historyView],
    ["ideas", ideasView],
    ["workflow", workflowView],
    ["health", healthView],
  ]),
);

let menuIsOpen = false;

function setMenu(isOpen) {
  menuIsOpen = isOpen;
  redraw();
}

const focusView = () => document.querySelector("main")?.focus();

/** A fault in one view must not take the approvals off the screen. */
function view() {
  const [name, ...rest] = route();
  try {
    return VIEWS.get(name)?.(...rest) ?? empty(t("common.noPage"));
  } catch (error) {
    console.error(error);
    return problem(error);
  }
}

function banner() {
  const { lost, heardAt } = connection;
  if (!lost) return overview()?.guard && h(".banner.warn", t("frame.guarded"));
  const advice = lost === "expired" ? t("frame.expired") : t("frame.offline");
  return h(
    ".banner.bad",
    { role: "alert" },
    advice,
    " ",
    heardAt && t("frame.asOf", { time: dateTime(heardAt) }),
  );
}

function frame() {
  const [name, id] = route();
  notifyOfNews();
  const menu = { "aria-label": t("frame.menu"), "aria-expanded": String(menuIsOpen) };
  return h(
    ".frame",
    { class: menuIsOpen && "with-menu" },
    button(t("frame.skip"), focusView, { class: "skip" }),
    h(
      ".topbar",
      h("button.quiet", { ...menu, onclick: () => setMenu(!menuIsOpen) }, icon("menu")),
      "Moorage",
    ),
    region("sidebar", sidebar),
    h(
      ".column",
      h("main", { key: name === "knowledge" ? name : `${name} ${id}`, tabindex: -1 }, region("view", view)),
      toasts(),
      region("tray", approvalTray),
      region("bar", activityBar),
    ),
  );
}

function draw() {
  const waiting = overview()?.approvals.length;
  document.title = waiting ? `(${waiting}) Moorage` : "Moorage";
  document.documentElement.dataset.theme = preferences.theme;
  document.documentElement.classList.toggle("stale", Boolean(connection.lost));
  return [banner(), loaded(overviewSource(), frame)];
}

/** If what had the focus has gone, the keyboard goes on from the nearest part of the view that was around it. */
function keepFocusInTheView() {
  let focusedAndAround = [];
  addEventListener("focusin", (event) => (focusedAndAround = event.composedPath()));
  const check = () => {
    if (focusedAndAround[0]?.isConnected !== false || document.activeElement !== document.body) return;
    const main = document.querySelector("main");
    const nearest =
      focusedAndAround.find((each) => each instanceof HTMLElement && main?.contains(each)) ?? main;
    if (!nearest) return;
    if (nearest.tabIndex < 0) nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  };
  new MutationObserver(check).observe(document.body, { childList: true, subtree: true });
}

await useLanguage(preferences.language);
addEventListener("hashchange", () => setMenu(false));
addEventListener("hashchange", dismissOnLeaving);
addEventListener("keydown", onKey);
keepFocusInTheView();
start(draw, document.getElementById("app"));
