"""Running git: bytes out, a timeout, never the server's stdin, and unswayed by the user's settings."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mcp_server.base.errors import MoorageError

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

_UNSET = (
    *REDIRECTING,
    *("GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
    *("GIT_DIFF_OPTS", "GIT_EXTERNAL_DIFF"),
)
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": "true"}
_SETTINGS = (
    "submodule.recurse=false",
    "safe.bareRepository=all",
    "color.ui=false",
    "log.showSignature=false",
)
"""Users set these for their own commands, and each would change what one of ours does or prints."""

_NO_HOOKS = (
    f"core.hooksPath={os.devnull}",
    *(
        f"hook.{event}.enabled=false"
        for event in ("reference-transaction", "post-index-change", "post-checkout")
    ),
)
"""Neither the hooks in a folder, nor those in git's configuration that our plumbing would set off."""

SLOW_SECONDS = 1800
"""For the commands that write or remove a whole checkout."""


class Outcome(NamedTuple):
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


class Place(NamedTuple):
    """A folder to run git in, with variables that point it at another index, object folder or repository."""

    folder: Path
    env: Mapping[str, str]


Where = Path | str | Place


def git(
    folder: Where,
    *arguments: str,
    check: bool = True,
    stdin: bytes = b"",
    env: Mapping[str, str] = {},
    timeout: float = 120,
    hooks: bool = False,
    lock: int | None = None,
    without_terminal: bool = False,
) -> Outcome:
    """Run git in `folder`. A timeout always raises GIT_FAILED; with `check`, so does a non-zero exit.

    With `hooks`, the command is one that the user could have typed: their hooks run, in their locale.
    With `lock`, the descriptor of a held lock, it takes no input and runs to its end even if this process is killed.
    The lock stays held until then.
    With `without_terminal`, it takes no input, and no program that it starts can ask a question at the terminal.
    """
    command = _command(folder, arguments, env, hooks)
    try:
        if lock is not None:
            outcome = _run_to_its_end(command, lock, timeout)
        elif without_terminal:
            outcome = _run_without_terminal(command, timeout)
        elif hooks:
            outcome = _run_into_files(command, stdin, timeout)
        else:
            outcome = _run(command, stdin, timeout)
    except subprocess.TimeoutExpired:
        outcome = Outcome(-signal.SIGKILL, b"", f"it did not finish within {timeout:g} s")
    except FileNotFoundError as missing:
        if missing.filename != "git":
            raise
        raise MoorageError("GIT_FAILED", "git is not on PATH.", "Install git 2.38 or later.") from None
    if outcome.code < 0 or (check and not outcome.ok):
        raise failure(outcome, *arguments)
    return outcome


class _Command(NamedTuple):
    words: list[str]
    variables: dict[str, str]


def _command(where: Where, arguments: Iterable[str], env: Mapping[str, str], hooks: bool) -> _Command:
    if not isinstance(where, Place):
        where = Place(Path(where), {})
    variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
    variables |= _QUIET
    settings = list(_SETTINGS)
    if not hooks:
        variables["LC_ALL"] = "C"
        settings += _NO_HOOKS
    words = ["git", "-C", os.path.abspath(where.folder)]
    for name_and_value in settings:
        words += ["-c", name_and_value]
    return _Command([*words, *arguments], {**variables, **where.env, **env})


def converse(folder: Where, *arguments: str) -> "subprocess.Popen[bytes]":
    """Start a git command that answers its input line by line."""
    command = _command(folder, arguments, {}, hooks=False)
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command.words, env=command.variables, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/"
    )


def _run(command: _Command, stdin: bytes, timeout: float) -> Outcome:
    done = subprocess.run(
        command.words, env=command.variables, input=stdin, capture_output=True, timeout=timeout, cwd="/"
    )
    return Outcome(done.returncode, done.stdout, done.stderr.decode(errors="replace"))


def _run_into_files(command: _Command, stdin: bytes, timeout: float) -> Outcome:
    """A background job that a hook leaves would hold a pipe open after git has exited."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        done = subprocess.run(
            command.words,
            env=command.variables,
            input=stdin,
            stdout=output,
            stderr=errors,
            timeout=timeout,
            cwd="/",
        )
        output.seek(0)
        errors.seek(0)
        return Outcome(done.returncode, output.read(), errors.read().decode(errors="replace"))


def _run_without_terminal(command: _Command, timeout: float) -> Outcome:
    """`ssh` reads a password from /dev/tty, which a new session lacks. It may also outlive git, and hold a pipe."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command.words,
            env=command.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            cwd="/",
            start_new_session=True,
        )
        try:
            code = process.wait(timeout)
        except BaseException:  # Ctrl-C too, which does not reach another session.
            os.killpg(process.pid, signal.SIGTERM)  # On this signal git removes its locks.
            process.wait()
            raise
        output.seek(0)
        errors.seek(0)
        return Outcome(code, output.read(), errors.read().decode(errors="replace"))


def _run_to_its_end(command: _Command, lock: int, timeout: float) -> Outcome:
    """No pipe can break under it, and no signal to our group reaches it.

    A shell holds the lock as its input. Git does not get it, or a daemon that git starts would keep it.
    """
    held = ["/bin/sh", "-c", '"$@" </dev/null; exit $?', "sh", *command.words]
    with tempfile.TemporaryFile() as output:
        shell = subprocess.Popen(
            held,
            env=command.variables,
            stdin=lock,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
        try:
            code = shell.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
            raise
        output.seek(0)
        return Outcome(code, b"", output.read().decode(errors="replace"))


def as_lines(items: Iterable[str], end: str = "\n") -> bytes:
    """Input for `--stdin`."""
    return os.fsencode("".join(item + end for item in items))


def version() -> str:
    return git("/", "--version").text


def setting(folder: Path, name: str) -> str:
    """A value from git's configuration, or nothing."""
    return git(folder, "config", "--get", name, check=False, hooks=name == "core.hooksPath").text


def failure(outcome: Outcome, *arguments: str) -> MoorageError:
    """GIT_FAILED, in git's own words."""
    from mcp_server.base.secrets import Secrets  # The hook before each command would pay for this import.

    words = Secrets().mask(outcome.stderr.strip() or outcome.text.strip())[-2000:]
    verb = next((word for word in arguments if word.replace("-", "").isalpha() and word[0] != "-"), "")
    message = f"git {verb} failed: {words or f'exit code {outcome.code}'}"
    if "cannot lock references" in words:  # With reftable, git does not name the lock.
        message += ". If no git is running, a killed one has left a `reftable/tables.list.lock` under .git: delete it."
    return MoorageError(
        "GIT_FAILED",
        message,
        "Mend what git reports, then try again.",
        details={"exitCode": outcome.code},
    )
