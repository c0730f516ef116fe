// A project's worktrees: what blocks the removal of each, removing them, and bringing them back.

import { act, announce, complain, confirm, confirmLoss, dismiss } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { compact, label, t } from "../i18n.js";
import { SELDOM, isWatched, list, query, refresh, reload, watch } from "../live.js";
import { href } from "../route.js";
import {
  actions,
  button,
  danger,
  empty,
  facts,
  icon,
  loaded,
  pathList,
  pill,
  primary,
  problem,
  section,
  status,
  steadyRows,
  time,
} from "../ui.js";
import { findWorkspace, overview, sessionName, sessionState, workOf, workspaceName } from "../world.js";
import { activityRows } from "./activities.js";
import { failedSetup, landingQueue, workFacts, workPills } from "./landing.js";
import { losses } from "./losses.js";
import { serviceLinks } from "./services.js";

const RENEWED = 20_000;
const REMOVED_SHOWN = 20;
let removedShown = REMOVED_SHOWN;
let inspecting = Promise.resolve();

/** An inspection runs git, so they take turns, and each is renewed only every so often. */
function inspection({ id, availability }) {
  const inspect = () =>
    isWatched(source) && call("workspace.inspectCleanup", { workspaceId: id, fetch: source.fetch });
  const source = watch(
    `inspection ${id} ${availability}`,
    () => (inspecting = inspecting.then(inspect, inspect)),
    RENEWED,
  );
  return source;
}

function inspectAgain(source, fetch = false) {
  source.fetch = fetch;
  return reload(source).then(() => (source.fetch = false));
}

/** Sessions that have detached are no reason to keep a worktree: they go back to the primary. */
function obstacles({ sessions }, { blockers }) {
  const canRelease = sessions.length > 0 && sessions.every((each) => !each.attached);
  const isAboutThem = ({ code, detail }) =>
    code === "OTHER_REFERENCES" && sessions.some(({ id }) => detail.includes(id));
  return blockers.filter((each) => !(canRelease && isAboutThem(each)));
}

/** The host's own message about blockers is written for a program. */
function whyRefused(error) {
  if (!error.blockers) return problem(error);
  return [
    error.code === "STALE_CHECK" ? h("p.muted", t("worktrees.stale")) : blockerList(error.blockers),
    error.sideEffects.map((each) => h("p.muted", each)),
  ];
}

async function removeAll(safe) {
  const entry = ([workspace, found]) =>
    h(
      "li",
      h("code", workspace.root),
      found.notes?.map((note) => h("p.muted", note)),
      found.teardown && h("p.muted", t("worktrees.teardownRuns"), " ", h("code", found.teardown)),
    );
  const body = [h("p", t("worktrees.removeAllWarning")), h("ul.capped", safe.map(entry))];
  if (
    !(await confirm({
      title: t("worktrees.removeAll", { n: safe.length }),
      body,
      action: t("worktrees.remove"),
    }))
  )
    return;
  const refusals = [];
  for (const [workspace, { checkVersion }] of safe) {
    const args = {
      workspaceId: workspace.id,
      checkVersion,
      intent: "remove-worktree",
      releaseSessions: true,
    };
    await call("workspace.cleanup", args).catch((error) => refusals.push({ workspace, error }));
  }
  await refresh();
  if (!refusals.length) return;
  for (const { workspace } of refusals) inspectAgain(inspection(workspace));
  const refusal = ({ workspace, error }) => h("li", h("strong", workspaceName(workspace)), whyRefused(error));
  await confirm({ title: t("worktrees.notRemoved"), body: h("ul.capped", refusals.map(refusal)) });
}

/** `namedElsewhere` are paths that need no second mention. */
function blockerList(blockers, namedElsewhere = []) {
  // A live activity has its own row, with Stop, so its name says enough.
  const nameIn = (detail) =>
    overview().activities.find(({ id, state }) => state !== "unknown" && detail.startsWith(id))?.name;
  const item = ({ detail, paths }) => {
    const unnamed = paths?.filter((path) => !namedElsewhere.includes(path));
    return h("li", h("span.muted", nameIn(detail) ?? detail), unnamed?.length > 0 && pathList(unnamed));
  };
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
async function cleanUp(workspace, source, way, skipsTeardown = false) {
  const { blockers, checkVersion, notes, teardown } = source.data;
  const { action, warning, option } = WAYS[way]();
  const releaseSessions = workspace.sessions.some((each) => !each.attached && each.kind !== "agent");
  const unsaved = blockers.filter((each) => each.code === "UNRESOLVED_CHANGES");
  const lost = way === "discard" ? await losses(workspace.id) : undefined;
  const body = [
    h("code", workspace.root),
    h("p", warning),
    option && blockerList(unsaved, lost?.paths),
    !lost && notes?.map((note) => h("p.muted", note)),
    releaseSessions && h("p", t("worktrees.releases")),
    teardown &&
      h(
        "p",
        way === "preserve" || skipsTeardown ? t("worktrees.teardownSkipped") : t("worktrees.teardownRuns"),
        " ",
        h("code", teardown),
      ),
    lost?.shown,
  ];
  if (!(await confirm({ title: workspaceName(workspace), body, action, isDangerous: way === "discard" })))
    return;
  const args = { workspaceId: workspace.id, checkVersion, intent: "remove-worktree", releaseSessions };
  if (skipsTeardown) args.teardown = false;
  dismiss();
  const result = await call("workspace.cleanup", option ? { ...args, [option]: true } : args).catch((error) =>
    complain(
      error.code === "STALE_CHECK" ? { ...error, message: t("worktrees.stale"), recovery: "" } : error,
    ),
  );
  await refresh();
  if (!result) return inspectAgain(source);
  announce(result.rescue ? t("worktrees.preserved") : t("worktrees.removed"), ...(result.notes ?? []));
}

function cleanupButtons(workspace, source) {
  const codes = obstacles(workspace, source.data).map((each) => each.code);
  const isHeld = codes.some((code) => code !== "UNRESOLVED_CHANGES");
  const offer = (way, style) =>
    button(WAYS[way]().action, () => cleanUp(workspace, source, way), { ...style, "aria-disabled": isHeld });
  if (codes.includes("UNRESOLVED_CHANGES")) return [offer("discard", danger), offer("preserve", primary)];
  const withoutTeardown = () => cleanUp(workspace, source, "remove", true);
  return [
    source.data.teardownFailed && button(t("worktrees.skipTeardown"), withoutTeardown),
    offer("remove", primary),
  ];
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
    h(
      "h3.line",
      icon(workspace.source === "git-worktree" ? "branch" : "folder"),
      h("a.item", { href: href("worktree", workspace.id) }, workspaceName(workspace)),
    ),
    extras,
    h("code.muted.clip.grow.end", { title: workspace.root }, workspace.root),
  );

const occupants = ({ sessions }) =>
  sessions.length > 0 &&
  h(
    ".line.wraps.links",
    sessions.length > 8 && h("span.muted", t("common.cut", { n: 8 })),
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

/** What stands in the way of a worktree's removal, and the ways to remove it. */
export function removal(workspace) {
  const source = inspection(workspace);
  const { id, availability, why } = workspace;
  const running = overview().activities.filter((each) => each.workspaceId === id);
  const found = source.data;
  const blockers = found ? obstacles(workspace, found) : [];
  return h(
    "article.card.stack.worktree",
    { key: id, "aria-label": workspaceName(workspace) },
    heading(
      workspace,
      availability !== "available" && status(availability),
      found &&
        (!blockers.length
          ? pill(t("worktrees.clear"), "good")
          : pill(t("worktrees.blockers", { n: blockers.length }), "warn")),
      found && pill(label("delivery", found.delivery.state)),
      workPills(workOf(workspace)),
    ),
    why && h("p", why),
    failedSetup(workspace),
    workFacts(workOf(workspace)),
    workOf(workspace)?.urls?.length > 0 && serviceLinks(id),
    occupants(workspace),
    running.length > 0 &&
      activityRows(id, running, { waitSeconds: 10, afterwards: () => inspectAgain(source) }),
    loaded(source, ({ delivery, notes }) => [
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
  const own = rescues.filter((each) => each.workspaceId === workspace.id);
  const restoreButton = (rescueId) =>
    workspace.availability === "removed" &&
    button(t("worktrees.restore"), () => restore(rescueId), { class: "small" });
  const restore = async (rescueId) => {
    const result = await act("workspace.restore", { workspaceId: workspace.id, rescueId }, projectRoot);
    if (result) announce(t("worktrees.restored", { root: result.workspace.root }), ...(result.notes ?? []));
  };
  const saved = ({ id, files, bytes, createdAt, expiresAt }) => {
    const erase = async () =>
      (await confirmLoss(workspaceName(workspace), t("worktrees.eraseWarning"), t("worktrees.erase"))) &&
      act("rescue.delete", { rescueId: id });
    return h(
      "span.line.wraps.rescue",
      { key: id },
      pill(t("worktrees.rescue", { n: files, size: compact(bytes) }), "busy"),
      time(createdAt),
      expiresAt && pill(t("worktrees.expires", { date: expiresAt.slice(0, 10) }), "busy"),
      expiresAt &&
        button(t("worktrees.keep"), () => act("rescue.keep", { rescueId: id }), { class: "small" }),
      button(t("worktrees.erase"), erase, { class: "small danger" }),
      restoreButton(id),
    );
  };
  return h(
    ".item.wraps",
    { key: workspace.id },
    h("span.grow.clip", { title: workspace.root }, workspaceName(workspace)),
    own.length ? h(".stack", own.map(saved)) : restoreButton(undefined),
  );
}

function removedSection(project, workspaces) {
  const rescues = list("rescue.list", "rescues", {}, { most: Infinity, every: SELDOM }).data?.rescues ?? [];
  const hasRescue = (workspace) => rescues.some((each) => each.workspaceId === workspace.id);
  const past = workspaces.filter((each) => each.availability === "removed" || hasRescue(each)).reverse();
  past.sort((a, b) => Number(hasRescue(b)) - Number(hasRescue(a)));
  const { root } = findWorkspace(project.primaryWorkspaceId);
  return (
    past.length > 0 &&
    section(
      t("worktrees.past"),
      steadyRows(
        "past",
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
    const safe = linked
      .map((each) => [each, inspection(each).data])
      .filter(([each, found]) => found && found.delivery.state !== "none" && !obstacles(each, found).length);
    return [
      landingQueue(project.hostProjectId),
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
      linked.length > 1 &&
        actions(
          button(t("worktrees.removeAll", { n: safe.length }), () => removeAll(safe), {
            key: "all",
            "aria-disabled": !safe.length,
          }),
        ),
      linked.map(removal),
      !linked.length && empty(t("worktrees.none"), t("worktrees.noneHelp")),
      removedSection(project, workspaces),
    ];
  });
}
