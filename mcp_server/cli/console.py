"""`moorage console`."""

from contextlib import suppress
from typing import Annotated

import typer

from mcp_server.cli.output import say
from mcp_server.cli.person import person

app = typer.Typer()


@app.command()
def console(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 7117, or any free port.")
    ] = None,
) -> None:
    """Serve the web page for approvals, activities, worktrees, knowledge, loops and tasks, on loopback."""
    from mcp_server.catalog import toolsets
    from mcp_server.console.access import Access
    from mcp_server.console.server import create_server, listen

    with person() as me, listen(port) as listener, suppress(KeyboardInterrupt):
        me.call("overview.get")  # A state directory that cannot be used is reported here, not in the browser.
        access = Access(listener.getsockname()[1])
        say(access.link)
        say(
            "Open that link, and keep it to yourself: it acts as you. Ctrl-C ends the console; activities go on."
        )
        if me.caller.guard:
            say(
                f"This console is running {me.caller.guard}, so it cannot approve, publish or discard. "
                "For those, start it in your own terminal."
            )
        toolsets.everything()  # Loaded now, so that no first click waits for an import.
        create_server(me.host, access).run([listener])
