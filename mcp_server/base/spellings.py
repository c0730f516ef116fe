"""Names on a disk that ignores letter case and Unicode form, as a Mac's does.

There, `Button.tsx` and `button.tsx` are two *spellings* of one name. The disk keeps the one that it was first given,
which is the *stored* one, and finds the file under either. Git takes them for two files.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def folded(name: str) -> str:
    """What all spellings of a name have in common."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def ignores_case(checkout: Path) -> bool:
    """Whether the disk of this git checkout does. `core.ignoreCase` tells only where the repository was made."""
    try:
        return os.path.samestat(os.lstat(checkout / ".git"), os.lstat(checkout / ".GIT"))
    except OSError:
        return False


def alike(paths: Iterable[str]) -> list[list[str]]:
    """The groups of two or more paths that are spellings of one name."""
    groups = defaultdict[str, set[str]](set)
    for path in paths:
        groups[folded(path)].add(path)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def within(root: str | Path, path: str) -> str | None:
    """The part of an absolute path below `root`, however it spells `root`. Empty for `root`, and None if outside."""
    root_names = str(root).split("/")
    names = path.split("/")
    if len(names) < len(root_names):
        return None
    start = "/".join(names[: len(root_names)])
    if start != str(root) and not _is_one_folder(start, str(root)):
        return None
    return "/".join(names[len(root_names) :])


def _is_one_folder(first: str, second: str) -> bool:
    try:
        return folded(first) == folded(second) and os.path.samefile(first, second)
    except OSError:
        return False


def stored(root: Path, path: str) -> str:
    """A path below `root` in its stored spelling. A part that is absent, or cannot be listed, stays as it is."""
    place = root
    for name in Path(path).parts:
        place /= _stored_name(place, name)
    return str(place.relative_to(root))


def _stored_name(folder: Path, name: str) -> str:
    if not os.path.lexists(folder / name):
        return name
    has_case = name.swapcase() != name
    if name.isascii() and not (has_case and os.path.lexists(folder / name.swapcase())):
        return name  # No other spelling finds it, so a large folder need not be listed.
    try:
        names = os.listdir(folder)
    except OSError:
        return name
    if name in names:
        return name
    wanted = folded(name)
    return next((listed for listed in names if folded(listed) == wanted), name)
