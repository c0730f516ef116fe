"""Bringing a worktree's branch up to date with its target, with its uncommitted work carried along.

The outcome is computed first, and only then are the files that differ written. With `resolve`, a conflict is left
to git's own rebase or merge. A sync that is under way is noted in the worktree's git directory, so any later one
can finish it.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from mcp_server.base import disk, generated
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs import checkouts, combining, diffs, moving_files, objects, refs, resolving, status
from mcp_server.vcs.combining import Conflict
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import trial as trials
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.models import WorkspaceId

FORMAT = 1
_WORK_REF = "refs/worktree/moorage-sync"
"""Holds the uncommitted work while a conflict is being resolved."""
_ABORTED = "The sync was aborted, and all is as before it."


class SyncArguments(Arguments):
    workspace_id: WorkspaceId
    target: str | None = None
    strategy: Literal["rebase", "merge"] | None = None
    fetch: bool = False
    resolve: bool = False
    abort: bool = False


class Synced(Model):
    state: Literal["current", "synced", "conflict"]
    target: str
    paths: list[str] | None = None
    note: str | None = None
    setup_activity_id: str | None = None
    checkpoint_id: str | None = None


@dataclass
class Progress:
    stage: Literal["moving", "resolving", "carrying", "aborting"]
    """Writing the computed outcome; in git's rebase or merge; putting the uncommitted work back after that; or
    going back from either of those two."""
    target: str
    branch: str
    old_head: str
    new_head: str = ""
    files: Sequence[str] = ()
    index: Sequence[str] = ()
    """The old and the new tree of each."""
    work: str | None = None
    tip: str = ""
    """The target's commit, in a sync that is left to git."""
    marked: Sequence[str] = ()
    """The conflicted files that were seen with markers. Removing those resolves them; any other needs `git add`."""
    has_stopped: bool = False
    """Whether this stage was seen to stop at a conflict. If not, it was cut short."""
    format: int = FORMAT


def _progress_file(workspace: Workspace) -> Path:
    return Path(f"{workspace.git_dir}/moorage-sync.json")


def is_unfinished(workspace: Workspace) -> bool:
    return _progress_file(workspace).exists()


def _note(workspace: Workspace, progress: Progress) -> Progress:
    write_atomic(_progress_file(workspace), json.dumps(asdict(progress)))
    return progress


def _read_progress(workspace: Workspace) -> Progress | None:
    if not is_unfinished(workspace):
        return None
    stored = json.loads(_progress_file(workspace).read_bytes())
    if stored["format"] > FORMAT:
        raise MoorageError("INVALID_STATE", "A newer Moorage began a sync there.", "Finish it with that one.")
    return Progress(**stored)


def sync(call: Call, args: SyncArguments) -> Synced:
    workspace = call.find_workspace(args.workspace_id)
    repository.common_dir(workspace)
    if args.fetch:
        for error in repository.fetch(call.host, workspace).values():
            raise error
    busy = MoorageError("FOREGROUND_BUSY", "Another sync is working there.", "Repeat once it is done.")
    with call.host.occupy(workspace), call.exclusively(call.host.lock("sync", workspace.id), busy):
        progress = _read_progress(workspace)
        if args.abort and not progress:
            if call.stage:  # This very call aborted it, and was killed before it could answer.
                return Synced(state="current", target=call.noted["target"], note=_ABORTED)
            raise MoorageError("INVALID_STATE", "No sync is under way there.", "There is nothing to abort.")
        started_at = progress.old_head if progress else refs.commit_of(workspace.root, "HEAD")
        resumed = progress and _go_on(call, workspace, progress, abort=args.abort)
        result = resumed or _begin(call, workspace, args)
    if result.state == "synced" and started_at and needs_setup(workspace.root, started_at, "HEAD"):
        setup = project_settings.in_force(
            call.db, workspaces.primary(call.db, workspace.project_id)
        ).settings.setup
        result.setup_activity_id = copied_files.start_setup(call, workspace, setup)
    return result


def needs_setup(root: Path, before: str, after: str) -> bool:
    """Whether a manifest, a lock file or a submodule differs between two commits."""
    changes = diffs.entries(root, before, after)
    return any(
        generated.MANIFESTS.match(os.path.basename(each.path))
        or diffs.SUBMODULE_MODE in (each.old_mode, each.new_mode)
        for each in changes
    )


def _begin(call: Call, workspace: Workspace, args: SyncArguments) -> Synced:
    root, target, seen = (
        workspace.root,
        targets.of(call.db, workspace, args.target),
        status.read(workspace.root),
    )
    doing = checkouts.operation_in(workspace.git_dir)
    if doing or not (seen.head and seen.branch) or any(each.stage for each in seen.staged):
        what = (
            f"Git is {doing.name} there"
            if doing
            else "It has unresolved conflicts"
            if seen.branch and seen.head
            else "It is on no branch"
        )
        raise MoorageError("INVALID_STATE", f"{what}, so it cannot be synced.", "Mend that with git first.")
    if seen.branch == target.name and target.diverged_from:
        target = replace(target, tip=refs.commit_of(root, target.diverged_from) or target.tip)
    if objects.is_ancestor(root, target.tip, seen.head):
        return Synced(state="current", target=target.name)
    landed = targets.landed_head(call.db, root, workspace, seen.head, target.tip)
    own = objects.commits(root, seen.head, target.tip, *filter(None, [landed]))
    is_pushed = bool(own and refs.containing(root, own[0].id, "refs/remotes"))
    strategy = args.strategy or ("merge" if is_pushed or combining.holds_a_merge(own) else "rebase")
    progress = Progress("moving", target.name, seen.branch, seen.head)
    try:
        _compute(workspace, seen, target, progress, strategy if own else "rebase", landed)
    except Conflict as conflict:
        if not args.resolve:
            how = ' Only rebasing causes it, so strategy "merge" would be clean.' * conflict.only_rebasing
            return Synced(
                state="conflict",
                target=target.name,
                paths=conflict.paths[:200],
                note=f"Nothing was changed.{how}",
            )
        progress.stage = "resolving"
    incoming = diffs.entries(
        root, *(progress.files if progress.stage == "moving" else (seen.head, target.tip))
    )
    if (
        progress.stage == "resolving" and strategy == "rebase"
    ):  # A commit may add a file that a later one deletes.
        incoming += [
            change
            for each in own
            for change in diffs.entries(root, each.parents[0], each.id)
            if change.status == "added"
        ]
    tracked = status.tracked(root)[0]
    _refuse(
        [path for path in moving_files.unknown_files_in_the_way(root, incoming) if path not in tracked],
        "Untracked or ignored files are in the way",
    )
    checkpoint = triggers.take_and_wait(call.host, workspace, f"before syncing with {target.name}")
    overwritten = set(seen.changed)
    if progress.stage == "moving":
        overwritten &= {each.path for each in incoming}
    _refuse_to_overwrite_unsaved(call, workspace, checkpoint, overwritten)
    call.note("syncing", target=target.name)
    if progress.stage == "moving":
        _move(workspace, seen, progress)
        if not own:  # It still has no commits of its own.
            worktree_store.record(call.db, workspace.id, base_commit=progress.new_head)
        result = Synced(state="synced", target=target.name)
    else:
        result = _begin_resolving(workspace, target, progress, strategy, landed)
    result.checkpoint_id = checkpoint.id if checkpoint else None
    return result


def _refuse(paths: list[str], why: str) -> None:
    if paths:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"{why}: {', '.join(sorted(paths)[:10])}. Nothing was changed.",
            "Move or commit them, then sync again.",
            details={"paths": sorted(paths)[:200]},
        )


def _refuse_to_overwrite_unsaved(
    call: Call, workspace: Workspace, checkpoint: Checkpoint | None, paths: Iterable[str]
) -> None:
    if checkpoint:
        left_out = set(Checkpoints(call.host, workspace).details(checkpoint.id).left_out)
        unsaved = [
            path for path in paths if disk.is_under(path, left_out) and disk.is_storable(workspace.root, path)
        ]
        _refuse(unsaved, "No checkpoint holds these changed files")


def _compute(
    workspace: Workspace,
    seen: status.Status,
    target: Target,
    progress: Progress,
    strategy: combining.Strategy,
    landed: str | None,
) -> None:
    """Fill in the new commit and trees. Raises Conflict."""
    root, head = workspace.root, progress.old_head
    assert workspace.git_dir
    if strategy == "merge":
        tree = combining.merged_tree(root, head, combining.knowing(root, target.tip, landed))
        progress.new_head = objects.commit(root, tree, (head, target.tip), _merge_message(progress))
    else:
        progress.new_head = combining.combine(root, "rebase", target.tip, head, landed, None, progress.branch)
    old_tree, new_tree = objects.tree_of(root, head), objects.tree_of(root, progress.new_head)
    with trials.copied_index(Place(root, {}), workspace.git_dir) as private:
        staged, on_disk = trials.stage(private, []), trials.stage(private, seen.changed)
    carried = {
        tree: new_tree if tree == old_tree else combining.carry(root, head, tree, new_tree)
        for tree in {staged, on_disk}
    }
    progress.index, progress.files = (staged, carried[staged]), (on_disk, carried[on_disk])


def _merge_message(progress: Progress) -> str:
    return f"Merge branch '{progress.target}' into {progress.branch}\n"


def _move(workspace: Workspace, seen: status.Status, progress: Progress) -> None:
    root = workspace.root
    assert workspace.git_dir
    if (workspace.git_dir / "index.lock").exists():
        raise MoorageError(
            "FOREGROUND_BUSY",
            "Another git command is using the index there.",
            "Wait for it, then sync again.",
        )
    try:
        with refs.moving(
            root,
            f"refs/heads/{progress.branch}",
            progress.new_head,
            progress.old_head,
            f"moorage: sync with {progress.target}",
        ):
            _note(workspace, progress)
            with trials.copied_index(Place(root, {}), workspace.git_dir) as private:
                if trials.stage(private, seen.changed) != progress.files[0]:
                    raise refs.Moved
                try:
                    moving_files.move(private, *progress.files)
                except MoorageError:
                    moving_files.finish_move(
                        root, workspace.git_dir, repository.common_dir(workspace), *progress.files[::-1]
                    )
                    _progress_file(workspace).unlink()
                    raise
            moving_files.move_index(root, *progress.index)
    except refs.Moved:
        _progress_file(workspace).unlink(missing_ok=True)
        raise MoorageError(
            "STALE_CHECK", "The worktree changed during the sync. Nothing was changed.", "Sync again."
        ) from None
    _progress_file(workspace).unlink()


def _finish_moving(workspace: Workspace, progress: Progress, *, abort: bool) -> Synced:
    root, common, ref = workspace.root, repository.common_dir(workspace), f"refs/heads/{progress.branch}"
    assert workspace.git_dir
    refs.drop_abandoned_lock(workspace.git_dir, common, ref, progress.new_head)
    head, way = refs.commit_of(root, "HEAD"), -1 if abort else 1
    if refs.head(root) != ref or head not in (progress.old_head, progress.new_head):
        _progress_file(workspace).unlink()
        raise MoorageError(
            "INVALID_STATE",
            "A sync was interrupted there, and HEAD has moved since. That sync has been given up.",
            "Look at `git status`; workspace.checkpoints has the state before it. Then sync again.",
        )
    with refs.moving(
        root,
        ref,
        progress.old_head if abort else progress.new_head,
        head,
        f"moorage: sync with {progress.target}",
    ):
        edited = moving_files.finish_move(root, workspace.git_dir, common, *progress.files[::way])
        moving_files.set_entries(root, diffs.entries(root, *progress.index[::way]))
        moving_files.refresh_index(root)
    _progress_file(workspace).unlink()
    note = (
        f"An interrupted sync was {'reversed' if abort else 'finished'}."
        + " These files were edited meanwhile, and were left as they are." * bool(edited)
    )
    return Synced(
        state="current" if abort else "synced", target=progress.target, paths=edited or None, note=note
    )


def _begin_resolving(
    workspace: Workspace, target: Target, progress: Progress, strategy: str, landed: str | None
) -> Synced:
    root = workspace.root
    progress.tip, progress.work = target.tip, resolving.commit_of_uncommitted_work(root)
    refs.set_to(root, _WORK_REF, progress.work)
    _note(workspace, progress)
    try:
        resolving.reset(root, "HEAD")
        if strategy == "merge":
            resolving.merge(root, target.tip, _merge_message(progress))
        else:
            resolving.rebase(root, target.tip, combining.knowing(root, target.tip, landed))
    except MoorageError:
        _go_back(workspace, progress)
        raise
    return _after_a_step(workspace, progress)


def _go_on(call: Call, workspace: Workspace, progress: Progress, *, abort: bool) -> Synced | None:
    """None if the sync was cut short before git had begun. It is then forgotten, and can begin again."""
    root = workspace.root
    assert workspace.git_dir
    resolving.wait_for_git(root)
    abort |= progress.stage == "aborting"
    checkpoint = triggers.take_and_wait(
        call.host, workspace, f"before {'aborting' if abort else 'continuing'} a sync"
    )
    call.note("syncing", target=progress.target)
    if progress.stage == "moving":
        return _finish_moving(workspace, progress, abort=abort)
    is_in_git, conflicted = checkouts.operation_in(workspace.git_dir), resolving.unmerged(root)
    has_target = objects.is_ancestor(root, progress.tip, "HEAD")
    if not (is_in_git or conflicted or has_target or progress.has_stopped or progress.stage == "aborting"):
        result = _after_a_step(workspace, replace(progress, stage="resolving"))
        if result.state == "conflict":
            return result
        return Synced(state="current", target=progress.target, note=_ABORTED) if abort else None
    if abort:
        _refuse_to_overwrite_unsaved(call, workspace, checkpoint, status.read(root).changed)
        if checkouts.branch_in_use(workspace.git_dir) != progress.branch:
            raise MoorageError(
                "INVALID_STATE",
                f"That sync was of {progress.branch}, which is no longer checked out there.",
                "Switch back to it first.",
            )
        if progress.stage == "resolving" and not (is_in_git or has_target):
            return _after_a_step(workspace, progress)
        # Somebody may have gone on with git, and committed.
        expected = progress.old_head if is_in_git else has_target and progress.new_head
        if progress.stage != "aborting" and refs.commit_of(root, f"refs/heads/{progress.branch}") != expected:
            raise MoorageError(
                "INVALID_STATE",
                "HEAD has moved since that sync stopped, so aborting it could drop commits. Nothing was changed.",
                "Sync again to finish it. workspace.checkpoints has the state before it.",
            )
        result = _go_back(workspace, progress)
        result.checkpoint_id = checkpoint.id if checkpoint else None
        return result
    marked = resolving.with_markers(root, conflicted or status.read(root).changed)
    if unresolved := [*marked, *sorted(set(conflicted) - {*marked, *progress.marked})]:
        return _in_conflict(workspace, progress, unresolved)
    if progress.stage == "carrying":
        if conflicted:
            resolving.unstage(root, conflicted)
        elif not progress.has_stopped:  # The work may not be back yet.
            progress.stage = "resolving"
    elif is_in_git:
        resolving.take_as_resolved(root)
        progress = _note(
            workspace, replace(progress, marked=())
        )  # The next conflict may be in the same files.
        resolving.go_on(root, workspace.git_dir)
    return _after_a_step(workspace, progress)


def _after_a_step(workspace: Workspace, progress: Progress) -> Synced:
    root, work = workspace.root, progress.work
    if progress.stage == "resolving" and work and not checkouts.operation_in(workspace.git_dir):
        head = refs.commit_of(root, "HEAD") or ""
        progress = _note(
            workspace, replace(progress, stage="carrying", new_head=head, marked=(), has_stopped=False)
        )
        resolving.bring_back(root, work)
    if conflicted := resolving.unmerged(root):
        return _in_conflict(workspace, replace(progress, marked=()), conflicted)
    if doing := checkouts.operation_in(workspace.git_dir):
        raise MoorageError(
            "INVALID_STATE", f"Git is {doing.name} there.", "Finish that with git, then sync again."
        )
    _end(workspace)
    if not objects.is_ancestor(root, progress.tip, "HEAD"):
        return Synced(
            state="current",
            target=progress.target,
            note="That sync had been aborted, so the target was not taken in. The uncommitted work is back.",
        )
    return Synced(state="synced", target=progress.target)


def _in_conflict(workspace: Workspace, progress: Progress, paths: list[str]) -> Synced:
    marked = resolving.with_markers(workspace.root, paths)
    _note(workspace, replace(progress, marked=sorted({*progress.marked, *marked}), has_stopped=True))
    unmarked = ", ".join(sorted(set(paths) - set(marked))[:20])
    is_in_git = progress.stage == "resolving"
    advice = {
        "Remove the markers in these files.": marked,
        f"{unmarked} cannot hold markers: put the wanted version there and `git add` it, or `git rm` it.": unmarked,
        "Then sync again, or abort the sync.": True,
        "Every edit to a tracked file becomes part of the resolution.": is_in_git,
        "Uncommitted work is set aside until then.": is_in_git and progress.work,
    }
    note = " ".join(words for words, applies in advice.items() if applies)
    return Synced(state="conflict", target=progress.target, paths=paths[:200], note=note)


def _go_back(workspace: Workspace, progress: Progress) -> Synced:
    """After a kill at any step, this can be run again. What was committed meanwhile stays."""
    root, git_dir = workspace.root, workspace.git_dir
    assert git_dir
    progress = _note(workspace, replace(progress, stage="aborting"))
    tip = refs.commit_of(root, f"refs/heads/{progress.branch}")
    has_moved = tip not in (progress.old_head, progress.new_head)
    if not has_moved and (tip != progress.old_head or checkouts.operation_in(git_dir)):
        resolving.go_back(root, progress.branch, progress.old_head)
    resolving.quit_rebase(root, git_dir)
    if has_moved:
        return _after_a_step(workspace, replace(progress, stage="resolving"))
    if progress.work:
        resolving.bring_back(root, progress.work)
    _end(workspace)
    return Synced(state="current", target=progress.target, note=_ABORTED)


def _end(workspace: Workspace) -> None:
    refs.set_to(workspace.root, _WORK_REF, None)
    _progress_file(workspace).unlink()
