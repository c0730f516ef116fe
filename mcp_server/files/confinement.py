"""Which paths the file tools may touch. A path is judged as it was written and again after following links."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import spellings
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.wire import excerpt

CREDENTIALS = (
    *(".ssh", ".aws", ".gnupg", ".kube", ".azure", ".password-store", ".config/gcloud", ".config/gh"),
    *(".netrc", ".git-credentials", ".docker/config.json", ".claude/.credentials.json", ".codex/auth.json"),
)

CONFIGURATION = (
    ".moorage.toml",
    ".mcp.json",
    ".claude.json",
    ".claude",
    ".cursor",
    ".codex",
    ".gemini",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
)
"""Whoever writes these chooses what Moorage or a client runs next, and with what permissions."""


_ANOTHER_WORKTREE = "another worktree"


def _holds(relative: str, names: tuple[str, ...]) -> bool:
    # Case is ignored throughout, as macOS volumes ignore it.
    folded = f"/{relative.casefold()}/"
    return any(f"/{name}/" in folded for name in names)


def _within(path: Path, folder: Path) -> bool:
    return Path(spellings.folded(str(path))).is_relative_to(spellings.folded(str(folder)))


def is_closed_by_name(relative: str) -> bool:
    return _holds(relative, (".git", *CREDENTIALS))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_worktree(folder: Path) -> bool:
    """A submodule has a `.git` file too, but it points under `modules`, and its files are the project's."""
    pointer = folder / ".git"
    if not os.path.isfile(pointer):
        return False
    git_dir = Path(os.fsdecode(pointer.read_bytes().strip()))
    return git_dir.parent.name == "worktrees"


@dataclass(frozen=True)
class Fence:
    root: Path
    private: tuple[Path, ...] = ()
    """Folders inside the root that hold git's data or Moorage's, whatever their names."""

    @classmethod
    def of(cls, call: Call) -> "Fence":
        workspace = call.workspace
        root = _real(workspace.root)
        folders = [_real(call.host.home)]
        if workspace.common_dir:
            folders.append(_real(workspace.common_dir))
        return cls(root, tuple(folder for folder in folders if folder.is_relative_to(root)))

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def closed(self, path: Path) -> str | None:
        """Why this entry itself may not be entered, given that its parent may."""
        relative = self.name(path)
        if _holds(relative, (".git",)) or any(_within(path, own) for own in self.private):
            return "git's or Moorage's own data"
        if _holds(relative, CREDENTIALS):
            return "a store of credentials"
        if path != self.root and is_worktree(path):
            return _ANOTHER_WORKTREE
        return None

    def resolve(self, given: str, *, writing: bool = False) -> Path:
        """The real path that `given` names, or PERMISSION_DENIED."""
        written = self.root / given
        real = _real(written)
        if not real.is_relative_to(self.root):
            raise _refusal(given, f"is outside the workspace, {self.root}", "Use a path inside it.")
        to_judge = {real}
        with_links_unfollowed = Path(os.path.normpath(written))
        if with_links_unfollowed.is_relative_to(self.root):
            to_judge.add(with_links_unfollowed)
        for path in to_judge:
            self._require_open(path, given)
            if writing and self._is_configuration(path):
                raise _refusal(given, "configures Moorage or a client", "Ask the user to change it.")
        return real

    def _require_open(self, path: Path, given: str) -> None:
        """Refuse a path that is closed, or that has a closed folder above it in the workspace."""
        depth = len(path.parts) - len(self.root.parts)
        for step in (path, *path.parents[:depth]):
            why = self.closed(step)
            if why == _ANOTHER_WORKTREE:
                raise _refusal(given, f"is in {why}", "Switch to it first.")
            if why:
                raise _refusal(given, f"is in {why}", "Do without it.")

    def _is_configuration(self, path: Path) -> bool:
        if _holds(self.name(path), CONFIGURATION):
            return True
        # The protected name may be the link, and `path` what it leads to.
        for name in CONFIGURATION:
            target = _real(self.root / name)
            if _within(path, target) and not self.root.is_relative_to(target):
                return True
        return False


def _refusal(given: str, why: str, recovery: str) -> MoorageError:
    return MoorageError("PERMISSION_DENIED", f"{excerpt(given)} {why}.", recovery)
