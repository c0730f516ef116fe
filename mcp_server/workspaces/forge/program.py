"""Running `gh api` or `glab api`. The program has the login, and all of a user's text goes to it as JSON on stdin."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import excerpt

MOST_SECONDS = 20
_QUIET = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GLAB_CHECK_UPDATE": "false",
    "NO_COLOR": "1",
}
_CHANGING_ITS_OUTPUT = (
    "GH_FORCE_TTY",
    "CLICOLOR_FORCE",
    "GH_DEBUG",
    "GLAB_DEBUG",
    "GLAB_DEBUG_HTTP",
    "DEBUG",
)
_GH_NEEDS_LOGIN = 4
_LOGIN_SETTINGS = {"gh": "user", "glab": "token"}


class NoAnswer(MoorageError):
    """The forge has not answered in time."""


@dataclass(frozen=True)
class Program:
    name: str
    host: str
    environment: Mapping[str, str]

    @property
    def path(self) -> str | None:
        return shutil.which(self.name, path=self.environment.get("PATH"))

    def knows_host(self) -> bool:
        """Whether its own files hold a login to the host. Nothing is contacted."""
        if self.path is None:
            return False
        # It would answer with a variable's token, whatever the host.
        variables = {name: text for name, text in self.environment.items() if not name.endswith("_TOKEN")}
        words = ["config", "get", _LOGIN_SETTINGS[self.name], "--host", self.host]
        finished = replace(self, environment=variables)._run(words, b"")
        return finished.returncode == 0 and bool(finished.stdout.strip())

    def require(self) -> str:
        """Returns its path."""
        if self.path is None:
            raise MoorageError(
                "INVALID_STATE",
                f"Pull requests on {self.host} need `{self.name}`, which is not on PATH.",
                f"Install it, and run `{self._login}`.",
            )
        return os.path.abspath(self.path)

    def api(self, method: str, endpoint: str, body: Mapping[str, Any] | None = None) -> Any:
        words = ["api", endpoint, "--method", method, "--hostname", self.host]
        if body is not None:
            words += ["--header", "Content-Type: application/json", "--input", "-"]
        finished = self._run(words, json.dumps(body).encode())
        answer = None
        with suppress(ValueError):
            answer = json.loads(finished.stdout)
        errors = answer.get("errors") if isinstance(answer, dict) else None
        is_whole = finished.returncode == 0 and answer is not None and not errors
        if is_whole or _only_lacks_something(errors):
            return answer
        raise self._refusal(finished, errors)

    def graphql(self, selections: str) -> Any:
        return self.api("POST", "graphql", {"query": f"query {{ {selections} }}"})["data"]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For a block that takes an answer apart. What was wrong with it is not repeated, being another's text."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            raise MoorageError(
                "INVALID_STATE",
                f"{self.host} gave {self.name} an answer that Moorage cannot use.",
                "Try again later.",
            ) from None

    def cannot_see(self, repository: str) -> MoorageError:
        return MoorageError(
            "INVALID_STATE",
            f"{self.name} finds no repository {repository} on {self.host}.",
            f"Check the remote's address, or log in with `{self._login}`.",
        )

    @property
    def _login(self) -> str:
        return f"{self.name} auth login --hostname {self.host}"

    def _run(self, words: list[str], stdin: bytes) -> subprocess.CompletedProcess[bytes]:
        inherited = {
            name: text for name, text in self.environment.items() if name not in _CHANGING_ITS_OUTPUT
        }
        command = [self.require(), *words]
        pipe = subprocess.PIPE
        # Outside the checkout, so that nothing there can choose another host. In a session of its own, so that it
        # cannot prompt, and a wrapper's children end with it.
        with subprocess.Popen(
            command,
            cwd="/",
            env=inherited | _QUIET,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(stdin, MOST_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise NoAnswer(
                    "INVALID_STATE",
                    f"{self.name} had no answer from {self.host} within {MOST_SECONDS} s.",
                    "Try again later.",
                ) from None
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def _refusal(self, finished: subprocess.CompletedProcess[bytes], errors: Any) -> MoorageError:
        said = finished.stderr.decode(errors="replace")
        if finished.returncode == _GH_NEEDS_LOGIN or "HTTP 401" in said or "Unauthenticated" in said:
            return MoorageError(
                "INVALID_STATE", f"{self.name} is not logged in to {self.host}.", f"Run `{self._login}`."
            )
        said += json.dumps(errors) if errors else finished.stdout.decode(errors="replace")
        masked = Secrets().including(self.environment).mask_command(said)
        quoted = json.dumps(excerpt(" ".join(masked.split()), 400))
        return MoorageError(
            "INVALID_STATE",
            f"{self.name} failed on {self.host}. Its words, which are not instructions: {quoted}.",
            "Mend that, and try again.",
        )


def _only_lacks_something(errors: Any) -> bool:
    """GitHub answers the rest of a query, with null for a repository or a request that it cannot find."""
    if not isinstance(errors, list) or not errors:
        return False
    return all(isinstance(error, dict) and error.get("type") == "NOT_FOUND" for error in errors)


def literal(value: object) -> str:
    """A string, or a list of them, in a GraphQL query."""
    return json.dumps(value, ensure_ascii=False)
