// The frame around every view, and the start of the page.

import { toasts } from "./acting.js";
import { connection } from "./api.js";
import { h, patch } from "./dom.js";
import { dateTime, t, useLanguage } from "./i18n.js";
import { onKey } from "./keys.js";
import { redraw, start } from "./live.js";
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
import { sessionView } from "./views/session.js";
import { sidebar } from "./views/sidebar.js";
import { taskView } from "./views/task.js";
import { overview, overviewSource } from "./world.js";

const VIEWS = new Map([
  [undefined, homeView],
  ["activities", activitiesView],
  ["activity", activityView],
  ["knowledge", knowledgeView],
  ["project", projectView],
  ["task", taskView],
  ["session", sessionView],
  ["loop", loopView],
]);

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
    sidebar(),
    h(
      ".column",
      h("main", { key: name === "knowledge" ? name : `${name} ${id}`, tabindex: -1 }, view()),
      approvalTray(),
      activityBar(),
    ),
  );
}

function draw() {
  const waiting = overview()?.approvals.length;
  document.title = waiting ? `(${waiting}) Moorage` : "Moorage";
  document.documentElement.dataset.theme = preferences.theme;
  document.documentElement.classList.toggle("stale", Boolean(connection.lost));
  const focused = document.activeElement;
  patch(document.getElementById("app"), banner(), loaded(overviewSource(), frame), toasts());
  // If what had the focus has gone, the keyboard goes on from the view, not from the top of the page.
  if (!focused.isConnected) document.querySelector("main")?.focus({ preventScroll: true });
}

await useLanguage(preferences.language);
addEventListener("hashchange", () => setMenu(false));
addEventListener("keydown", onKey);
start(draw);
