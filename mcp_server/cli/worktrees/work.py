"""`moorage new`, `up`, `down`, `note` and `diff`: beginning work in a worktree, and seeing it."""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    Yes,
    call_once,
    confirm,
    inert,
    local_time,
    person,
    print_json,
    print_result,
    say,
)
from mcp_server.cli.worktrees.names import (
    Name,
    all_worktrees,
    chosen,
    inside,
)

app = typer.Typer()
ServiceNames = Annotated[list[str] | None, typer.Argument(metavar="[SERVICE]...", help="Default: all.")]


def setup_lines(result: Data) -> list[str]:
    """A line on the set-up that this call has started, if it has."""
    if "setupActivityId" not in result:
        return []
    return [f"Set-up is running: moorage logs -f {result['setupActivityId']}"]


def failed_setup_lines(workspace: Data) -> list[str]:
    failed = workspace.get("failedSetup")
    if not failed:
        return []
    again = f"cd {shlex.quote(workspace['root'])} && moorage run {shlex.quote(failed['command'])}"
    return [
        f"The set-up {failed['how']}. See `moorage logs {failed['activityId']}`.",
        f"Mend the cause, then run it again: {again}",
    ]


def _await_setup(me: Person, result: Data) -> Data:
    """Nothing if it has passed. Otherwise `failedSetup`, with the end of its log."""
    activity_id = result.get("setupActivityId") or result["workspace"]["failedSetup"]["activityId"]
    waited: Data = {"timedOut": True}
    while waited.get("timedOut"):
        waited = me.call("activity.wait", activityId=activity_id, until="command", tailLines=20)
    for workspace in me.every("workspace.list", "workspaces"):
        if workspace["id"] == result["workspace"]["id"] and "failedSetup" in workspace:
            return {"failedSetup": {**workspace["failedSetup"], "tail": waited.get("tail", "")}}
    return {}


def _say_setup_failed(result: Data) -> None:
    how, way_out = failed_setup_lines({**result["workspace"], "failedSetup": result["failedSetup"]})
    tail = [f"  {line}" for line in result["failedSetup"]["tail"].splitlines()]
    typer.echo(inert("\n".join([how, *tail, f"The worktree is kept. {way_out}"])), err=True)


def _service_line(service: Data) -> str:
    if "problem" in service:
        return f"{service['name']} {service['problem']}"
    if service.get("ranEarlier"):
        return f"{service['name']} ran earlier, and was not run again. `moorage up {service['name']}` runs it"
    if service.get("finished"):
        return f"{service['name']} has finished"
    if "url" in service:
        return f"{service['name']} is up at {service['url']}"
    return f"{service['name']} is up"


@app.command()
def new(
    branch: str,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Run this there, once it is set up.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Default: the default branch.")] = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="Update remotes first.")] = False,
    with_services: Annotated[bool, typer.Option("--up", help="Also start its services.")] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Don't wait for its set-up.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Make a worktree, print its path, and wait for its set-up. Exits 1 if that fails."""
    if command:
        _require_plain_command(command, has_other_ending=no_wait or as_json)
        _new_with_command(root, branch, base, command, fetch=fetch, with_services=with_services)
    with person(root) as me:
        if fetch:  # First, since the branch itself may be new on a remote.
            _fetch(me, base)
        result = _create(me, root, branch, base)
        workspace = result["workspace"]
        if not as_json:
            # Only the path goes to stdout, so that a script can use it.
            print(workspace["root"], flush=True)
            _say_aside(*result.get("notes", ()), *setup_lines(result))
        if "setupActivityId" in result and not no_wait:
            result |= _await_setup(me, result)
        has_failed = "failedSetup" in result
        if has_failed and not as_json:
            _say_setup_failed(result)
        if with_services and not has_failed:
            result |= _bring_up(me, {"workspaceId": workspace["id"]}, shown=not as_json, to_stderr=True)
    if as_json:
        print_json(result)
    raise typer.Exit(has_failed or any("problem" in service for service in result.get("services", ())))


def _say_aside(*lines: str) -> None:
    for line in lines:
        typer.echo(inert(line), err=True)


def _create(me: Person, root: Path, branch: str, base: str | None) -> Data:
    from mcp_server.vcs import checkouts

    checkout = checkouts.locate(root)
    is_pull_request = re.fullmatch("#[0-9]+", branch)  # That has a base of its own.
    if base is None and checkout.git_dir and not is_pull_request:
        base = _default_base(checkout.root, branch)
    return me.call("workspace.createWorktree", branch=branch, baseRef=base)


def _require_plain_command(command: list[str], *, has_other_ending: bool) -> None:
    if sys.argv[-len(command) - 1 :] != ["--", *command]:  # Or `moorage new fix login` would run `login`.
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{command[0]!r} follows the branch's name, with no -- before it. Nothing was made.",
            "A branch's name is one word. To run a command there: moorage new BRANCH -- COMMAND",
        )
    if has_other_ending:
        raise MoorageError(
            "INVALID_ARGUMENT",
            "A command waits for the set-up and has the output to itself, so it excludes --no-wait and --json.",
            "Leave that option out.",
        )


def _new_with_command(
    root: Path, branch: str, base: str | None, command: list[str], *, fetch: bool, with_services: bool
) -> NoReturn:
    """All that Moorage says goes to stderr, since stdout is the command's."""
    from mcp_server.cli.worktrees import entering
    from mcp_server.host.records import workspaces
    from mcp_server.vcs import checkouts
    from mcp_server.workspaces import strangers

    entering.require_program(checkouts.locate(root), command[0])
    with person(root) as me:
        if fetch:
            _fetch(me, base)
        result = _existing(me, branch, base) or _create(me, root, branch, base)
        workspace = workspaces.get(me.host.db, result["workspace"]["id"])
        _say_aside(str(workspace.root), *result.get("notes", ()), *setup_lines(result))
        again = entering.again(result["workspace"].get("branch", branch), command)
        stranger = strangers.in_workspace(me.host.db, workspace)
        if stranger:
            raise MoorageError(
                "PERMISSION_DENIED",
                f"{command[0]} was not run, since it may act on the stranger's files there. The worktree is kept.",
                f"Read its code, allow it with `moorage agree {stranger.number}`, and then: {again}",
            )
        if "setupActivityId" in result or "failedSetup" in result["workspace"]:
            result |= _await_setup(me, result)
        has_failed = "failedSetup" in result
        if has_failed:
            _say_setup_failed(result)
        elif with_services:
            brought_up = _bring_up(me, {"workspaceId": workspace.id}, shown=True, to_stderr=True)
            has_failed = any("problem" in service for service in brought_up["services"])
        if has_failed:
            _say_aside(f"{command[0]} was not run. Once that is mended: {again}")
            raise typer.Exit(1)
        variables = entering.variables_of(me.host, workspace)
    entering.become(command, workspace.root, variables)


def _existing(me: Person, branch: str, base: str | None) -> Data | None:
    """The branch's worktree, in the shape of `workspace.createWorktree`'s result. A base asks for a new one."""
    from mcp_server.activities import registry, verdicts
    from mcp_server.activities import store as activity_store
    from mcp_server.host.records import workspaces

    if base is not None:
        return None
    for worktree in all_worktrees(me):
        if worktree.get("branch") != branch or worktree["availability"] != "available":
            continue
        result: Data = {"workspace": worktree, "notes": [f"{branch} has this worktree already."]}
        project_id = workspaces.get(me.host.db, worktree["id"]).project_id
        setup = activity_store.latest_setup(me.host.db, project_id, worktree["id"])
        if setup and not verdicts.is_due(registry.observe(me.host, setup)):
            result["setupActivityId"] = setup.id
        return result
    return None


def _fetch(me: Person, base: str | None) -> None:
    for note in me.call("workspace.catchUp", target=base)["notes"]:
        typer.echo(inert(note), err=True)


def _default_base(root: Path, branch: str) -> str | None:
    """The default branch, for a branch that does not exist yet."""
    from mcp_server.vcs import refs

    branches = refs.branches(root)
    exists = any(refs.local_name(ref) == branch for ref in branches.tips)
    if exists or not branches.default:
        return None
    return branches.ref_named(f"refs/heads/{branches.default}") or branches.upstream_of(branches.default)


def _bring_up(me: Person, arguments: Data, *, shown: bool, to_stderr: bool = False) -> Data:
    result = me.call("activity.up", **arguments, waitSeconds=120)
    if shown:
        for service in result["services"]:
            lines = [_service_line(service), *service.get("tail", "").splitlines()]
            if service.get("predatesSync"):
                lines.append(
                    f"It was started before the last sync. `moorage up --restart {service['name']}` starts it anew."
                )
            typer.echo(inert("\n  ".join(lines)), err=to_stderr)
    return result


@app.command()
def up(
    services: ServiceNames = None,
    restart: Annotated[bool, typer.Option("--restart", help="Stop them first.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Start this worktree's services, and wait until they are ready. Exits 1 if one is not."""
    with person(root) as me:
        result = _bring_up(me, {"services": services, "restart": restart}, shown=not as_json)
        if not as_json:
            status = me.call("session.status")
            for line in failed_setup_lines({**status, "root": status["binding"]["root"]}):
                typer.echo(inert(line), err=True)
    if as_json:
        print_json(result)
    raise typer.Exit(any("problem" in service for service in result["services"]))


@app.command()
def down(
    services: ServiceNames = None,
    reset: Annotated[bool, typer.Option("--reset", help="Also delete their `data`, for good.")] = False,
    yes: Yes = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Stop this worktree's services."""
    if reset:
        confirm("No checkpoint holds the services' data. Delete it for good?", yes)
    result = call_once("activity.down", root, services=services, reset=reset, waitSeconds=120)
    lines = [f"{service['name']} is {service['activity']['state']}" for service in result["services"]]
    if not lines:
        lines.append("No service is running here.")
    lines += [f"Deleted {path}" for path in result.get("deleted", ())]
    lines += [f"Not deleted: {what}" for what in result.get("kept", ())]
    if reset and not result.get("deleted"):
        lines.append("No data was deleted. Only what a service declares as its `data` is.")
    print_result(result, as_json, *lines)


@app.command()
def note(
    text: Annotated[str | None, typer.Argument(help="'' clears it. With none, the note is shown.")] = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Show or write this worktree's note, which the next session there is told."""
    if text is None:
        result = call_once("session.status", root)
    else:
        result = call_once("workspace.note", root, text=text)
    current_note = result.get("note")
    if as_json:
        print_json({"note": current_note})
    elif current_note:
        say(f"{current_note['text']}\n({current_note['author']}, {local_time(current_note['at'])})")
    else:
        say("There is no note.")


@app.command()
def diff(
    name: Name = None,
    against: Annotated[str, typer.Option(help="target, head, or a checkpoint's id.")] = "target",
    path: Annotated[
        list[Path] | None, typer.Option(help="Only this file or folder. May be repeated.")
    ] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Show a worktree's work: its commits, and its uncommitted and untracked files."""
    with person(root) as me:
        workspace = chosen(me, name)
        arguments: Data = {
            "workspaceId": workspace["id"],
            "against": against,
            "patch": not stat,
            "paths": [inside(workspace, typed_path) for typed_path in path or ()],
        }
        result = _whole_diff(me, arguments)
    if as_json:
        print_json(result)
        return
    if "note" in result:
        say(result["note"])
    for commit in result["commits"]:
        say(f"{commit['id'][:10]} {commit['subject']}")
    for file in result["files"]:
        say(_file_line(file))
    print_patch(result.get("patch", ""))
    if not result["files"]:
        compared_with = result.get("target") if against == "target" else against
        say(f"No file differs from {compared_with}.")


def _whole_diff(me: Person, arguments: Data) -> Data:
    """The first page, with the files and the patch of all pages."""
    pages = [me.call("workspace.diff", **arguments)]
    while cursor := pages[-1].pop("nextCursor", None):
        pages.append(me.call("workspace.diff", **arguments, cursor=cursor))
    whole = {**pages[0], "files": []}
    for page in pages:
        whole["files"] += page["files"]
    if arguments["patch"]:
        whole["patch"] = "".join(page.get("patch", "") for page in pages)
    return whole


def _file_line(file: Data) -> str:
    path = file["path"]
    if "oldPath" in file:
        path = f"{file['oldPath']} -> {path}"
    if file.get("binary"):
        size = "binary"
    else:
        size = f"+{file['added']} -{file['removed']}"
    return f"{file['status']:<9}{path}  {size}"


def print_patch(patch: str) -> None:
    if not patch:
        return
    colours = {"+": "green", "-": "red", "@": "cyan"}
    # Not `splitlines`, which also splits at characters that end no line in a patch.
    lines = patch.split("\n")[:-1]
    for line in ("", *lines):
        typer.secho(inert(line.removesuffix("\r")), fg=colours.get(line[:1]))
