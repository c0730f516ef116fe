"""What all commands share: their common options, calling the gate as the person, asking, and printing.

Text from users and agents is never read as markup or as terminal codes.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.base.invisible import made_visible, made_visible_in_json
from mcp_server.catalog import command_words

if TYPE_CHECKING:
    from rich.table import Table

    from mcp_server.host.callers import Caller, Channel
    from mcp_server.host.host import Host

Data = dict[str, Any]
HERE = Path(".")

Id = Annotated[str, typer.Argument(metavar="ID")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Root = Annotated[Path, typer.Option("--root", metavar="DIR", help="The project's folder.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]
ProjectOption = Annotated[
    str | None, typer.Option("--project", metavar="ID", help="Default: the one at --root.")
]
Priority = Annotated[int | None, typer.Option(help="0, the most pressing, to 3.")]


def inert(text: object) -> str:
    return made_visible(str(text))


def join_present(separator: str, parts: Iterable[str | None]) -> str:
    """Join the parts that are neither None nor empty."""
    return separator.join(part for part in parts if part)


def say(text: str) -> None:
    print(inert(text), flush=True)


def print_json(data: Any) -> None:
    print(made_visible_in_json(json.dumps(data, ensure_ascii=False, indent=2)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    rows = list(rows)
    if not rows:
        say(empty)
        return
    from rich.console import Console

    width = None if sys.stdout.isatty() else 250
    Console(width=width).print(table_of(headings, rows))


Part = str | tuple[Sequence[str], Sequence[Sequence[object]]]
"""A piece of output: text, or a table's headings and rows."""


def print_parts(parts: Iterable[Part]) -> None:
    for part in parts:
        if isinstance(part, str):
            say(part)
        else:
            headings, rows = part
            print_table(headings, rows, "")


def table_of(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """The first column is never shortened, since people copy ids from it."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="bold", pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, no_wrap=position == 0, overflow="fold")
    for row in rows:
        cells = ["" if cell is None else inert(cell) for cell in row]
        table.add_row(*map(Text, cells))
    return table


def fail(error: MoorageError, *, as_json: bool = False) -> NoReturn:
    if as_json:
        print_json(error.to_wire())
    else:
        print(inert(command_words.refusal(error)), file=sys.stderr)
    sys.exit(1)


def confirm(question: str, yes: bool) -> None:
    """Abort unless the person agrees. With no terminal to ask at, the command goes ahead."""
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


@dataclass
class Person:
    host: "Host"
    caller: "Caller"

    def call(self, operation: str, /, line: "Channel | None" = None, **arguments: Any) -> dict[str, Any]:
        """Arguments have their wire names. Those that are None are left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.host.call(self.caller, operation, given, line)

    def each(self, operation: str, field: str, /, **arguments: Any) -> Iterator[dict[str, Any]]:
        """A list's items. Each page is fetched when it is reached."""
        result = self.call(operation, **arguments)
        yield from result[field]
        while cursor := result.get("nextCursor"):
            result = self.call(operation, **arguments, cursor=cursor)
            yield from result[field]

    def every(self, operation: str, field: str, /, **arguments: Any) -> list[dict[str, Any]]:
        """A list's items, with all its pages fetched at once."""
        return list(self.each(operation, field, **arguments))


@contextmanager
def person(root: Path | None = None, key: str | None = None) -> Iterator[Person]:
    """With no `root` there is no session, which suits commands that span projects."""
    from mcp_server.catalog.opening import open_host

    with open_host() as host:
        yield Person(host, host.person(root, key=key))


def root_unless_named(project_id: str | None, root: Path) -> Path | None:
    """A project that is named by its id needs no session at `root`."""
    if project_id:
        return None
    return root


def call_once(operation: str, root: Path | None = None, /, **arguments: Any) -> Data:
    with person(root) as me:
        return me.call(operation, **arguments)


def print_result(result: Data, as_json: bool, *lines: str | None) -> None:
    if as_json:
        print_json(result)
    else:
        say(join_present("\n", lines))


def tabulate(items: list[Data], field: str, as_json: bool, columns: Data, empty: str) -> None:
    """`columns` gives each heading a field's name, or a function of the item."""
    if as_json:
        print_json({field: items})
        return
    rows = []
    for item in items:
        rows.append([_cell(item, column) for column in columns.values()])
    print_table(list(columns), rows, empty)


def _cell(item: Data, column: str | Callable[[Data], object]) -> object:
    if callable(column):
        return column(item)
    return item.get(column)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds // 1:.0f}s"


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"


def token_count(view: Data) -> str:
    """An agent's or a run's tokens. Some runners do not tell them."""
    return f"{view['tokens']:,}" if "tokens" in view else "unknown"
