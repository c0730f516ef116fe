// What every view shares: the overview, and the names of projects, sessions and workspaces.

import { call } from "./api.js";
import { h } from "./dom.js";
import { label, t } from "./i18n.js";
import { SELDOM, list, query, reload, watch } from "./live.js";
import { href } from "./route.js";
import { icon } from "./ui.js";

export const overviewSource = () => query("overview.get");
export const overview = () => overviewSource().data;

export const loopsSource = () => list("devloop.status", "loops", {}, { most: Infinity, every: 3000 });
export const loopsOf = (project) =>
  (loopsSource().data?.loops ?? []).filter(
    (loop) => !project.folder && loop.projectId === project.hostProjectId,
  );

/** By planning's id, or by that of the repository. */
export const findProject = (id) =>
  overview().projects.find((each) => each.id === id || (each.hostProjectId === id && !each.folder));

export function projectLink(id, tab) {
  const project = findProject(id);
  return project && h("a", { href: href("project", project.id, tab) }, project.name);
}

const othersNamed = new Set();

/** The overview has the workspaces that are in use. History names others, which are fetched together. */
export function findWorkspace(id) {
  const current = overview().workspaces.find((each) => each.id === id);
  if (current || !id) return current;
  const load = () => call("overview.workspaces", { workspaceIds: [...othersNamed] });
  const others = watch("workspaces in history", load, SELDOM);
  if (!othersNamed.has(id)) {
    othersNamed.add(id);
    if (others.waiting < 2) reload(others);
  }
  return others.data?.workspaces.find((each) => each.id === id);
}

export const workspaceName = (workspace) =>
  workspace.source === "git-worktree"
    ? (workspace.branch ?? workspace.root.split("/").pop())
    : t("worktrees.primary");

export function workspaceTag(id, { withProject = false } = {}) {
  const workspace = findWorkspace(id);
  if (!workspace) return null;
  const { availability, root, source, projectId } = workspace;
  const project = withProject && overview().projects.length > 1 && findProject(projectId);
  return h(
    `span.workspace.${availability}`,
    { title: availability === "available" ? root : `${root} (${label("state", availability)})` },
    icon(source === "git-worktree" ? "branch" : "folder"),
    h("span", project && `${project.name} / `, workspaceName(workspace)),
  );
}

/** Clients give every conversation the same title, so the end of the id tells them apart. */
export function sessionName({ id, kind, title }) {
  return kind === "agent" && title ? title : `${title ?? label("kind", kind)} · ${id.slice(-4)}`;
}

export const sessionState = (session) =>
  session.agentState ?? (session.closedAt ? "closed" : session.attached ? "attached" : "detached");

export function sessionLink(id) {
  const known = overview()
    .projects.flatMap((project) => project.sessions)
    .find((each) => each.id === id);
  return id && h("a", { href: href("session", id) }, known ? sessionName(known) : id);
}

/** What each of a project's worktrees has done, by its id. It runs git, so it is asked for less often. */
export const workSource = (projectId) => query("overview.work", { projectId }, SELDOM);
export const workOf = ({ id, projectId }) => workSource(projectId).data?.work[id];

/** The id of the worktree that this one was cut from, if that has been delivered and is its target no more. */
export const deliveredParentOf = ({ id, projectId }) => workSource(projectId).data?.deliveredParents[id];

export const loopState = ({ project, driver }) =>
  driver === "nobody" && ["prd_drafting", "running"].includes(project.status) ? "undriven" : project.status;
