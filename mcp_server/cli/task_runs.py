"""How tasks' runs are shown, by `moorage do` and by `moorage status`."""

import re
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Container
from typing import TYPE_CHECKING

from mcp_server.catalog import command_words
from mcp_server.cli.shared import Data, Part, inert, join_present, table_of, token_count

if TYPE_CHECKING:
    from rich.console import Group

_HEADINGS = ("TITLE", "STAGE", "ATTEMPTS", "TESTS", "TOKENS")
_GOES_ON_IF_ASKED = ("blocked", "paused", "stopped", "interrupted")
_EXPLAINED_WHILE_LIVE = ("asking", "paused", "blocked", "held")
"""The most pressing first."""
_LAST_WHILE_LIVE = ("blocked", "held", "pull-request", "waiting", "done")
_LINES_BESIDE_THE_ROWS = 10
_COLUMN_GAP = 2
_SHORTEST_TITLE = 12


def _row(task: Data) -> list[str]:
    run = task["run"]
    return [_one_line(task["title"]), run["stage"], str(run["attempts"]), _tests(run), token_count(run)]


def _shorten_titles(headings: tuple[str, ...], rows: list[list[str]]) -> None:
    """On a terminal, so that each task takes one line."""
    if not sys.stdout.isatty():
        return
    from rich.text import Text

    position = headings.index("TITLE")
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(headings, *rows, strict=True)]
    room = shutil.get_terminal_size().columns - (sum(widths) - widths[position])
    for row in rows:
        title = Text(inert(row[position]))
        title.truncate(max(room, _SHORTEST_TITLE), overflow="ellipsis")
        row[position] = title.plain


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _tests(run: Data) -> str:
    counts = run.get("tests", {})
    if counts.get("failed"):
        return f"{counts['failed']:,} of {sum(counts.values()):,} failed"
    return ", ".join(f"{count:,} {result}" for result, count in counts.items() if count)


def change_line(task: Data) -> str:
    run = task["run"]
    title = _one_line(task["title"])
    if not title.endswith((".", "?", "!")):
        title += "."
    return join_present(" ", [f"{task['id']} {run['stage']}: {title}", _reason(run)])


def live_view(tasks: list[Data]) -> "Group":
    """As many tasks as fit on the screen, those under way first, and then why some of them wait."""
    from rich.console import Group
    from rich.text import Text

    ordered = sorted(tasks, key=_place_while_live)
    most_rows = max(shutil.get_terminal_size().lines - _LINES_BESIDE_THE_ROWS, 3)
    rows = [_row(task) for task in ordered[:most_rows]]
    _shorten_titles(_HEADINGS, rows)
    lines = []
    if left_out := Counter(task["run"]["stage"] for task in ordered[most_rows:]):
        counts = ", ".join(f"{count} {stage}" for stage, count in left_out.items())
        lines.append(f"and {left_out.total()} more: {counts}")
    for stage in _EXPLAINED_WHILE_LIVE:
        lines += [f"\n{account(task)}" for task in tasks if task["run"]["stage"] == stage]
    return Group(table_of(_HEADINGS, rows), *(Text(inert(line)) for line in lines))


def _place_while_live(task: Data) -> int:
    stage = task["run"]["stage"]
    if stage in _LAST_WHILE_LIVE:
        return _LAST_WHILE_LIVE.index(stage)
    return -1


def _reason(run: Data) -> str:
    return command_words.for_a_person(_one_line(run.get("reason", "")))


def summary(tasks: list[Data], explained_already: Container[str] = ()) -> list[Part]:
    """The table, and then what has landed, and what waits and why. `explained_already` holds tasks' ids."""
    headings = ("TASK", *_HEADINGS)
    rows = [[task["id"], *_row(task)] for task in tasks]
    _shorten_titles(headings, rows)
    parts: list[Part] = [(headings, rows)]
    explained = [task for task in tasks if "reason" in task["run"] and task["id"] not in explained_already]
    landed = [task for task in explained if task["run"]["stage"] == "done"]
    if landed:
        parts.append("")
    for task in landed:
        parts.append(_wrapped(f"{_one_line(task['title'])}: {_reason(task['run'])}"))
    for task in explained:
        if task["run"]["stage"] != "done":
            parts.append(f"\n{account(task)}")
    return parts


def account(task: Data) -> str:
    """Why it stands where it does, and the next command."""
    run = task["run"]
    lines = [_wrapped(f"{_one_line(task['title'])} ({run['stage']})"), _wrapped(_reason(run), indent="  ")]
    if "agentSays" in run:
        lines.append(_wrapped(f"Its agent says: {run['agentSays']}", indent="  "))
    lines += [f"  {command}" for command in _next_commands(task)]
    return join_present("\n", lines)


def _wrapped(text: str, indent: str = "") -> str:
    """On a terminal, broken between words. A command in backticks stays whole, so that it can be copied."""
    if not sys.stdout.isatty():
        return indent + text
    # `inert` leaves no NUL, so that can stand for a space at which no line may end.
    joined = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), inert(text))
    lines = textwrap.fill(
        joined,
        shutil.get_terminal_size().columns,
        initial_indent=indent,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace("\0", " ")


def _next_commands(task: Data) -> list[str]:
    run = task["run"]
    if run["stage"] == "held":
        request_id = run["requestId"]
        return [
            f"Read it: moorage diff {run['branch']}",
            f"Land it: moorage approve {request_id}",
            f'Send it back: moorage deny {request_id} --reason "WHAT TO CHANGE"',
        ]
    if run["stage"] == "pull-request":
        return ["Once it is merged: moorage status --fetch"]
    if run.get("isRunAlive"):
        return [f"Its run is still going. End it: moorage stop {run['activityId']}"]
    if run["stage"] not in _GOES_ON_IF_ASKED:
        return []
    commands = []
    if run["stage"] == "blocked" and "agentId" in run:
        commands.append(f"Its agent's story: moorage agent show {run['agentId']}")
    return [*commands, f"Go on: moorage do --task {task['id']}"]
