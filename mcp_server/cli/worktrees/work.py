"""`moorage new`, `up`, `down`, `note`, `status` and `diff`: beginning work in a worktree, and seeing it."""

from pathlib import Path
from typing import Annotated

import typer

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
from mcp_server.cli.worktrees.names import (
    Name,
    chosen,
    inside,
    label,
)

app = typer.Typer()
ServiceNames = Annotated[list[str] | None, typer.Argument(metavar="[SERVICE]...", help="Default: all.")]


def work_columns(row: Data) -> dict[str, str]:
    """The cells that describe a worktree's work, under their headings."""
    work = row.get("work")
    cells = work and (
        f"{work['target']} +{work['ahead']} -{work['behind']}",
        f"{work['files']} (+{work['added']} -{work['removed']}){', not all committed' * work['dirty']}"
        if work["files"]
        else "",
        ", ".join(each["branch"] for each in work["conflictsWith"]),
        ", ".join(dict.fromkeys(filter(None, (work.get("check"), work.get("landing", {}).get("state"))))),
        " ".join(work.get("note", {}).get("text", "").split())[:40],
    )
    return dict(zip(("TARGET", "FILES", "CONFLICTS", "CHECK", "NOTE"), cells or [""] * 5, strict=True))


def _activity_line(activity: Data) -> str:
    name = activity["name"]
    if activity.get("crashed"):
        return f"{name} has crashed, and left other processes running. See `moorage logs {activity['id']}`."
    if activity["state"] == "running" and activity["readiness"] in ("pending", "failed"):
        return f"{name} is running, and is not ready"
    if activity["state"] == "running" and activity["ports"]:
        return f"{name} is running at http://localhost:{activity['ports'][0]}"
    return f"{name} is {activity['state']}"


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
        rescues_notice = me.call("rescue.usage").get("notice")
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
        landing = work.get("landing", {})
        lines += filter(None, [each.get("why"), landing.get("reason"), landing.get("note")])
        lines += [_activity_line(activity) for activity in running if activity["workspaceId"] == each["id"]]
        if lines:
            say("\n  ".join([f"\n{label(each)}", *lines]))
    if rescues_notice:
        say(f"\n{rescues_notice}")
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
            base = known.ref_named(f"refs/heads/{known.default}") or known.upstream_of(known.default)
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
        lines = [_service_line(each), *each.get("tail", "").splitlines()]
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
    if "note" in pages[0]:
        say(pages[0]["note"])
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


def print_patch(patch: str) -> None:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    for line in ("\n" + patch).split("\n")[:-1] if patch else ():
        typer.secho(inert(line.removesuffix("\r")), fg=colours.get(line[:1]))
