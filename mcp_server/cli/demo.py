"""`moorage demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """See the main job on a throwaway repository, through a real MCP client. It needs no key."""
    from mcp_server.cli.tour import tour

    tour()
