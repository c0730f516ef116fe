"""`moorage do`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli import task_runs
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    person,
    print_json,
    print_parts,
    say,
)

app = typer.Typer()
POLL_SECONDS = 0.2
INTERRUPTED_EXIT_CODE = 130
Show = Callable[[list[Data]], None]


@app.command()
def do(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="A new task. Its first line is the title.")
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="ID...", help="Tasks to do, to go on with, or to follow.")
    ] = None,
    ready: Annotated[bool, typer.Option("--ready", help="The whole backlog.")] = False,
    runner: Annotated[
        str | None,
        typer.Option(help="As for an agent. Default: api, claude-code or codex, if usable."),
    ] = None,
    model: str | None = None,
    parallel: Annotated[int | None, typer.Option(help="How many at a time. Default: 3.")] = None,
    retries: Annotated[int | None, typer.Option(help="How often failed work goes back. Default: 3.")] = None,
    token_budget: Annotated[int | None, typer.Option(help="For each task. Default: 2,000,000.")] = None,
    pull_request: Annotated[
        bool | None, typer.Option("--pr/--no-pr", help="End with a pull request instead of a landing.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Hand tasks to agents, and land what passes the check.

    Exits 0 when all have landed or are in pull requests, 3 when only you are awaited, and else 1.
    """
    with person(root) as me:
        started = me.call(
            "task.run",
            **_which_tasks(words or [], task or [], ready),
            runner=runner,
            model=model,
            parallel=parallel,
            retries=retries,
            tokenBudget=token_budget,
            pr=pull_request,
        )
        if detach and as_json:
            print_json(started)
            return
        if not as_json:
            say("\n".join(started["plan"]) + "\n")
        if detach:
            say(_how_to_come_back(started))
            return
        runs = _follow(me, started, shown=not as_json)
    if as_json:
        print_json(runs)
    else:
        if not sys.stdout.isatty():
            say("")
        print_parts(task_runs.summary(runs["tasks"]))
    from mcp_server.planning.doing.stages import EXIT_CODES

    raise typer.Exit(EXIT_CODES[runs["state"]])


def _which_tasks(words: list[str], task_ids: list[str], ready: bool) -> Data:
    """After --task, further words are further ids."""
    if task_ids and not ready and all(word.startswith("tsk-") for word in words):
        return {"taskIds": [*task_ids, *words]}
    if words and not (task_ids or ready):
        return {"text": " ".join(words)}
    if ready and not (words or task_ids):
        return {"ready": True}
    raise MoorageError(
        "INVALID_ARGUMENT",
        "Say what to do in one way: with a task's text, with --task ID, or with --ready.",
        'For example: moorage do "Fix the last page of the pager"',
    )


def _how_to_come_back(started: Data) -> str:
    activity_id = started["activity"]["id"]
    return f"It goes on as {activity_id}.\n  See it: moorage status\n  End it: moorage stop {activity_id}"


def _follow(me: Person, started: Data, *, shown: bool) -> Data:
    task_ids = started["taskIds"]
    try:
        with _display(shown) as show:
            return _until_it_ends(me, task_ids, show)
    except KeyboardInterrupt:
        if not _wants_to_stop():
            _leave(_how_to_come_back(started))
    try:
        _stop(me, task_ids)
        with _display(shown) as show:
            return _until_it_ends(me, task_ids, show)
    except KeyboardInterrupt:
        _leave("\nIt may not have stopped yet. See it: moorage status")


def _leave(last_words: str) -> NoReturn:
    print(last_words, file=sys.stderr)
    raise typer.Exit(INTERRUPTED_EXIT_CODE)


def _stop(me: Person, task_ids: list[str]) -> None:
    tasks = me.call("task.runs", taskIds=task_ids)["tasks"]
    for activity_id in {task["run"]["activityId"] for task in tasks}:
        me.call("activity.stop", activityId=activity_id)


def _until_it_ends(me: Person, task_ids: list[str], show: Show) -> Data:
    while True:
        runs = me.call("task.runs", taskIds=task_ids)
        show(runs["tasks"])
        if runs["state"] != "running":
            return runs
        time.sleep(POLL_SECONDS + len(task_ids) / 100)


def _wants_to_stop() -> bool:
    """With no terminal to ask at, and at a second Ctrl-C, the run goes on."""
    if not sys.stdin.isatty():
        return False
    choices = "\nstop: end the agents, and keep their worktrees\ndetach: leave them at work"
    print(choices, file=sys.stderr)
    try:
        while True:
            answer = typer.prompt("Stop or detach?", default="detach", err=True).strip().lower()
            if answer and "stop".startswith(answer):
                return True
            if "detach".startswith(answer):
                return False
    except typer.Abort:
        print(file=sys.stderr)
        return False


@contextmanager
def _display(shown: bool) -> Iterator[Show]:
    if not shown:
        yield lambda _: None
    elif sys.stdout.isatty():
        from rich.live import Live

        with Live(auto_refresh=False, transient=True) as live:
            yield lambda tasks: live.update(task_runs.live_view(tasks), refresh=True)
    else:
        yield _lines_of_changes()


def _lines_of_changes() -> Show:
    said: dict[str, str] = {}

    def show(tasks: list[Data]) -> None:
        for task in tasks:
            line = task_runs.change_line(task)
            if said.get(task["id"]) != line:
                said[task["id"]] = line
                say(line)

    return show
