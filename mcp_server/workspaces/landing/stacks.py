"""Landing a stack: a branch and its parents, which are the worktrees that it was cut from, one from another.

Each is a landing of its own, on the lowest one's target. A child's worker waits until its parent has landed.
By pull request, each is against its parent's branch instead, and waits until that has been sent.
"""

import threading
from dataclasses import replace

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts
from mcp_server.workspaces import discovery, fork_points, landing_records, store
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.landing import proposal as proposals
from mcp_server.workspaces.landing import terms
from mcp_server.workspaces.landing.proposal import LandArguments, Proposal
from mcp_server.workspaces.landing_records import Landing


def proposal_for(call: Call, args: LandArguments) -> Proposal:
    """With `stack`, it has its parents. Raises if it is not the plan that the call expects."""
    proposal = _as_it_is_now(call, args)
    if args.expected_plan not in (None, proposal.digest):
        raise MoorageError(
            "STALE_CHECK",
            "The branches, their commits, their target or the check have changed since they were shown, "
            "so nothing was queued.",
            "Look at it again.",
        )
    return proposal


def _as_it_is_now(call: Call, args: LandArguments) -> Proposal:
    if not args.stack:
        return proposals.of_workspace(call, args)
    parents, base = _parents_and_base(call.db, call.find_workspace(args.workspace_id), args.target)
    if not parents:
        return proposals.of_workspace(call, args)
    if args.pr:
        return _of_pull_requests(call, args, parents)
    on_base = args.model_copy(update={"target": base})
    below = [proposals.of_workspace(call, arguments_of_parent(on_base, parent.id)) for parent in parents]
    # What each leaves out is its parent's, which lands before it.
    in_order = [replace(proposal, is_stacked=True) for proposal in below if proposal.own.commits]
    if in_order:
        in_order[0] = replace(in_order[0], is_stacked=False)
    top = proposals.of_workspace(call, on_base)
    return replace(top, parents=in_order, is_stacked=bool(in_order))


def _of_pull_requests(call: Call, args: LandArguments, parents: list[Workspace]) -> Proposal:
    in_order = []
    base = args.target
    for parent in parents:
        on_base = args.model_copy(update={"target": base})
        proposal = proposals.of_workspace(call, arguments_of_parent(on_base, parent.id))
        if proposal.own.commits:
            in_order.append(proposal)
            base = None  # The next one's own target is this branch.
        else:
            base = proposal.target.name
    top = proposals.of_workspace(call, args.model_copy(update={"target": base}))
    return replace(top, parents=in_order)


def arguments_of_parent(args: LandArguments, workspace_id: str) -> LandArguments:
    own = {"workspace_id": workspace_id, "message": None, "push": False, "expected_head": None}
    return args.model_copy(update=own)


def _parents_and_base(db: Database, workspace: Workspace, asked: str | None) -> tuple[list[Workspace], str]:
    """Its parents, the lowest first, and the branch that they all land on."""
    by_branch = {
        checkouts.branch_in_use(other.git_dir): other
        for other in discovery.refresh(db, workspace.project_id)
        if other.source == "git-worktree" and availability.observe(other).availability == "available"
    }
    by_branch.pop(checkouts.branch_in_use(workspace.git_dir), None)
    parents: list[Workspace] = []
    target = targets.of(db, workspace)
    while target.name in by_branch and target.name not in (asked, target.branches.default):
        if targets.LASTING_NAME.fullmatch(target.name):
            break
        parents.insert(0, by_branch.pop(target.name))  # Taken out, so that a ring of targets ends.
        target = targets.of(db, parents[0])
    return parents, asked or target.name


def delivered_parent(
    db: Database, child: Workspace, target: str, others: list[Workspace]
) -> Workspace | None:
    """The worktree that the child was cut from, if that has been delivered and is its target no more."""
    points = fork_points.of(db, child.root, store.worktree(db, child.id))
    delivered = {point.commit for point in points if point.source.startswith(fork_points.DELIVERED)}
    sources = [point.source for point in points if point.commit in delivered and point.source != target]
    if not sources:
        return None
    # A younger worktree has only taken the name of the parent's branch.
    older = [other for other in others if other.id != child.id and other.created_at <= child.created_at]
    by_branch = {checkouts.branch_in_use(other.git_dir): other for other in older}
    return next((by_branch[source] for source in sources if source in by_branch), None)


def parents_of(db: Database, landing_id: str) -> list[Landing]:
    """The landings that this one was asked to follow, the lowest first."""
    parents: list[Landing] = []
    while (asked := terms.of(db, landing_id)) and asked.after:
        parents.insert(0, landing_records.get(db, asked.after))
        landing_id = asked.after
    return parents


def await_parent(host: Host, landing: Landing, stopping: threading.Event) -> None:
    """Return once its parent has landed, or it is being stopped. If the parent ends otherwise, it is `blocked`."""
    for parent in parents_of(host.db, landing.id)[-1:]:
        while not stopping.is_set():
            state = landing_records.observe(host, landing_records.get(host.db, parent.id)).state
            if state == parent.goal:
                return
            if state not in (*landing_records.UNFINISHED, "held"):
                what = "got no pull request" if parent.route else "did not land"
                reason = f"Its parent {parent.branch} {what}. Mend that, and land the stack again."
                landing_records.change(host.db, landing.id, state="blocked", reason=reason)
                return
            stopping.wait(0.5 if state == "held" else 0.1)
