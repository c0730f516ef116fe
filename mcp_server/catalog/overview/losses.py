"""The files that discarding a worktree would destroy, for a person to read before they confirm it."""

from contextlib import suppress
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.catalog.console_reads import read
from mcp_server.catalog.overview.worktrees import OneWorkspace
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model, excerpt
from mcp_server.vcs import diffs
from mcp_server.workspaces.changes import diff
from mcp_server.workspaces.cleanup import inspection

FILES_LISTED = 2000
FILES_READ = 50
LARGEST_READ = 200_000
"""In bytes."""
CHARACTERS_SHOWN = 10_000


class LostFile(Model):
    path: str
    text: str | None = None
    """A tracked file's uncommitted patch, or another file's contents. Known secrets are masked."""
    is_cut: bool = False


class Losses(Model):
    files: list[LostFile]
    file_count: int
    output: list[str]
    """The folders of build output and services' data."""


@read("overview.losses")
def list_losses(call: Call, args: OneWorkspace) -> Losses:
    """The files that a discard of this worktree would destroy, ignored ones too, with their text."""
    workspace = call.find_workspace(args.workspace_id)
    held = inspection.examine(call, workspace).held
    if held.unsaved is None:
        return Losses(files=[], file_count=0, output=[])
    paths = sorted({path for of_a_kind in held.unsaved.by_kind.values() for path in of_a_kind})
    readable = [path for path in paths[:FILES_READ] if not is_secret_file(path)]
    patches = _patches(call, workspace, held.unsaved.by_kind["changed"].intersection(readable))
    secrets = call.host.secrets(workspace)
    files = {path: LostFile(path=path) for path in paths[:FILES_LISTED]}
    for path in readable:
        text = secrets.mask(patches[path] if path in patches else _text_of(workspace.root, path))
        files[path].text = excerpt(text, CHARACTERS_SHOWN) or None
        files[path].is_cut = len(text) > CHARACTERS_SHOWN
    return Losses(files=list(files.values()), file_count=len(paths), output=sorted(held.output))


def _patches(call: Call, workspace: Workspace, paths: set[str]) -> dict[str, str]:
    """By path. A file with no patch is left out, and so is shown whole. A renamed file of secrets has an empty one."""
    if paths:
        with suppress(MoorageError), diff.compare(call.host, workspace, "head") as compared:
            withheld = [change.path for change in compared.files() if diff.is_secret(change)]
            patches = {path: compared.patch([path], withheld) for path in paths}
            for path in paths.difference(withheld):
                patches[path] = _with_staged(workspace, path, patches[path])
            return {path: patch for path, patch in patches.items() if patch or path in withheld}
    return {}


def _with_staged(workspace: Workspace, path: str, patch: str) -> str:
    """A staged version that the file no longer holds is destroyed too."""
    staged = diffs.staged_only_patch(workspace.root, path)
    if not staged:
        return patch
    return f"Staged:\n{staged}\nIn the file:\n{patch}"


def _text_of(root: Path, path: str) -> str:
    """Empty for a link, and for a file that is large, unreadable or not text."""
    file = root / path
    with suppress(OSError, UnicodeDecodeError):
        if disk.is_storable(root, path) and not file.is_symlink() and file.stat().st_size <= LARGEST_READ:
            return file.read_text(encoding="utf-8-sig")
    return ""
