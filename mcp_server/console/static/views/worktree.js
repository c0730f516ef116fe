// One worktree, for review: its work and its checkpoints, with all that a person may do about them.

import { act, announce, confirm } from "../acting.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { query } from "../live.js";
import { href } from "../route.js";
import { actions, button, empty, header, loaded, pathList, primary, tabs } from "../ui.js";
import { findWorkspace, projectLink, workOf, workspaceName } from "../world.js";
import { checkpoints } from "./checkpoints.js";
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
