"""`moorage do`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli import task_runs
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
    table_of,
)

if TYPE_CHECKING:
    from rich.console import Group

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
        str | None, typer.Option(help="api, claude-code or codex. Default: the first that is usable.")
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
        task_runs.print_all(runs["tasks"])
    from mcp_server.planning.doing.stages import EXIT_CODES

    raise typer.Exit(EXIT_CODES[runs["state"]])


def _which_tasks(words: list[str], task_ids: list[str], ready: bool) -> Data:
    """After --task, further words are further ids."""
    if task_ids and not ready and all(word.startswith("tsk_") for word in words):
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
    return (
        f"It goes on as {activity_id}. `moorage status` shows it, and `moorage stop {activity_id}` ends it."
    )


def _follow(me: Person, started: Data, *, shown: bool) -> Data:
    is_stopping = False
    while True:
        try:
            with _display(shown) as show:
                return _until_it_ends(me, started["taskIds"], show)
        except KeyboardInterrupt:
            if is_stopping or not _wants_to_stop():
                print(_how_to_come_back(started), file=sys.stderr)
                raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
        is_stopping = True
        tasks = me.call("task.runs", taskIds=started["taskIds"])["tasks"]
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
    question = "\nStop the agents (their worktrees are kept), or detach and let them go on? [stop/detach]"
    try:
        while True:
            answer = typer.prompt(question, default="detach", err=True).strip().lower()
            if answer and "stop".startswith(answer):
                return True
            if "detach".startswith(answer):
                return False
    except typer.Abort:
        return False


@contextmanager
def _display(shown: bool) -> Iterator[Show]:
    if not shown:
        yield lambda _: None
    elif sys.stdout.isatty():
        from rich.live import Live

        with Live(auto_refresh=False, transient=True) as live:
            yield lambda tasks: live.update(_live_table(tasks), refresh=True)
    else:
        yield _lines_of_changes()


def _live_table(tasks: list[Data]) -> "Group":
    """Those under way come first, since a long table is cut at the screen's end."""
    from rich.console import Group
    from rich.text import Text

    ordered = sorted(
        tasks, key=lambda task: (task["run"]["stage"] == "done", task["run"]["stage"] == "waiting")
    )
    remarks = [
        Text(inert(task_runs.change_line(task)))
        for task in ordered
        if task["run"]["stage"] in ("paused", "asking", "held", "blocked")
    ]
    return Group(table_of(task_runs.HEADINGS, [task_runs.row(task) for task in ordered]), *remarks)


def _lines_of_changes() -> Show:
    said: dict[str, str] = {}

    def show(tasks: list[Data]) -> None:
        for task in tasks:
            line = task_runs.change_line(task)
            if said.get(task["id"]) != line:
                said[task["id"]] = line
                say(line)

    return show
