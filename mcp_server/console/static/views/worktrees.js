// A project's worktrees: what blocks the removal of each, removing them, and bringing them back.

import { act, announce, confirm, confirmLoss } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { compact, label, t } from "../i18n.js";
import { ONCE, SELDOM, isWatched, list, query, reload, watch } from "../live.js";
import { href } from "../route.js";
import {
  actions,
  button,
  danger,
  empty,
  facts,
  icon,
  loaded,
  pill,
  primary,
  section,
  status,
  time,
} from "../ui.js";
import { findWorkspace, overview, sessionName, sessionState, workspaceName } from "../world.js";
import { activityRows } from "./activities.js";

const REMOVED_SHOWN = 20;
let removedShown = REMOVED_SHOWN;
let inspecting = Promise.resolve();

/** An inspection runs git, so they take turns, and each is made when the view opens and then only on request. */
function inspection({ id, availability }) {
  const inspect = () =>
    isWatched(source) && call("workspace.inspectCleanup", { workspaceId: id, fetch: source.fetch });
  const source = watch(
    `inspection ${id} ${availability}`,
    () => (inspecting = inspecting.then(inspect, inspect)),
    ONCE,
  );
  return source;
}

function inspectAgain(source, fetch = false) {
  source.fetch = fetch;
  return reload(source);
}

function blockerList(blockers) {
  const item = ({ detail, paths }) =>
    h(
      "li",
      h("span.muted", detail),
      paths &&
        h(
          "ul.capped",
          paths.map((path) => h("li", h("code", path))),
        ),
    );
  const group = (code) => [
    label("error", code),
    h("ul", blockers.filter((each) => each.code === code).map(item)),
  ];
  return h(".blockers", facts(...[...new Set(blockers.map((each) => each.code))].map(group)));
}

const WAYS = {
  remove: () => ({ action: t("worktrees.remove"), warning: t("worktrees.removeWarning") }),
  preserve: () => ({
    action: t("worktrees.preserve"),
    warning: t("worktrees.preserveWarning"),
    option: "preserve",
  }),
  discard: () => ({
    action: t("worktrees.discard"),
    warning: t("worktrees.discardWarning"),
    option: "discard",
  }),
};

/** The version that is sent is the one that the person was shown: if anything has changed since, nothing goes. */
async function cleanUp(workspace, source, way) {
  const { blockers, checkVersion } = source.data;
  const { action, warning, option } = WAYS[way]();
  const releaseSessions = workspace.sessions.some((each) => !each.attached && each.kind !== "agent");
  const body = [
    h("code", workspace.root),
    h("p", warning),
    option && blockerList(blockers.filter((each) => each.code === "UNRESOLVED_CHANGES")),
    releaseSessions && h("p", t("worktrees.releases")),
  ];
  if (!(await confirm({ title: workspaceName(workspace), body, action, isDangerous: way === "discard" })))
    return;
  const args = { workspaceId: workspace.id, checkVersion, intent: "remove-worktree", releaseSessions };
  const result = await act("workspace.cleanup", option ? { ...args, [option]: true } : args);
  if (!result) return inspectAgain(source);
  announce(result.rescue ? t("worktrees.preserved") : t("worktrees.removed"), ...(result.notes ?? []));
}

function cleanupButtons(workspace, source) {
  const codes = source.data.blockers.map((each) => each.code);
  const canRelease = workspace.sessions.length > 0 && workspace.sessions.every((each) => !each.attached);
  const isHeld = codes.some(
    (code) => code !== "UNRESOLVED_CHANGES" && !(code === "OTHER_REFERENCES" && canRelease),
  );
  const offer = (way, style) =>
    button(WAYS[way]().action, () => cleanUp(workspace, source, way), { ...style, "aria-disabled": isHeld });
  return codes.includes("UNRESOLVED_CHANGES")
    ? [offer("discard", danger), offer("preserve", primary)]
    : offer("remove", primary);
}

async function forgetWorkspace({ id, root }) {
  if (await confirmLoss(root, t("worktrees.forgetWarning"), t("worktrees.forget"))) {
    const result = await act("workspace.forget", { workspaceId: id });
    if (result) announce(t("worktrees.forgotten"), ...result.remains);
  }
}

const heading = (workspace, ...extras) =>
  h(
    ".line.wraps",
    h("h3.line", icon(workspace.source === "git-worktree" ? "branch" : "folder"), workspaceName(workspace)),
    extras,
    h("code.muted.clip.grow.end", { title: workspace.root }, workspace.root),
  );

const occupants = ({ sessions }) =>
  sessions.length > 0 &&
  h(
    ".line.wraps.links",
    sessions
      .slice(0, 8)
      .map((each) =>
        h(
          "span.line",
          { key: each.id },
          h("a", { href: href("session", each.id) }, sessionName(each)),
          status(sessionState(each)),
        ),
      ),
  );

function worktreeCard(workspace) {
  const source = inspection(workspace);
  const { id, availability, why } = workspace;
  const running = overview().activities.filter((each) => each.workspaceId === id);
  const found = source.data;
  return h(
    "article.card.stack.worktree",
    { key: id, "aria-label": workspaceName(workspace) },
    heading(
      workspace,
      availability !== "available" && status(availability),
      found &&
        (found.canCleanup
          ? pill(t("worktrees.clear"), "good")
          : pill(t("worktrees.blockers", { n: found.blockers.length }), "warn")),
      found && pill(label("delivery", found.delivery.state)),
    ),
    why && h("p", why),
    occupants(workspace),
    running.length > 0 && activityRows(running, { waitSeconds: 10, then: () => inspectAgain(source) }),
    loaded(source, ({ blockers, delivery, notes }) => [
      blockers.length > 0 && blockerList(blockers),
      [delivery.state !== "unmerged" && delivery.evidence, ...(notes ?? [])].map(
        (note) => note && h("p.muted", note),
      ),
    ]),
    h(
      ".line.wraps",
      source.at && h("span.muted", t("worktrees.checked"), " ", time(source.at)),
      button(t("worktrees.check"), () => inspectAgain(source), { class: "small" }),
      button(t("worktrees.fetch"), () => inspectAgain(source, true), { class: "small" }),
      actions(
        availability !== "available" && button(t("worktrees.forget"), () => forgetWorkspace(workspace)),
        found && cleanupButtons(workspace, source),
      ),
    ),
  );
}

function removedRow(workspace, rescues, projectRoot) {
  const restore = async () => {
    const result = await act("workspace.restore", { workspaceId: workspace.id }, projectRoot);
    if (result) announce(t("worktrees.restored", { root: result.workspace.root }), ...(result.notes ?? []));
  };
  const saved = ({ id, files, bytes, createdAt, expiresAt }) => {
    const erase = async () =>
      (await confirmLoss(workspaceName(workspace), t("worktrees.eraseWarning"), t("worktrees.erase"))) &&
      act("rescue.delete", { rescueId: id });
    return h(
      "span.line",
      { key: id },
      pill(t("worktrees.rescue", { n: files, size: compact(bytes) }), "busy"),
      time(createdAt),
      expiresAt && pill(t("worktrees.expires", { date: expiresAt.slice(0, 10) }), "busy"),
      expiresAt && button(t("worktrees.keep"), () => act("rescue.keep", { rescueId: id }), { class: "small" }),
      button(t("worktrees.erase"), erase, { class: "small danger" }),
    );
  };
  return h(
    ".item.wraps",
    { key: workspace.id },
    h("span.grow.clip", { title: workspace.root }, workspaceName(workspace)),
    rescues.filter((each) => each.workspaceId === workspace.id).map(saved),
    workspace.availability === "removed" && button(t("worktrees.restore"), restore, { class: "small" }),
  );
}

function removedSection(project, workspaces) {
  const rescues = list("rescue.list", "rescues", {}, { most: Infinity, every: SELDOM }).data?.rescues ?? [];
  const hasRescue = (workspace) => rescues.some((each) => each.workspaceId === workspace.id);
  const past = workspaces.filter((each) => each.availability === "removed" || hasRescue(each)).reverse();
  past.sort((a, b) => hasRescue(b) - hasRescue(a));
  const { root } = findWorkspace(project.primaryWorkspaceId);
  return (
    past.length > 0 &&
    section(
      t("worktrees.past"),
      h(
        ".card.flush.rows",
        past.slice(0, removedShown).map((each) => removedRow(each, rescues, root)),
      ),
      past.length > removedShown &&
        h(
          ".more",
          button(t("common.more"), () => (removedShown += REMOVED_SHOWN)),
        ),
    )
  );
}

export function worktrees(project) {
  return loaded(query("overview.worktrees", { projectId: project.hostProjectId }, 3000), ({ workspaces }) => {
    const main = workspaces.find((each) => each.id === project.primaryWorkspaceId);
    const linked = workspaces.filter(
      (each) => each.source === "git-worktree" && each.availability !== "removed",
    );
    return [
      main &&
        h(
          "article.card.stack",
          heading(
            main,
            main.branch && pill(main.branch),
            main.availability !== "available" && status(main.availability),
          ),
          main.why && h("p", main.why),
        ),
      linked.map(worktreeCard),
      !linked.length && empty(t("worktrees.none"), t("worktrees.noneHelp")),
      removedSection(project, workspaces),
    ];
  });
}
