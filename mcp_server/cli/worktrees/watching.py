"""`moorage status --watch`: when to look again, and how to show each look."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mcp_server.cli.shared import Data, Part, Person, inert, print_json, print_parts, say, table_of

if TYPE_CHECKING:
    from rich.console import Group

Show = Callable[[list[Part], Data], None]
"""It is given a look as parts for a person, and as JSON."""

GLANCE_SECONDS = 1
LOOK_SECONDS = 10


def moments_to_look(me: Person, project_id: str) -> Iterator[None]:
    """Now, whenever an agent or the inbox has changed, and else seldom: a look runs git, and takes checkpoints."""
    last_glance = None
    due = 0.0
    while True:
        glance = [
            me.call("overview.agentStates", projectId=project_id)["agents"],
            me.call("inbox.list")["items"],
        ]
        if glance != last_glance or time.monotonic() >= due:
            yield
            last_glance = glance
            due = time.monotonic() + LOOK_SECONDS
        time.sleep(GLANCE_SECONDS)


@contextmanager
def screen(as_json: bool) -> Iterator[Show]:
    """A terminal is redrawn. Anything else gets each look that differs from the last."""
    if as_json or not sys.stdout.isatty():
        yield _printer_of_changes(as_json)
        return
    from rich.live import Live

    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        yield lambda parts, _: live.update(_drawing(parts), refresh=True)


def _drawing(parts: list[Part]) -> "Group":
    from rich.console import Group
    from rich.text import Text

    return Group(*(Text(inert(part)) if isinstance(part, str) else table_of(*part) for part in parts))


def _printer_of_changes(as_json: bool) -> Show:
    last: list[Part] = []

    def show(parts: list[Part], data: Data) -> None:
        nonlocal last
        if parts == last:
            return
        last = parts
        if as_json:
            print_json(data)
        else:
            say(f"--- {time.strftime('%H:%M:%S')}")
            print_parts(parts)
        sys.stdout.flush()

    return show
