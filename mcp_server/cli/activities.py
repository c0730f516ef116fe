"""`moorage ps`, `history`, `logs`, `stop` and `run`."""

import io
import os
import shlex
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    inert,
    local_time,
    person,
    print_json,
    print_table,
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
    with person() as me:
        activities = me.call("activity.usage", finished=50 if everything else 0)["activities"]
    if as_json:
        return print_json({"activities": activities})
    rows = (
        (
            each["id"],
            each["name"],
            _state(each),
            each["root"],
            "" if "exit" in each else _duration(clock.seconds_since(each["startedAt"])),
            ",".join(map(str, each["ports"])),
            f"{each['cpuPercent']:.0f}%" if "cpuPercent" in each else "",
            f"{each['memoryBytes'] / 1e6:.0f} MB" if "memoryBytes" in each else "",
        )
        for each in activities
    )
    return print_table(
        ("ID", "NAME", "STATE", "WORKSPACE", "UP", "PORTS", "CPU", "MEMORY"), rows, "Nothing is running."
    )


@app.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only the runs of this name.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="A date, a time, or an age such as 3d.")
    ] = None,
    grep: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Count each log's matching lines.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=999, help="How many of the newest runs.")
    ] = 50,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """List this project's runs with their commits, and mark where a name went from passing to failing."""
    with person(root) as me:
        asked = {"scope": "project", "compact": True, "name": name, "since": since, "pattern": grep}
        runs = list(islice(me.each("activity.list", "activities", **asked, limit=limit + 1), limit + 1))
    _mark_changes(runs)
    columns = {
        "ID": "id",
        "STARTED": lambda run: local_time(run["startedAt"]),
        "NAME": "name",
        "RESULT": _result,
        "TOOK": lambda run: _duration(run["durationSeconds"]) if "durationSeconds" in run else "",
        "COMMIT": lambda run: _source(run.get("source")),
        "": lambda run: f"<- {run['change']}" if "change" in run else "",
        **({"MATCHES": lambda run: _matches(run["matches"])} if grep else {}),
    }
    tabulate(
        runs[:limit],
        "activities",
        as_json,
        columns,
        "No such run. `moorage run --name NAME -- COMMAND` records one.",
    )
    if len(runs) > limit and not as_json:
        say(f"These are the newest {limit}. --limit shows more.")


def _result(run: Data) -> str:
    if "outcome" in run:
        return str(run["outcome"]).replace("-", " ")
    if run.get("succeeded"):
        return "passed"
    return str(run["state"])


def _mark_changes(runs: list[Data]) -> None:
    """`runs` are newest first. One that was stopped, or still runs, says nothing about its commit."""
    passed_before: dict[tuple[str, str | None], bool] = {}
    for run in reversed(runs):
        if _result(run) not in ("passed", "failed", "timed out"):
            continue
        has_passed = _result(run) == "passed"
        series = run["name"], run.get("source", {}).get("branch")
        if passed_before.get(series, has_passed) != has_passed:
            run["change"] = "passes again" if has_passed else "began to fail"
        passed_before[series] = has_passed


def _source(source: Data | None) -> str:
    return (
        f"{source['head'][:10]}{'+' * source.get('dirty', False)} {source.get('branch', '')}"
        if source
        else ""
    )


def _matches(matches: Data) -> str:
    gap = {
        "pruned": "(the log was deleted)",
        "capped": "(part of the log was dropped)",
        "unfinished": "(or more)",
    }
    return " ".join(
        filter(None, (str(matches["count"]), gap.get(matches.get("incomplete", "")), matches.get("first")))
    )


def _state(activity: dict[str, Any]) -> str:
    if ending := activity.get("exit"):
        detail = ending.get("code", ending.get("signal")) if ending["reason"] == "exit" else ending["reason"]
        return str(activity["state"]) + ("" if detail in (0, "stopped") else f" ({detail})")
    if activity.get("crashed"):
        own = activity["commandExit"]
        return f"crashed ({own.get('code', own.get('signal'))})"
    readiness = {"ready": ", ready", "pending": ", not ready", "failed": ", probe failed"}
    return f"{activity['state']}{readiness.get(activity['readiness'], '')}"


def _duration(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("s", 1))
    return f"{seconds // size:.0f}{unit}"


def _folder(root: Path) -> str:
    """As text that a call can carry. A shell's folder may have been removed under it."""
    try:
        return os.fsencode(root.expanduser().absolute()).decode(errors="replace")
    except FileNotFoundError:
        return os.environ.get("PWD", "")


def _resolve(me: Person, word: str, root: Path) -> str:
    """An activity's id, from its id or from its name as it is meant in `root`."""
    found = me.call("activity.nearby", name=word, folder=_folder(root))
    (activity,) = found["activities"]
    if "exit" in activity:
        for other in found["passedOver"]:
            note = f"This worktree's {word} has ended. Another, {other['id']}, is live in {other['cwd']}."
            typer.echo(inert(note), err=True)
    return str(activity["id"])


@app.command()
def logs(
    activity: Annotated[
        str, typer.Argument(metavar="ID", help="An id, or a name: this worktree's, else this project's.")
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
    """Print an activity's output."""
    with person() as me:
        pages = log_pages(
            me, _resolve(me, activity, root), follow=follow, tail=tail, pattern=pattern, context=context
        )
        if as_json:
            *_, last = every = list(pages)
            whole = {
                "text": "".join(page["text"] for page in every),
                "skippedBytes": sum(page["skippedBytes"] for page in every),
            }
            return print_json({**last, **whole})
        for page in pages:
            if page["skippedBytes"]:
                typer.echo(f"[{page['skippedBytes']:,} bytes were not kept]", err=True)
            print(inert(page["text"]), end="", flush=True)
    return None


def log_pages(
    me: Person, activity_id: str, *, follow: bool, tail: int | None, **search: Any
) -> Iterator[dict[str, Any]]:
    def from_cursor(cursor: int, *, waiting: bool) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := me.call("activity.readLogs", activityId=activity_id, cursor=cursor, **search))
            caught_up, cursor = page["nextCursor"] == cursor, page["nextCursor"]
            if page["eof"] or (caught_up and not waiting):
                return
            time.sleep(0.1 if caught_up else 0)

    if tail is None:
        yield from from_cursor(0, waiting=follow)
        return
    last = me.call("activity.readLogs", activityId=activity_id, tailLines=tail, **search)
    if (
        last["text"].count("\n") <= tail and len(last["text"].encode()) > 8000
    ):  # One page may not have held them.
        pages: deque[str] = deque()
        lines = skipped = 0
        for last in from_cursor(0, waiting=False):
            skipped += last["skippedBytes"]
            if last["skippedBytes"] and last["text"]:  # The last lines all come after the gap.
                pages.clear()
                lines = 0
            pages.append(last["text"])
            lines += last["text"].count("\n")
            while lines - pages[0].count("\n") > tail:
                lines -= pages.popleft().count("\n")
        text = "".join(io.StringIO("".join(pages)).readlines()[-tail:])
        last = {**last, "text": text, "skippedBytes": skipped}
    yield last
    if follow and not last["eof"]:
        yield from from_cursor(last["nextCursor"], waiting=True)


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
            ids = [_resolve(me, word, root) for word in activities]
        else:
            found = (
                me.call("activity.usage") if everywhere else me.call("activity.nearby", folder=_folder(root))
            )
            ids = [each["id"] for each in found["activities"] if each["id"] != me.caller.activity_id]
        for activity_id in ids:
            me.call("activity.stop", activityId=activity_id, graceSeconds=grace)
        patience = min(300, grace + 70)
        ended = [me.call("activity.wait", activityId=each, waitSeconds=patience)["activity"] for each in ids]
    if as_json:
        print_json({"activities": ended})
    else:
        say(
            "\n".join(f"{each['id']}  {each['name']}  {_state(each)}  in {each['cwd']}" for each in ended)
            or "Nothing is running."
        )
    if any(
        each.get("exit", {"reason": "stop-command-failed"})["reason"] == "stop-command-failed"
        for each in ended
    ):
        raise typer.Exit(1)


@app.command()
def settle(
    name: Annotated[str, typer.Argument(metavar="ID", help="An activity's, or an interrupted operation's.")],
) -> None:
    """Declare over what Moorage cannot see the end of. No process or file is touched."""
    with person() as me:
        me.call("activity.settle", activityId=name) if name.startswith("act-") else me.call(
            "operation.settle", id=name
        )
    say(f"{name} is settled.")


def _quoted(word: str) -> str:
    """For the shell. An argument that is not UTF-8 cannot travel as text, so its bytes are spelt out."""
    raw = os.fsencode(word)
    return (
        shlex.quote(word)
        if raw.decode(errors="replace") == word
        else "$'" + "".join(f"\\x{b:02x}" for b in raw) + "'"
    )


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

    line = command[0] if len(command) == 1 else " ".join(map(_quoted, command))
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
