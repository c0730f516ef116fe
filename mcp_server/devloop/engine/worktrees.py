"""The loop's worktrees: made, set up, brought up to date and cleaned up, all through the gate.

Integration tests run in a *fresh* checkout, so that what ships is tested without any file that a clone would lack.
"""

from mcp_server.activities.models import Activity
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
from mcp_server.workspaces import outside_data
from mcp_server.workspaces.repository import exclusive
from mcp_server.workspaces.services import running


def planned(branch: str, head: str, tree: str) -> Checkout:
    return Checkout(branch=branch, head=head, tree=tree, seal=tree, creation=new_id("tree"))


def free_branch(loop: Loop, name: str) -> str:
    """`devloop/{id}-{name}`. An earlier branch of that name is deleted if it was merged, and else left alone."""
    stem = f"{loop.state.root.branch}-{name}"
    branch = stem
    number = 1
    while not drop_merged_branch(loop, branch):
        number += 1
        branch = f"{stem}-{number}"
    return branch


def drop_merged_branch(loop: Loop, branch: str) -> bool:
    """Delete the branch if the loop's own branch holds it. Returns whether it is gone."""
    repository = session.repository(loop)
    tip = commit_of(repository, f"refs/heads/{branch}")
    if tip is None:
        return True
    with exclusive(loop.host, loop.state.project_id):
        if not objects.is_ancestor(repository, tip, loop.state.root.head):
            return False
        return refs.delete_branch(repository, branch)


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
    if observation.availability == "missing":
        # Git would go on thinking that the branch is checked out there.
        with exclusive(loop.host, loop.state.project_id):
            worktrees.forget_deleted(session.repository(loop), workspace.root)
    loop.log("worktree_gone", f"The worktree of {checkout.branch} has gone. It will be made again.")
    resets.cancel_job(loop, checkout)
    checkout.workspace_id = None
    checkout.root = None
    checkout.author = None
    checkout.stage = "new"
    checkout.creation = new_id("tree")
    checkout.littered = False
    checkout.was_set_up = False
    return False


def create(loop: Loop, checkout: Checkout, base_ref: str, unit_id: str | None = None) -> bool:
    """Make the worktree, and see the repository's own set-up through. True once it is `behind`."""
    if checkout.workspace_id is None:
        _add_worktree(loop, checkout, base_ref, unit_id)
    is_set_up = False
    job = checkout.job
    if job:
        activity = jobs.observe(loop, checkout, job)
        if activity.is_live:
            return False
        checkout.job = None
        has_failed = _escalate_if_failed(loop, "The set-up command of .moorage.toml", job, activity)
        is_set_up = not has_failed and not checkout.unwritten and not checkout.trusted
    if checkout.unwritten:
        change_review.write_out(loop, checkout)
    if checkout.trusted:
        change_review.settle(loop, checkout)
    reviewed = change_review.review(loop, checkout, "anything")
    absent = [path for path, how in reviewed.changed.items() if how == "D"]
    if absent:  # Its checkout was cut short.
        change_review.files_of(loop, checkout).restore(checkout.seal, absent)
        reviewed = change_review.review(loop, checkout, "anything")
    change_review.accept(loop, checkout, reviewed, "Set up the worktree")
    checkout.set_up_tree = checkout.tree if is_set_up else None
    checkout.stage = "behind"
    return True


def _add_worktree(loop: Loop, checkout: Checkout, base_ref: str, unit_id: str | None) -> None:
    loop.save()  # `creation` is the operationId, so after a crash the worktree is not made twice.
    created = session.call(
        loop,
        "workspace.createWorktree",
        operationId=checkout.creation,
        branch=checkout.branch,
        baseRef=base_ref,
    )
    checkout.workspace_id = created["workspace"]["id"]
    checkout.root = created["workspace"]["root"]
    root = change_review.files_of(loop, checkout).root
    worktrees.disable_sparse_checkout(root)
    if checkout.trusted:
        checkout.unwritten = False
    else:
        checkout.unwritten = bool(checkout.merging) or commit_of(root, "HEAD") != checkout.head
    activity_id = created.get("setupActivityId")
    if activity_id:
        checkout.job = jobs.new(loop, "repository-setup", "", 0, unit_id)
        checkout.job.activity_id = activity_id
        checkout.job.started_at = clock.now()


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
        reviewed = change_review.review(loop, checkout, "setup" if checkout.was_set_up else "anything")
        change_review.accept(loop, checkout, reviewed, "Keep what setupCommand wrote")
        if _escalate_if_failed(loop, "setupCommand", job, activity):
            return True
    checkout.stage = "ready"
    checkout.was_set_up = True
    return True


def _has_just_run(loop: Loop, checkout: Checkout, command: str) -> bool:
    """The project's own set-up runs when a worktree is made, and need not run twice on the same files."""
    if checkout.was_set_up or checkout.set_up_tree != checkout.tree:
        return False
    return command == loop.state.project_setup


def _escalate_if_failed(loop: Loop, what: str, job: Job, activity: Activity) -> bool:
    ending = jobs.ending(job, activity)
    log = jobs.log(loop, activity)
    if not ending:
        return False
    reason = f"{what} failed for {job.unit_id or 'the loop'}: {ending} (activity {job.activity_id})."
    loop.escalate("setup_failed", f"{reason}\n{log[-1500:]}", job.unit_id)
    return True


def catch_up(loop: Loop, checkout: Checkout, unit_id: str) -> None:
    """Merge the loop's branch into a unit's. Conflicts are left in its files, for its coder."""
    change_review.settle(loop, checkout, unit_id)
    folder = change_review.files_of(loop, checkout).root
    root = loop.state.root
    checkout.stage = "bare"
    if (
        checkout.head == root.head
        or checkout.merging
        or objects.is_ancestor(folder, root.head, checkout.head)
    ):
        return
    if objects.is_ancestor(folder, checkout.head, root.head):
        change_review.move(loop, checkout, root.head, root.tree)
        return
    tree, conflicts = objects.merge(folder, checkout.head, root.head)
    if conflicts:
        _leave_conflicts(loop, checkout, unit_id, tree, conflicts)
        return
    head = objects.commit(folder, tree, (checkout.head, root.head), f"Merge {root.branch}")
    change_review.move(loop, checkout, head, tree)


def _leave_conflicts(loop: Loop, checkout: Checkout, unit_id: str, tree: str, conflicts: list[str]) -> None:
    root = loop.state.root
    work = loop.state.work[unit_id]
    # A coder may not touch a test, so there the loop's version stands, and the tester goes over it.
    tests = list(filter(Ownership(loop.state).is_guarded, conflicts))
    checkout.merging = root.head
    checkout.conflicts = [path for path in conflicts if path not in tests]
    if tests or "tester" in work.needs:
        work.needs = ["coder", "tester"]
    else:
        work.needs = ["coder"]
    unit = loop.unit(unit_id)
    if unit.status == "testing":
        loop.move_unit(unit, "failed", "it conflicts with the loop's branch")
    loop.log(
        "merge_conflict", f"{unit_id} conflicts with {root.branch}: {', '.join(conflicts)}", f"unit/{unit_id}"
    )
    if tests:
        tree = change_review.files_of(loop, checkout).graft(tree, root.head, tests)
    change_review.move(loop, checkout, checkout.head, tree)


def clean_up(loop: Loop, checkout: Checkout) -> bool:
    """Whether the worktree has gone. A refusal is logged, and stops nothing."""
    try:
        if not checkout.check_version and is_there(loop, checkout) and checkout.workspace_id:
            checked = session.call(loop, "workspace.inspectCleanup", workspaceId=checkout.workspace_id)
            checkout.check_version = checked["checkVersion"]
            loop.save()
        version = checkout.check_version
        if version:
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
        loop.log("cleanup_refused", f"{checkout.root} was kept. {error.message}")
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
    state = loop.state
    root = state.root
    if state.fresh and _is_outdated(loop, state.fresh):
        remove_fresh(loop)
    if state.fresh is None:
        # A service that a person has started there may still run older code.
        has_services = root.workspace_id and running.live(loop.host, root.workspace_id)
        if not has_services and not uncommitted_extras(loop) and not _may_have_used_data(loop):
            return None
        state.fresh = planned(free_branch(loop, "fresh"), root.head, root.tree)
    if not is_there(loop, state.fresh) or state.fresh.stage == "new":
        return create(loop, state.fresh, root.head)
    if state.fresh.stage == "ready":
        return None
    return set_up(loop, state.fresh)


def _may_have_used_data(loop: Loop) -> bool:
    """A new worktree has a database of its own, with nothing of an earlier run in it."""
    settings = project_defaults.in_force(loop.host, loop.state.project_id).settings
    return outside_data.may_exist(settings, session.repository(loop), loop.state.root.head)


def _is_outdated(loop: Loop, fresh: Checkout) -> bool:
    """Whether it has been used, or lacks the loop's newest commit."""
    if fresh.stage == "kept":
        return True
    return not objects.is_ancestor(session.repository(loop), loop.state.root.head, fresh.head)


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
