"""Freezes the checked-out version as a release: `python -m tests.compatibility.freeze`.

A frozen release is its public surface and a state that it stored. Neither is ever written again.
"""

import shutil
import sys
from pathlib import Path

from mcp_server import __version__
from tests.compatibility import stored_state, surface

RELEASES = Path(__file__).with_name("releases")

if __name__ == "__main__":
    folder = RELEASES / __version__
    if folder.exists():
        sys.exit(f"{__version__} is frozen already. List a deliberate break in {folder / 'breaks.toml'}.")
    folder.mkdir()
    try:
        surface.freeze(folder / "surface.json")
        stored_state.freeze(folder / "state.tar.xz")
    except BaseException:
        shutil.rmtree(folder)
        raise
    (folder / "breaks.toml").write_text(
        f"# Deliberate breaks of {__version__}'s surface: each as the test words it, with the reason.\n"
        "# The upgrade step for each is in CHANGELOG.md.\n"
    )
