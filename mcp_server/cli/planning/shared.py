"""What the planning commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mcp_server.cli.output import print_json, print_table, say
from mcp_server.cli.person import person

Data = dict[str, Any]
Id = Annotated[str, typer.Argument(metavar="ID")]
ProjectOption = Annotated[
    str | None, typer.Option("--project", metavar="ID", help="Default: the one at --root.")
]
Priority = Annotated[int | None, typer.Option(help="0, the most pressing, to 3.")]


def call(operation: str, root: Path | None = None, /, **arguments: Any) -> Data:
    with person(root) as me:
        return me.call(operation, **arguments)


def report(result: Data, as_json: bool, *lines: str | None) -> None:
    if as_json:
        print_json(result)
    else:
        say("\n".join(filter(None, lines)))


def tabulate(items: list[Data], field: str, as_json: bool, columns: Data, empty: str) -> None:
    """`columns` gives each heading a field's name, or a function of the item."""
    if as_json:
        return print_json({field: items})
    rows = ([cell(item) if callable(cell) else item.get(cell) for cell in columns.values()] for item in items)
    return print_table(list(columns), rows, empty)
