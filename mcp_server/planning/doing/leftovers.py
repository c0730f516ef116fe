"""What lies uncommitted in a task's worktree: which of it is the agent's work, and committing that."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from mcp_server.base import disk, globs
from mcp_server.base.secrets import is_secret_file
from mcp_server.vcs import diffs, index_entries, objects, refs, status, submodules
from mcp_server.vcs.index_entries import Entries
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import index, selection, trial
from mcp_server.workspaces.repository import GitWorkspace


class Sorted(NamedTuple):
    work: list[str]
    left_out: list[str]
    """Files of secrets, very large files, repositories and edits in them, and set-up's files that were edited since."""
    no_longer_tracked: set[str]
    """Of the work, what `git rm` has removed for good, though its file may still be there."""


def uncommitted_now(workspace: GitWorkspace) -> dict[str, str]:
    """Each uncommitted file but for caches, with the id of its content."""
    changed = selection.uncommitted(workspace.root, workspace.git_dir).changed
    paths = [*changed, *selection.untracked(workspace.root).files]
    return {path: _content_id(workspace, path) for path in paths}


def _content_id(workspace: GitWorkspace, path: str) -> str:
    if not disk.is_storable(workspace.root, path):
        return ""
    return disk.blob_id(workspace.root / path)


def sort(
    workspace: GitWorkspace,
    made_by_setup: Mapping[str, str],
    services_data: Collection[str],
    stale_submodules: Mapping[str, str],
) -> Sorted:
    """Caches, services' data, set-up's untouched files and stale submodules are nobody's work, and are in no list."""
    root = workspace.root
    seen = selection.uncommitted(root, workspace.git_dir)
    result = Sorted([], [], set())
    if not seen.is_dirty:
        return result
    untracked = selection.untracked(root)
    committed = index_entries.of_tree(root, "HEAD")
    removed = {entry.path for entry in seen.staged if not int(entry.mode)}
    result.no_longer_tracked.update(removed - status.tracked(root).paths - set(untracked.files))
    deleted = {
        path: committed[path][0].oid
        for path in seen.changed
        if path in committed and not os.path.lexists(root / path)
    }
    caches = globs.compiled(selection.CACHES)
    for path in sorted({*seen.changed, *untracked.files}):
        if path in result.no_longer_tracked:
            result.work.append(path)
        elif made_by_setup.get(path) and made_by_setup[path] == _content_id(workspace, path):
            continue
        elif selection.is_repository(root, path):
            _sort_repository(result, workspace, path, committed, stale_submodules)
        elif path in committed:
            result.work.append(path)
        elif caches.match_file(path) or disk.is_under(path, services_data):
            continue
        elif path in made_by_setup or _must_stay_out(workspace, path, deleted):
            result.left_out.append(path)
        else:
            result.work.append(path)
    result.left_out.extend(untracked.repositories)
    return result


def _sort_repository(
    result: Sorted,
    workspace: GitWorkspace,
    path: str,
    committed: Entries,
    stale_submodules: Mapping[str, str],
) -> None:
    """A submodule that is new, or has been moved to another commit, is work."""
    checked_out = refs.commit_of(workspace.root / path, "HEAD")
    if checked_out and checked_out == stale_submodules.get(path):
        return
    if path in committed:
        is_work = checked_out != committed[path][0].oid
    else:
        is_work = submodules.is_declared(workspace.root, path)
    if is_work:
        result.work.append(path)
    else:
        result.left_out.append(path)


def left_behind_by_a_sync(workspace: GitWorkspace, head_before: str) -> dict[str, str]:
    """The submodules that the sync has bumped, and whose checkouts are still at the earlier commit, with that."""
    if not (workspace.root / ".gitmodules").exists():
        return {}
    return {
        change.path: change.old_id
        for change in diffs.entries(workspace.root, head_before, "HEAD")
        if change.old_mode == change.new_mode == diffs.SUBMODULE_MODE
        and selection.is_repository(workspace.root, change.path)
        and refs.commit_of(workspace.root / change.path, "HEAD") == change.old_id
    }


def _must_stay_out(workspace: GitWorkspace, path: str, deleted: Mapping[str, str]) -> bool:
    """Of a new path. `deleted` has the id of each tracked file that has gone, and so may only have been moved."""
    if _is_unfit(workspace, path):  # LFS stores it under another id, so its name must tell.
        return os.path.basename(path) not in map(os.path.basename, deleted)
    if not is_secret_file(path):
        return False
    if not deleted or not disk.is_storable(workspace.root, path):
        return True
    algorithm = disk.algorithm_of(next(iter(deleted.values())))
    return disk.blob_id(workspace.root / path, algorithm) not in deleted.values()


def _is_unfit(workspace: GitWorkspace, path: str) -> bool:
    with suppress(FileNotFoundError):
        return os.lstat(workspace.root / path).st_size > trial.LARGEST_UNTRACKED_FILE
    return False


@dataclass(frozen=True)
class Draft:
    """A commit's tree, whose objects the repository does not have yet."""

    workspace: GitWorkspace
    place: Place
    head: str
    tree: str
    paths: list[str]

    def commit(self, branch: str, message: str, replacing: Commit | None) -> str:
        """Returns the branch's commit. No hook runs: the check is the judge."""
        root = self.workspace.root
        trial.publish(self.place, self.tree, self.head)
        changes = diffs.entries(root, self.head, self.tree)
        # The index first: after a kill, the work is then merely staged.
        entries = index_entries.after(changes)
        index_entries.write(root, entries)
        index_entries.refresh(root)
        if not changes:
            return self.head
        parents = [self.head]
        reason = f"commit: {message}"
        if replacing:
            parents = replacing.parents
            reason = f"commit (amend): {message}"
        commit_id = objects.commit(root, self.tree, parents, f"{message}\n")
        with refs.moving(root, f"refs/heads/{branch}", commit_id, self.head, reason):
            return commit_id


@contextmanager
def draft(workspace: GitWorkspace, head: str, found: Sorted) -> Iterator[Draft]:
    """`head` with the work as it is on the disk."""
    with trial.trial(workspace.root, workspace.common_dir) as place:
        with index.temporary(place, copy_of=workspace.git_dir) as copy:
            copy.hold(head)
            if found.no_longer_tracked:
                copy.update(add=(), remove=found.no_longer_tracked)
            tree = copy.stage(set(found.work) - found.no_longer_tracked)
        yield Draft(workspace, place, head, tree, found.work)


def remove_what_setup_made(workspace: GitWorkspace, made_by_setup: Mapping[str, str]) -> None:
    """Only what is still as the set-up left it, and so can be made again."""
    if not made_by_setup:
        return
    now = uncommitted_now(workspace)
    untouched = {path for path, content in made_by_setup.items() if content and now.get(path) == content}
    tracked = untouched.intersection(objects.paths(workspace.root, "HEAD"))
    for path in untouched - tracked:
        (workspace.root / path).unlink(missing_ok=True)
    if tracked:
        index.at(Place(workspace.root, {}), workspace.git_dir / "index").write_files("HEAD", tracked)
