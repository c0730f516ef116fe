"""`moorage history`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import typer

from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Root,
    duration,
    join_present,
    local_time,
    person,
    say,
    tabulate,
)

app = typer.Typer()

MESSAGE_WIDTH = 100


@app.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only the runs of this name.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="A date, a time, or an age such as 3d.")
    ] = None,
    grep: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Count each log's matching lines.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="ID", help="One test's results. A unique part of its id will do.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=999, help="How many of the newest runs.")
    ] = 50,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """List this project's runs with their commits, and mark where a name or a test began to fail."""
    filters = {"scope": "project", "name": name, "since": since, "pattern": grep, "test": test}
    with person(root) as me:
        newest_first = me.each("activity.history", "activities", **filters, limit=limit + 1)
        runs = list(islice(_once_for_each_landing(newest_first), limit + 1))  # One more tells of more.
    _mark_changes(runs)
    columns = {
        "ID": "id",
        "STARTED": lambda run: local_time(run["startedAt"]),
        "NAME": "name",
        "RESULT": _result,
        "TOOK": _time_taken,
        "COMMIT": _commit,
        "": _change,
    }
    if test:
        columns["MESSAGE"] = _message
    elif any("tests" in run for run in runs):
        columns["TESTS"] = _counts
    if grep:
        columns["MATCHES"] = _matches
    if test and runs and not as_json:
        say(f"The test {runs[0]['test']['id']}:")
    if_none = "No such run. `moorage run --name NAME -- COMMAND` records one."
    tabulate(runs[:limit], "activities", as_json, columns, if_none)
    if len(runs) > limit and not as_json:
        say(f"These are the newest {limit}. --limit shows more.")


def _once_for_each_landing(runs: Iterable[Data]) -> Iterator[Data]:
    """A landing that was held has had a second worker."""
    seen = set()
    for run in runs:
        subject_id = run.get("landing", run)["id"]
        if subject_id not in seen:
            seen.add(subject_id)
            yield run


def _result(run: Data) -> str:
    if "test" in run:
        return str(run["test"]["result"])
    if "landing" in run:
        return str(run["landing"]["state"])
    if "outcome" in run:
        return str(run["outcome"]).replace("-", " ")
    if run.get("succeeded"):
        return "passed"
    if run["state"] == "exited" and run.get("succeeded") is False:
        return "held"
    return str(run["state"])


def _mark_changes(runs: list[Data]) -> None:
    """`runs` are newest first. One that was stopped, or still runs, says nothing about its commit."""
    passed_before: dict[tuple[str, str | None], bool] = {}
    for run in reversed(runs):
        # A landing may fail through its target, or its neighbours in the queue.
        if "landing" in run or _result(run) not in ("passed", "failed", "timed out"):
            continue
        has_passed = _result(run) == "passed"
        series = run["name"], run.get("source", {}).get("branch")
        if run.get("flaky"):
            run["change"] = "flaky"
            passed_before.pop(series, None)  # Either result of the next run was seen here already.
            continue
        if passed_before.get(series, has_passed) != has_passed:
            run["change"] = "passes again" if has_passed else "began to fail"
        passed_before[series] = has_passed


def _message(run: Data) -> str:
    first_line: str = run["test"].get("message", "").partition("\n")[0]
    if len(first_line) > MESSAGE_WIDTH:
        return f"{first_line[:MESSAGE_WIDTH]}…"
    return first_line


def _counts(run: Data) -> str:
    return ", ".join(f"{count:,} {result}" for result, count in run.get("tests", {}).items() if count)


def _change(run: Data) -> str:
    if "change" not in run:
        return ""
    return f"<- {run['change']}"


def _time_taken(run: Data) -> str:
    if "durationSeconds" not in run:
        return ""
    return duration(run["durationSeconds"])


def _commit(run: Data) -> str:
    source = run.get("source")
    if not source:
        return ""
    commit = source["head"][:10]
    if source.get("dirty"):
        commit += "+"
    return f"{commit} {source.get('branch', '')}"


def _matches(run: Data) -> str:
    matches = run["matches"]
    caveats = {
        "pruned": "(the log was deleted)",
        "capped": "(part of the log was dropped)",
        "unfinished": "(or more)",
    }
    caveat = caveats.get(matches.get("incomplete", ""))
    return join_present(" ", [str(matches["count"]), caveat, matches.get("first")])
