"""Finding the worktree that a person means."""

import difflib
import os
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import spellings
from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import Data, Person

NAMING = "A worktree's id, branch or path."


Fetch = Annotated[bool, typer.Option("--fetch", help="Update remotes first, to see what was merged there.")]


def all_worktrees(me: Person, *, work: bool = False) -> list[Data]:
    workspaces = me.every("workspace.list", "workspaces", work=work, limit=1000)
    return [workspace for workspace in workspaces if workspace["source"] == "git-worktree"]


def not_removed(workspaces: list[Data]) -> list[Data]:
    return [workspace for workspace in workspaces if workspace["availability"] != "removed"]


def fitting(name: str, among: list[Data]) -> list[Data]:
    """The worktrees or rescues that have this id, branch or path."""
    if not name:  # As a path it would be the current folder.
        raise MoorageError(
            "INVALID_ARGUMENT", "The name is empty.", "If a variable gives it, check that it is set."
        )
    path = os.path.realpath(os.path.expanduser(name))
    return [row for row in among if name in (row["id"], row.get("branch")) or row["root"] == path]


def named(name: str, among: list[Data], what: str) -> Data:
    matches = fitting(name, among)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise MoorageError(
            "NOT_FOUND",
            f"No {what} is named {name!r}.",
            _advice_on_unknown(name, among),
        )
    choices = ", ".join(f"{match['id']} ({match['root']})" for match in matches)
    raise MoorageError("INVALID_ARGUMENT", f"{name!r} fits several: {choices}.", "Give one of those ids.")


def _advice_on_unknown(name: str, among: list[Data]) -> str:
    """Names the branches that are nearest to `name`, whatever their letter case and Unicode form."""
    listing = "See `moorage worktrees --all` and `moorage rescues`."
    branches = sorted({row["branch"] for row in among if row.get("branch")})
    nearest = difflib.get_close_matches(spellings.folded(name), map(spellings.folded, branches), n=1)
    meant = [repr(branch) for branch in branches if spellings.folded(branch) in nearest]
    if not meant:
        return listing
    return f"Did you mean {' or '.join(meant)}? {listing}"


def branches_here() -> list[str]:
    """For the shell's completion."""
    from mcp_server.vcs import checkouts

    common_dir = checkouts.locate(Path.cwd()).common_dir
    if not common_dir:
        return []
    branches = []
    for git_dir in (common_dir, *checkouts.linked_worktrees(common_dir)):
        if branch := checkouts.branch_in_use(git_dir):
            branches.append(branch)
    return branches


TargetOption = Annotated[
    str | None, typer.Option(metavar="BRANCH", help="Default: the branch that it was cut from.")
]
Name = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help=f"{NAMING} Default: this one.", autocompletion=branches_here),
]


def chosen(me: Person, name: str | None) -> Data:
    """The checkout with this name, or with none the one that the command runs in."""
    present = not_removed(me.every("workspace.list", "workspaces"))
    if name is not None:
        return named(name, present, "worktree")
    binding = me.call("workspace.list", limit=1)["binding"]
    return named(binding["workspaceId"], present, "worktree")


def label(workspace: Data) -> str:
    return str(workspace.get("branch") or workspace["root"])


def inside(workspace: Data, path: Path | str) -> str:
    """A path as the person typed it, as a path from the checkout's top folder. It need not exist."""
    here = Path.cwd()
    if not here.is_relative_to(workspace["root"]):
        here = Path(workspace["root"])
    return os.path.relpath(here / path, workspace["root"])
