"""`moorage worktrees`, `cleanup`, `restore`, `rescues`, `forget` and `init`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base.database import is_id
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import command_words
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    Yes,
    confirm,
    inert,
    person,
    print_json,
    print_parts,
    print_result,
    print_table,
    say,
)
from mcp_server.cli.worktrees import table
from mcp_server.cli.worktrees.names import NAMING, Fetch, all_worktrees, fitting, named, not_removed
from mcp_server.cli.worktrees.removal import blocker_lines, outcome_of, remove
from mcp_server.cli.worktrees.work import setup_lines

app = typer.Typer()


def _inspected(me: Person, worktrees: list[Data], fetch: bool) -> list[Data]:
    """Each with what workspace.inspectCleanup says of it. One fetch serves them all."""

    def inspect(worktree: Data, fetch: bool = False) -> Data:
        return {**worktree, **me.call("workspace.inspectCleanup", workspaceId=worktree["id"], fetch=fetch)}

    if not worktrees:
        return []
    first = inspect(worktrees[0], fetch)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [first, *pool.map(inspect, worktrees[1:])]


def _cleanup_details(row: Data) -> list[str]:
    facts = [row["id"]]
    if row["availability"] != "available":
        facts.append(row["availability"])
    delivery = row.get("delivery", {})
    if delivery.get("checked") is False:
        facts.append("delivery unknown")
    elif delivery.get("state") == "none":
        facts.append("no commits of its own")
    elif "state" in delivery:
        facts.append(delivery["state"])
    if row["activities"]:
        facts.append(f"{row['activities']} running")
    lines = [", ".join(facts)]
    if note := row.get("work", {}).get("note"):
        lines.append("note: " + " ".join(note["text"].split())[:70])
    causes = dict.fromkeys(command_words.CAUSES[blocker["code"]] for blocker in row.get("blockers", ()))
    if causes:
        lines.append(f"kept by: {', '.join(causes)}")
        lines.append(f"details: moorage cleanup {row['id']} --dry-run")
    return lines


@app.command()
def worktrees(
    show_removed: Annotated[bool, typer.Option("--all", help="Also list removed ones.")] = False,
    fetch: Fetch = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """List the project's worktrees: what has been delivered, what runs there, and what blocks cleanup."""
    with person(root) as me:
        listed = all_worktrees(me, work=True)
        rows = _inspected(me, not_removed(listed), fetch)
    if show_removed:
        rows += [worktree for worktree in listed if worktree["availability"] == "removed"]
    for row in rows:
        row.pop("binding", None)
        row["activities"] = sum(
            blocker["code"] in ("ACTIVITIES_RUNNING", "TRACKING_UNKNOWN")
            for blocker in row.get("blockers", ())
        )
    if as_json:
        print_json({"worktrees": rows})
    elif rows:
        print_parts(table.with_details(rows, _cleanup_details))
    else:
        say("This project has no worktrees.")


@app.command()
def cleanup(
    worktree: Annotated[str | None, typer.Argument(help=NAMING)] = None,
    merged: Annotated[
        bool, typer.Option("--merged", help="Every worktree made by Moorage that is merged or squashed.")
    ] = False,
    preserve: Annotated[bool, typer.Option("--preserve", help="Save what exists only there first.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Destroy what exists only there.")] = False,
    patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A patch that holds its unmerged commits.")
    ] = None,
    release_sessions: Annotated[
        bool, typer.Option("--release-sessions", help="Send its detached sessions to the primary.")
    ] = False,
    delete_branch: Annotated[
        bool, typer.Option("--delete-branch", help="Also its branch, if that is merged or squashed.")
    ] = False,
    teardown: Annotated[
        bool | None,
        typer.Option("--teardown/--no-teardown", help="Default: run the project's, unless you --preserve."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")] = False,
    fetch: Fetch = False,
    yes: Yes = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Remove a worktree, unless that would lose something. Its branch stays."""
    if (worktree is None) != merged or (merged and discard):
        raise MoorageError(
            "INVALID_ARGUMENT",
            "Name one worktree, or pass --merged (without --discard).",
            "See `moorage worktrees`.",
        )
    options: Data = {"preserve": preserve, "discard": discard, "releaseSessions": release_sessions}
    options["patch"] = str(patch.absolute()) if patch else None
    outcomes: list[Data] = []
    with person(root) as me:
        if merged and fetch:
            _fetch_or_say_why_not(me)
        for row in _inspected(me, _to_clean_up(me, worktree), fetch and not merged):
            if merged and row["delivery"]["state"] not in ("merged", "squashed"):
                continue
            if discard and row["blockers"] and not dry_run:
                blockers = "\n".join(blocker_lines(row["blockers"], row))
                confirm(inert(f"{blockers}\nDestroy this for good?"), yes)
            if dry_run:
                outcome = row
            else:
                choice = teardown
                if choice is None and preserve and not yes and not as_json:
                    choice = _ask_about_teardown(row)
                outcome = remove(me, row, {**options, "teardown": choice}, delete_branch=delete_branch)
            outcomes.append(outcome)
            if not as_json:
                say(outcome_of(outcome, options))
    if as_json:
        print_json({"worktrees": outcomes})
    elif not outcomes:
        say("No worktree made by Moorage is merged or squashed.")
    raise typer.Exit(any("error" in outcome for outcome in outcomes))


def _fetch_or_say_why_not(me: Person) -> None:
    """A failure must be told even if no worktree turns out to be merged."""
    try:
        problems = me.call("workspace.catchUp")["notes"]
    except MoorageError as error:
        problems = [error.message]
    for problem in problems:
        typer.echo(inert(f"{problem} Its branches are judged as last fetched."), err=True)


def _ask_about_teardown(row: Data) -> bool | None:
    if "teardown" not in row or not sys.stdin.isatty():
        return None
    question = f"No rescue holds what the teardown destroys. Run `{row['teardown']}` all the same?"
    return typer.confirm(inert(question), err=True)


def _to_clean_up(me: Person, name: str | None) -> list[Data]:
    """The worktree with this name, or with none, all that Moorage made."""
    present = not_removed(all_worktrees(me))
    if name is not None:
        return [named(name, present, "worktree")]
    return [worktree for worktree in present if "creatorSessionId" in worktree]


def _to_restore(me: Person, name: str) -> tuple[str, str | None]:
    """The workspace's id, and the rescue's if the name is that. Another project's rescue must be named by its id."""
    half_restored = {
        operation["arguments"]["workspaceId"]
        for operation in me.every("operation.list", "operations")
        if operation["name"] == "workspace.restore"
    }
    gone = [
        worktree
        for worktree in all_worktrees(me)
        if worktree["availability"] != "available" or worktree["id"] in half_restored
    ]
    if fitting(name, gone):
        return named(name, gone, "removed worktree")["id"], None
    saved = me.every("rescue.list", "rescues")
    elsewhere = fitting(name, saved)
    if elsewhere and not name.startswith("rsc-"):
        choices = ", ".join(f"{rescue['id']} ({rescue['root']})" for rescue in elsewhere[:10])
        raise MoorageError(
            "NOT_FOUND",
            f"No removed worktree of this project is named {name!r}, but these rescues are: {choices}.",
            f"`moorage restore {elsewhere[0]['id']}` brings the newest back.",
        )
    # None of `gone` fits by now, but one may be the nearest name.
    rescue = named(name, [*gone, *saved], "removed worktree or rescue")
    return rescue["workspaceId"], rescue["id"]


@app.command()
def restore(
    worktree: Annotated[
        str, typer.Argument(help="A removed worktree's id, branch or path, or its rescue's id.")
    ],
    path: Annotated[Path | None, typer.Option(help="Where to put it, if not where it was.")] = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Bring back a worktree that was cleaned up."""
    with person(root) as me:
        workspace_id = worktree
        rescue_id = None
        if not is_id("ws", worktree):
            workspace_id, rescue_id = _to_restore(me, worktree)
        destination = str(path.expanduser().absolute()) if path else None
        result = me.call("workspace.restore", workspaceId=workspace_id, rescueId=rescue_id, path=destination)
    lines = [f"Restored {result['workspace']['root']}", *result.get("notes", ()), *setup_lines(result)]
    print_result(result, as_json, "\n  ".join(lines))


@app.command()
def rescues(
    delete: Annotated[str | None, typer.Option(metavar="ID", help="Delete this rescue for good.")] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="ID", help="Keep this rescue from expiring or being pruned.")
    ] = None,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Show those of build output and services' data, ask, and delete them."),
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """List what cleanups have saved, in every project."""
    if sum(map(bool, (keep, delete, prune))) > 1:
        raise MoorageError(
            "INVALID_ARGUMENT", "--keep, --delete and --prune exclude each other.", "Give one of them."
        )
    with person() as me:
        if keep:
            result = me.call("rescue.keep", rescueId=keep)
            print_result(result, as_json, f"{keep} now stays until you delete it.")
        elif delete:
            confirm("It may be the only copy of that work. Delete it?", yes)
            result = me.call("rescue.delete", rescueId=delete)
            print_result(result, as_json, f"Deleted {delete}.")
        elif prune:
            _prune(me, yes=yes, as_json=as_json)
        else:
            _list_rescues(me, as_json=as_json)


def _list_rescues(me: Person, *, as_json: bool) -> None:
    saved = me.every("rescue.list", "rescues")
    notes = me.call("rescue.list", limit=1).get("notes", [])
    if as_json:
        print_json({"rescues": saved, "notes": notes})
        return
    for note in notes:
        say(note)
    _print_rescues(saved, "There are no rescues.")
    if any("expiresAt" in rescue for rescue in saved):
        say("\n`moorage rescues --keep ID` keeps one from expiring.")
    if any(rescue.get("unasked") for rescue in saved):
        say("\n`moorage rescues --prune` deletes those that were saved unasked.")


def _prune(me: Person, *, yes: bool, as_json: bool) -> None:
    unasked = [rescue for rescue in me.every("rescue.list", "rescues") if rescue.get("unasked")]
    if not as_json:
        _print_rescues(unasked, "No rescue of build output or services' data is left to prune.")
    if unasked and not yes and (as_json or not sys.stdin.isatty()):
        raise MoorageError(
            "INVALID_ARGUMENT",
            "Nothing was deleted, since nobody could be shown these rescues and asked.",
            "Run `moorage rescues --prune` at a terminal, or add --yes.",
        )
    if unasked:
        confirm("They may hold the only copy of a file or a database. Delete them?", yes)
    for rescue in unasked:
        me.call("rescue.delete", rescueId=rescue["id"])
        if not as_json:
            say(f"Deleted {rescue['id']}.")
    if as_json:
        print_json({"rescues": unasked})


def _print_rescues(saved: list[Data], if_none: str) -> None:
    from rich.filesize import decimal

    rows = (
        (
            rescue["id"],
            rescue["createdAt"][:19],
            rescue.get("expiresAt", "never")[:10],
            rescue.get("branch"),
            rescue["files"],
            decimal(rescue["bytes"]),
            _saved_unasked_for(rescue),
            rescue["root"],
        )
        for rescue in saved
    )
    print_table(
        ("ID", "SAVED", "EXPIRES", "BRANCH", "FILES", "SIZE", "UNASKED, FOR", "WAS AT"), rows, if_none
    )


def _saved_unasked_for(rescue: Data) -> str:
    if not rescue.get("unasked"):
        return ""
    return ", ".join(rescue.get("folders", ["build output"]))


@app.command()
def forget(worktree: Annotated[str, typer.Argument(help=NAMING)], root: Root = HERE) -> None:
    """Drop the record of a worktree that cannot be reached. No file is touched."""
    with person(root) as me:
        workspace_id = worktree
        if not is_id("ws", worktree):
            workspace_id = named(worktree, all_worktrees(me), "worktree")["id"]
        result = me.call("workspace.forget", workspaceId=workspace_id)
    lines = [f"Forgot {result['workspace']['root']}"]
    lines += [f"  This remains: {path}" for path in result["remains"]]
    say("\n".join(lines))
