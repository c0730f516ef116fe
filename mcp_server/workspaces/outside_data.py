"""A workspace's data that no checkout holds, such as its database on a shared server, or its Compose volumes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mcp_server.activities.starting.workspace_names import COMPOSE_VARIABLE
from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.vcs import objects
from mcp_server.workspaces.settings import RepositorySettings

_NAMES = ("MOORAGE_WORKSPACE", COMPOSE_VARIABLE)
_COMPOSE_FILE = re.compile(r"compose[^/]*\.ya?ml$")
_INSTALLS = re.compile(
    r"(?:\w+=\S* )*(?:cd |echo '\*' > \.venv/|git submodule |cargo fetch|go mod download|python[\d.]* -m venv "
    r"|(?:\S*python[\d.]* -m |\S*/)?(?:pip|npm|pnpm|yarn|bun|uv|poetry|pdm|pipenv|bundle|composer) (?:install|ci|sync))"
    r"[^$`]*"
)


def may_exist(
    settings: RepositorySettings, root: Path, commit: str | None, copied: Iterable[Path] = ()
) -> bool:
    """Whether the project makes anything by the workspace's name. `copied` are the ignored files that it gets."""
    texts = [settings.model_dump_json()]
    for file in copied:
        if is_secret_file(file.name):
            with suppress(OSError, ValueError, MoorageError):
                texts.append(limited_files.read_text(file))
    if settings.teardown or any(name in text for name in _NAMES for text in texts):
        return True
    if commit is None:
        return False
    # Compose names its volumes for the workspace without being told to.
    if any(_COMPOSE_FILE.search(path) for path in objects.paths(root, commit)):
        return True
    return bool(objects.files_holding(root, commit, [name.encode() for name in _NAMES]))


def only_installs_packages(setup: str) -> bool:
    """Whether each command of a set-up is one that is known to write no data."""
    commands = re.split(r"&&|[;\n|]", setup)
    return all(_INSTALLS.fullmatch(command.strip("() ")) for command in commands)
