"""A loop's status as a terminal shows it."""

from typing import TYPE_CHECKING

from mcp_server.cli.shared import Data, inert

if TYPE_CHECKING:
    from rich.console import RenderableType


COLOURS = {"passed": "green", "coding": "cyan", "testing": "cyan", "failed": "yellow", "blocked": "red"}


def share_passed(status: Data) -> str:
    return f"{status['unitCounts'].get('passed', 0)}/{sum(status['unitCounts'].values())}"


def picture(status: Data, most_units: int | None = None) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    project = status["project"]
    doing = {job.get("unitId"): f"{job['kind']} command ({job.get('activityId')})" for job in status["jobs"]}
    for agent in status["agents"]:
        if agent["status"] != "done":
            doing[agent.get("unitId")] = f"{agent['progress']} [{agent['status']}]"
    table = Table("UNIT", "STATUS", "RETRIES", "NOW", box=None, header_style="bold", pad_edge=False)
    units = status["units"]
    if most_units and len(units) > most_units:
        units = sorted(units, key=lambda unit: (unit["status"] == "passed", unit["status"] == "pending"))[
            :most_units
        ]
    for unit in units:
        now = doing.get(unit["id"]) or unit.get("reason") or ""
        state = Text(unit["status"], COLOURS.get(unit["status"], "dim"))
        table.add_row(unit["id"], state, f"{unit['retries']}/{unit['retry_budget']}", Text(inert(now)))
    head = [
        f"Branch {status['branch']}",
        f"Units passed {share_passed(status)} · L2 rounds {status['l2Rounds']}/{status['l2Budget']}",
        f"Hosted tokens {project['token_used']:,} of {project['token_budget']:,} (a client's own are not metered)",
        f"Files {status['dir']}",
        *(
            ["Nothing is driving it."]
            if status["driver"] == "nobody" and project["status"] in ("running", "prd_drafting")
            else []
        ),
        *([doing[None]] if None in doing else []),
    ]
    foot = [f"Bug {bug['id']} ({bug['status']}): {bug['title']}" for bug in status["openBugs"]]
    foot += status.get("warnings", [])
    foot += [f"Last: {event['summary']}" for event in status["recent"][:1]]
    title = Text(inert(f"{project['id']}  {project['name']}  {project['status']}"), "bold")
    middle: list[RenderableType] = [table, Text()] if units else []
    return Group(
        title, Text(inert("\n".join(head)) + "\n"), *middle, Text(inert("\n".join([*foot, *advice(status)])))
    )


def advice(status: Data) -> list[str]:
    command = f"moorage loop resolve {status['project']['id']}"
    if question := status.get("escalation"):
        extras = {"text": ' --text "…"', "tokenBudget": " --token-budget N", None: ""}
        ways = (
            f"  {each['label']}: {command} {each['action']}{extras[each.get('needs')]}"
            for each in question["answers"]
        )
        return [f"\nIt needs you. {question['reason']}", *ways]
    if status["project"]["status"] == "shipped":
        return [
            f"\nLand it: moorage loop land {status['project']['id']}, or git merge {status['branch']}",
            f"Then close it: {command} accept",
        ]
    return []


def lines(status: Data) -> dict[str, None]:
    """For a pipe, which gets each line once, when it changes."""
    return dict.fromkeys(
        [
            *(f"{unit['id']}: {unit['status']}" for unit in status["units"]),
            *(f"{agent['progress']}: {agent['status']}" for agent in status["agents"]),
            f"{status['project']['id']}: {status['project']['status']}",
            *advice(status),
        ]
    )
