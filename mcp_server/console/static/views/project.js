// A project: its board, worktrees, sessions and loops.

import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { list } from "../live.js";
import { href } from "../route.js";
import { empty, header, loaded, meter, moreButton, row, status, table, tabs, time } from "../ui.js";
import {
  findProject,
  findWorkspace,
  loopsOf,
  loopsSource,
  sessionName,
  sessionState,
  workspaceTag,
} from "../world.js";
import { board } from "./board.js";
import { worktrees } from "./worktrees.js";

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
  return loaded(source, (data) =>
    data.sessions.length
      ? [table(headings, data.sessions.map(sessionRow)), moreButton(source)]
      : empty(t("project.noSessions"), t("project.noSessionsHelp")),
  );
}

function loopRow({ project: loop, branch, unitCounts }) {
  const total = Object.values(unitCounts).reduce((sum, n) => sum + n, 0);
  const passed = unitCounts.passed ?? 0;
  return row(
    loop.id,
    h("a.item", { href: href("loop", loop.id) }, loop.name),
    status(loop.status),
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

const TABS = { tasks: board, worktrees, sessions, loops };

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
    h(".body", { key: tab }, TABS[tab](project, ...rest)),
  ];
}
