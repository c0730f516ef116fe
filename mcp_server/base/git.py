"""The only place that runs git: bytes out, a timeout, and never the server's stdin."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets

REDIRECTING = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
)
"""Set inside git hooks. Inherited, they would point every command at another checkout."""

_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": "true"}


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a command run with `-z`."""
        return os.fsdecode(self.stdout).split("\0")[:-1]


def git(
    folder: Path | str,
    *arguments: str,
    check: bool = True,
    stdin: bytes | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
) -> Outcome:
    """Run git in `folder`. A timeout always raises GIT_FAILED; with `check`, so does a non-zero exit."""
    for name in REDIRECTING:
        os.environ.pop(name, None)
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    from git import Git, GitCommandNotFound

    with ExitStack() as stack:
        source = None
        if stdin is not None:
            source = stack.enter_context(tempfile.TemporaryFile())
            source.write(stdin)
            source.seek(0)
        # `-C`, because GitPython falls back to the process's own folder when its working one is missing.
        runner: Any = Git("/")
        try:
            outcome = Outcome(
                *runner.execute(
                    ["git", "-C", str(folder), *arguments],
                    istream=source,
                    with_extended_output=True,
                    with_exceptions=False,
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                    kill_after_timeout=timeout,
                    env={**_QUIET, **(env or {})},
                )
            )
        except GitCommandNotFound:
            raise MoorageError("GIT_FAILED", "git is not on PATH.", "Install git 2.38 or later.") from None
    if outcome.code < 0 or (check and not outcome.ok):
        raise failure(outcome, *arguments)
    return outcome


def failure(outcome: Outcome, *arguments: str) -> MoorageError:
    """GIT_FAILED, in git's own words."""
    words = Secrets().mask(outcome.stderr.strip() or outcome.text.strip())[-2000:]
    verb = next((word for word in arguments if word.replace("-", "").isalpha() and word[0] != "-"), "")
    return MoorageError(
        "GIT_FAILED",
        f"git {verb} failed: {words or f'exit code {outcome.code}'}",
        "Mend what git reports, then repeat the call.",
        details={"exitCode": outcome.code},
    )
