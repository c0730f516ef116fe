"""Commands act through the gate, as the person."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from mcp_server.host.callers import Caller, Line
    from mcp_server.host.host import Host

Root = Annotated[Path, typer.Option("--root", metavar="DIR", help="The project's folder.")]
HERE = Path(".")


@dataclass
class Person:
    host: "Host"
    caller: "Caller"

    def call(self, operation: str, /, line: "Line | None" = None, **arguments: Any) -> dict[str, Any]:
        """Arguments have their wire names. Those that are None are left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.host.call(self.caller, operation, given, line)

    def every(self, operation: str, field: str, /, **arguments: Any) -> list[dict[str, Any]]:
        """A list, over all of its pages."""
        result = self.call(operation, **arguments)
        items: list[dict[str, Any]] = result[field]
        while cursor := result.get("nextCursor"):
            result = self.call(operation, **arguments, cursor=cursor)
            items += result[field]
        return items


@contextmanager
def person(root: Path | None = None, key: str | None = None) -> Iterator[Person]:
    """With no `root` there is no session, which suits commands that span projects."""
    from mcp_server.catalog.opening import open_host

    with open_host() as host:
        yield Person(host, host.person(root, key=key))
