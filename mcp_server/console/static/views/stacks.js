// The stack that a worktree is in: the worktrees that it was cut from, and those that were cut from it.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { href } from "../route.js";
import { button, section } from "../ui.js";
import { workOf, workspaceName } from "../world.js";
import { hasWorkToLand, land, workPills } from "./landing.js";
import { canSend, send } from "./pull_requests.js";

/** The worktree and its parents, the lowest first. A ring of targets ends where it closes. */
function lineOf(workspace, worktrees) {
  const line = [];
  let next = workspace;
  while (next && !line.includes(next)) {
    line.unshift(next);
    const target = workOf(next).target;
    next = worktrees.find((each) => each.branch === target);
  }
  return line;
}

export function stack(workspace, workspaces) {
  const worktrees = workspaces.filter(
    (each) => each.source === "git-worktree" && each.availability === "available" && workOf(each)?.target,
  );
  if (!worktrees.includes(workspace)) return null;
  const line = lineOf(workspace, worktrees);
  const [lowest] = line;
  const childrenOf = (parent) =>
    worktrees.filter((each) => each !== lowest && workOf(each).target === parent.branch);
  if (childrenOf(lowest).length === 0) return null;
  const name = (member) =>
    member === workspace
      ? h("strong", { "aria-current": "true" }, workspaceName(member))
      : h("a", { href: href("worktree", member.id) }, workspaceName(member));
  const tree = (members) =>
    members.length > 0 &&
    h(
      "ul.branches",
      members.map((member) =>
        h(
          "li",
          { key: member.id },
          h(".line.wraps", name(member), workPills(workOf(member))),
          tree(childrenOf(member)),
        ),
      ),
    );
  const work = workOf(workspace);
  const canGoTogether = hasWorkToLand(work) && line.slice(0, -1).some((each) => hasWorkToLand(workOf(each)));
  return section(
    t("stack.title"),
    h(".card", h("code", workOf(lowest).target), tree([lowest])),
    canGoTogether &&
      h(
        ".line.wraps",
        button(t("stack.land"), () => land(workspace, work, true)),
        canSend(workspace, work) && button(t("stack.send"), () => send(workspace, true)),
      ),
  );
}
