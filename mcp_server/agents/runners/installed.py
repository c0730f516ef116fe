"""Finding a runner's program, and checking that Claude Code or Codex is new enough."""

import re
import shutil
import subprocess
from collections.abc import Mapping

from mcp_server.agents.runners import acp_programs
from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError

PROGRAMS = {
    # A runner: its command, the oldest release that has all that Moorage uses, and its npm package.
    "claude-code": ("claude", (2, 1, 248), "@anthropic-ai/claude-code"),
    "codex": ("codex", (0, 177, 0), "@openai/codex"),
}


def path_of(runner: str, config: Config) -> str:
    """The path of the program of any runner but `api`, or NO_PROVIDER."""
    if runner in PROGRAMS:
        return require(runner, config.environment)
    return acp_programs.path_of(config, runner)


def require(runner: str, environment: Mapping[str, str]) -> str:
    """The path of Claude Code or Codex, or NO_PROVIDER."""
    command, oldest, package = PROGRAMS[runner]
    wanted = ".".join(map(str, oldest))
    advice = f"Install {wanted} or later (`npm install -g {package}`), and run `{command}` once to set it up."
    path = shutil.which(command, path=environment.get("PATH"))
    if path is None:
        raise MoorageError(
            "NO_PROVIDER", f"The runner {runner} needs `{command}`, which is not on PATH.", advice
        )
    try:
        output = subprocess.run(
            [path, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as failure:
        raise MoorageError("NO_PROVIDER", f"{path} does not run: {failure}.", advice) from None
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", output)
    if not version:
        raise MoorageError("NO_PROVIDER", f"{path} does not tell its version.", advice)
    if tuple(map(int, version.groups())) < oldest:
        raise MoorageError("NO_PROVIDER", f"{path} is version {version[0]}, which is too old.", advice)
    return path
