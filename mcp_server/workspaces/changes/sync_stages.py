"""The stages of a sync, and what follows each.

A stage is written to the sync's record before its work is done. Its step can be run again after a kill at any point,
and gives the next stage, or a result that ends the call. A conflict is such a result: the record then stays.

    stage           what is going on                              next
    moving          files and branch go to the computed outcome   ending
    setting_aside   uncommitted work leaves the files             starting; carrying if cut short
    starting        the rebase or merge begins                    resolving; carrying if no commit conflicts;
                                                                  aborting if git died
    resolving       a person resolves a commit's conflict         resolving, for the next one; then carrying
    carrying        the uncommitted work comes back               ending; resolving_work if it conflicts
    resolving_work  a person resolves that conflict               ending
    aborting        files and branch go back to the old commit    carrying
    ending          the set-up starts, and the record goes

A sync with no conflict is `moving` and `ending`. `sync_start` does the work of the first three stages, so their steps
here only find out how far that got. Every way out leads through `carrying`, if work was set aside, and `ending`,
which reports what it observes. Files change by moves (`vcs/moving_files.py`), and one that was cut short has been
reversed before any step runs. Only the rebase is git's own.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import generated
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.records import workspaces
from mcp_server.vcs import (
    checkouts,
    diffs,
    index_entries,
    move_plans,
    moving_files,
    objects,
    refs,
    resolving,
    set_aside,
    status,
)
from mcp_server.workspaces import committed_secrets, set_up, sync_record
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import own_commits
from mcp_server.workspaces.changes.sync_run import PATHS_SHOWN, Run, Synced, some_of
from mcp_server.workspaces.checkpoints import data_at_risk
from mcp_server.workspaces.sync_record import Progress, Stage

ABORTED = "The sync was aborted, and all is as before it."
_ATTEMPTS_BESIDE_AN_EDITOR = 5

Step = Callable[[Run, Progress], Stage | Synced]


class Steps(NamedTuple):
    go_on: Step
    abort: Step


def drive(run: Run, progress: Progress) -> Synced:
    """Take the sync from its stage to its end, or to a conflict."""
    while True:
        steps = _STEPS[progress.stage]
        step = steps.abort if run.wants_abort else steps.go_on
        outcome = step(run, progress)
        if isinstance(outcome, Synced):
            return outcome
        enter(run, progress, outcome)


def enter(run: Run, progress: Progress, stage: Stage) -> None:
    progress.stage = stage
    sync_record.write(run.workspace, progress)


def _has_target(run: Run, progress: Progress) -> bool:
    """Whether HEAD has taken the target in."""
    if refs.commit_of(run.root, "HEAD") == progress.old_head:
        return False
    return objects.is_ancestor(run.root, progress.tip or progress.new_head, "HEAD")


# What follows a beginning that was cut short.


def _after_moving(run: Run, progress: Progress) -> Stage:
    """The move is whole or reversed, and HEAD tells `ending` which."""
    if run.wants_abort and _has_target(run, progress):
        run.notes.append("That sync had already moved the branch, so there was nothing left to abort.")
    progress.is_aborted = run.wants_abort
    return "ending"


def _after_setting_aside(run: Run, progress: Progress) -> Stage:
    """The work may or may not have left the files. To bring it back is right in both cases."""
    return _skip_to_carrying(run, progress)


def _after_starting(run: Run, progress: Progress) -> Stage:
    has_rebase_died = resolving.has_rebase_died(run.git_dir)
    if not has_rebase_died and (checkouts.operation_in(run.git_dir) or _has_target(run, progress)):
        return "resolving"
    if has_rebase_died or refs.commit_of(run.root, "HEAD") == progress.old_head:
        _note_half_written(run, progress)
    # Unmerged files are those of a merge that git was not yet told of.
    if has_rebase_died or progress.half_written or resolving.unmerged(run.root):
        return "aborting"
    return _skip_to_carrying(run, progress)


def _note_half_written(run: Run, progress: Progress) -> None:
    paths = resolving.left_by_dead_rebase(run.root, run.git_dir, progress.old_head, progress.tip)
    progress.half_written = sorted(paths)


def _skip_to_carrying(run: Run, progress: Progress) -> Stage:
    """The target was not taken in, so only the work is left to put right."""
    if run.wants_abort:
        progress.is_aborted = True
    run.wants_abort = False
    return "carrying"


# The way forward.


def _continue_in_git(run: Run, progress: Progress) -> Stage | Synced:
    if resolving.has_rebase_died(run.git_dir):
        raise MoorageError(
            "INVALID_STATE",
            "Git's rebase failed between two commits, and to continue it could drop one.",
            advice(
                "Abort the sync, and sync again. {} has the files as you resolved them.",
                NextStep("workspace.checkpoints"),
            ),
        )
    if unresolved := _unresolved(run, progress):
        return _stop_at_conflict(run, progress, unresolved)
    operation = checkouts.operation_in(run.git_dir)
    if operation is None:  # A person has finished or aborted it with git.
        return after_git(run, progress, [])
    if operation.name not in ("rebasing", "merging"):
        raise MoorageError(
            "INVALID_STATE", f"Git is {operation.name} there.", "Finish that with git, then sync again."
        )
    _refuse_to_commit_secrets(run, progress, "rebase" if operation.name == "rebasing" else "merge")
    others = set(resolving.take_as_resolved(run.root)).difference(progress.marked)
    if others:
        run.notes.append(f"Your edits to these files were committed with the resolution: {some_of(others)}.")
    progress.marked = ()  # The next conflict may be in the same files.
    enter(run, progress, "resolving")
    remembered = resolving.go_on(run.root, run.git_dir)
    note_new_head(run, progress)
    return after_git(run, progress, remembered)


def _refuse_to_commit_secrets(run: Run, progress: Progress, git_command: str) -> None:
    secrets = run.call.host.secrets(run.workspace, search_afresh=True)
    known = ["HEAD", progress.old_head, progress.tip or progress.old_head]
    if holding := committed_secrets.in_files(secrets, run.root, status.read(run.root).changed, known):
        raise MoorageError(
            "INVALID_STATE",
            f"The resolution was not committed, since a known secret has been added to {some_of(holding)}.",
            "Take the secret out, and sync again. "
            f"To commit it all the same, run `git add -u` and `git {git_command} --continue`, and then sync.",
            details={"secretIn": holding[:PATHS_SHOWN]},
        )


def note_new_head(run: Run, progress: Progress) -> None:
    """Right after a command of ours, so that no commit of a person's is taken for the sync's."""
    if not checkouts.operation_in(run.git_dir):
        progress.new_head = refs.commit_of(run.root, "HEAD") or ""


def after_git(run: Run, progress: Progress, remembered: list[str]) -> Stage | Synced:
    """What follows when the rebase or merge has stopped. `remembered` are the files that rerere resolved there."""
    conflicted = resolving.unmerged(run.root)
    if not conflicted:
        operation = checkouts.operation_in(run.git_dir)
        if operation:
            raise MoorageError(
                "INVALID_STATE", f"Git is {operation.name} there.", "Finish that with git, then sync again."
            )
        return "carrying"
    progress.stage = "resolving"
    progress.marked = [*progress.marked, *remembered]
    return _stop_at_conflict(run, progress, conflicted)


def _carry(run: Run, progress: Progress) -> Stage | Synced:
    # Unmerged files show that the work came back before a kill.
    if progress.work and not resolving.unmerged(run.root):
        _bring_work_back(run, progress.work)
    progress.is_work_back = True
    if conflicted := resolving.unmerged(run.root):
        progress.stage = "resolving_work"
        progress.marked = ()
        return _stop_at_conflict(run, progress, conflicted)
    return "ending"


def _bring_work_back(run: Run, work: str) -> None:
    being_saved: list[str] = []
    for _ in range(_ATTEMPTS_BESIDE_AN_EDITOR):
        try:
            set_aside.bring_back(run.root, run.git_dir, work)
        except moving_files.Edited as edited:
            being_saved = edited.paths
        else:
            return
    raise MoorageError(
        "STALE_CHECK",
        f"The uncommitted work is still set aside, since these files keep changing: {some_of(being_saved)}.",
        "Pause what writes them, then sync again.",
    )


def _accept_resolved_work(run: Run, progress: Progress) -> Stage | Synced:
    if unresolved := _unresolved(run, progress):
        return _stop_at_conflict(run, progress, unresolved)
    if conflicted := resolving.unmerged(run.root):
        resolving.unstage(run.root, conflicted)
    return "ending"


def _unresolved(run: Run, progress: Progress) -> list[str]:
    """The files that still hold markers, and those that never had any and wait for `git add`."""
    conflicted = resolving.unmerged(run.root)
    # Markers that a person has staged must not be committed either.
    with_markers = _with_markers(run, progress, conflicted or status.read(run.root).changed)
    return [*with_markers, *sorted(set(conflicted).difference(with_markers, progress.marked))]


def _with_markers(run: Run, progress: Progress, paths: list[str]) -> list[str]:
    return resolving.with_markers(run.root, paths, [progress.old_head, progress.tip or progress.old_head])


def _stop_at_conflict(run: Run, progress: Progress, paths: list[str]) -> Synced:
    with_markers = _with_markers(run, progress, paths)
    remembered = set(paths).intersection(progress.marked).difference(with_markers)
    unmarked = set(paths).difference(with_markers, remembered)
    progress.marked = sorted({*progress.marked, *with_markers})
    sync_record.write(run.workspace, progress)
    if progress.stage == "resolving_work":
        run.notes.append(
            "The commits are through. This conflict is with your uncommitted work, which has come back."
        )
    if with_markers:
        run.notes.append("Remove the markers in these files.")
    if remembered:
        run.notes.append(
            f"Git has applied the resolution that it remembers to {some_of(remembered)}: look at it."
        )
    if unmarked:
        run.notes.append(
            f"{some_of(unmarked)} cannot hold markers: put the wanted version there and `git add` it, or `git rm` it."
        )
    run.notes.append("Then sync again, or abort the sync.")
    if progress.stage == "resolving":
        run.notes.append("Every edit to a tracked file becomes part of the resolution.")
        if progress.work:
            run.notes.append("Uncommitted work is set aside until then.")
    return Synced(
        state="conflict",
        target=progress.target,
        paths=paths[:PATHS_SHOWN],
        next=[run.sync_again(), run.sync_again(abort=True)],
    )


# The way back.


def _agree_to_abort(run: Run, progress: Progress) -> Stage:
    """Refuse an abort that could drop what somebody has done with git meanwhile."""
    if checkouts.branch_in_use(run.git_dir) != progress.branch:
        raise MoorageError(
            "INVALID_STATE",
            f"That sync was of {progress.branch}, which is no longer checked out there.",
            "Switch back to it first.",
        )
    is_in_git = checkouts.operation_in(run.git_dir) is not None
    has_target = _has_target(run, progress)
    if not (is_in_git or has_target or progress.is_work_back):
        run.wants_abort = False  # It has been aborted already, here or with git.
        return "carrying"
    expected_tip = progress.old_head
    if has_target and not is_in_git:
        expected_tip = progress.new_head
    if refs.commit_of(run.root, f"refs/heads/{progress.branch}") != expected_tip:
        raise MoorageError(
            "INVALID_STATE",
            "HEAD has moved since that sync stopped, so aborting it could drop commits. Nothing was changed.",
            advice("Sync again to finish it. {} has the state before it.", NextStep("workspace.checkpoints")),
        )
    if resolving.has_rebase_died(run.git_dir):
        _note_half_written(run, progress)
    _save_before_going_back(run, _entries_to_put_back(run, progress))
    return "aborting"


def _go_back(run: Run, progress: Progress) -> Stage:
    tip = refs.commit_of(run.root, f"refs/heads/{progress.branch}")
    is_on_branch = checkouts.branch_in_use(run.git_dir) == progress.branch
    # What was committed after an abort that was cut short stays.
    if is_on_branch and tip in (progress.old_head, progress.new_head):
        _put_files_and_branch_back(run, progress)
        progress.is_aborted = True
        progress.is_work_back = False
        progress.half_written = ()
    resolving.forget_operation(run.root, run.git_dir)
    run.wants_abort = False
    return "carrying"


def _entries_to_put_back(run: Run, progress: Progress) -> index_entries.Entries:
    """The old commit's entries for the paths that the sync has written, or that have been staged since."""
    written = set(progress.half_written)
    if progress.work and progress.is_work_back:
        written |= set_aside.paths(run.root, progress.work)
    committed = index_entries.of_tree(run.root, progress.old_head)
    staged = index_entries.read(run.root).entries
    written.update(
        path for path in committed.keys() | staged.keys() if committed.get(path) != staged.get(path)
    )
    return {path: committed.get(path, []) for path in written}


def _written_by_the_sync(run: Run, progress: Progress, paths: Iterable[str]) -> set[str]:
    """Those of the paths that either side changes. Any other was staged by a person, and keeps its file."""
    changed = {*progress.half_written, *objects.changes(run.root, progress.old_head, progress.tip)}
    changed |= objects.paths_changed_by_commits(run.root, progress.old_head, progress.tip)
    if progress.work:
        changed |= set_aside.paths(run.root, progress.work)
    # Git puts a conflict under a name of its own making where a file meets a folder, or a folder was renamed.
    changed.update(resolving.unmerged(run.root))
    return changed.intersection(paths)


def _save_before_going_back(run: Run, entries: index_entries.Entries) -> None:
    run.refuse_hidden_edits(entries)
    seen = status.read(run.root, ignored=True)
    run.save("before aborting a sync", entries.keys() & {*seen.changed, *seen.untracked, *seen.ignored})


def _put_files_and_branch_back(run: Run, progress: Progress) -> None:
    entries = _entries_to_put_back(run, progress)
    with move_plans.trial_in(run.root) as trial:
        # Read before the checkpoint. The move replaces a file only while it is as read, and so as saved.
        present = move_plans.tree_on_disk(trial, run.git_dir, entries)
        _save_before_going_back(run, entries)
        files = {path: entries[path] for path in _written_by_the_sync(run, progress, entries)}
        wanted = move_plans.tree_with(trial, run.git_dir, present, files)
        try:
            with moving_files.moving(run.root, run.git_dir) as move:
                move_plans.plan_files(move, trial, present, wanted)
                move.plan_index(entries)
                move.carry_out(progress.old_head)
                # In git's own words, by which a cleanup knows that the rebase's commits were given up.
                reason = f"rebase (abort): returning to refs/heads/{progress.branch}"
                refs.put_head(run.root, progress.branch, progress.old_head, reason)
        except moving_files.Edited as edited:
            raise MoorageError(
                "STALE_CHECK",
                f"The sync is not aborted yet, since these files changed meanwhile: {some_of(edited.paths)}.",
                "Abort it again.",
            ) from None
    run.mention_saves(move.saved_beside)


# The end.


def _end(run: Run, progress: Progress) -> Synced:
    result = Synced(state="current", target=progress.target)
    if _has_target(run, progress):
        result.state = "synced"
        _record_what_was_taken_in(run, progress)
        result.setup_activity_id = _start_setup(run, progress)
    elif progress.is_aborted:
        run.notes.append(ABORTED)
    elif progress.work:
        run.notes.append(
            "That sync had been aborted, so the target was not taken in. The uncommitted work is back."
        )
    else:
        run.notes.append("That sync had been aborted, so the target was not taken in.")
    forget(run, progress)
    return result


def forget(run: Run, progress: Progress) -> None:
    if progress.work:
        set_aside.release(run.root, run.git_dir, run.common_dir)
    sync_record.remove(run.workspace)


def _record_what_was_taken_in(run: Run, progress: Progress) -> None:
    if progress.tip and not progress.is_incoming:  # A record of format 1 may lack the tip.
        own_commits.record_sync(run.call.db, run.workspace, progress.target, progress.tip)
    if progress.left_out:
        run.notes.append(
            f"{progress.left_out} of its commits were left behind, since they were not its own: "
            f"a parent branch's, or those that {progress.target} has dropped."
        )
    for commit in progress.stranded:
        run.notes.append(
            f"It left out the commits up to {commit[:10]}, which no other branch holds. "
            f"`git branch NAME {commit[:10]}` keeps them."
        )


def _start_setup(run: Run, progress: Progress) -> str | None:
    if not _needs_setup(run.root, progress.old_head, "HEAD"):
        return None
    try:
        primary = workspaces.primary(run.call.db, run.workspace.project_id)
        settings = project_settings.in_force(run.call.db, primary).settings
        if (
            progress.setup_activity_id is None
        ):  # With the same id, a repeat after a kill starts no second one.
            if objection := data_at_risk.save_or_object(run.call.host, run.workspace, settings):
                run.notes.append(objection)
                return None
            progress.setup_activity_id = new_id("act")
            sync_record.write(run.workspace, progress)
        run.call.note("setting-up", setupActivityId=progress.setup_activity_id)
        return set_up.start(run.call, run.workspace, settings.setup)
    except MoorageError as error:
        if run.wants_abort:
            run.notes.append(f"The set-up was not run: {error.message}")
            return None
        error.message = f"The branch is synced, but its set-up could not start: {error.message}"
        error.recovery = advice(
            "{} Then sync again, or abort the sync to do without the set-up.", error.recovery
        )
        raise


def _needs_setup(root: Path, before: str, after: str) -> bool:
    """Whether a manifest, a lock file or a submodule differs between two commits."""
    for change in diffs.entries(root, before, after):
        if generated.MANIFESTS.match(os.path.basename(change.path)):
            return True
        if diffs.SUBMODULE_MODE in (change.old_mode, change.new_mode):
            return True
    return False


# A move that 0.2.0 began. It kept no journal of the files, so they are judged by the two trees in its record.


def _finish_unjournalled(run: Run, progress: Progress) -> Stage:
    _move_unjournalled(run, progress, progress.new_head, list(progress.files), list(progress.index))
    return "ending"


def _reverse_unjournalled(run: Run, progress: Progress) -> Stage:
    files = list(reversed(progress.files))
    index = list(reversed(progress.index))
    _move_unjournalled(run, progress, progress.old_head, files, index)
    progress.is_aborted = True
    return "ending"


def _move_unjournalled(run: Run, progress: Progress, commit: str, files: list[str], index: list[str]) -> None:
    ref = f"refs/heads/{progress.branch}"
    head = refs.commit_of(run.root, "HEAD")
    needed = {commit, *files, *index}
    is_whole = objects.describe(run.common_dir, needed).keys() == needed
    if refs.head(run.root) != ref or head not in (progress.old_head, progress.new_head) or not is_whole:
        forget(run, progress)
        raise MoorageError(
            "INVALID_STATE",
            "A sync was interrupted there, and the repository has changed since. That sync has been given up.",
            advice(
                "Look at `git status`; {} has the state before it. Then sync again.",
                NextStep("workspace.checkpoints"),
            ),
        )
    with moving_files.moving(run.root, run.git_dir) as move, move_plans.trial_in(run.root) as trial:
        edited = move_plans.plan_rest_of_unjournalled(move, trial, *files)
        move.plan_index(index_entries.after(diffs.entries(run.root, *index)))
        with refs.moving(run.root, ref, commit, head, f"moorage: sync with {progress.target}"):
            edited += move.carry_out(commit, around_edits=True)
    run.mention_saves(edited)


_STEPS: dict[Stage, Steps] = {
    "moving": Steps(go_on=_after_moving, abort=_after_moving),
    "setting_aside": Steps(go_on=_after_setting_aside, abort=_after_setting_aside),
    "starting": Steps(go_on=_after_starting, abort=_after_starting),
    "resolving": Steps(go_on=_continue_in_git, abort=_agree_to_abort),
    "carrying": Steps(go_on=_carry, abort=_agree_to_abort),
    "resolving_work": Steps(go_on=_accept_resolved_work, abort=_agree_to_abort),
    "aborting": Steps(go_on=_go_back, abort=_go_back),
    "ending": Steps(go_on=_end, abort=_end),
    "moving_unjournalled": Steps(go_on=_finish_unjournalled, abort=_reverse_unjournalled),
}
