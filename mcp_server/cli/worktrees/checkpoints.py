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
    local_time,
    person,
    print_json,
    print_result,
    print_table,
    say,
)
from mcp_server.cli.worktrees.names import chosen, confirm, inside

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
    print_result(
        result,
        as_json,
        f"{taken['id']} holds {taken['files']:,} files.",
        ("skipped" in taken and f"Skipped: {', '.join(taken['skipped'])}") or None,
    )


def _print(listed: list[Data], losses: dict[str, int], empty: str, *, numbered: bool = False) -> None:
    rows = (
        [
            f"{number}  {each['id']}" if numbered else each["id"],
            local_time(each["at"]),
            each.get("head", "")[:10],
            each["files"],
            each["reason"][:70],
            f"<- before a loss of {losses[each['id']]}" if each["id"] in losses else "",
        ]
        for number, each in enumerate(listed, 1)
    )
    print_table(("ID", "TAKEN", "HEAD", "FILES", "REASON", ""), rows, empty)


def _before_losses(listed: list[Data]) -> dict[str, int]:
    """The checkpoints after which something was lost, newest first, with how much."""
    return {earlier["id"]: later["lost"] for later, earlier in pairwise(listed) if "lost" in later}


@app.command()
def checkpoints(
    path: Annotated[Path | None, typer.Argument(help="Only the versions of this file or folder.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many of the newest.")] = 30,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """List this checkout's saved states, newest first."""
    with person(root) as me:
        asked = {"path": path and inside(chosen(me, None), path), "limit": 1000}
        listed = list(islice(me.each("workspace.checkpoints", "checkpoints", **asked), limit + 1))
        unprotected = me.call("session.status").get("unprotected")
    if as_json:
        return print_json({"checkpoints": listed[:limit], "unprotected": unprotected})
    _print(listed[:limit], {} if path else _before_losses(listed), "There are none.")
    if len(listed) > limit:
        say(f"These are the newest {limit}. --limit shows more.")
    return say(unprotected) if unprotected else None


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
        asked: Data = {
            "workspaceId": workspace["id"],
            "paths": paths and [inside(workspace, each) for each in paths],
            "moveBranch": move_branch,
        }
        asked["checkpointId"] = to or _choose(me, asked["paths"], yes=yes, shown=not as_json)
        if not as_json:
            say(_preview(me.call("workspace.previewUndo", **asked), asked["checkpointId"], move_branch))
        confirm("Go ahead?", yes)
        result = me.call("workspace.undo", **asked)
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
    lines = [f"  {verb} {path}" for key, verb in verbs.items() for path in plan.get(key, ())]
    if move_branch:
        lines.append("  put the branch back")
    if not lines:
        return "No file differs from that checkpoint."
    if "note" in plan:
        lines.append(plan["note"])
    return "\n".join([f"Undoing to {checkpoint_id} will:", *lines])


def _likeliest(listed: list[Data]) -> tuple[int, bool]:
    """The position of the checkpoint before the last loss, and whether no work has come since that loss."""
    wreck = next((position for position, each in enumerate(listed[:-1]) if "lost" in each), 0)
    before = wreck + 1
    for later, earlier in pairwise(listed[before:]):  # A wreck may take several commands, which only lose.
        only_lost = 0 < later["changed"] <= later.get("lost", 0) and later.get("head") == earlier.get("head")
        if not only_lost or earlier["reason"].startswith("before undoing"):
            break
        before += 1
    return before, not any(each["changed"] for each in listed[:wreck])


def _choose(me: Person, paths: list[str] | None, *, yes: bool, shown: bool) -> str:
    """The newest checkpoint is often of the wreck, so the one before the last loss comes first."""
    result = me.call("workspace.checkpoints", limit=1000)
    listed, losses = result["checkpoints"], _before_losses(result["checkpoints"])
    likeliest, is_certain = _likeliest(listed)
    offered = sorted(listed[1:], key=lambda each: each is not listed[likeliest])
    if paths and len(paths) == 1:
        versions = me.call("workspace.checkpoints", path=paths[0], limit=OFFERED + 1)["checkpoints"]
        offered, is_certain = [each for each in versions if each["id"] != listed[0]["id"]], True
    if not offered:
        raise MoorageError(
            "NOT_FOUND", "There is no earlier checkpoint to go back to.", result.get("unprotected", "")
        )
    if shown:
        _print(offered[:OFFERED], losses, "", numbered=True)
    if not (is_certain if yes else sys.stdin.isatty()):
        why = (
            "Files have changed since the last loss, so you must choose."
            if yes
            else "No checkpoint was chosen."
        )
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{why} Nothing was changed.",
            f"Run `moorage undo --to {offered[0]['id']}`, or with another id.",
        )
    number = 1 if yes else typer.prompt("Which one", default=1, type=int, err=True)
    if not 1 <= number <= len(offered[:OFFERED]):
        raise MoorageError("INVALID_ARGUMENT", f"The list has no number {number}.", "Nothing was changed.")
    return str(offered[number - 1]["id"])
