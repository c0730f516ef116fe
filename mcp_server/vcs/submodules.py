"""Whether others could fetch a tree's submodules: the commits that it points at, and their addresses."""

import re
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs import checkouts, diffs, reflog
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.run import git, setting
from mcp_server.vcs.working_tree import WorkingTree


def unpushed(root: Path, git_dirs: list[Path], changes: list[FileChange]) -> list[str]:
    """The submodules that these changes point at a commit which was made here, and is on no remote as last fetched.

    `git_dirs` are those of the checkouts whose submodules may have the commit.
    """
    pointers = [change for change in changes if change.new_mode == diffs.SUBMODULE_MODE]
    if not pointers:
        return []
    modules = []
    for git_dir in git_dirs:
        folder = git_dir / "modules"
        if folder.is_dir():
            modules += [folder / name for name in disk.git_dirs_in(folder)]
    paths = []
    for pointer in pointers:
        candidates = list(modules)
        if (root / pointer.path).is_dir():
            # One that was added from a clone in place keeps its git directory inside the checkout.
            in_place = checkouts.git_dir_of(root / pointer.path)
            if in_place:
                candidates.append(in_place)
        if _is_only_here(pointer.new_id, candidates):
            paths.append(pointer.path)
    return paths


def _is_only_here(commit: str, modules: list[Path]) -> bool:
    was_made_here = False
    for module in modules:
        tree = WorkingTree(module, module)
        on_no_remote = tree.git("rev-list", commit, "--not", "--remotes", "--", check=False)
        if not on_no_remote.ok:  # This is another submodule, or has not fetched the commit.
            continue
        if not on_no_remote.text:
            return False
        # A fetch also brings commits that no remote branch leads to: a tag's, or the one that is pinned.
        moves = reflog.read(tree)
        was_cloned = reflog.begins_with_clone(moves)
        if not was_cloned or not reflog.made(moves).isdisjoint(on_no_remote.text.split()):
            was_made_here = True
    return was_made_here


def changed_addresses(root: Path, other_root: Path) -> dict[str, str]:
    """By name, the submodules that the checkout at `root` gives another address than the one at `other_root` does."""
    others = _addresses(other_root)
    changed = {name: url for name, url in _addresses(root).items() if others.get(name, url) != url}
    for name, url in changed.items():
        if url.startswith(("./", "../")):
            # As in git, that is relative to the remote, or with none to the checkout.
            base = setting(other_root, "remote.origin.url") or str(other_root)
            changed[name] = _joined(base, url)
    return changed


def _joined(base: str, relative: str) -> str:
    base = base.rstrip("/")
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            base = re.sub(r"/[^/:]*$|(?<=:)[^/:]*$", "", base)
    if base.endswith(":"):
        return base + relative
    return f"{base}/{relative}"


def _addresses(root: Path) -> dict[str, str]:
    if not (root / ".gitmodules").is_file():
        return {}
    words = ("config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.url$")
    addresses = {}
    for entry in git(root, *words, check=False).fields:
        key, _, url = entry.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".url")
        addresses[name] = url
    return addresses


def is_declared(root: Path, path: str) -> bool:
    """Whether the checkout's `.gitmodules` names this path."""
    listed = git(root, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$", check=False)
    return any(field.partition("\n")[2] == path for field in listed.fields)
