// A project: its board, worktrees, sessions and loops.

import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { list } from "../live.js";
import { go, href } from "../route.js";
import { empty, header, loaded, meter, moreButton, row, status, table, tabs, time } from "../ui.js";
import {
  findProject,
  findWorkspace,
  loopState,
  loopsOf,
  loopsSource,
  sessionName,
  sessionState,
  workspaceTag,
} from "../world.js";
import { board } from "./board.js";
import { runnerOptions, sendUnlessBlank } from "./doing.js";
import { services } from "./services.js";
import { trustNotice } from "./trust.js";
import { worktrees } from "./worktrees.js";
import { field, form, labelled, submitButton, typed } from "../forms.js";
import { act } from "../acting.js";
import { workspaceOptions } from "./session.js";
import { workflowTable } from "./workflow.js";

function startForm(project) {
  const name = `new agent ${project.id}`;
  const start = async (prompt) => {
    const chosen = Object.fromEntries(
      ["workspaceId", "runner", "allow"].map((each) => [each, typed(`${name} ${each}`) || undefined]),
    );
    const result = await act(
      "agent.start",
      { prompt, ...chosen },
      findWorkspace(project.primaryWorkspaceId).root,
    );
    if (result) go("session", result.sessionId);
    return result;
  };
  const choice = (key, title, initial, options) =>
    labelled(title, field("select", `${name} ${key}`, { initial }, options));
  const option = (value, text) => h("option", { value }, text);
  return h(
    "details.card",
    h("summary", t("agent.start")),
    form(
      ".stack",
      () => sendUnlessBlank(name, t("tasks.blank"), start),
      labelled(t("agent.task"), field("textarea", name, { rows: 3 })),
      h(
        ".line.wraps.filters",
        choice(
          "workspaceId",
          t("common.workspace"),
          project.primaryWorkspaceId,
          workspaceOptions(project.hostProjectId),
        ),
        choice("runner", t("health.runner"), "", runnerOptions()),
        choice(
          "allow",
          t("agent.allow"),
          "low",
          ["low", "medium", "high"].map((each) => option(each, label("risk", each))),
        ),
        submitButton(t("agent.begin")),
      ),
    ),
  );
}

function sessions(project) {
  const source = list("overview.sessions", "sessions", { projectId: project.hostProjectId });
  const sessionRow = (each) =>
    row(
      each.id,
      h("a.item", { href: href("session", each.id) }, sessionName(each)),
      label("kind", each.kind),
      status(sessionState(each)),
      workspaceTag(each.workspaceId),
      time(each.createdAt),
    );
  const headings = [
    t("common.session"),
    t("common.kind"),
    t("common.state"),
    t("common.workspace"),
    t("common.started"),
  ];
  return [
    startForm(project),
    loaded(source, (data) =>
      data.sessions.length
        ? [table(headings, data.sessions.map(sessionRow)), moreButton(source)]
        : empty(t("project.noSessions"), t("project.noSessionsHelp")),
    ),
  ];
}

function loopRow({ project: loop, branch, unitCounts, driver }) {
  const total = Object.values(unitCounts).reduce((sum, n) => sum + n, 0);
  const passed = unitCounts.passed ?? 0;
  return row(
    loop.id,
    h("a.item", { href: href("loop", loop.id) }, loop.name),
    status(loopState({ project: loop, driver })),
    total > 0 && h(".line", meter(passed, total, t("loop.units")), `${passed}/${total}`),
    h("code", branch),
    time(loop.updated_at),
  );
}

function loops(project) {
  const headings = [
    t("common.name"),
    t("common.state"),
    t("loop.units"),
    t("common.branch"),
    t("common.updated"),
  ];
  return loaded(loopsSource(), () =>
    loopsOf(project).length
      ? table(headings, loopsOf(project).map(loopRow))
      : empty(t("project.noLoops"), t("project.noLoopsHelp")),
  );
}

const TABS = {
  tasks: board,
  worktrees,
  services: (project) => services(findWorkspace(project.primaryWorkspaceId)),
  sessions,
  loops,
  workflows: ({ id }) => workflowTable({ projectId: id }),
};

export function projectView(id, tab = "tasks", ...rest) {
  const project = findProject(id);
  const offered = project?.hostProjectId ? Object.keys(TABS) : ["tasks"];
  if (!project || !offered.includes(tab)) return null;
  const primary = findWorkspace(project.primaryWorkspaceId);
  return [
    header(
      project.name,
      primary && h("code.muted.clip", [primary.root, project.folder].filter(Boolean).join("/")),
    ),
    tabs(offered.map((each) => [href("project", id, each), label("project", each), each === tab])),
    h(
      ".body",
      { key: tab },
      primary && tab !== "services" && trustNotice(primary),
      TABS[tab](project, ...rest),
    ),
  ];
}
