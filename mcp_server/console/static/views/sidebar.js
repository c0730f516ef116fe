// Projects, with their loops, sessions and tasks flat beneath, each with the workspace that it is in now.

import { h } from "../dom.js";
import { LANGUAGES, label, language, t, useLanguage } from "../i18n.js";
import { showShortcuts } from "../keys.js";
import { prefer, preferences } from "../preferences.js";
import { href, isWithin, route } from "../route.js";
import { button, dot, icon, steadyRows } from "../ui.js";
import { loopState, loopsOf, overview, sessionName, sessionState, workspaceTag } from "../world.js";
import { waitsForModel } from "./loop.js";

const THEMES = ["system", "light", "dark"];

function item(parts, ...content) {
  const isCurrent = parts.length ? isWithin(...parts) : !route().length;
  return h(
    "a.item",
    { key: href(...parts), href: href(...parts), "aria-current": isCurrent && "page" },
    content,
  );
}

const name = (text) => h("span.grow.clip", { title: text }, text);
const count = (n) => n > 0 && h("span.count", n);

function rows(project) {
  const asking = new Set(overview().approvals.map((each) => each.sessionId));
  const mark = (sessionId, state) => dot(asking.has(sessionId) ? "awaiting-approval" : state);
  // A session that works on a task is that task's row. An agent with a name of its own keeps its row too.
  const onTask = (session) =>
    project.tasks.some(
      (task) =>
        task.sessionId === session.id && (session.kind !== "agent" || sessionName(session) === task.title),
    );
  const loops = loopsOf(project);
  return [
    loops
      .filter((loop) => !["shipped-final", "abandoned"].includes(loop.status))
      .map((loop) =>
        item(
          ["loop", loop.id],
          dot(waitsForModel(loop) ? "awaiting-model" : loopState(loop)),
          name(loop.name),
          h("span.aside", label("kind", "loop")),
        ),
      ),
    project.sessions
      .filter((session) => !onTask(session))
      .map((each) =>
        item(
          ["session", each.id],
          mark(each.id, sessionState(each)),
          name(sessionName(each)),
          workspaceTag(each.workspaceId),
        ),
      ),
    project.tasks.map((task) =>
      item(
        ["task", task.id],
        mark(task.sessionId, task.status),
        name(task.title),
        workspaceTag(task.workspaceId),
      ),
    ),
    project.tasksLeftOut > 0 &&
      h(
        "a.item.aside",
        { key: `more tasks ${project.id}`, href: href("project", project.id, "tasks") },
        t("nav.moreTasks", { n: project.tasksLeftOut }),
      ),
    project.sessionCount > project.sessions.length &&
      h(
        "a.item.aside",
        { key: `more sessions ${project.id}`, href: href("project", project.id, "sessions") },
        t("nav.allSessions", { n: project.sessionCount }),
      ),
  ];
}

function projectGroup(project) {
  const isOpen = !preferences.folded.includes(project.id);
  const others = preferences.folded.filter((id) => id !== project.id);
  const fold = {
    "aria-expanded": String(isOpen),
    "aria-label": t("nav.fold", { name: project.name }),
    onclick: () => prefer({ folded: isOpen ? [...others, project.id] : others }),
  };
  const { done, total } = project.completion;
  return [
    h(
      ".group-head",
      { key: project.id },
      h("button.quiet", fold, icon("chevron")),
      item(["project", project.id], name(project.name), total > 0 && h("span.aside", `${done}/${total}`)),
    ),
    isOpen && rows(project),
  ];
}

/** All projects are one steady list, so that none pushes another. Folding one renames the list, which frees it. */
function projectRows(projects) {
  const drawn = projects.map(projectGroup).flat(Infinity).filter(Boolean);
  return steadyRows(`sidebar ${preferences.folded}`, drawn, ".group");
}

function choice(title, value, options, choose) {
  const props = { "aria-label": title, value, onchange: (event) => choose(event.target.value) };
  return h(
    "select",
    props,
    options.map(([each, text]) => h("option", { value: each }, text)),
  );
}

async function chooseLanguage(chosen) {
  await useLanguage(chosen);
  prefer({ language: chosen });
}

export function sidebar() {
  const { projects, activities, inboxCount } = overview();
  const themes = THEMES.map((theme) => [theme, label("theme", theme)]);
  return h(
    "aside.sidebar",
    h(".brand", h("img", { src: "/static/icon.svg", alt: "" }), "Moorage"),
    h(
      "nav",
      { "aria-label": t("frame.menu") },
      item([], icon("home"), name(t("nav.overview"))),
      item(["activities"], icon("activity"), name(t("nav.activities")), count(activities.length)),
      item(["knowledge"], icon("book"), name(t("nav.knowledge")), count(inboxCount)),
      item(["ideas"], icon("bulb"), name(t("nav.ideas"))),
      item(["health"], icon("plug"), name(t("nav.health"))),
      projects.length > 0 && h("h2", t("nav.projects")),
      projectRows(projects),
    ),
    h(
      "footer",
      choice(t("nav.language"), language, Object.entries(LANGUAGES), chooseLanguage),
      choice(t("nav.theme"), preferences.theme, themes, (theme) => prefer({ theme })),
      button("?", showShortcuts, { class: "quiet", "aria-label": t("keys.title"), title: t("keys.title") }),
    ),
  );
}
