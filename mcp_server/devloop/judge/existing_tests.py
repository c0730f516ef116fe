"""Test commands: filling in their placeholders, and deriving the one that runs a project's existing tests."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.workspaces import test_files

_PIECE = re.compile(r"\\.|['\"]|(?<!\$)\{\w+\}", re.DOTALL)


def fill(template: str, values: Mapping[str, str], junit_variable: str | None = None) -> str:
    """A placeholder may stand bare or inside either kind of quotes.

    With `junit_variable`, {junit} becomes whatever that shell variable holds when the command runs.
    """
    open_quote = ""
    position = 0
    filled = ""
    while match := _PIECE.search(template, position):
        piece = match[0]
        if open_quote == "'" and piece.startswith("\\"):
            piece = "\\"  # Between single quotes, a backslash escapes nothing.
        filled += template[position : match.start()]
        position = match.start() + len(piece)
        if piece == open_quote:
            open_quote = ""
        elif piece in ("'", '"') and not open_quote:
            open_quote = piece
        elif piece == "{junit}" and junit_variable:
            piece = f'{open_quote}"${junit_variable}"{open_quote}'
        elif piece.startswith("{") and piece[1:-1] in values:
            piece = _as_shell_text(values[piece[1:-1]], open_quote)
        filled += piece
    return filled + template[position:]


def _as_shell_text(value: str, open_quote: str) -> str:
    quoted = shlex.quote(value)
    if quoted == value:
        return value
    return f"{open_quote}{quoted}{open_quote}"  # The open quote is closed before it, and opened again after.


_TESTS_WORD = re.compile(r"""(?<=\s)(["']?)\{tests\}\1(?=\s|$)""")
_WHOLE_SUITE = {
    # A runner that finds every test by itself, and what takes the place of {tests} for that.
    r"\bpytest\b": "--continue-on-collection-errors --maxfail=0",
    r"\b(?:vitest|jest)\b|\bnode\b.* --test\s": "",
}
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")


def derive_command(test_command: str, files: list[str]) -> str | None:
    """The unit's test command, widened to run these files. None if there is no telling how."""
    named = (path for path in files if test_files.is_test(PurePosixPath(path).name))
    languages = {PurePosixPath(_JAVASCRIPT.sub(".js", path)).suffix for path in named}
    if not files or "{unit}" in test_command or len(languages) > 1:
        return None
    if "{tests}" not in test_command:
        return test_command
    for runner, everything in _WHOLE_SUITE.items():
        widened = _TESTS_WORD.sub(everything, test_command)
        if re.search(runner, test_command) and "{tests}" not in widened:
            return widened
    folders = {path.partition("/")[0] for path in files}
    if folders in ({"tests"}, {"test"}):
        return fill(test_command, {"tests": f"{folders.pop()}/"})
    return None


def command(repository: Path, commit: str, test_command: str) -> str | None:
    """The regression command of a loop that was given none. None if the commit has no tests."""
    files = test_files.find(repository, commit)
    derived = derive_command(test_command, files)
    if files and not derived:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The project has tests already, such as {files[0]}, and the test command does not show "
            "how to run them all.",
            advice(
                "Give the loop a {} that runs them and writes JUnit XML to {{junit}}.",
                argument("regressionCommand"),
            ),
        )
    return derived
