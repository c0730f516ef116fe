"""How tasks' runs are shown, by `moorage do` and by `moorage status`."""

from mcp_server.cli.shared import Data, join_present, print_table, say

HEADINGS = ("TASK", "TITLE", "STAGE", "ATTEMPTS", "TESTS", "TOKENS")
_GOES_ON_IF_ASKED = ("blocked", "paused", "stopped", "interrupted")


def row(task: Data) -> list[str]:
    run = task["run"]
    return [
        task["id"],
        _one_line(task["title"]),
        run["stage"],
        str(run["attempts"]),
        _tests(run),
        f"{run['tokens']:,}",
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _tests(run: Data) -> str:
    counts = run.get("tests", {})
    return ", ".join(f"{count:,} {result}" for result, count in counts.items() if count)


def change_line(task: Data) -> str:
    run = task["run"]
    return join_present(" ", [f"{task['id']} {run['stage']}: {_one_line(task['title'])}.", _reason(run)])


def _reason(run: Data) -> str:
    return _one_line(run.get("reason", ""))


def print_all(tasks: list[Data]) -> None:
    """The table, and then what has landed, and what waits and why."""
    print_table(HEADINGS, [row(task) for task in tasks], "")
    for task in sorted(tasks, key=lambda task: task["run"]["stage"] != "done"):
        if text := _account(task):
            say(f"\n{text}")


def _account(task: Data) -> str | None:
    """Why it stands where it does, and the next command. None while there is nothing to say."""
    run = task["run"]
    if "reason" not in run:
        return None
    lines = [f"{_one_line(task['title'])} ({run['stage']})", _reason(run), *_next_commands(task)]
    return "\n  ".join(lines)


def _next_commands(task: Data) -> list[str]:
    run = task["run"]
    if run["stage"] == "held":
        request_id = run["requestId"]
        return [
            f"Read it: moorage diff {run['branch']}",
            f"Land it: moorage approve {request_id}",
            f'Send it back: moorage deny {request_id} --reason "WHAT TO CHANGE"',
        ]
    if run["stage"] == "pull-request":
        return ["Once it is merged: moorage status --fetch"]
    if run["stage"] not in _GOES_ON_IF_ASKED:
        return []
    commands = []
    if run["stage"] == "blocked" and "agentId" in run:
        commands.append(f"Its agent's story: moorage agent show {run['agentId']}")
    return [*commands, f"Go on: moorage do --task {task['id']}"]
