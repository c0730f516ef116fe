"""`moorage ps`, `logs`, `stop`, `settle` and `run`."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.cli.log_reading import log_pages
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    duration,
    inert,
    person,
    print_json,
    say,
    tabulate,
)

app = typer.Typer()


@app.command()
def ps(
    everything: Annotated[bool, typer.Option("--all", "-a", help="Add the last 50 finished ones.")] = False,
    as_json: Json = False,
) -> None:
    """List the activities of all sessions."""
    finished_count = 50 if everything else 0
    with person() as me:
        activities = me.call("activity.usage", finished=finished_count)["activities"]
    columns = {
        "ID": "id",
        "NAME": "name",
        "STATE": _state,
        "WORKSPACE": "root",
        "UP": _uptime,
        "PORTS": _ports,
        "CPU": _cpu,
        "MEMORY": _memory,
    }
    tabulate(activities, "activities", as_json, columns, "Nothing is running.")


def _uptime(activity: Data) -> str:
    if "exit" in activity:
        return ""
    return duration(clock.seconds_since(activity["startedAt"]))


def _ports(activity: Data) -> str:
    return ",".join(map(str, activity["ports"]))


def _cpu(activity: Data) -> str:
    if "cpuPercent" not in activity:
        return ""
    return f"{activity['cpuPercent']:.0f}%"


def _memory(activity: Data) -> str:
    if "memoryBytes" not in activity:
        return ""
    return f"{activity['memoryBytes'] / 1e6:.0f} MB"


def _state(activity: Data) -> str:
    from mcp_server.activities.models import HELD_EXIT_CODE

    state = str(activity["state"])
    if ending := activity.get("exit"):
        detail = ending["reason"]
        if detail == "exit":
            detail = _code_or_signal(ending)
        if detail == HELD_EXIT_CODE and activity["kind"] in ("landing", "task"):
            return "exited (held)"
        if detail in (0, "stopped"):
            return state
        return f"{state} ({detail})"
    if activity.get("crashed"):
        return f"crashed ({_code_or_signal(activity['commandExit'])})"
    readiness = {"ready": ", ready", "pending": ", not ready", "failed": ", probe failed"}
    return state + readiness.get(activity["readiness"], "")


def _code_or_signal(ending: Data) -> object:
    return ending.get("code", ending.get("signal"))


def _folder(root: Path) -> str:
    """As text that a call can carry. A shell's folder may have been removed under it."""
    try:
        return os.fsencode(root.expanduser().absolute()).decode(errors="replace")
    except FileNotFoundError:
        return os.environ.get("PWD", "")


def _resolve(me: Person, word: str, root: Path, *, to_stop: bool = False) -> str:
    """An activity's id, from its id or from its name as it is meant in `root`."""
    nearby = me.call("activity.nearby", name=word, folder=_folder(root), toStop=to_stop)
    (activity,) = nearby["activities"]
    if "exit" in activity:
        for other in nearby["passedOver"]:
            note = f"This worktree's {word} has ended. Another, {other['id']}, is live in {other['cwd']}."
            typer.echo(inert(note), err=True)
    return str(activity["id"])


@app.command()
def logs(
    activity: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="An activity's or agent's id, or a name: this worktree's, else this project's."
        ),
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until it ends.")] = False,
    tail: Annotated[int | None, typer.Option("--tail", "-n", help="Start with only the last lines.")] = None,
    pattern: Annotated[str | None, typer.Option(help="Only the lines that match this regex.")] = None,
    context: Annotated[
        int, typer.Option("--context", "-C", help="With --pattern: lines around each match.")
    ] = 0,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Print an activity's output. Following a hosted agent exits 1 unless it finishes."""
    with person() as me:
        activity_id = _resolve(me, activity, root)
        pages = log_pages(me, activity_id, follow=follow, tail=tail, pattern=pattern, context=context)
        if as_json:
            print_json(_as_one_page(list(pages)))
        else:
            _print_pages(pages)
        if follow:
            ended = me.call("activity.status", activityId=activity_id)["activity"]
            if ended["kind"] == "agent" and ended["state"] != "exited":
                raise typer.Exit(1)


def _print_pages(pages: Iterable[Data]) -> None:
    for page in pages:
        if page["skippedBytes"]:
            typer.echo(f"[{page['skippedBytes']:,} bytes were not kept]", err=True)
        print(inert(page["text"]), end="", flush=True)


def _as_one_page(pages: list[Data]) -> Data:
    return {
        **pages[-1],
        "text": "".join(page["text"] for page in pages),
        "skippedBytes": sum(page["skippedBytes"] for page in pages),
    }


@app.command()
def stop(
    activities: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Ids or names.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every live activity of this project.")] = False,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Every live activity of every project.")
    ] = False,
    grace: Annotated[float, typer.Option(help="Seconds between TERM and KILL.")] = 5,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Stop activities, and wait until their whole trees have gone. Exits 1 if one has not."""
    if bool(activities) == (everything or everywhere):
        raise MoorageError(
            "INVALID_ARGUMENT",
            "Name the activities to stop, or pass --all or --everywhere.",
            "See `moorage ps`.",
        )
    with person() as me:
        if activities:
            ids = [_resolve(me, word, root, to_stop=True) for word in activities]
        else:
            ids = _live_ids(me, root, everywhere=everywhere)
        # All are told first, so that their grace periods run side by side.
        for activity_id in ids:
            me.call("activity.stop", activityId=activity_id, graceSeconds=grace)
        patience = min(300, grace + 70)
        ended = []
        for activity_id in ids:
            ended.append(me.call("activity.wait", activityId=activity_id, waitSeconds=patience)["activity"])
    if as_json:
        print_json({"activities": ended})
    elif ended:
        for activity in ended:
            say(f"{activity['id']}  {activity['name']}  {_state(activity)}  in {activity['cwd']}")
    else:
        say("Nothing is running.")
    if not all(map(_has_gone, ended)):
        raise typer.Exit(1)


def _live_ids(me: Person, root: Path, *, everywhere: bool) -> list[str]:
    """Without the activity that this command itself runs in."""
    if everywhere:
        live = me.call("activity.usage")
    else:
        live = me.call("activity.nearby", folder=_folder(root))
    return [activity["id"] for activity in live["activities"] if activity["id"] != me.caller.activity_id]


def _has_gone(activity: Data) -> bool:
    return "exit" in activity and activity["exit"]["reason"] != "stop-command-failed"


@app.command()
def settle(
    name: Annotated[str, typer.Argument(metavar="ID", help="An activity's, or an interrupted operation's.")],
) -> None:
    """Declare over what Moorage cannot see the end of. No process or file is touched."""
    with person() as me:
        if name.startswith("act-"):
            me.call("activity.settle", activityId=name)
        else:
            me.call("operation.settle", id=name)
    say(f"{name} is settled.")


def _quoted(word: str) -> str:
    """For the shell. An argument that is not UTF-8 cannot travel as text, so its bytes are spelt out."""
    raw = os.fsencode(word)
    if raw.decode(errors="replace") == word:
        return shlex.quote(word)
    escapes = "".join(f"\\x{byte:02x}" for byte in raw)
    return f"$'{escapes}'"


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="A program and its arguments, or one line of shell."),
    ],
    name: Annotated[str | None, typer.Option(help="Its name in `moorage ps`.")] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Stop it after this many seconds, and exit 124.")
    ] = None,
    environment: Annotated[str | None, typer.Option(metavar="NAME", help="One of config.toml's.")] = None,
    collect: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Bring this back from a cluster.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="KEY", help="Run it in the session with this key.")
    ] = None,
    root: Root = HERE,
) -> None:
    """Run a command as an activity in the foreground, and leave none of its processes behind."""
    from mcp_server.cli.foreground import run_in_foreground

    if len(command) == 1:  # It is a line of shell already.
        line = command[0]
    else:
        line = " ".join(map(_quoted, command))
    with person(root, session) as me:
        me.caller.attaches = True
        code = run_in_foreground(
            me,
            command=line,
            name=name,
            timeoutSeconds=timeout,
            cwd=str(root.resolve()),
            environment=environment,
            collect=collect,
        )
    raise typer.Exit(code)
