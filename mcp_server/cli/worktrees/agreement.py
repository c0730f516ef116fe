"""`moorage agree`."""

import sys
from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import HERE, Json, Root, confirm, inert, person, print_result

app = typer.Typer()


@app.command()
def agree(
    number: Annotated[int, typer.Argument(help="The pull request's.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Let a pull request from a fork have your copied files, and run the project's commands on its code."""
    with person(root) as me:
        shown = me.call("workspace.previewAgree", number=number)
        commits = ", ".join(head[:10] for head in shown["heads"])
        lines = [
            f"Pull request #{number} is a stranger's code, at {commits}. If you agree, it can run as you."
        ]
        if shown["copied"]:
            lines.append(f"  It gets copies of: {', '.join(shown['copied'])}")
        lines += [f"  {name}: {command}" for name, command in shown["commands"].items()]
        typer.echo(inert("\n".join(lines)), err=True)
        if not yes and not sys.stdin.isatty():
            raise MoorageError(
                "INVALID_ARGUMENT",
                "There is no terminal to ask at.",
                "Once you have read its code, pass --yes.",
            )
        confirm("Have you read it, and do you agree?", yes)
        result = me.call("workspace.agree", number=number, heads=shown["heads"])
    started = [
        f"A set-up has started: `moorage logs -f {activity}`" for activity in result["setupActivityIds"]
    ]
    print_result(result, as_json, "Agreed.", *result["notes"], *started)
