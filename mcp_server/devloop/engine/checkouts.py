"""The life of the loop's worktrees: made, set up, brought up to date and cleaned up, all through the gate."""

from itertools import count

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.devloop import resets
from mcp_server.devloop.engine import jobs, review, session
from mcp_server.devloop.judge import trees
from mcp_server.devloop.judge.ownership import Ownership
from mcp_server.devloop.state import Checkout, Job
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import availability, workspaces
from mcp_server.workspaces.repository import exclusive


def planned(branch: str, head: str, tree: str) -> Checkout:
    return Checkout(branch=branch, head=head, tree=tree, seal=tree, creation=new_id("tree"))


def free_branch(loop: Loop, name: str) -> str:
    """`devloop/{id}-{name}`. An earlier branch of that name is deleted if it was merged, and else left alone."""
    stem = f"{loop.state.root.branch}-{name}"
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(branch for branch in candidates if drop_merged_branch(loop, branch))


def drop_merged_branch(loop: Loop, branch: str) -> bool:
    """Whether it is gone. Git refuses to delete one that is checked out."""
    repository = session.repository(loop)
    tip = trees.resolve(repository, f"refs/heads/{branch}")
    return tip is None or (
        trees.is_ancestor(repository, tip, loop.state.root.head) and _in_turn(loop, "branch", "-D", branch)
    )


def _in_turn(loop: Loop, *arguments: str) -> bool:
    """Try a git command that reads every worktree's files, while none is being made or removed."""
    with exclusive(loop.host, loop.state.project_id):
        return trees.git(session.repository(loop), *arguments, check=False).ok


def is_there(loop: Loop, checkout: Checkout) -> bool:
    """If the worktree has been deleted, arrange for it to be made again from the host's last commit."""
    if checkout.workspace_id is None:
        return True
    workspace = workspaces.get(loop.host.db, checkout.workspace_id)
    sighting = availability.observe(workspace)
    if sighting.availability not in ("missing", "removed"):
        availability.require(workspace, sighting)
        checkout.root = str(workspace.root)
        return True
    if sighting.availability == "missing":  # Git would go on thinking that the branch is checked out there.
        _in_turn(loop, "worktree", "remove", str(workspace.root))
    loop.log("worktree_gone", f"The worktree of {checkout.branch} has gone. It will be made again.")
    resets.cancel_job(loop, checkout)
    checkout.workspace_id = checkout.root = checkout.author = None
    checkout.stage, checkout.creation = "new", new_id("tree")
    checkout.littered = checkout.was_set_up = False
    return False


def create(loop: Loop, checkout: Checkout, base_ref: str, unit_id: str | None = None) -> bool:
    """Make the worktree, and see the repository's own set-up through. True once it is `behind`."""
    if checkout.workspace_id is None:
        loop.save()
        made = session.call(
            loop,
            "workspace.createWorktree",
            operationId=checkout.creation,
            branch=checkout.branch,
            baseRef=base_ref,
        )
        checkout.workspace_id, checkout.root = made["workspace"]["id"], made["workspace"]["root"]
        trees.make_whole(review.worktree(loop, checkout).root)
        checkout.unwritten = not checkout.trusted and (
            bool(checkout.merging)
            or trees.resolve(review.worktree(loop, checkout).root, "HEAD") != checkout.head
        )
        if activity_id := made.get("setupActivityId"):
            checkout.job = jobs.new(loop, "repository-setup", "", 0, unit_id)
            checkout.job.activity_id, checkout.job.started_at = activity_id, clock.now()
    if job := checkout.job:
        activity = jobs.observe(loop, checkout, job)
        if activity.is_live:
            return False
        checkout.job = None
        _report_failure(
            loop,
            "The set-up command of .moorage.toml",
            job,
            jobs.ending(job, activity),
            jobs.log(loop, activity),
        )
    if checkout.unwritten:
        review.write_out(loop, checkout)
    if checkout.trusted:
        review.settle(loop, checkout)
    seen = review.review(loop, checkout, "anything")
    if absent := [path for path, how in seen.changed.items() if how == "D"]:  # Its checkout was cut short.
        review.worktree(loop, checkout).restore(checkout.seal, absent)
        seen = review.review(loop, checkout, "anything")
    review.accept(loop, checkout, seen, "Set up the worktree")
    checkout.stage = "behind"
    return True


def set_up(loop: Loop, checkout: Checkout, unit_id: str | None = None) -> bool:
    """Run setupCommand, if there is one. True once it has ended, well or not."""
    if command := loop.state.commands.setup:
        seconds = loop.settings.setup_timeout_seconds
        ended = jobs.drive(loop, checkout, lambda: jobs.new(loop, "setup", command, seconds, unit_id))
        if ended is None:
            return False
        job, activity = ended
        jobs.discard(loop, job)
        seen = review.review(loop, checkout, "setup" if checkout.was_set_up else "anything")
        review.accept(loop, checkout, seen, "Keep what setupCommand wrote")
        if _report_failure(loop, "setupCommand", job, jobs.ending(job, activity), jobs.log(loop, activity)):
            return True
    checkout.stage, checkout.was_set_up = "ready", True
    return True


def _report_failure(loop: Loop, what: str, job: Job, ending: str | None, log: str) -> bool:
    if ending:
        reason = f"{what} failed for {job.unit_id or 'the loop'}: {ending} (activity {job.activity_id})."
        loop.escalate("setup_failed", f"{reason}\n{log[-1500:]}", job.unit_id)
    return bool(ending)


def catch_up(loop: Loop, checkout: Checkout, unit_id: str) -> None:
    """Merge the loop's branch into a unit's. Conflicts are left in its files, for its coder."""
    review.settle(loop, checkout, unit_id)
    files, root, work = review.worktree(loop, checkout), loop.state.root, loop.state.work[unit_id]
    checkout.stage = "bare"
    if (
        checkout.head == root.head
        or checkout.merging
        or trees.is_ancestor(files.root, root.head, checkout.head)
    ):
        return None
    if trees.is_ancestor(files.root, checkout.head, root.head):
        return review.move(loop, checkout, root.head, root.tree)
    tree, conflicts = trees.merge(files.root, checkout.head, root.head)
    if not conflicts:
        head = trees.commit(files.root, tree, (checkout.head, root.head), f"Merge {root.branch}")
        return review.move(loop, checkout, head, tree)
    # A coder may not touch a test, so there the loop's version stands, and the tester goes over it.
    tests = list(filter(Ownership(loop.state).is_guarded, conflicts))
    checkout.merging, checkout.conflicts = root.head, [path for path in conflicts if path not in tests]
    work.needs = ["coder", "tester"] if tests or "tester" in work.needs else ["coder"]
    if (unit := loop.unit(unit_id)).status == "testing":
        loop.move_unit(unit, "failed", "it conflicts with the loop's branch")
    loop.log(
        "merge_conflict", f"{unit_id} conflicts with {root.branch}: {', '.join(conflicts)}", f"unit/{unit_id}"
    )
    return review.move(loop, checkout, checkout.head, files.graft(tree, root.head, tests) if tests else tree)


def clean_up(loop: Loop, checkout: Checkout) -> bool:
    """Whether the worktree has gone. A refusal is logged, and stops nothing."""
    try:
        if not checkout.check_version and is_there(loop, checkout) and checkout.workspace_id:
            checked = session.call(loop, "workspace.inspectCleanup", workspaceId=checkout.workspace_id)
            checkout.check_version = checked["checkVersion"]
            loop.save()
        if version := checkout.check_version:
            checkout.check_version = None
            session.call(
                loop,
                "workspace.cleanup",
                operationId=f"{checkout.creation}-{version}",
                workspaceId=checkout.workspace_id,
                checkVersion=version,
                intent="remove-worktree",
                releaseSessions=True,
            )
    except MoorageError as error:
        loop.log("cleanup_refused", f"{checkout.root} was kept. {error.code}: {error.message}")
        checkout.stage = "kept"
        return False
    loop.change.sweeps.append(f".scratch/{checkout.creation}")
    return True
