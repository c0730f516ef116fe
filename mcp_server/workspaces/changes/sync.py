"""Bringing a worktree's branch up to date with its target, with its uncommitted work carried along.

`sync_start` begins a sync. `sync_record` notes how far one has got, and `sync_stages` has the table by which this or
any later call finishes or aborts it.
"""

from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import advice
from mcp_server.host.call import Call
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, moving_files, refs, resolving, set_aside
from mcp_server.workspaces import repository, sync_record
from mcp_server.workspaces.changes import catching_up, sync_stages, sync_start, targets
from mcp_server.workspaces.changes.sync_run import Run, SyncArguments, Synced
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.sync_record import Progress

_BEGUN_AGAIN_AFTER = ("moving", "setting_aside", "starting", "aborting")
"""If a sync that was cut short in one of these stages leads back to the old commit, the call begins a new one."""


def sync(call: Call, args: SyncArguments) -> Synced:
    workspace = call.find_workspace(args.workspace_id)
    repository.common_dir(workspace)
    notes = []
    if args.fetch:
        notes = _catch_up(call, workspace, args)
    busy = MoorageError("FOREGROUND_BUSY", "Another sync is working there.", "Repeat once it is done.")
    with call.host.occupy(workspace), call.exclusively(call.host.lock("sync", workspace.id), busy):
        run = Run(call, repository.with_git(workspace), wants_abort=args.abort)
        try:
            result = _resume_or_begin(run, args)
        except (MoorageError, OSError) as failure:
            if not sync_record.is_work_aside(workspace):
                raise
            error = explain(failure)
            error.recovery = advice(
                "{} The uncommitted work stays set aside until the sync is finished or aborted.",
                error.recovery,
            )
            raise error from None
    if run.checkpoint_id:
        triggers.looked_at(call.host, workspace, "after a sync")
    result.note = " ".join([*run.notes, *notes]) or None
    result.checkpoint_id = run.checkpoint_id
    return result


def _catch_up(call: Call, workspace: Workspace, args: SyncArguments) -> list[str]:
    availability.require(workspace)
    notes = catching_up.fetch(call, workspace, [workspace], args.target)
    if args.abort or sync_record.exists(workspace):
        return notes
    target = targets.of(call.db, workspace, args.target)
    if target.name == checkouts.branch_in_use(workspace.git_dir):  # The sync itself moves it.
        return notes
    return notes + catching_up.bring_up(call, workspace, [target.name])


def _resume_or_begin(run: Run, args: SyncArguments) -> Synced:
    progress = sync_record.read(run.workspace)
    if progress:
        was_cut_short = progress.stage in _BEGUN_AGAIN_AFTER
        result = _resume(run, progress)
        is_back_at_the_start = was_cut_short and result.state == "current"
        if progress.is_incoming and result.state == "synced":
            run.notes.append("That took in what was pushed to the branch. Sync again to take in its target.")
        if args.abort or not is_back_at_the_start:
            return result
        run.notes.pop()  # The last note says that the target was not taken in. It will be now.
    elif args.abort:
        return _abort_nothing(run)
    moving_files.settle(run.root, run.git_dir)  # An undo's or a landing's.
    return sync_start.begin(run, args)


def _abort_nothing(run: Run) -> Synced:
    if run.call.stage:  # This very call aborted it, and was killed before it could answer.
        run.notes.append(sync_stages.ABORTED)
        return Synced(state="current", target=run.call.noted["target"])
    raise MoorageError("INVALID_STATE", "No sync is under way there.", "There is nothing to abort.")


def _resume(run: Run, progress: Progress) -> Synced:
    """Clear away what a kill has left, and go on from the recorded stage."""
    resolving.wait_for_git(run.root)
    if progress.new_head:
        refs.drop_abandoned_lock(
            run.git_dir, run.common_dir, f"refs/heads/{progress.branch}", progress.new_head
        )
    run.mention_saves(moving_files.settle(run.root, run.git_dir))
    if progress.work:
        _secure_work(run, progress, progress.work)
    run.save("before aborting a sync" if run.wants_abort else "before continuing a sync")
    run.call.note("syncing", target=progress.target)
    return sync_stages.drive(run, progress)


def _secure_work(run: Run, progress: Progress, work: str) -> None:
    """0.2.0 did not keep the work from `git gc`, and a kill may have come before we did."""
    if set_aside.is_whole(run.root, work):
        set_aside.keep(run.root, run.git_dir, run.common_dir, work, progress.tip)
        return
    set_aside.release(run.root, run.git_dir, run.common_dir)
    progress.work = None
    if progress.stage != "setting_aside" and not progress.is_work_back:
        run.notes.append(
            "`git gc` has deleted the uncommitted work that was set aside. Undo its paths to the checkpoint "
            f'"before syncing with {progress.target}", which holds it.'
        )
