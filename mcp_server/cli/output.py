"""How commands print. Text from users and agents is never read as markup or as terminal codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NoReturn

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.base.invisible import made_visible, made_visible_in_json

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def inert(text: object) -> str:
    return made_visible(str(text))


def say(text: str) -> None:
    print(inert(text), flush=True)


def print_json(data: Any) -> None:
    print(made_visible_in_json(json.dumps(data, ensure_ascii=False, indent=2)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """The first column is never shortened, since people copy ids from it."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="bold", pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, no_wrap=position == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert("" if cell is None else cell)) for cell in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 250).print(table)
    else:
        say(empty)


def fail(error: MoorageError, *, as_json: bool = False) -> NoReturn:
    if as_json:
        print_json(error.to_wire())
    else:
        lines = [f"{error.code}: {error.message}", *error.side_effects, error.recovery]
        print(inert("\n".join(filter(None, lines))), file=sys.stderr)
    sys.exit(1)
