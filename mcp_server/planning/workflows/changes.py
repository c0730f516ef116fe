"""The changes that an AI node reviews, as text: a workspace's work, committed or not, since a commit."""

from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import diffs, objects, status
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import selection, trial
from mcp_server.workspaces import repository


def since(workspace: Workspace, commit: str, room: int) -> str:
    """It stops soon after `room` characters."""
    root = workspace.root
    common_dir = repository.common_dir(workspace)
    git_dir = repository.with_git(workspace).git_dir
    base = objects.merge_base(root, commit, "HEAD") or trial.tree_named(root, commit)
    tracked = status.tracked(root)
    submodules = [path for path in tracked.paths if selection.is_repository(root, path)]
    _refuse_inner_work(root, submodules)
    work = selection.uncommitted(root, git_dir, tracked=tracked)
    work.changed.extend(submodules)  # Git can be told to keep quiet about one that has moved.
    text = ""
    with trial.trial(root, common_dir) as place:
        tree = trial.tree_of_work(place, git_dir, work)
        reading = trial.for_diffs(place, common_dir)
        for change in diffs.files(reading, base, tree):
            text += _describe(root, change, room) or _patch(reading, base, tree, change, root)
            if len(text) > room:
                break
    return text


def _refuse_inner_work(root: Path, submodules: list[str]) -> None:
    with_work = [path for path in submodules if status.read(root / path).is_dirty]
    with_work += selection.untracked(root).repositories
    if with_work:
        raise MoorageError(
            "INVALID_STATE",
            f"{with_work[0]} is a repository of its own, so the work in it cannot be shown to the model.",
            "Commit that work there and add it as a submodule, or have git ignore the folder.",
        )


def _paths_of(change: FileChange) -> list[str]:
    return [path for path in (change.old_path, change.path) if path]


def _describe(root: Path, change: FileChange, room: int) -> str | None:
    """What to say of a file whose patch is not shown."""
    file = root / change.path
    if any(map(is_secret_file, _paths_of(change))):
        return f"{change.path} changed. It is a file of secrets, so its text is withheld.\n"
    if file.is_symlink():
        return f"{change.path} is now a link to {file.readlink()}\n"
    if not file.is_file():
        return None
    if _is_binary(file):
        return f"{change.path} changed. It is a binary file.\n"
    if change.status == "added" and file.stat().st_size > trial.LARGEST_UNTRACKED_FILE:
        # The trial has not read it. It must still count as more than there is room for.
        with file.open(errors="replace") as opened:
            return f"{change.path} is new. It begins:\n{opened.read(room)}"
    return None


def _patch(place: Place, base: str, tree: str, change: FileChange, root: Path) -> str:
    is_text = (root / change.path).is_file()
    return trial.patch_of(place, base, tree, _paths_of(change), as_text=is_text)


def _is_binary(file: Path) -> bool:
    """As git judges, except that one stray NUL does not make source code binary."""
    with file.open("rb") as opened:
        start = opened.read(8000)
    if b"\0" not in start:
        return False
    # The last character may have been cut in two by the read.
    is_utf8 = "\ufffd" not in start.decode(errors="replace")[:-1]
    return start.count(b"\0") > 8 or not is_utf8
