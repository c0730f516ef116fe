"""A loop's status as a terminal shows it."""

import shlex
from typing import TYPE_CHECKING

from mcp_server.cli.shared import Data, inert

if TYPE_CHECKING:
    from rich.console import RenderableType


ACTIVE = ("prd_drafting", "running")
"""The states in which a loop has work for a driver."""
COLOURS = {"passed": "green", "coding": "cyan", "testing": "cyan", "failed": "yellow", "blocked": "red"}


def share_passed(status: Data) -> str:
    return f"{status['unitCounts'].get('passed', 0)}/{sum(status['unitCounts'].values())}"


def stage(summary: Data) -> str:
    """A loop's state, and what has become of its landing."""
    if "landedOn" in summary:
        return f"{summary['status']}, landed on {summary['landedOn']}"
    if "heldForRequestId" in summary:
        return f"{summary['status']}, held for you"
    return str(summary["status"])


def picture(status: Data, most_units: int | None = None) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    project = status["project"]
    doing = _doing_by_unit(status)
    parts: list[RenderableType] = [
        Text(inert(f"{project['id']}  {project['name']}  {project['status']}"), "bold"),
        Text(inert("\n".join(_head_lines(status, doing))) + "\n"),
    ]
    units = status["units"]
    if most_units and len(units) > most_units:
        # Those that have passed are the first to be left out, and then those that have not begun.
        units = sorted(units, key=lambda unit: (unit["status"] == "passed", unit["status"] == "pending"))
        units = units[:most_units]
    if units:
        parts += [_table_of(units, doing), Text()]
    parts.append(Text(inert("\n".join(_foot_lines(status)))))
    return Group(*parts)


def _doing_by_unit(status: Data) -> dict[str | None, str]:
    """What is being done now. Work that belongs to no unit is under None."""
    doing = {job.get("unitId"): f"{job['kind']} command ({job.get('activityId')})" for job in status["jobs"]}
    for agent in status["agents"]:
        if agent["status"] != "done":
            doing[agent.get("unitId")] = f"{agent['progress']} [{agent['status']}]"
    return doing


def _head_lines(status: Data, doing: dict[str | None, str]) -> list[str]:
    project = status["project"]
    head = [
        f"Branch {status['branch']}",
        f"Units passed {share_passed(status)} · L2 rounds {status['l2Rounds']}/{status['l2Budget']}",
        f"Hosted tokens {project['token_used']:,} of {project['token_budget']:,} (a client's own are not metered)",
        f"Files {status['dir']}",
    ]
    if status["driver"] == "nobody" and project["status"] in ACTIVE:
        head.append("Nothing is driving it.")
    if None in doing:
        head.append(doing[None])
    return head


def _table_of(units: list[Data], doing: dict[str | None, str]) -> "RenderableType":
    from rich.table import Table
    from rich.text import Text

    table = Table("UNIT", "STATUS", "RETRIES", "NOW", box=None, header_style="bold", pad_edge=False)
    for unit in units:
        now = doing.get(unit["id"]) or unit.get("reason") or ""
        state = Text(unit["status"], COLOURS.get(unit["status"], "dim"))
        table.add_row(unit["id"], state, f"{unit['retries']}/{unit['retry_budget']}", Text(inert(now)))
    return table


def _lines_of_findings(status: Data) -> list[str]:
    """What L2 tried, what it found that no case asked for, and how a person decides on that."""
    said = []
    if tried := status.get("tried"):
        said.append(f"L2 ran tests {tried['tests']} · cases {tried['cases']} · probes {tried['probes']}")
        said += [f"Not probed: {why}" for why in tried.get("notProbed", [])]
    is_open = status["project"]["status"] not in ("shipped-final", "abandoned")
    for finding in status.get("findings", []):
        if "dismissedBy" in finding:
            who = "you" if finding["dismissedBy"] == "human" else "the bug-triager"
            said += [f"Dismissed by {who}: {finding['problem']}", f"  Why: {finding['reason']}"]
            label, action = "Take it back", "reopen-finding"
        else:
            said.append(f"Finding: {finding['problem']}")
            label, action = "Accept it", "accept-finding"
        if is_open:
            key = shlex.quote(finding["key"])
            said.append(f"  {label}: moorage loop resolve {status['project']['id']} {action} --finding {key}")
    if "findingsLeftOut" in status:
        said.append(f"{status['findingsLeftOut']} more findings are in {status['dir']}/loop.json")
    return said


def _foot_lines(status: Data) -> list[str]:
    foot = [f"Bug {bug['id']} ({bug['status']}): {bug['title']}" for bug in status["openBugs"]]
    foot += _lines_of_findings(status)
    foot += status.get("warnings", [])
    if status["recent"]:
        foot.append(f"Last: {status['recent'][0]['summary']}")
    return foot + advice(status)


def advice(status: Data) -> list[str]:
    command = f"moorage loop resolve {status['project']['id']}"
    if question := status.get("escalation"):
        extras = {"text": ' --text "…"', "tokenBudget": " --token-budget N", None: ""}
        ways = (
            f"  {answer['label']}: {command} {answer['action']}{extras[answer.get('needs')]}"
            for answer in question["answers"]
        )
        return [f"\nIt needs you. {question['reason']}", *ways]
    if request_id := status.get("heldForRequestId"):
        return [
            "\nIts landing is held, and waits for your approval. See why: moorage approvals",
            f"Land it: moorage approve {request_id}",
            f"Decline it: moorage deny {request_id}",
        ]
    if status["project"]["status"] == "shipped" and "landedOn" in status:
        return [f"\nIt has landed on {status['landedOn']}. Close it: {command} accept"]
    if status["project"]["status"] == "shipped":
        return [
            f"\nLand it: moorage loop land {status['project']['id']}",
            f"Then close it: {command} accept",
        ]
    return []


def lines(status: Data) -> list[str]:
    """For a pipe, which gets each line once, when it changes."""
    with_repeats = [
        *(f"{unit['id']}: {unit['status']}" for unit in status["units"]),
        *(f"{agent['progress']}: {agent['status']}" for agent in status["agents"]),
        f"{status['project']['id']}: {status['project']['status']}",
        *advice(status),
    ]
    return list(dict.fromkeys(with_repeats))
