"""What lies uncommitted in a task's worktree: which of it is the agent's work, and committing that."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from mcp_server.base import disk, globs
from mcp_server.base.secrets import is_secret_file
from mcp_server.vcs import diffs, index_entries, objects, refs
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import index, selection, trial
from mcp_server.workspaces.repository import GitWorkspace


class Sorted(NamedTuple):
    work: list[str]
    left_out: list[str]
    """Files of secrets, very large files, repositories, and set-up's files that have been edited since."""


def uncommitted_now(workspace: GitWorkspace) -> dict[str, str]:
    """Each uncommitted file but for caches, with the id of its content."""
    changed = selection.uncommitted(workspace.root, workspace.git_dir).changed
    paths = [*changed, *selection.untracked(workspace.root).files]
    return {path: _content_id(workspace, path) for path in paths}


def _content_id(workspace: GitWorkspace, path: str) -> str:
    if not disk.is_storable(workspace.root, path):
        return ""
    return disk.blob_id(workspace.root / path)


def sort(workspace: GitWorkspace, made_by_setup: Mapping[str, str], services_data: Collection[str]) -> Sorted:
    """Caches, services' data and set-up's untouched files are nobody's work, and are in neither list."""
    root = workspace.root
    seen = selection.uncommitted(root, workspace.git_dir)
    result = Sorted([], [])
    if not seen.is_dirty:
        return result
    untracked = selection.untracked(root)
    committed = set(objects.paths(root, "HEAD"))
    caches = globs.compiled(selection.CACHES)
    for path in sorted({*seen.changed, *untracked.files}):
        if made_by_setup.get(path) and made_by_setup[path] == _content_id(workspace, path):
            continue
        if path in committed:
            result.work.append(path)
        elif caches.match_file(path) or disk.is_under(path, services_data):
            continue
        elif path in made_by_setup or is_secret_file(path) or _is_unfit(workspace, path):
            result.left_out.append(path)
        else:
            result.work.append(path)
    result.left_out.extend(untracked.repositories)
    return result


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
def draft(workspace: GitWorkspace, head: str, paths: list[str]) -> Iterator[Draft]:
    """`head` with these paths as they are on the disk."""
    with trial.trial(workspace.root, workspace.common_dir) as place:
        with index.temporary(place, copy_of=workspace.git_dir) as copy:
            copy.hold(head)
            tree = copy.stage(paths)
        yield Draft(workspace, place, head, tree, paths)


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
