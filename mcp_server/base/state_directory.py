"""The folder in which Moorage keeps all that it stores."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from mcp_server.base import state_path
from mcp_server.base.errors import MoorageError

_PUBLIC = [Path(folder).resolve() for folder in ("/tmp", "/var/tmp", "/dev/shm")]


def state_directory(environment: Mapping[str, str]) -> Path:
    return Path(state_path.find(environment))


def make_private(home: Path) -> None:
    """Create the state directory, readable by its owner alone."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (NotADirectoryError, FileExistsError) as failure:
        in_the_way = next(filter(os.path.lexists, (home, *home.parents)))
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The state directory {home} cannot be made: {in_the_way} is not a folder.",
            "Set MOORAGE_HOME to a folder, or to a new path inside one.",
        ) from failure
    facts = home.stat()
    # A volume made for the purpose is sticky too, so that alone doesn't say that others use the folder.
    if facts.st_mode & stat.S_ISVTX and (home in _PUBLIC or _holds_only_others_files(home)):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The state directory {home} is a folder that everyone shares.",
            f"Set MOORAGE_HOME to a folder of its own, such as {home / 'moorage'}.",
        )
    if facts.st_mode & 0o077:
        home.chmod(facts.st_mode & 0o700)


def _holds_only_others_files(home: Path) -> bool:
    names = set(os.listdir(home))
    return bool(names) and names.isdisjoint(("moorage.db", "config.toml", "locks"))
