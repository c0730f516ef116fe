// One worktree, for review: its work and its checkpoints, with all that a person may do about them.

import { act, announce, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { ONCE, SELDOM, list, query } from "../live.js";
import { href } from "../route.js";
import {
  actions,
  button,
  empty,
  facts,
  header,
  loaded,
  moreButton,
  pathList,
  pill,
  primary,
  steadyRows,
  tabs,
  time,
} from "../ui.js";
import { findWorkspace, projectLink, workOf, workspaceName } from "../world.js";
import { changes } from "./changes.js";
import { failedSetup, hasWorkToLand, land, landingQueue, workFacts, workPills } from "./landing.js";
import { canLand, pullRequest } from "./pull_requests.js";
import { serviceLinks, services } from "./services.js";
import { changesToReview } from "./since_review.js";
import { stack } from "./stacks.js";
import { trustNotice } from "./trust.js";
import { removal } from "./worktrees.js";

async function sync(workspace) {
  const result = await act("workspace.sync", { workspaceId: workspace.id }, workspace.root);
  if (result?.state === "conflict") {
    await confirm({
      title: t("work.conflict"),
      body: [h("p", t("work.syncConflict")), pathList(result.paths)],
    });
  } else if (result) announce(t("work.synced", { target: result.target }), result.note);
}

/** An undo that is refused as it stands may be possible if the branch goes back too. */
async function previewUndo(args) {
  try {
    return { args, preview: await call("workspace.previewUndo", args) };
  } catch (error) {
    if (args.paths || args.moveBranch) throw error;
    return previewUndo({ ...args, moveBranch: true });
  }
}

/** The person sees what would change before anything does. */
async function undo(workspace, checkpoint, paths) {
  const asked = { workspaceId: workspace.id, checkpointId: checkpoint.id, paths };
  const possible = await previewUndo(asked).catch(complain);
  if (!possible) return;
  const { args, preview } = possible;
  const listed = (names) => names?.length > 0 && pathList(names);
  const body = [
    h("p", t("checkpoints.warning", { time: dateTime(checkpoint.at) })),
    args.moveBranch && h(".notice.warn", t("checkpoints.movesBranch")),
    facts(
      [t("checkpoints.restored"), listed(preview.restored)],
      [t("checkpoints.removed"), listed(preview.removed)],
      [t("checkpoints.kept"), listed(preview.kept)],
      [t("checkpoints.missing"), listed(preview.missing)],
    ),
    preview.note && h("p.muted", preview.note),
  ];
  if (!(await confirm({ title: workspaceName(workspace), body, action: t("checkpoints.undo") }))) return;
  const result = await act("workspace.undo", args, workspace.root);
  if (result) announce(t(result.missing ? "checkpoints.undoneInPart" : "checkpoints.undone"));
}

function checkpoints(workspace, chosenId) {
  const source = list(
    "workspace.checkpoints",
    "checkpoints",
    { workspaceId: workspace.id },
    { every: SELDOM },
  );
  return loaded(source, ({ checkpoints: all, unprotected }) => {
    const position = all.findIndex((each) => each.id === chosenId);
    const [chosen, earlier] = position < 0 ? [] : all.slice(position);
    const entry = ({ id, at, reason, changed, lost }) =>
      h(
        "a.item",
        {
          key: id,
          href: href("worktree", workspace.id, "checkpoints", id),
          "aria-current": id === chosenId && "true",
        },
        h("span.grow.clip", reason),
        lost > 0 && pill(t("checkpoints.lost", { n: lost }), "bad"),
        h("span.muted", t("changes.files", { n: changed })),
        time(at),
      );
    const restoreOne = ({ path, oldPath }) =>
      button(t("checkpoints.undoFile"), () => undo(workspace, earlier, oldPath ? [path, oldPath] : [path]), {
        class: "small",
      });
    return [
      unprotected && h(".notice.warn", unprotected),
      all.length ? steadyRows("checkpoints", all.map(entry)) : empty(t("checkpoints.none")),
      moreButton(source),
      chosen &&
        h(
          ".line.wraps",
          h("h2.grow", dateTime(chosen.at)),
          button(t("checkpoints.goBack"), () => undo(workspace, chosen)),
          earlier && button(t("checkpoints.undoAll"), () => undo(workspace, earlier), primary),
        ),
      earlier &&
        changes(
          { workspaceId: workspace.id, checkpoints: [earlier.id, chosen.id] },
          { fileAction: restoreOne, every: ONCE },
        ),
    ];
  });
}

export function worktreeView(workspaceId, tab = "changes", chosen = undefined) {
  const named = findWorkspace(workspaceId);
  if (!named) return h("p.loading", t("common.loading"));
  return loaded(query("overview.worktrees", { projectId: named.projectId }, 3000), ({ workspaces }) => {
    const workspace = workspaces.find((each) => each.id === workspaceId);
    if (workspace?.availability !== "available") {
      return empty(t("work.gone"), projectLink(named.projectId, "worktrees"));
    }
    const isLinked = workspace.source === "git-worktree";
    const work = isLinked ? workOf(workspace) : undefined;
    const tabFor = (name, text) => [href("worktree", workspaceId, name), text, name === tab];
    return [
      header(
        workspaceName(workspace),
        projectLink(workspace.projectId, "worktrees"),
        isLinked &&
          actions(
            button(t("work.sync"), () => sync(workspace)),
            canLand(workspace) &&
              button(t("work.check"), () =>
                act("workspace.land", { workspaceId, checkOnly: true, waitSeconds: 0 }, workspace.root),
              ),
            canLand(workspace) &&
              button(t("work.land"), () => land(workspace, work), {
                ...(hasWorkToLand(work) ? primary : {}),
                "aria-disabled": !hasWorkToLand(work),
              }),
          ),
      ),
      tabs([
        tabFor("changes", t("work.changes")),
        tabFor("services", t("work.services")),
        tabFor("checkpoints", t("checkpoints.title")),
        ...(isLinked ? [tabFor("cleanup", t("work.cleanUp"))] : []),
      ]),
      h(
        ".body",
        { key: tab },
        tab === "checkpoints" && checkpoints(workspace, chosen),
        tab === "services" && services(workspace),
        tab === "cleanup" && removal(workspace),
        tab === "changes" && [
          work && h(".line.wraps", workPills(work)),
          trustNotice(workspace),
          failedSetup(workspace),
          workFacts(work),
          serviceLinks(workspaceId),
          pullRequest(workspace, work),
          stack(workspace, workspaces),
          landingQueue(workspace.projectId, workspace.branch ?? null),
          changesToReview(workspaceId),
        ],
      ),
    ];
  });
}
