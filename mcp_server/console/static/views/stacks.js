// The stack that a worktree is in: the worktrees that it was cut from, and those that were cut from it.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { href } from "../route.js";
import { button, pill, section, toneOf } from "../ui.js";
import { deliveredParentOf, workOf, workspaceName } from "../world.js";
import { hasWorkToLand, land, workPills } from "./landing.js";
import { canSend, send } from "./pull_requests.js";

/** The worktree and its parents, the lowest first. A ring of targets ends where it closes. */
function lineOf(workspace, parentOf) {
  const line = [];
  for (let next = workspace; next && !line.includes(next); next = parentOf(next)) line.unshift(next);
  return line;
}

export function stack(workspace, workspaces) {
  const worktrees = workspaces.filter(
    (each) => each.source === "git-worktree" && each.availability === "available" && workOf(each)?.target,
  );
  if (!worktrees.includes(workspace)) return null;
  const targetOf = (child) => worktrees.find((each) => each.branch === workOf(child).target);
  const parentOf = (child) =>
    worktrees.find((each) => each.id === deliveredParentOf(child)) ?? targetOf(child);
  const [lowest] = lineOf(workspace, parentOf);
  const childrenOf = (parent) => worktrees.filter((each) => each !== lowest && parentOf(each) === parent);
  // A branch that its target simply contains has no pill of its own to say so.
  const landedPill = (member) =>
    !workOf(member).delivered &&
    workOf(member).ahead === 0 &&
    worktrees.some((each) => deliveredParentOf(each) === member.id) &&
    pill(t("work.delivered", { target: workOf(member).target }), toneOf("landed"));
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
          h(".line.wraps", name(member), landedPill(member), workPills(workOf(member))),
          tree(childrenOf(member)),
        ),
      ),
    );
  const work = workOf(workspace);
  const below = lineOf(workspace, targetOf).slice(0, -1);
  const canGoTogether = hasWorkToLand(work) && below.some((each) => hasWorkToLand(workOf(each)));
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
