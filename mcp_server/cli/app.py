"""The commands for people. Each module of this package adds its own."""

import os
import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from mcp_server import __version__
from mcp_server.base.errors import MoorageError, explain
from mcp_server.cli.help_pages import OUTSIDE_A_PROJECT, InSections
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
        help="A safe place for coding agents to work. With no command, in a project: its status.",
        cls=InSections,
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


def _is_in_a_project() -> bool:
    """A git checkout, or a plain folder that is a project already. Asking records nothing."""
    from mcp_server.catalog.opening import has_state, open_host
    from mcp_server.host.records import workspaces
    from mcp_server.vcs import checkouts

    checkout = checkouts.locate(Path("."))
    # A repository of dotfiles does not make a project of every folder in the home.
    if checkout.git_dir and checkout.root != Path.home().resolve():
        return True
    if not has_state(None):
        return False
    with open_host() as host:
        return workspaces.project_at(host.db, checkout) is not None


def run() -> None:
    if "_MOORAGE_COMPLETE" in os.environ:  # The shell asks, through the script of `moorage shell-init`.
        from typer._completion_classes import completion_init

        completion_init()
    try:
        words = sys.argv[1:]
        if not words and "_MOORAGE_COMPLETE" not in os.environ:
            if not _is_in_a_project():
                print(OUTSIDE_A_PROJECT, file=sys.stderr)
                sys.exit(2)
            words = ["status"]
        app = build(*words[:1])
        app(words, prog_name="moorage")
    except (MoorageError, OSError) as failure:
        options = takewhile(lambda word: word != "--", sys.argv)  # What follows is another program's.
        fail(explain(failure), as_json="--json" in options)
