"""The loop's worktrees: made, set up, brought up to date and cleaned up, all through the gate.

Integration tests run in a *fresh* checkout, so that what ships is tested without any file that a clone would lack.
"""

from itertools import count

from mcp_server.base import clock
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import resets
from mcp_server.devloop.engine import change_review, jobs, project_defaults, session
from mcp_server.devloop.judge.ownership import Ownership
from mcp_server.devloop.state import Checkout, Job
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs import objects, refs, worktrees
from mcp_server.vcs.refs import commit_of
from mcp_server.workspaces.repository import exclusive


def planned(branch: str, head: str, tree: str) -> Checkout:
    return Checkout(branch=branch, head=head, tree=tree, seal=tree, creation=new_id("tree"))


def free_branch(loop: Loop, name: str) -> str:
    """`devloop/{id}-{name}`. An earlier branch of that name is deleted if it was merged, and else left alone."""
    stem = f"{loop.state.root.branch}-{name}"
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(branch for branch in candidates if drop_merged_branch(loop, branch))


def drop_merged_branch(loop: Loop, branch: str) -> bool:
    """Delete the branch if the loop's own branch holds it. Returns whether it is gone."""
    repository = session.repository(loop)
    if (tip := commit_of(repository, f"refs/heads/{branch}")) is None:
        return True
    with exclusive(loop.host, loop.state.project_id):
        return objects.is_ancestor(repository, tip, loop.state.root.head) and refs.delete_branch(
            repository, branch
        )


def is_there(loop: Loop, checkout: Checkout) -> bool:
    """If the worktree has been deleted, arrange for it to be made again from the host's last commit."""
    if checkout.workspace_id is None:
        return True
    workspace = workspaces.get(loop.host.db, checkout.workspace_id)
    observation = availability.observe(workspace)
    if observation.availability not in ("missing", "removed"):
        availability.require(workspace, observation)
        checkout.root = str(workspace.root)
        return True
    if (
        observation.availability == "missing"
    ):  # Git would go on thinking that the branch is checked out there.
        with exclusive(loop.host, loop.state.project_id):
            worktrees.forget_deleted(session.repository(loop), workspace.root)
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
        worktrees.disable_sparse_checkout(change_review.files_of(loop, checkout).root)
        checkout.unwritten = not checkout.trusted and (
            bool(checkout.merging)
            or commit_of(change_review.files_of(loop, checkout).root, "HEAD") != checkout.head
        )
        if activity_id := made.get("setupActivityId"):
            checkout.job = jobs.new(loop, "repository-setup", "", 0, unit_id)
            checkout.job.activity_id, checkout.job.started_at = activity_id, clock.now()
    is_set_up = False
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
        is_set_up = jobs.ending(job, activity) is None and not checkout.unwritten and not checkout.trusted
    if checkout.unwritten:
        change_review.write_out(loop, checkout)
    if checkout.trusted:
        change_review.settle(loop, checkout)
    seen = change_review.review(loop, checkout, "anything")
    if absent := [path for path, how in seen.changed.items() if how == "D"]:  # Its checkout was cut short.
        change_review.files_of(loop, checkout).restore(checkout.seal, absent)
        seen = change_review.review(loop, checkout, "anything")
    change_review.accept(loop, checkout, seen, "Set up the worktree")
    checkout.set_up_tree = checkout.tree if is_set_up else None
    checkout.stage = "behind"
    return True


def set_up(loop: Loop, checkout: Checkout, unit_id: str | None = None) -> bool:
    """Run setupCommand, if there is one. True once it has ended, well or not."""
    command = loop.state.commands.setup
    if command and not jobs.is_set_up_by_each_job(loop) and not _has_just_run(loop, checkout, command):
        seconds = loop.settings.setup_timeout_seconds
        ended = jobs.drive(loop, checkout, lambda: jobs.new(loop, "setup", command, seconds, unit_id))
        if ended is None:
            return False
        job, activity = ended
        jobs.discard(loop, job)
        seen = change_review.review(loop, checkout, "setup" if checkout.was_set_up else "anything")
        change_review.accept(loop, checkout, seen, "Keep what setupCommand wrote")
        if _report_failure(loop, "setupCommand", job, jobs.ending(job, activity), jobs.log(loop, activity)):
            return True
    checkout.stage, checkout.was_set_up = "ready", True
    return True


def _has_just_run(loop: Loop, checkout: Checkout, command: str) -> bool:
    """The project's own set-up runs when a worktree is made, and need not run twice on the same files."""
    if checkout.was_set_up or checkout.set_up_tree != checkout.tree:
        return False
    return command == project_defaults.in_force(loop.host, loop.state.project_id).settings.setup


def _report_failure(loop: Loop, what: str, job: Job, ending: str | None, log: str) -> bool:
    if ending:
        reason = f"{what} failed for {job.unit_id or 'the loop'}: {ending} (activity {job.activity_id})."
        loop.escalate("setup_failed", f"{reason}\n{log[-1500:]}", job.unit_id)
    return bool(ending)


def catch_up(loop: Loop, checkout: Checkout, unit_id: str) -> None:
    """Merge the loop's branch into a unit's. Conflicts are left in its files, for its coder."""
    change_review.settle(loop, checkout, unit_id)
    files, root, work = change_review.files_of(loop, checkout), loop.state.root, loop.state.work[unit_id]
    checkout.stage = "bare"
    if (
        checkout.head == root.head
        or checkout.merging
        or objects.is_ancestor(files.root, root.head, checkout.head)
    ):
        return None
    if objects.is_ancestor(files.root, checkout.head, root.head):
        return change_review.move(loop, checkout, root.head, root.tree)
    tree, conflicts = objects.merge(files.root, checkout.head, root.head)
    if not conflicts:
        head = objects.commit(files.root, tree, (checkout.head, root.head), f"Merge {root.branch}")
        return change_review.move(loop, checkout, head, tree)
    # A coder may not touch a test, so there the loop's version stands, and the tester goes over it.
    tests = list(filter(Ownership(loop.state).is_guarded, conflicts))
    checkout.merging, checkout.conflicts = root.head, [path for path in conflicts if path not in tests]
    work.needs = ["coder", "tester"] if tests or "tester" in work.needs else ["coder"]
    if (unit := loop.unit(unit_id)).status == "testing":
        loop.move_unit(unit, "failed", "it conflicts with the loop's branch")
    loop.log(
        "merge_conflict", f"{unit_id} conflicts with {root.branch}: {', '.join(conflicts)}", f"unit/{unit_id}"
    )
    return change_review.move(
        loop, checkout, checkout.head, files.graft(tree, root.head, tests) if tests else tree
    )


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


def under_test(loop: Loop) -> Checkout:
    """Where L2 runs. The loop's own worktree serves only while it holds nothing but its commit."""
    return loop.state.fresh or loop.state.root


def uncommitted_extras(loop: Loop) -> list[str]:
    """What the loop's own worktree holds beyond its commit."""
    return change_review.files_of(loop, loop.state.root).extras(loop.state.root.tree)


def prepare_fresh(loop: Loop) -> bool | None:
    """Take the checkout a stage nearer to ready, and say whether that got anywhere. None once it is ready."""
    state, root = loop.state, loop.state.root
    if state.fresh and (
        state.fresh.stage == "kept"
        or not objects.is_ancestor(session.repository(loop), root.head, state.fresh.head)
    ):
        remove_fresh(loop)
    if state.fresh is None:
        if not uncommitted_extras(loop):
            return None
        state.fresh = planned(free_branch(loop, "fresh"), root.head, root.tree)
    if not is_there(loop, state.fresh) or state.fresh.stage == "new":
        return create(loop, state.fresh, root.head)
    return None if state.fresh.stage == "ready" else set_up(loop, state.fresh)


def remove_fresh(loop: Loop) -> None:
    """No role works there, so all that it holds was written by the loop's commands."""
    checkout = loop.state.fresh
    if checkout is None:
        return
    checkout.stage = "kept"
    if not checkout.check_version and is_there(loop, checkout) and checkout.root:
        loop.save()
        worktrees.wipe(change_review.files_of(loop, checkout).root, loop.state.root.head)
    if clean_up(loop, checkout):
        drop_merged_branch(loop, checkout.branch)
    loop.state.fresh = None
