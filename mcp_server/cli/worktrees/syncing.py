"""`moorage sync`."""

import re
import shlex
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
from mcp_server.cli.worktrees.trees import as_trees
from mcp_server.cli.worktrees.work import setup_lines

app = typer.Typer()


@app.command()
def sync(
    name: Name = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every worktree in which no session is working, parents first.")
    ] = False,
    target: TargetOption = None,
    strategy: Annotated[
        str | None, typer.Option(help="rebase or merge. Default: merge once it is pushed.")
    ] = None,
    fetch: Annotated[
        bool, typer.Option("--fetch", help="First fetch, move the target up, and take in what others pushed.")
    ] = False,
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
    arguments: Data = {"target": target, "strategy": strategy, "resolve": resolve}
    with person(root) as me:
        if everything:
            result = _sync_all(me, arguments, fetch=fetch, shown=not as_json)
            outcomes = result["worktrees"]
        else:
            workspace = chosen(me, name)
            outcome = me.call(
                "workspace.sync", workspaceId=workspace["id"], fetch=fetch, abort=abort, **arguments
            )
            result = {"workspaceId": workspace["id"], **outcome}
            outcomes = [result]
            if not as_json:
                say(f"{label(workspace)}: {_sync_words(outcome)}")
    if as_json:
        print_json(result)
    raise typer.Exit(any(outcome["state"] in ("conflict", "refused") for outcome in outcomes))


def _sync_all(me: Person, arguments: Data, *, fetch: bool, shown: bool) -> Data:
    notes = []
    if fetch:
        notes = me.call("workspace.catchUp", moveTargets=True, target=arguments["target"])["notes"]
    if shown and notes:
        say("\n".join(notes))
    outcomes: dict[str, Data] = {}
    for _, workspace in as_trees(_available(me)):
        if _is_finished(workspace):  # A sync would only make it look like one that has not begun.
            outcome = {"state": "delivered", "target": workspace["work"]["target"]}
        else:
            outcome = _sync_one_of_many(me, workspace, {**arguments, "fetched": fetch})
        outcomes[workspace["id"]] = {"workspaceId": workspace["id"], **outcome}
        if shown:
            say(f"{label(workspace)}: {_sync_words(outcome)}")
    # Looked at again, since a sync can show that nothing is left of a branch.
    if any(outcome["state"] in ("synced", "delivered") for outcome in outcomes.values()):
        for workspace in filter(_is_finished, _available(me)):
            ending = _how_it_can_go(me, workspace)
            outcomes.get(workspace["id"], {}).update(ending)
            if shown:
                say(_ending_words(workspace, ending))
    return {"worktrees": list(outcomes.values()), "notes": notes}


def _available(me: Person) -> list[Data]:
    return [worktree for worktree in all_worktrees(me, work=True) if worktree["availability"] == "available"]


def _is_finished(workspace: Data) -> bool:
    work = workspace.get("work", {})
    return bool(work.get("delivered")) and not work["dirty"] and "operation" not in work


def _how_it_can_go(me: Person, workspace: Data) -> Data:
    inspected = me.call("workspace.inspectCleanup", workspaceId=workspace["id"])
    option = "--delete-branch" if inspected["canCleanup"] else "--dry-run"
    command = shlex.join(["moorage", "cleanup", label(workspace), option])
    return {"canCleanup": inspected["canCleanup"], "command": command}


def _ending_words(workspace: Data, ending: Data) -> str:
    if ending["canCleanup"]:
        return f"{label(workspace)} is delivered, and can go: {ending['command']}"
    return f"{label(workspace)} is delivered, but cannot go yet. To see why: {ending['command']}"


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
    if "resolve it with fetch" in note:
        note = note.replace("resolve it with fetch", "resolve it with --fetch --resolve")
    elif outcome["state"] == "conflict":
        note = re.sub(
            r"Nothing (else )?was changed\.", r"\g<0> --resolve leaves markers for you to resolve.", note
        )
    lines = [_sync_headline(outcome, note), *outcome.get("paths", ()), note, *setup_lines(outcome)]
    return join_present("\n  ", lines)


def _sync_headline(outcome: Data, note: str) -> str:
    if "aborted" in note:
        return ""
    if "The commits are through" in note:
        return "has a conflict."
    verbs = {
        "current": "is up to date with",
        "synced": "synced with",
        "conflict": "conflicts with",
        "delivered": "is delivered to",
    }
    state = outcome["state"]
    if state in verbs:
        return f"{verbs[state]} {outcome['target']}."
    return f"{state}."
