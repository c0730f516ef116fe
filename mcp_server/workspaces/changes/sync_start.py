"""Beginning a sync: computing its outcome, refusing what would lose work, and then changing the checkout.

With no conflict, one move takes the files, the index and the branch to the outcome. With one, and `resolve`, the
uncommitted work is set aside and a rebase or merge begins. `sync_stages` goes on from either.
"""

from dataclasses import dataclass, replace
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_plain_word
from mcp_server.vcs import (
    checkouts,
    combining,
    diffs,
    index_entries,
    merged_away,
    move_plans,
    moving_files,
    objects,
    refs,
    resolving,
    set_aside,
    status,
)
from mcp_server.vcs.combining import Conflict, Strategy
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.run import Place
from mcp_server.workspaces import strangers
from mcp_server.workspaces.changes import incoming, own_commits, remote_copies, sync_stages, targets
from mcp_server.workspaces.changes.incoming import Incoming
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.sync_run import PATHS_SHOWN, Run, SyncArguments, Synced, refuse, some_of
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.sync_record import Progress, Stage

NOTHING_CHANGED = "Nothing was changed."
NOTHING_ELSE_CHANGED = "Nothing else was changed."


@dataclass(frozen=True)
class _Trees:
    """The uncommitted work, before the sync and after it."""

    old_files: str
    new_files: str
    old_index: str
    new_index: str


def begin(run: Run, args: SyncArguments) -> Synced:
    """Take in what others have pushed to the branch, if the remotes were fetched, and then the target."""
    pushed = None
    if args.fetch or args.fetched:
        pushed = _take_in_what_was_pushed(run, args)
    if pushed is None:
        return _take_in_target(run, args)
    if pushed.state != "synced":
        return pushed
    taken_in = f"The commits that were pushed to {pushed.target} were taken in."
    run.notes.append(taken_in)
    try:
        result = _take_in_target(run, args)
    except MoorageError as error:
        error.message = f"{taken_in} {error.message}".replace(NOTHING_CHANGED, NOTHING_ELSE_CHANGED)
        raise
    run.notes = [note.replace(NOTHING_CHANGED, NOTHING_ELSE_CHANGED) for note in run.notes]
    if result.state == "current":
        result.state = "synced"
    result.setup_activity_id = result.setup_activity_id or pushed.setup_activity_id
    return result


def _take_in_what_was_pushed(run: Run, args: SyncArguments) -> Synced | None:
    """None if there is nothing to take in."""
    seen = status.read(run.root)
    branch, head = _require_branch_at_rest(run, seen)
    target = targets.of(run.call.db, run.workspace, args.target)
    if remote_copies.find_live(run.root, target.branches, branch) is None:
        return None
    own = own_commits.of(run.call.db, run.root, run.workspace, head, target)
    found = incoming.find(branch, own, target)
    if isinstance(found, str):
        run.notes.append(found)
    if not isinstance(found, Incoming):
        return None
    strategy = _strategy(run, found.unpushed, args.strategy)
    if found.needs_a_merge:
        strategy = "merge"
    progress = Progress("moving", found.name, found.unpushed.tip, branch, head, is_incoming=True)
    return _carry_out(run, args, progress, found.unpushed, strategy, seen)


def _take_in_target(run: Run, args: SyncArguments) -> Synced:
    seen = status.read(run.root)
    branch, head = _require_branch_at_rest(run, seen)
    targets.settle_children(run.call.db, run.workspace.project_id, branch)
    target = targets.of(run.call.db, run.workspace, args.target)
    if branch == target.name and target.diverged_from:
        target = replace(target, tip=refs.commit_of(run.root, target.diverged_from) or target.tip)
    own = own_commits.of(run.call.db, run.root, run.workspace, head, target)
    strategy = _strategy(run, own, args.strategy)
    if args.strategy is None and _would_need_force(branch, own, target):
        strategy = "merge"
    if strategy == "merge":
        own = _for_a_merge(run, own, target)
    if own.is_current:
        if args.target:
            own_commits.record_sync(run.call.db, run.workspace, target.name, target.tip)
        return Synced(state="current", target=target.name)
    _require_no_way_around(run, branch, target)
    progress = Progress("moving", target.name, target.tip, branch, head, left_out=len(own.left_out))
    return _carry_out(run, args, progress, own, strategy, seen)


def _for_a_merge(run: Run, own: OwnCommits, target: Target) -> OwnCommits:
    """The branch as a merge sees it. If that keeps another branch's commits, and a target was named, a note says so."""
    merging = own_commits.for_a_merge(run.call.db, run.workspace, own, target)
    if merging is not own and target.is_asked_for:
        run.notes.append(
            f"It still holds commits of another branch that {target.name} lacks, since a merge cannot drop them. "
            'A landing leaves them out. A pull request needs a sync with strategy "rebase" first.'
        )
    return merging


def _require_no_way_around(run: Run, branch: str, target: Target) -> None:
    """A sync must stand in neither for a person's agreement to a stranger's code, nor for a landing."""
    db = run.call.db
    if (
        strangers.in_workspace(db, run.workspace) is None
    ):  # It may have copied files, and services that reload.
        strangers.require_none_in_commit(db, run.workspace.project_id, target.tip)
    if run.call.is_person or not _would_stand_in_for_a_landing(run, branch, target):
        return
    raise MoorageError(
        "PERMISSION_DENIED",
        f"That would put commits from elsewhere on {branch} with no check and no approval. {NOTHING_CHANGED}",
        "Land the branch that has them instead, or ask the person to run this sync.",
    )


def _would_stand_in_for_a_landing(run: Run, branch: str, target: Target) -> bool:
    """A shared branch may take in its own remote branch. One other than the default may take in the default too."""
    branches = target.branches
    if not targets.is_shared(run.call.db, run.workspace.project_id, branches, branch):
        return False
    allowed = []
    for name in filter(None, [branch, branches.default]):
        allowed += [f"refs/heads/{name}", branches.upstream_of(name)]
    tips = [tip for ref, tip in branches.tips.items() if ref in allowed]
    return bool(objects.commit_ids(run.root, [target.tip], tips))


def _would_need_force(branch: str, own: OwnCommits, target: Target) -> bool:
    """Whether a rebase would leave behind commits that the branch's remote copy has, though they are not its own."""
    if not own.fork_points or branch == target.name:
        return False
    copy = remote_copies.find_live(target.root, target.branches, branch)
    if copy is None or objects.is_ancestor(target.root, copy.tip, own.tip):
        return False
    return objects.is_ancestor(target.root, copy.tip, own.head)


def _carry_out(
    run: Run,
    args: SyncArguments,
    progress: Progress,
    own: OwnCommits,
    strategy: Strategy,
    seen: status.Status,
) -> Synced:
    progress.stranded = _stranded(run, progress.branch, own)
    with move_plans.trial_in(run.root) as trial:
        try:
            progress.new_head = _new_head(run, progress, own, strategy)
            trees = _carry_work(run, progress, trial, seen)
        except Conflict as conflict:
            if not args.resolve:
                return _report(run, progress, conflict)
            return _begin_resolving(run, progress, own, strategy, seen)
        _move(run, progress, trial, trees, seen)
    return sync_stages.drive(run, progress)


def _stranded(run: Run, branch: str, own: OwnCommits) -> list[str]:
    """The newest left-out commits that no other branch holds. None if the target has a copy of each such commit."""
    if not own.fork_points:
        return []
    branches = targets.branches_of(run.call.db, run.workspace)
    elsewhere = [tip for ref, tip in branches.tips.items() if refs.local_name(ref) != branch]
    only_here = objects.commit_ids(run.root, own.fork_points, [own.tip, *elsewhere])
    if not only_here or only_here <= objects.repeated_in(run.root, own.head, own.tip):
        return []
    return [commit for commit in own.fork_points if commit in only_here]


def _require_branch_at_rest(run: Run, seen: status.Status) -> tuple[str, str]:
    """The branch that is checked out, and its commit."""
    operation = checkouts.operation_in(run.git_dir)
    if operation:
        problem = f"Git is {operation.name} there"
    elif not (seen.branch and seen.head):
        problem = "It is on no branch"
    elif any(entry.stage for entry in seen.staged):
        problem = "It has unresolved conflicts"
    else:
        return seen.branch, seen.head
    raise MoorageError("INVALID_STATE", f"{problem}, so it cannot be synced.", "Mend that with git first.")


def _strategy(run: Run, own: OwnCommits, asked: Strategy | None) -> Strategy:
    if not own.commits:
        return "rebase"
    if asked:
        return asked
    is_pushed = refs.containing(run.root, own.commits[0].id, "refs/remotes")
    if is_pushed or combining.holds_a_merge(own.commits):
        return "merge"
    return "rebase"


def _merge_message(progress: Progress, own: OwnCommits) -> str:
    subject = f"Merge branch '{progress.target}' into {progress.branch}\n"
    return merged_away.with_fork_points(subject, own.fork_points)


def _new_head(run: Run, progress: Progress, own: OwnCommits, strategy: Strategy) -> str:
    """Raises Conflict."""
    if strategy == "merge":
        return own.synced_by_merge(_merge_message(progress, own))
    return combining.combine(
        run.root, "rebase", progress.tip, progress.old_head, own.fork_points, None, progress.branch
    )


def _carry_work(run: Run, progress: Progress, trial: Place, seen: status.Status) -> _Trees:
    """The files' trees are in the trial, since a hidden edit is often a password. Raises Conflict."""
    old_tree = objects.tree_of(run.root, progress.old_head)
    new_tree = objects.tree_of(run.root, progress.new_head)

    def carried(place: Place, tree: str) -> str:
        if tree == old_tree:
            return new_tree
        return combining.carry(place, progress.old_head, tree, new_tree)

    repository = Place(run.root, {})
    hidden = move_plans.hidden_edits(run.root, run.git_dir, objects.changes(run.root, old_tree, new_tree))
    old_files = move_plans.tree_on_disk(trial, run.git_dir, [*seen.changed, *hidden])
    old_index = move_plans.tree_on_disk(repository, run.git_dir, [])
    return _Trees(old_files, carried(trial, old_files), old_index, carried(repository, old_index))


def _report(run: Run, progress: Progress, conflict: Conflict) -> Synced:
    run.notes.append(NOTHING_CHANGED)
    if progress.is_incoming:
        run.notes.append(
            "The conflict is with commits that were pushed to this branch, so resolve it with fetch."
        )
    if conflict.only_rebasing:
        run.notes.append('Only rebasing causes it, so strategy "merge" would be clean.')
    return Synced(
        state="conflict",
        target=progress.target,
        paths=conflict.paths[:PATHS_SHOWN],
        next=[run.sync_again(**_choices_made(run), resolve=True)],
    )


def _choices_made(run: Run) -> dict[str, Any]:
    """The arguments of this sync that a repeat must keep, to meet the same conflict."""
    given = run.call.entry.arguments if run.call.entry else {}
    return {name: given[name] for name in ("target", "strategy", "fetch") if given.get(name)}


def _prepare(run: Run, progress: Progress, arriving: list[FileChange], overwritten: set[str]) -> None:
    """The last step before anything changes."""
    if (run.git_dir / "index.lock").exists():
        raise MoorageError(
            "FOREGROUND_BUSY",
            "Another git command is using the index there.",
            "Wait for it, then sync again.",
        )
    move_plans.require_distinct_names(run.root, arriving)
    in_the_way = set(move_plans.unknown_files_in_the_way(run.root, arriving))
    if in_the_way:
        in_the_way -= index_entries.read(run.root).entries.keys()
    refuse(in_the_way, "Untracked or ignored files are in the way")
    run.save(f"before syncing with {progress.target}", overwritten)
    run.call.note("syncing", target=progress.target)


def _changed_meanwhile(what: str) -> MoorageError:
    return MoorageError(
        "STALE_CHECK",
        f"{what} changed during the sync. Nothing was changed.",
        "Sync again, once it has stopped changing.",
    )


def _move(run: Run, progress: Progress, trial: Place, trees: _Trees, seen: status.Status) -> None:
    arriving = diffs.entries(trial, trees.old_files, trees.new_files)
    _prepare(run, progress, arriving, {change.path for change in arriving}.intersection(seen.changed))
    sync_stages.enter(run, progress, "moving")
    try:
        _move_with_branch(run, progress, trial, trees)
    except Exception:
        if refs.commit_of(run.root, "HEAD") != progress.new_head:  # The move has been reversed.
            sync_stages.forget(run, progress)
        raise


def _move_with_branch(run: Run, progress: Progress, place: Place, trees: _Trees) -> None:
    ref = f"refs/heads/{progress.branch}"
    reason = f"moorage: sync with {progress.target}"
    try:
        with moving_files.moving(run.root, run.git_dir) as move:
            move_plans.plan_files(move, place, trees.old_files, trees.new_files)
            move.plan_index(index_entries.after(diffs.entries(run.root, trees.old_index, trees.new_index)))
            with refs.moving(run.root, ref, progress.new_head, progress.old_head, reason):
                if refs.head(run.root) != ref:
                    raise refs.Moved
                move.carry_out(progress.new_head)
    except refs.Moved:
        raise _changed_meanwhile("The branch") from None
    except moving_files.Edited as edited:
        raise _changed_meanwhile(some_of(edited.paths)) from None
    run.mention_saves(move.saved_beside)


def _begin_resolving(
    run: Run, progress: Progress, own: OwnCommits, strategy: Strategy, seen: status.Status
) -> Synced:
    arriving = diffs.entries(run.root, progress.old_head, progress.new_head or progress.tip)
    run.refuse_hidden_edits({change.path for change in arriving})
    if strategy == "rebase" and not progress.new_head:
        arriving += _added_by_own_commits(run, own)
    _refuse_to_set_secrets_aside(run, seen)
    _prepare(run, progress, arriving, set(seen.changed))
    _set_work_aside(run, progress)
    sync_stages.enter(run, progress, "starting")
    try:
        outcome = _start(run, progress, own, strategy)
    except (MoorageError, OSError) as error:
        return _give_up(run, progress, error)
    if isinstance(outcome, Synced):
        return outcome
    sync_stages.enter(run, progress, outcome)
    return sync_stages.drive(run, progress)


def _refuse_to_set_secrets_aside(run: Run, seen: status.Status) -> None:
    """Work that is set aside becomes objects of the repository. What is staged is that already."""
    if not seen.changed:
        return
    values = [
        value.encode() for value in run.call.host.secrets(run.workspace).values if not is_plain_word(value)
    ]
    if not values:
        return
    leaking = [path for path in seen.changed if _has_gained_a_secret(run, path, values)]
    refuse(
        leaking,
        "To resolve, uncommitted work is stored in the repository, and a known secret has been added to these files",
        "Take the secret out until the sync is done, then sync again.",
    )


def _has_gained_a_secret(run: Run, path: str, secrets: list[bytes]) -> bool:
    """Whether the file holds a secret that its staged version lacks."""
    file = run.root / path
    if not file.is_file() or file.is_symlink():
        return False
    content = file.read_bytes()
    present = [secret for secret in secrets if secret in content]
    if not present:
        return False
    staged = objects.content(run.root, "", path) or b""
    return any(secret not in staged for secret in present)


def _added_by_own_commits(run: Run, own: OwnCommits) -> list[FileChange]:
    """A rebase writes these on its way, even one that a later commit deletes."""
    added = []
    for commit in own.commits:
        changes = diffs.entries(run.root, commit.parents[0], commit.id)
        added += [change for change in changes if change.status == "added"]
    return added


def _set_work_aside(run: Run, progress: Progress) -> None:
    progress.work = set_aside.commit_of_work(run.root, run.git_dir)
    if progress.work is None:
        return
    if objects.parents(run.root, progress.work)[0] != progress.old_head:
        raise _changed_meanwhile("The branch")
    sync_stages.enter(run, progress, "setting_aside")
    try:
        set_aside.keep(run.root, run.git_dir, run.common_dir, progress.work, progress.tip)
        set_aside.take_away(run.root, run.git_dir, progress.work)
    except moving_files.Edited as edited:
        sync_stages.forget(run, progress)
        raise _changed_meanwhile(some_of(edited.paths)) from None
    except (MoorageError, OSError):
        if not moving_files.is_unfinished(run.git_dir):  # The move has been reversed, so the work never left.
            sync_stages.forget(run, progress)
        raise


def _start(run: Run, progress: Progress, own: OwnCommits, strategy: Strategy) -> Stage | Synced:
    if progress.new_head:  # Only the uncommitted work conflicts.
        trees = _Trees(progress.old_head, progress.new_head, progress.old_head, progress.new_head)
        _move_with_branch(run, progress, Place(run.root, {}), trees)
        return "carrying"
    if strategy == "rebase":
        remembered = resolving.rebase(run.root, run.git_dir, progress.tip, own.upstream)
    else:
        remembered = _merge(run, progress, own)
    sync_stages.note_new_head(run, progress)
    return sync_stages.after_git(run, progress, remembered)


def _merge(run: Run, progress: Progress, own: OwnCommits) -> list[str]:
    try:
        head_as = own.known_head if own.rewritten else "HEAD"
        message = _merge_message(progress, own)
        return resolving.merge(run.root, run.git_dir, progress.tip, own.known_tip, message, head_as)
    except moving_files.Edited as edited:
        raise _changed_meanwhile(some_of(edited.paths)) from None


def _give_up(run: Run, progress: Progress, error: Exception) -> Synced:
    """Go back from a start that failed, and raise its error. A save that conflicts with the work is a result."""
    run.wants_abort = True
    run.notes.append(
        "The sync could not start, and a file was saved while the uncommitted work was set aside."
    )
    result = sync_stages.drive(run, progress)
    if result.state == "conflict":
        return result
    raise error
