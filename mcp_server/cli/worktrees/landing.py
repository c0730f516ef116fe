"""`moorage check` and `moorage land`."""

import shlex
import sys
from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import command_words
from mcp_server.cli.log_reading import log_pages
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    inert,
    person,
    print_json,
    say,
)
from mcp_server.cli.worktrees.names import (
    NAMING,
    Name,
    TargetOption,
    all_worktrees,
    branches_here,
    chosen,
    label,
)
from mcp_server.cli.worktrees.removal import outcome_of, remove
from mcp_server.cli.worktrees.trees import target_of

app = typer.Typer()
Fresh = Annotated[
    bool, typer.Option("--fresh", help="Run the check even if this very commit has just passed.")
]


def follow_landing(me: Person, queued: Data, *, shown: bool, is_repeat: bool = True) -> Data:
    """Print a landing's log as it comes, and return how it ended. At a terminal, ask about one that is held.

    `is_repeat`: if it has landed already, that was by an earlier call.
    """
    if shown and is_repeat and queued["landing"]["state"] == "landed":
        say("This commit has landed already, so nothing runs now. Its log was:")
    landing_id = queued["landing"]["id"]
    activity_id = queued["activity"]["id"]
    while True:
        for page in log_pages(me, activity_id, follow=True, tail=None):
            if shown:
                print(inert(page["text"]), end="", flush=True)
        result = me.call("workspace.landing", landingId=landing_id)
        if result["landing"]["state"] == "held" and shown and _has_answered(me, result["landing"]):
            result = me.call("workspace.landing", landingId=landing_id)
        if result["activity"]["id"] == activity_id:
            break
        activity_id = result["activity"]["id"]  # It was approved, and goes on under another worker.
    result = me.call("workspace.landing", landingId=landing_id, waitSeconds=30)
    was_killed = "code" not in result["activity"].get("exit", {})
    if shown and was_killed:  # Then its log does not say how it ended.
        say(f"\n{result['landing'].get('reason') or result['landing']['state'].capitalize()}")
    return result


def _has_answered(me: Person, held: Data) -> bool:
    if me.caller.guard or not sys.stdin.isatty():
        return False
    for request in me.each("approval.list", "approvals"):
        if request["id"] == held["requestId"]:
            say(f"\n{request['summary']}")
            question = "Push it?" if request["arguments"].get("pr") else "Land it?"
            if not typer.confirm(question, err=True):
                say(f"It stays held. `moorage deny {request['id']}` withdraws it.")
                return False
            me.call("approval.answer", requestId=request["id"], approve=True)
            return True
    return False


@app.command()
def check(
    name: Name = None,
    target: TargetOption = None,
    fresh: Fresh = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Run the project's check on a worktree's commits, on top of its target. Nothing lands."""
    with person(root) as me:
        workspace_id = chosen(me, name)["id"]
        queued = me.call(
            "workspace.land",
            workspaceId=workspace_id,
            target=target,
            checkOnly=True,
            fresh=fresh,
            waitSeconds=0,
        )
        result = follow_landing(me, queued, shown=not as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(not result["activity"].get("succeeded"))


@app.command()
def land(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help=f"{NAMING} Default: this one.", autocompletion=branches_here
        ),
    ] = None,
    target: TargetOption = None,
    strategy: Annotated[str | None, typer.Option(help="rebase, squash or merge.")] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="For a squash or a merge.")] = None,
    push: Annotated[bool, typer.Option("--push", help="Then push the target.")] = False,
    pull_request: Annotated[
        bool, typer.Option("--pr", help="Instead check, push the branch and open or update its pull request.")
    ] = False,
    stack: Annotated[
        bool, typer.Option("--stack", help="Land its parents first, all on the lowest one's target.")
    ] = False,
    clean_up: Annotated[
        bool, typer.Option("--cleanup", help="Then stop its services and remove the worktree.")
    ] = False,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="Land untested, in a project that has tests and no check.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Accept its concerns, such as a removed test, unseen.")
    ] = False,
    fresh: Fresh = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Land worktrees' commits on their target, if the project's check passes there. Exits 1 unless all did."""
    if push and pull_request:
        raise MoorageError("INVALID_ARGUMENT", "--push and --pr exclude each other.", "Give one of them.")
    with person(root) as me:
        picked = [chosen(me, name) for name in names or ()]
        if not picked:
            picked.append(chosen(me, None))
        options = {
            "target": target,
            "strategy": strategy,
            "message": message,
            "push": push,
            "pr": pull_request,
            "unchecked": unchecked,
            "stack": stack,
            "yes": yes,
            "fresh": fresh,
        }
        results_by_id: dict[str, Data] = {}
        is_only_one = len(picked) == 1
        for wave in _parents_first(me, picked, target):
            for workspace in wave:
                results_by_id[workspace["id"]] = _queue(me, workspace, options, only_one=is_only_one)
            for workspace in wave:
                result = results_by_id[workspace["id"]]
                lines = _see_to_its_end(me, workspace, result, shown=not as_json)
                if result["ok"] and pull_request:
                    result["url"] = result["landing"]["pullRequest"]["url"]
                if result["ok"] and clean_up:
                    lines.append(_clean_up(me, workspace, result))
                    lines += _clean_up_parents(me, result)
                if lines and not as_json:
                    say("\n".join(lines))
    unfinished = [label(workspace) for workspace in picked if not results_by_id[workspace["id"]]["ok"]]
    if as_json:
        print_json({"landings": [results_by_id[workspace["id"]] for workspace in picked]})
    elif unfinished and len(picked) > 1:
        say(f"Not all went well. See above for: {', '.join(unfinished)}.")
    raise typer.Exit(bool(unfinished))


def _parents_first(me: Person, picked: list[Data], target: str | None) -> list[list[Data]]:
    """Groups that can be queued together. A child waits for its parent, whose target it then takes."""
    by_id = {workspace["id"]: workspace for workspace in picked}  # One may have been named twice.
    waiting = list(by_id.values())
    if target or len(waiting) == 1:
        return [waiting]
    listed = all_worktrees(me, work=True)
    parent_of = {workspace["id"]: target_of(workspace) for workspace in listed if target_of(workspace)}
    waves = []
    while waiting:
        branches = {workspace.get("branch", "") for workspace in waiting}
        ready = [workspace for workspace in waiting if parent_of.get(workspace["id"]) not in branches]
        wave = ready or waiting  # None is ready if their targets form a ring.
        waves.append(wave)
        waiting = [workspace for workspace in waiting if workspace not in wave]
    return waves


def _see_to_its_end(me: Person, workspace: Data, result: Data, *, shown: bool) -> list[str]:
    """Complete `result` with how the landing ended. Returns what is left to say."""
    if "error" in result:
        result["ok"] = False
        error = result["error"]
        return [f"{label(workspace)}: {error['message']} {command_words.recovery_of(error, workspace['id'])}"]
    for parent in result.get("parents", ()):
        of_parent = me.call("workspace.landing", landingId=parent["id"])
        if follow_landing(me, of_parent, shown=shown, is_repeat=False)["landing"]["state"] == "held":
            result |= me.call("workspace.landing", landingId=result["landing"]["id"])
            result["ok"] = False
            return [f"{label(workspace)} waits for {parent['branch']}, and goes on after it."]
    result |= follow_landing(me, result, shown=shown)
    result["ok"] = bool(result["activity"].get("succeeded"))
    return []


def _queue(me: Person, workspace: Data, options: Data, *, only_one: bool) -> Data:
    """Among several landings a refusal is returned, under "error", so that the others go on."""
    try:
        return me.call("workspace.land", workspaceId=workspace["id"], waitSeconds=0, **options)
    except MoorageError as error:
        if only_one:
            raise
        return {"error": error.to_wire()["error"]}


def _clean_up_parents(me: Person, result: Data) -> list[str]:
    branches = {parent["branch"] for parent in result.get("parents", ())}
    if not branches:
        return []
    lines = []
    for parent in all_worktrees(me):
        if parent.get("branch") in branches:
            of_parent = dict(result)
            lines.append(_clean_up(me, parent, of_parent))
            result["ok"] = result["ok"] and of_parent["ok"]
    return lines


def _clean_up(me: Person, workspace: Data, result: Data) -> str:
    stopped = me.call("activity.down", workspaceId=workspace["id"], waitSeconds=120)["services"]
    inspected = {**workspace, **me.call("workspace.inspectCleanup", workspaceId=workspace["id"])}
    result["cleanup"] = remove(me, inspected, {"releaseSessions": True})
    result["ok"] = result["cleanup"]["removed"]
    outcome = outcome_of(result["cleanup"], {"preserve": False})
    if result["ok"]:
        return outcome
    if stopped:
        outcome += f"\nIts services were stopped: {', '.join(service['name'] for service in stopped)}."
    command = shlex.join(["moorage", "cleanup", label(workspace)])
    done = "Its pull request is open" if "url" in result else "It has landed"
    return f"{outcome}\n{done}. To finish, run `{command}`, with such options."
