"""Finding the worktree that a person means, and asking before an act that cannot be undone."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import Data, Person

NAMING = "A worktree's id, branch or path."


Fetch = Annotated[bool, typer.Option("--fetch", help="Update remotes first, to see what was merged there.")]


Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]


def all_worktrees(me: Person, *, work: bool = False) -> list[Data]:
    listed = me.every("workspace.list", "workspaces", work=work, limit=1000)
    return [each for each in listed if each["source"] == "git-worktree"]


def fitting(name: str, among: list[Data]) -> list[Data]:
    path = os.path.realpath(os.path.expanduser(name))
    return [each for each in among if name in (each["id"], each.get("branch")) or each["root"] == path]


def named(name: str, among: list[Data], what: str) -> Data:
    matches = fitting(name, among)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise MoorageError(
            "NOT_FOUND",
            f"No {what} is named {name!r}.",
            "See `moorage worktrees --all` and `moorage rescues`.",
        )
    choices = ", ".join(f"{each['id']} ({each['root']})" for each in matches)
    raise MoorageError("INVALID_ARGUMENT", f"{name!r} fits several: {choices}.", "Give one of those ids.")


def confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


def branches_here() -> list[str]:
    """For the shell's completion."""
    from mcp_server.vcs import checkouts

    common = checkouts.locate(Path.cwd()).common_dir
    return (
        list(filter(None, map(checkouts.branch_in_use, [common, *checkouts.linked_worktrees(common)])))
        if common
        else []
    )


Name = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help=f"{NAMING} Default: this one.", autocompletion=branches_here),
]


def chosen(me: Person, name: str | None) -> Data:
    """The checkout with this name, or with none the one that the command runs in."""
    present = [each for each in me.every("workspace.list", "workspaces") if each["availability"] != "removed"]
    return named(name or me.call("workspace.list", limit=1)["binding"]["workspaceId"], present, "worktree")


def label(workspace: Data) -> str:
    return str(workspace.get("branch") or workspace["root"])


def inside(workspace: Data, path: Path | str) -> str:
    """A path as the person typed it, as a path from the checkout's top folder. It need not exist."""
    here = Path.cwd() if Path.cwd().is_relative_to(workspace["root"]) else Path(workspace["root"])
    return os.path.relpath(here / path, workspace["root"])
