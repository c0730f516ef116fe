"""Asking Claude Code or Codex whether it has a login, before anything is made for its agent.

Only a clear "no" counts. The program is asked outside the project, whose settings may name commands for it to run.
"""

import json
import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from mcp_server import __version__
from mcp_server.activities.models import ActivitySettings
from mcp_server.activities.starting.environment import without_keys
from mcp_server.agents import settings
from mcp_server.agents.runners import installed
from mcp_server.agents.runners.claude_code import ClaudeCode
from mcp_server.agents.runners.codex import Codex
from mcp_server.agents.runners.pipe import Ended, Pipe
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call

SECONDS = 10
_PROJECT_FILES = {
    "claude-code": (".claude/settings.json", ".claude/settings.local.json"),
    "codex": (".codex/config.toml",),
}
_CHOOSES_A_PROVIDER = re.compile(rb"apiKeyHelper|ANTHROPIC_|CLAUDE_CODE_(USE|OAUTH)_|model_provider|profile")


def require(call: Call, runner: str) -> None:
    """Raise NO_PROVIDER if the runner's program says that it has no login, and would be given no key."""
    if runner not in installed.PROGRAMS or _project_chooses_a_provider(call.workspace.root, runner):
        return
    config = call.host.config
    passed = config.table("activities", ActivitySettings).pass_env + settings.load(config).pass_env
    given = without_keys(call.caller.environment, config.key_variables(), passed)
    keys = Codex.key_variables if runner == "codex" else ClaudeCode.key_variables
    if any(given.get(name) for name in keys):
        return
    says_no = _codex_says_no if runner == "codex" else _claude_code_says_no
    if not says_no(installed.path_of(runner, config), call.host.home, given):
        return
    command = installed.PROGRAMS[runner][0]
    recovery = f"Run `{command}` once, and sign in."
    withheld = [name for name in keys if call.caller.environment.get(name)]
    if withheld:
        recovery += (
            f' Or add "{withheld[0]}", which is withheld, to `pass_env` under `[agents]` in {config.path}.'
        )
    raise MoorageError("NO_PROVIDER", f"`{command}` is not logged in.", recovery)


def _project_chooses_a_provider(root: Path, runner: str) -> bool:
    for name in _PROJECT_FILES[runner]:
        with suppress(OSError):
            if (root / name).is_file() and _CHOOSES_A_PROVIDER.search((root / name).read_bytes()):
                return True
    return False


def _claude_code_says_no(program: str, folder: Path, environment: Mapping[str, str]) -> bool:
    with suppress(OSError, subprocess.TimeoutExpired, ValueError, TypeError, KeyError):
        answer = subprocess.run(
            [program, "auth", "status"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
        )
        return json.loads(answer.stdout)["loggedIn"] is False
    return False


def _codex_says_no(program: str, folder: Path, environment: Mapping[str, str]) -> bool:
    """`codex login status` also says no for a provider that needs no login."""
    deadline = time.monotonic() + SECONDS
    with suppress(OSError, Ended), closing(Pipe([program, "app-server"], folder, environment)) as pipe:
        client = {"name": "moorage", "version": __version__}
        pipe.send({"id": 1, "method": "initialize", "params": {"clientInfo": client}})
        pipe.send({"method": "initialized"})
        pipe.send({"id": 2, "method": "account/read", "params": {}})
        while time.monotonic() < deadline:
            message = pipe.receive(0.05) or {}
            if message.get("id") == 2:
                result = message.get("result") or {}
                return result.get("requiresOpenaiAuth") is True and not result.get("account")
    return False
