"""Where the state directory is."""

import os
from pathlib import Path


def state_directory() -> Path:
    if given := os.environ.get("MOORAGE_HOME"):
        return Path(given).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("moorage", appauthor=False).resolve()


def make_private(home: Path) -> None:
    """Create the state directory, readable by its owner alone."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (mode := home.stat().st_mode) & 0o077:
        home.chmod(mode & 0o700)
