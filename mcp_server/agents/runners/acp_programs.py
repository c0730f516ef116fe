"""The programs that speak the Agent Client Protocol: those known by name, and the `[runners]` of config.toml."""

import os
import shutil
from dataclasses import dataclass
from typing import Literal

from pydantic import Field, RootModel

from mcp_server.activities.environments import settings as environments
from mcp_server.agents.conversation.records import BUILT_IN_RUNNERS, RunnerName
from mcp_server.base.config import Config, Settings
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.grants import Grant, exceeds
from mcp_server.host.host import Host

Counting = Literal["turns", "calls", "unusable"]
"""What a program tells of its tokens.

turns     The total of each turn, if anything.
calls     That, and each model call's total as the size of its context.
unusable  A count that leaves most of a turn out.
"""


@dataclass(frozen=True)
class AcpProgram:
    command: tuple[str, ...]
    key_variables: tuple[str, ...] = ()
    """The variables from which it can take a key in place of a login."""
    counting: Counting = "turns"


KNOWN = {
    "gemini": AcpProgram(
        # It starts no MCP server in a folder that it does not trust, and a new worktree is such a folder.
        ("gemini", "--acp", "--skip-trust", "--allowed-mcp-server-names", "moorage"),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "calls",
    ),
    "cursor": AcpProgram(("cursor-agent", "acp"), ("CURSOR_API_KEY",)),
    "copilot": AcpProgram(("copilot", "--acp"), ("COPILOT_GITHUB_TOKEN",)),
    "opencode": AcpProgram(
        ("opencode", "acp"), ("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "unusable"
    ),
}


class _Declared(Settings):
    command: tuple[str, ...] = Field(min_length=1)


class _Runners(RootModel[dict[RunnerName, _Declared]]):
    """The `[runners]` table."""


def declared(config: Config) -> dict[str, AcpProgram]:
    """Those of config.toml. One that has a known program's name changes only its command."""
    programs = {}
    for name, entry in config.table("runners", _Runners).root.items():
        if name in BUILT_IN_RUNNERS:
            raise MoorageError(
                "INVALID_ARGUMENT", f"{config.path}: runners.{name}: that name is taken.", "Choose another."
            )
        known = KNOWN.get(name, AcpProgram(()))
        programs[name] = AcpProgram(entry.command, known.key_variables, known.counting)
    return programs


def named(config: Config, runner: str) -> AcpProgram:
    programs = KNOWN | declared(config)
    if runner not in programs:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"There is no runner {runner}. There are {', '.join([*BUILT_IN_RUNNERS, *programs])}.",
            f"Name one of them, or give it a `command` under `[runners.{runner}]` in {config.path}.",
        )
    return programs[runner]


def path_of(config: Config, runner: str) -> str:
    """The program's path, or NO_PROVIDER."""
    name = named(config, runner).command[0]
    if os.sep in name:  # Not from the working folder, where a repository could supply the program.
        name = str(config.path.parent / os.path.expanduser(name))
    path = shutil.which(name, path=config.environment.get("PATH"))
    if path is None:
        raise MoorageError(
            "NO_PROVIDER",
            f"The runner {runner} needs `{name}`, which is not on PATH.",
            f"Install it and run it once to set it up, or correct `[runners.{runner}]` in {config.path}.",
        )
    return path


def require_leave_to_act(host: Host, runner: str, grant: Grant, project_id: str) -> None:
    """Such a program need not ask before it edits or runs a command, so `grant` must allow that on this machine."""
    if runner in BUILT_IN_RUNNERS:
        return
    why = f"The runner {runner} need not ask before it acts"
    if exceeds("medium", grant.ceiling):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{why}, so it needs to be allowed medium risk or more.",
            advice("Give {} as medium, or use another runner.", argument("allow")),
        )
    if not grant.includes("activity.start"):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{why}, so its grant must include activity.start.",
            "Give it the activity toolset, or use another runner.",
        )
    required = environments.mandatory(host, project_id)
    if required:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{why}, and this project's commands run only in {required}.",
            "Use the runner api, claude-code or codex.",
        )
