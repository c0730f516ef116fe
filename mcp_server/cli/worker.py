"""`moorage worker KIND ARGUMENT…`: what a keeper runs for a hosted agent, a loop or a workflow."""

import os
from importlib import import_module

from mcp_server.base.errors import MoorageError
from mcp_server.catalog.opening import open_host
from mcp_server.host.callers import ACTIVITY_MARKER

WORKERS = {
    "agent": "mcp_server.agents.worker",
    "loop": "mcp_server.devloop.worker",
    "workflow": "mcp_server.planning.workflows.worker",
}
"""Each has `main(host, activity_id, *arguments) -> int`, the exit code. What it prints is the activity's log."""


def work(arguments: list[str]) -> int:
    kind, *rest = arguments or [""]
    if kind not in WORKERS or ACTIVITY_MARKER not in os.environ:
        print("`moorage worker` is started by Moorage itself, under a keeper.")
        return 2
    with open_host() as host:
        try:
            return int(import_module(WORKERS[kind]).main(host, os.environ[ACTIVITY_MARKER], *rest))
        except MoorageError as error:
            print(f"{error.code}: {error.message} {error.recovery}")
            return 1
