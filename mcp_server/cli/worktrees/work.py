"""The commands of a day's work: `status`, `new`, `up`, `down`, `note`, `diff`, `sync`, `check` and `land`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.base.plain_words import for_a_person
from mcp_server.cli.activities import log_pages
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    call_once,
    inert,
    local_time,
    person,
    print_json,
    print_result,
    print_table,
    say,
)
from mcp_server.cli.worktree_names import (
    NAMING,
    Name,
    all_worktrees,
    branches_here,
    chosen,
    inside,
    label,
)

app = typer.Typer()
TargetOption = Annotated[
    str | None, typer.Option(metavar="BRANCH", help="Default: the branch that it was cut from.")
]
ServiceNames = Annotated[list[str] | None, typer.Argument(metavar="[SERVICE]...", help="Default: all.")]


def work_columns(row: Data) -> dict[str, str]:
    """The cells that describe a worktree's work, under their headings."""
    work = row.get("work")
    cells = work and (
        f"{work['target']} +{work['ahead']} -{work['behind']}",
        f"{work['files']} (+{work['added']} -{work['removed']}){' uncommitted' * work['dirty']}"
        if work["files"]
        else "",
        ", ".join(each["branch"] for each in work["conflictsWith"]),
        ", ".join(dict.fromkeys(filter(None, (work.get("check"), work.get("landing", {}).get("state"))))),
        " ".join(work.get("note", {}).get("text", "").split())[:40],
    )
    return dict(zip(("TARGET", "FILES", "CONFLICTS", "CHECK", "NOTE"), cells or [""] * 5, strict=True))


@app.command()
def status(root: Root = HERE, as_json: Json = False) -> None:
    """The whole project on one screen: each worktree's work, what runs, and what waits for you."""
    with person(root) as me:
        session = me.call("session.status")
        listed = [
            each
            for each in me.every("workspace.list", "workspaces", work=True, limit=1000)
            if each["availability"] != "removed"
        ]
        running = (
            me.call("activity.nearby", folder=listed[0]["root"])["activities"]
            if listed[0]["availability"] == "available"
            else []
        )
        waiting = [
            each
            for each in me.call("inbox.list")["items"]
            if each.get("projectId") in (None, session["projectId"])
        ]
    if as_json:
        return print_json(
            {
                "workspaces": listed,
                "activities": running,
                "waiting": waiting,
                "unprotected": session.get("unprotected"),
            }
        )
    rows = (
        [
            f"{label(each)} {each.get('work', each).get('operation', '')}".strip(),
            *list(work_columns(each).values())[:-1],
            each["root"],
        ]
        for each in listed
    )
    print_table(("BRANCH", *list(work_columns({}))[:-1], "PATH"), rows, "")
    for each in listed:
        work = each.get("work", {})
        note = work.get("note") or (
            session.get("note") if each["id"] == session["binding"]["workspaceId"] else None
        )
        lines = [f"note by {note['author']}: {' '.join(note['text'].split())}"] if note else []
        lines += [
            f"conflicts with {other['branch']} in {', '.join(other['paths'])}"
            + (f" and {other['morePaths']} more" if "morePaths" in other else "")
            for other in work.get("conflictsWith", ())
        ]
        lines += filter(None, [each.get("why"), work.get("landing", {}).get("reason")])
        lines += [
            f"{activity['name']} is {activity['state']}"
            + "".join(f" at http://localhost:{port}" for port in activity["ports"][:1])
            for activity in running
            if activity["workspaceId"] == each["id"]
        ]
        if lines:
            say("\n  ".join([f"\n{label(each)}", *lines]))
    for item in waiting:
        say(f"\nWaits for you: {item['summary']}\n  Run `{item['command']}`.")
    return say(f"\nNot protected: {session['unprotected']}") if "unprotected" in session else None


@app.command()
def new(
    branch: str,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Default: the default branch.")] = None,
    with_services: Annotated[bool, typer.Option("--up", help="Also start its services.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Make a worktree, and print its path."""
    from mcp_server.vcs import checkouts, refs

    folder = checkouts.locate(root)
    if base is None and folder.git_dir:
        known = refs.branches(folder.root)
        exists = any(refs.local_name(ref) == branch for ref in known.tips)
        if known.default and not exists:
            base = (
                known.default
                if f"refs/heads/{known.default}" in known.tips
                else known.upstream_of(known.default)
            )
    with person(root) as me:
        made = me.call("workspace.createWorktree", branch=branch, baseRef=base)
        if not as_json:
            print(made["workspace"]["root"], flush=True)
            setup = (
                [f"Set-up is running: moorage logs -f {made['setupActivityId']}"]
                if "setupActivityId" in made
                else []
            )
            for line in (*made.get("notes", ()), *setup):
                typer.echo(inert(line), err=True)
        if with_services:
            made |= _bring_up(me, {"workspaceId": made["workspace"]["id"]}, shown=not as_json, aside=True)
    if as_json:
        print_json(made)
    raise typer.Exit(any("problem" in each for each in made.get("services", ())))


def _bring_up(me: Person, asked: Data, *, shown: bool, aside: bool = False) -> Data:
    result = me.call("activity.up", **asked, waitSeconds=120)
    for each in result["services"] if shown else ():
        lines = [
            f"{each['name']} "
            f"{each.get('problem', 'is up')}{' at ' + each['url'] if 'url' in each and 'problem' not in each else ''}",
            *each.get("tail", "").splitlines(),
        ]
        typer.echo(inert("\n  ".join(lines)), err=aside)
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
    if as_json:
        print_json(result)
    raise typer.Exit(any("problem" in each for each in result["services"]))


@app.command()
def down(services: ServiceNames = None, root: Root = HERE, as_json: Json = False) -> None:
    """Stop this worktree's services."""
    result = call_once("activity.down", root, services=services, waitSeconds=120)
    lines = [f"{each['name']} is {each['activity']['state']}" for each in result["services"]]
    print_result(result, as_json, *lines or ["No service is running here."])


@app.command()
def note(
    text: Annotated[str | None, typer.Argument(help="'' clears it. With none, the note is shown.")] = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Show or write this worktree's note, which the next session there is told."""
    found = (
        call_once("session.status", root) if text is None else call_once("workspace.note", root, text=text)
    ).get("note")
    print_result(
        {"note": found},
        as_json,
        f"{found['text']}\n({found['author']}, {local_time(found['at'])})" if found else "There is no note.",
    )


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
        asked: Data = {
            "workspaceId": workspace["id"],
            "against": against,
            "patch": not stat,
            "paths": [inside(workspace, each) for each in path or ()],
        }
        pages = [me.call("workspace.diff", **asked)]
        while cursor := pages[-1].pop("nextCursor", None):
            pages.append(me.call("workspace.diff", **asked, cursor=cursor))
    files, patch = (
        [file for page in pages for file in page["files"]],
        "".join(page.get("patch", "") for page in pages),
    )
    if as_json:
        return print_json({**pages[0], "files": files, **({} if stat else {"patch": patch})})
    for commit in pages[0]["commits"]:
        say(f"{commit['id'][:10]} {commit['subject']}")
    for file in files:
        say(
            f"{file['status']:<9}{file['oldPath'] + ' -> ' if 'oldPath' in file else ''}{file['path']}  "
            + ("binary" if file.get("binary") else f"+{file['added']} -{file['removed']}")
        )
    print_patch(patch)
    return (
        None
        if files
        else say(f"No file differs from {pages[0].get('target') if against == 'target' else against}.")
    )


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
    outcomes: list[Data] = []
    with person(root) as me:
        for workspace in (
            [each for each in all_worktrees(me) if each["availability"] == "available"]
            if everything
            else [chosen(me, name)]
        ):
            asked: Data = {
                "target": target,
                "strategy": strategy,
                "fetch": fetch and all(each["state"] in ("skipped", "refused") for each in outcomes),
                "resolve": resolve,
                "abort": abort,
            }
            outcome = (
                _sync_one(me, workspace, asked)
                if everything
                else me.call("workspace.sync", workspaceId=workspace["id"], **asked)
            )
            outcomes.append({"workspaceId": workspace["id"], **outcome})
            if not as_json:
                say(f"{label(workspace)}: {_sync_words(outcome)}")
    if as_json:
        print_json({"worktrees": outcomes} if everything else outcomes[0])
    raise typer.Exit(any(each["state"] in ("conflict", "refused") for each in outcomes))


def _sync_one(me: Person, workspace: Data, asked: Data) -> Data:
    from mcp_server.workspaces.loss.still_in_use import others_working_in

    if others_working_in(me.host, workspace["id"], me.caller.session_id):
        return {"state": "skipped", "note": "A session is working there."}
    try:
        return me.call("workspace.sync", workspaceId=workspace["id"], **asked)
    except MoorageError as error:
        return {"state": "refused", "note": for_a_person(error.message)}


def _sync_words(outcome: Data) -> str:
    words = {"current": "is up to date with", "synced": "synced with", "conflict": "conflicts with"}
    first = (
        f"{words[outcome['state']]} {outcome['target']}."
        if outcome["state"] in words
        else f"{outcome['state']}."
    )
    note = (
        outcome.get("note", "")
        .replace('strategy "merge"', "--strategy merge")
        .replace("abort the sync", "use --abort")
    )
    if note.startswith("Nothing was changed"):
        note += " --resolve leaves markers for you to resolve."
    setup = (
        f"Set-up is running: moorage logs -f {outcome['setupActivityId']}"
        if "setupActivityId" in outcome
        else ""
    )
    return "\n  ".join(
        filter(None, ["" if "aborted" in note else first, *outcome.get("paths", ()), note, setup])
    )


def follow_landing(me: Person, queued: Data, *, shown: bool) -> Data:
    """Print a landing's log as it comes, and return how it ended."""
    for page in log_pages(me, queued["activity"]["id"], follow=True, tail=None):
        if shown:
            print(inert(page["text"]), end="", flush=True)
    return me.call("workspace.landing", landingId=queued["landing"]["id"], waitSeconds=30)


@app.command()
def check(name: Name = None, target: TargetOption = None, root: Root = HERE, as_json: Json = False) -> None:
    """Run the project's check on a worktree's commits, on top of its target. Nothing lands."""
    with person(root) as me:
        queued = me.call(
            "workspace.land", workspaceId=chosen(me, name)["id"], target=target, checkOnly=True, waitSeconds=0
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
        bool, typer.Option("--pr", help="Instead check, push the branch and open a pull request.")
    ] = False,
    clean_up: Annotated[
        bool, typer.Option("--cleanup", help="Then stop its services and remove the worktree.")
    ] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Land worktrees' commits on their target, if the project's check passes there. Exits 1 unless all did."""
    if push and pull_request:
        raise MoorageError("INVALID_ARGUMENT", "--push and --pr exclude each other.", "Give one of them.")
    with person(root) as me:
        picked = [chosen(me, name) for name in names or [""]]
        asked = {"target": target, "strategy": strategy, "message": message, "push": push, "waitSeconds": 0}
        results = [_queue(me, each, asked, pull_request, only_one=len(picked) == 1) for each in picked]
        for workspace, result in zip(picked, results, strict=True):
            if "landing" in result:
                result |= follow_landing(me, result, shown=not as_json)
            result["ok"] = "error" not in result and (
                "landing" not in result or bool(result["activity"].get("succeeded"))
            )
            lines = (
                [f"{label(workspace)}: {for_a_person(result['error']['message'])}"]
                if "error" in result
                else []
            )
            if result["ok"] and pull_request:
                result |= me.call("workspace.openPullRequest", workspaceId=workspace["id"], target=target)
                lines.append(result["url"])
            if result["ok"] and clean_up:
                lines.append(_clean_up(me, workspace, result))
            if lines and not as_json:
                say("\n".join(lines))
    if as_json:
        print_json({"landings": results})
    raise typer.Exit(not all(each["ok"] for each in results))


def _queue(me: Person, workspace: Data, asked: Data, pull_request: bool, *, only_one: bool) -> Data:
    try:
        return me.call("workspace.land", workspaceId=workspace["id"], checkOnly=pull_request, **asked)
    except MoorageError as error:
        if pull_request and error.details.get("noCheck"):
            return {}
        if only_one:
            raise
        return {"error": error.to_wire()["error"]}


def _clean_up(me: Person, workspace: Data, result: Data) -> str:
    from mcp_server.cli.workspaces import outcome_of, remove

    me.call("activity.down", workspaceId=workspace["id"], waitSeconds=120)
    inspected = {**workspace, **me.call("workspace.inspectCleanup", workspaceId=workspace["id"])}
    result["cleanup"] = remove(me, inspected, {"releaseSessions": True})
    result["ok"] = result["cleanup"]["removed"]
    return outcome_of(result["cleanup"], {"preserve": False})


@app.command()
def path(name: Name = None, root: Root = HERE) -> None:
    """Print a worktree's folder. `moorage cd` uses it: see `moorage shell-init`."""
    with person(root) as me:
        print(chosen(me, name)["root"])


@app.command("cd", hidden=True)
def change_directory(name: Name = None) -> None:
    raise MoorageError(
        "INVALID_STATE",
        "Only your shell can change its own folder.",
        'Add eval "$(moorage shell-init bash)" to its start-up file, with zsh or fish for bash if need be.',
    )


_SH_FUNCTION = """moorage() {
    if [ "${1-}" = cd ]; then
        shift
        local folder
        folder="$(command moorage path "$@")" && cd -- "$folder"
    else
        command moorage "$@"
    fi
}"""
_FISH_FUNCTION = """function moorage
    if test "$argv[1]" = cd
        set -l folder (command moorage path $argv[2..]); and cd $folder
    else
        command moorage $argv
    end
end"""


@app.command("shell-init")
def shell_init(shell: Literal["bash", "zsh", "fish"]) -> None:
    """Print completion and `moorage cd NAME` for your shell: eval "$(moorage shell-init bash)"."""
    from typer._completion_shared import get_completion_script

    print(_FISH_FUNCTION if shell == "fish" else _SH_FUNCTION)
    print("(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }" if shell == "zsh" else "")
    print(get_completion_script(prog_name="moorage", complete_var="_MOORAGE_COMPLETE", shell=shell))


def print_patch(patch: str) -> None:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    for line in ("\n" + patch).split("\n")[:-1] if patch else ():
        typer.secho(inert(line.removesuffix("\r")), fg=colours.get(line[:1]))
