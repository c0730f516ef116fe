"""`moorage sync`."""

from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    join_present,
    person,
    print_json,
    say,
)
from mcp_server.cli.worktrees.names import (
    Name,
    TargetOption,
    all_worktrees,
    chosen,
    label,
)
from mcp_server.cli.worktrees.work import setup_lines

app = typer.Typer()


@app.command()
def sync(
    name: Name = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every worktree in which no session is working.")
    ] = False,
    target: TargetOption = None,
    strategy: Annotated[
        str | None, typer.Option(help="rebase or merge. Default: merge once it is pushed.")
    ] = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="Update remotes first.")] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="On a conflict, leave markers to resolve.")
    ] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Go back from such a conflict.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Bring a worktree up to date with its target, with its uncommitted work. Exits 1 on a conflict."""
    if everything and (name or abort):
        raise MoorageError("INVALID_ARGUMENT", "--all takes no name, and no --abort.", "Give one of them.")
    arguments: Data = {
        "target": target,
        "strategy": strategy,
        "fetch": fetch,
        "resolve": resolve,
        "abort": abort,
    }
    outcomes: list[Data] = []
    with person(root) as me:
        if everything:
            workspaces = [
                worktree for worktree in all_worktrees(me) if worktree["availability"] == "available"
            ]
        else:
            workspaces = [chosen(me, name)]
        for workspace in workspaces:
            if everything:
                outcome = _sync_one_of_many(me, workspace, arguments)
            else:
                outcome = me.call("workspace.sync", workspaceId=workspace["id"], **arguments)
            if outcome["state"] not in ("skipped", "refused"):
                arguments["fetch"] = False  # One fetch serves them all.
            outcomes.append({"workspaceId": workspace["id"], **outcome})
            if not as_json:
                say(f"{label(workspace)}: {_sync_words(outcome)}")
    if as_json and everything:
        print_json({"worktrees": outcomes})
    elif as_json:
        print_json(outcomes[0])
    raise typer.Exit(any(outcome["state"] in ("conflict", "refused") for outcome in outcomes))


def _sync_one_of_many(me: Person, workspace: Data, arguments: Data) -> Data:
    """A refusal is an outcome here, so that the other worktrees still have their turn."""
    from mcp_server.workspaces.loss.still_in_use import others_working_in

    if others_working_in(me.host, workspace["id"], me.caller.session_id):
        return {"state": "skipped", "note": "A session is working there."}
    try:
        return me.call("workspace.sync", workspaceId=workspace["id"], **arguments)
    except MoorageError as error:
        return {"state": "refused", "note": error.message}


def _sync_words(outcome: Data) -> str:
    note = outcome.get("note", "")
    note = note.replace('strategy "merge"', "--strategy merge")
    note = note.replace("abort the sync", "use --abort")
    if note.startswith("Nothing was changed"):
        note += " --resolve leaves markers for you to resolve."
    lines = [_sync_headline(outcome, note), *outcome.get("paths", ()), note, *setup_lines(outcome)]
    return join_present("\n  ", lines)


def _sync_headline(outcome: Data, note: str) -> str:
    if "aborted" in note:
        return ""
    if "The commits are through" in note:
        return "has a conflict."
    verbs = {"current": "is up to date with", "synced": "synced with", "conflict": "conflicts with"}
    state = outcome["state"]
    if state in verbs:
        return f"{verbs[state]} {outcome['target']}."
    return f"{state}."
