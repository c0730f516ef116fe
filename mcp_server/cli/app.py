"""The commands for people. Each module of this package adds its own."""

import os
import sys
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer

from mcp_server import __version__
from mcp_server.base.errors import MoorageError, explain
from mcp_server.cli.shared import fail

MODULES = (
    "doing",
    "worktrees.status",
    "worktrees.work",
    "activities",
    "worktrees.syncing",
    "worktrees.landing",
    "worktrees.shell",
    "worktrees.checkpoints",
    "worktrees.lifecycle",
    "worktrees.project_settings",
    "worktrees.agreement",
    "history",
    "calls",
    "agents",
    "knowledge",
    "loops",
    "planning",
    "setup",
)
"""Each has `app`, a Typer. They import their features inside their commands, so that all start quickly."""


def build(command: str = "") -> typer.Typer:
    """With the name of a command, only that one: building them all takes longer than most run."""
    app = typer.Typer(
        name="moorage",
        help="A safe place for coding agents to work.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback(invoke_without_command=True)
    def options(
        version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    ) -> None:
        if version:
            print(f"moorage {__version__}")
            raise typer.Exit

    @app.command()
    def serve() -> None:
        """The MCP server, on stdio. See `moorage serve --help`."""
        from mcp_server.cli.serve import serve

        serve([])

    groups = []
    for name in MODULES:
        group = import_module(f"mcp_server.cli.{name}").app
        groups.append(group)
        for registered in group.registered_commands:
            if command == (registered.name or registered.callback.__name__):
                app.registered_commands.append(registered)
                return app
    for group in groups:
        app.add_typer(group)
    return app


def run() -> None:
    if "_MOORAGE_COMPLETE" in os.environ:  # The shell asks, through the script of `moorage shell-init`.
        from typer._completion_classes import completion_init

        completion_init()
    try:
        app = build(*sys.argv[1:2])
        app(prog_name="moorage")
    except (MoorageError, OSError) as failure:
        options = takewhile(lambda word: word != "--", sys.argv)  # What follows is another program's.
        fail(explain(failure), as_json="--json" in options)
