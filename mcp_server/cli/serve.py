"""`moorage serve`: the MCP server on stdio."""

import argparse
import os
import signal
import sys

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import toolsets
from mcp_server.cli import login_path
from mcp_server.cli.quick_imports import quick_imports
from mcp_server.protocol.front import Front, tool_definitions


def session_key(given: str | None) -> str | None:
    return given or os.environ.get("MOORAGE_SESSION") or os.environ.get("CLAUDE_CODE_SESSION_ID") or None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="moorage serve", description="The MCP server, on stdio.")
    parser.add_argument("--root", default=".", metavar="DIR", help="the project's folder (default: this one)")
    parser.add_argument(
        "--session", metavar="KEY", help="the same key is the same session, after any restart"
    )
    parser.add_argument(
        "--toolsets", default="default", metavar="A,B", help=f"{', '.join(toolsets.ALL)}, default or all"
    )
    parser.add_argument(
        "--allow",
        choices=("low", "medium", "high"),
        default="medium",
        help="the highest risk that runs unasked",
    )
    parser.add_argument("--tool-names", choices=("underscores", "dots"), default="underscores")
    parser.add_argument(
        "--results",
        choices=("brief", "full"),
        help="brief leaves out bookkeeping (default: brief for clients known to be a model's, else full)",
    )
    return parser


def serve(arguments: list[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        chosen_toolsets = toolsets.choose(options.toolsets)
    except MoorageError as error:
        parser.error(f"{error.message} {error.recovery}")
    if "${" in options.root:  # An empty or multi-root window leaves its variable unresolved.
        options.root = os.environ.get("WORKSPACE_FOLDER_PATHS", "").partition(",")[0] or "."
    if not os.path.isdir(os.path.expanduser(options.root)):
        print(
            f"moorage: the root {options.root} is not an existing folder; calls will fail.", file=sys.stderr
        )
    # Nothing that matters lives only in memory, so there is nothing to tidy on the way out.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    has_hooks = "MOORAGE_CLAUDE_PLUGIN" in os.environ
    front = Front(
        tool_definitions(chosen_toolsets, options.tool_names), has_hooks=has_hooks, results=options.results
    )
    adopt_login_path = login_path.look_up()  # The user's shell starts while the SDK is imported.

    with quick_imports():
        import anyio

        from mcp_server.protocol import stdio
        from mcp_server.protocol.server import create_server

    server = create_server(
        options.root,
        session=session_key(options.session),
        toolsets=chosen_toolsets,
        allow=options.allow,
        tool_names=options.tool_names,
        results=options.results,
        before_first_call=adopt_login_path,
        hook_name=os.environ.get("CLAUDE_CODE_SESSION_ID"),
        has_hooks=has_hooks,
    )
    os.chdir("/")  # The folder that we started in may be a worktree that is later removed.
    anyio.run(stdio.serve, server, front)
    os._exit(0)  # A call that is still in a slow git command is not waited for: the journal has it.
