"""`moorage checkpoint`, `checkpoints` and `undo`."""

import shlex
import sys
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    call_once,
    confirm,
    local_time,
    person,
    print_json,
    print_result,
    print_table,
    say,
)
from mcp_server.cli.worktrees.names import chosen, inside

app = typer.Typer()
OFFERED = 10


@app.command()
def checkpoint(
    message: Annotated[str | None, typer.Option("--message", "-m", help="What to list it under.")] = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Save this checkout's files now."""
    result = call_once("workspace.checkpoint", root, message=message)
    taken = result["checkpoint"]
    lines = [f"{taken['id']} holds {taken['files']:,} files."]
    if "skipped" in taken:
        lines.append(f"Skipped: {', '.join(taken['skipped'])}")
    print_result(result, as_json, *lines)


def _print_checkpoints(
    listed: list[Data], losses: dict[str, int], empty: str, *, numbered: bool = False
) -> None:
    rows = []
    for number, taken in enumerate(listed, 1):
        name = taken["id"]
        if numbered:
            name = f"{number}  {name}"
        loss = ""
        if taken["id"] in losses:
            loss = f"<- before a loss of {losses[taken['id']]}"
        head = taken.get("head", "")[:10]
        rows.append([name, local_time(taken["at"]), head, taken["files"], taken["reason"][:70], loss])
    print_table(("ID", "TAKEN", "HEAD", "FILES", "REASON", ""), rows, empty)


def _before_losses(listed: list[Data]) -> dict[str, int]:
    """The checkpoints after which something was lost, newest first, with how much."""
    return {earlier["id"]: later["lost"] for later, earlier in pairwise(listed) if "lost" in later}


@app.command()
def checkpoints(
    path: Annotated[Path | None, typer.Argument(help="Only the versions of this file or folder.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many of the newest.")] = 30,
    worktree: Annotated[
        str | None, typer.Option(metavar="NAME", help="Those of this worktree. Default: the one you are in.")
    ] = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """List this checkout's saved states, newest first."""
    with person(root) as me:
        workspace = chosen(me, worktree)
        path_in_checkout = None
        if path:
            path_in_checkout = inside(workspace, path)
        newest_first = me.each(
            "workspace.checkpoints",
            "checkpoints",
            workspaceId=workspace["id"],
            path=path_in_checkout,
            limit=1000,
        )
        listed = list(islice(newest_first, limit + 1))  # One more tells whether there are more.
        unprotected = me.call("workspace.checkpoints", workspaceId=workspace["id"], limit=1).get(
            "unprotected"
        )
    if as_json:
        print_json({"checkpoints": listed[:limit], "unprotected": unprotected})
        return
    losses = {} if path else _before_losses(listed)
    _print_checkpoints(listed[:limit], losses, "There are none.")
    if len(listed) > limit:
        say(f"These are the newest {limit}. --limit shows more.")
    if unprotected:
        say(unprotected)


@app.command()
def undo(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Default: everything.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="ID", help="Default: choose from a list.")] = None,
    move_branch: Annotated[bool, typer.Option("--move-branch", help="Put the branch back too.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Don't ask; with no --to, undo the last loss.")
    ] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Put files back as they were at a checkpoint. It shows what will change first, and can itself be undone."""
    with person(root) as me:
        workspace = chosen(me, None)
        paths_in_checkout = None
        if paths is not None:
            paths_in_checkout = [inside(workspace, path) for path in paths]
        checkpoint_id = to or _choose(me, paths_in_checkout, yes=yes, shown=not as_json)
        arguments: Data = {
            "workspaceId": workspace["id"],
            "paths": paths_in_checkout,
            "moveBranch": move_branch,
            "checkpointId": checkpoint_id,
        }
        if not as_json:
            plan = me.call("workspace.previewUndo", **arguments)
            say(_preview(plan, checkpoint_id, move_branch))
        confirm("Go ahead?", yes)
        result = me.call("workspace.undo", **arguments)
    redo = ["moorage", "undo", "--to", result["checkpointId"]]
    if move_branch:
        redo.append("--move-branch")
    redo += map(str, paths or ())
    outcome = "Done."
    if "missing" in result:
        missing = ", ".join(result["missing"])
        outcome = f"Not brought back, since neither that checkpoint nor git holds them: {missing}\nThe rest is done."
    setup = None
    if "setupActivityId" in result:
        setup = f"Installed packages had gone, so the set-up is running: moorage logs -f {result['setupActivityId']}"
    print_result(result, as_json, result.get("note"), setup, f"{outcome} To redo: {shlex.join(redo)}")
    if "missing" in result:
        raise typer.Exit(1)


def _preview(plan: Data, checkpoint_id: str, move_branch: bool) -> str:
    verbs = {"restored": "restore", "removed": "remove ", "kept": "keep   ", "missing": "NOT bring back"}
    lines = []
    for key, verb in verbs.items():
        lines += [f"  {verb} {path}" for path in plan.get(key, ())]
    if move_branch:
        lines.append("  put the branch back")
    if not lines:
        return "No file differs from that checkpoint."
    if "note" in plan:
        lines.append(plan["note"])
    return "\n".join([f"Undoing to {checkpoint_id} will:", *lines])


def _likeliest(listed: list[Data]) -> tuple[int, bool]:
    """The position of the checkpoint before the last loss, and whether no work has come since that loss."""
    wreck = next((position for position, taken in enumerate(listed[:-1]) if "lost" in taken), 0)
    before = wreck + 1
    for later, earlier in pairwise(listed[before:]):  # A wreck may take several commands, which only lose.
        only_lost = 0 < later["changed"] <= later.get("lost", 0) and later.get("head") == earlier.get("head")
        if not only_lost or earlier["reason"].startswith("before undoing"):
            break
        before += 1
    has_work_since = any(taken["changed"] for taken in listed[:wreck])
    return before, not has_work_since


def _choose(me: Person, paths: list[str] | None, *, yes: bool, shown: bool) -> str:
    """The newest checkpoint is often of the wreck, so the one before the last loss comes first."""
    result = me.call("workspace.checkpoints", limit=1000)
    listed = result["checkpoints"]
    likeliest, is_certain = _likeliest(listed)
    # The sort is stable, so the others stay newest first.
    offered = sorted(listed[1:], key=lambda taken: taken is not listed[likeliest])
    if paths and len(paths) == 1:
        versions = me.call("workspace.checkpoints", path=paths[0], limit=OFFERED + 1)["checkpoints"]
        offered = [version for version in versions if version["id"] != listed[0]["id"]]
        is_certain = True
    if not offered:
        raise MoorageError(
            "NOT_FOUND", "There is no earlier checkpoint to go back to.", result.get("unprotected", "")
        )
    offered = offered[:OFFERED]
    if shown:
        _print_checkpoints(offered, _before_losses(listed), "", numbered=True)
    if yes and is_certain:
        return str(offered[0]["id"])
    if yes:
        raise _not_chosen(
            "Files have changed since the last loss, so you must choose.", offered[0], listed[0]
        )
    if not sys.stdin.isatty():
        raise _not_chosen("No checkpoint was chosen.", offered[0], listed[0])
    number = typer.prompt("Which one", default=1, type=int, err=True)
    if not 1 <= number <= len(offered):
        raise MoorageError("INVALID_ARGUMENT", f"The list has no number {number}.", "Nothing was changed.")
    return str(offered[number - 1]["id"])


def _not_chosen(why: str, suggested: Data, present: Data) -> MoorageError:
    command = f"moorage undo --to {suggested['id']}"
    if suggested.get("head") != present.get("head"):
        command += " --move-branch"
    return MoorageError(
        "INVALID_ARGUMENT",
        f"{why} Nothing was changed.",
        f"Run `{command}`, or with another id.",
    )
