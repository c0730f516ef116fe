"""Where the state directory is."""

import os
import stat
from pathlib import Path

from mcp_server.base.errors import MoorageError


def state_directory() -> Path:
    if given := os.environ.get("MOORAGE_HOME"):
        return Path(given).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("moorage", appauthor=False).resolve()


def make_private(home: Path) -> None:
    """Create the state directory, readable by its owner alone."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    facts = home.stat()
    if facts.st_mode & stat.S_ISVTX:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The state directory {home} is a folder that everyone shares.",
            f"Set MOORAGE_HOME to a folder of its own, such as {home / 'moorage'}.",
        )
    if facts.st_mode & 0o077:
        home.chmod(facts.st_mode & 0o700)
