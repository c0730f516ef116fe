"""Where the state directory is, as text. Every hook asks, so the usual cases import nothing."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def find(environment: "Mapping[str, str]") -> str:
    given = environment.get("MOORAGE_HOME") or _default(environment.get("XDG_DATA_HOME", ""))
    return os.path.realpath(os.path.expanduser(given))


def _default(data_home: str) -> str:
    """What `platformdirs` says. Importing it takes longer than a hook may."""
    if sys.platform == "linux" and data_home.startswith("/"):
        return os.path.join(data_home.rstrip(), "moorage")
    if sys.platform == "linux" and not data_home:
        return "~/.local/share/moorage"
    if sys.platform == "darwin" and not data_home:
        return "~/Library/Application Support/moorage"
    import platformdirs

    return platformdirs.user_data_dir("moorage", appauthor=False)
