"""What a check runs under, besides its commit. A pass is reused only under the same conditions."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from mcp_server.activities.environments import settings as environments
from mcp_server.activities.models import ActivitySettings
from mcp_server.activities.starting import environment
from mcp_server.base import disk
from mcp_server.host.callers import AGENT_SHELL_MARKERS
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.settings import RepositorySettings

_OF_THE_CALLERS_PLACE = re.compile(
    r"MOORAGE_|TERM_|ITERM_|KITTY_|WEZTERM_|ALACRITTY_|GHOSTTY_|VTE_|VSCODE_|XDG_SESSION_|XPC_|__CF|DIRENV_"
    r"|STARSHIP_|ATUIN_|(?:TERM|TERMINFO|COLORTERM|TMUX|TMUX_PANE|STY|GPG_TTY|WT_SESSION|WT_PROFILE_ID)$"
    r"|SSH_(?:TTY|CLIENT|CONNECTION|AGENT_PID)$|(?:COREPACK_ENABLE_AUTO_PIN|NoDefaultCurrentDirectoryInExePath)$"
    r"|(?:_|PWD|OLDPWD|SHLVL|PS1|LINES|COLUMNS|WINDOWID|LS_COLORS|EDITOR|VISUAL|GIT_EDITOR|AI_AGENT)$"
    r"|(?:CI|LC_CTYPE|PYTHONUNBUFFERED|PYTHONIOENCODING)$"  # A check's own, or a worker's.
)
"""Variables that tell one terminal, folder or client from another, and that Moorage sets itself."""

_TEST_FILTERS = {
    "PYTEST_ADDOPTS": re.compile(r".+", re.DOTALL),
    "MOCHA_OPTIONS": re.compile(r".+", re.DOTALL),
    "GOFLAGS": re.compile(r"(?<!\S)--?(?:run|skip|short|list)\b\S*"),
    "NODE_OPTIONS": re.compile(
        r"""--test-only|--test-(?:name-pattern|skip-pattern|shard)[= ](?:"[^"]*"|\S+)"""
    ),
}
"""What in each variable can keep a test from running."""


class Conditions(NamedTuple):
    """Digests."""

    settings: str
    files: str
    """Of the files that are copied into the scratch checkout."""
    variables: str


def of(host: Host, primary: Workspace, settings: RepositorySettings, variables: str) -> Conditions:
    """As they are now. `variables` is from `of_variables`."""
    that_change_no_check = {"worktree_directory": True, "caches": True, "land": {"auto", "strategy"}}
    name = environments.choose(host, primary.project_id, settings.land.environment or None)
    place = environments.declared(host.config)[name].model_dump(mode="json") if name else None
    settings_digest = _digest([settings.model_dump(exclude=that_change_no_check), place])  # type: ignore[arg-type]
    return Conditions(settings_digest, of_copied_files(primary, settings), variables)


def of_copied_files(primary: Workspace, settings: RepositorySettings) -> str:
    copied = copied_files.ignored_matching(primary, settings.copy_files)
    return _digest([(path, disk.blob_id(primary.root / path)) for path in copied])


def of_variables(host: Host, callers_variables: Mapping[str, str]) -> str:
    """Of those that a check would inherit from a caller."""
    passed = host.config.table("activities", ActivitySettings).pass_env
    inherited = environment.without_keys(callers_variables, host.config.key_variables(), passed)
    return _digest(
        {
            name: value
            for name, value in inherited.items()
            if not _OF_THE_CALLERS_PLACE.match(name) and name not in AGENT_SHELL_MARKERS
        }
    )


def without_test_filters(callers: Mapping[str, str], projects: Mapping[str, str]) -> dict[str, str]:
    """New values for those of a caller's variables that choose tests. Only a project's `[env]` may do that."""
    return {
        name: choosing.sub("", callers[name]).strip()
        for name, choosing in _TEST_FILTERS.items()
        if name in callers and name not in projects
    }


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
