"""`moorage status`, and the cells that describe a worktree's work in a table."""

from typing import Annotated

import typer

from mcp_server.base import clock
from mcp_server.cli import task_runs
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Root,
    duration,
    join_present,
    person,
    print_json,
    print_table,
    say,
)
from mcp_server.cli.worktrees.names import label, not_removed
from mcp_server.cli.worktrees.trees import as_trees
from mcp_server.cli.worktrees.work import failed_setup_lines

app = typer.Typer()
WORK_HEADINGS = ("TARGET", "FILES", "CONFLICTS", "CHECK")
_REVIEWS = {"approved": "approved", "changesRequested": "changes requested", "required": "review required"}


@app.command()
def status(
    fetch: Annotated[bool, typer.Option("--fetch", help="First see pull requests and remotes anew.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """The whole project on one screen: each worktree's work, what runs, and what waits for you."""
    with person(root) as me:
        not_renewed = None
        if fetch:
            not_renewed = me.call("workspace.renewPullRequests").get("problem")
        session = me.call("session.status")
        workspaces = not_removed(me.every("workspace.list", "workspaces", work=True, limit=1000))
        running = []
        if workspaces[0]["availability"] == "available":
            running = me.call("activity.nearby", folder=workspaces[0]["root"])["activities"]
        agents = me.call("agent.current")["agents"]
        rescues_notice = me.call("rescue.usage").get("notice")
        tasks = me.call("task.runs")["tasks"]
        inbox = me.call("inbox.list")["items"]
    waiting = [item for item in inbox if item.get("projectId") in (None, session["projectId"])]
    if as_json:
        print_json(
            {
                "workspaces": workspaces,
                "activities": running,
                "agents": agents,
                "waiting": waiting,
                "tasks": tasks,
                "unprotected": session.get("unprotected"),
                "notRenewed": not_renewed,
            }
        )
        return
    rows = [
        [drawing + _branch_cell(workspace), *work_cells(workspace), workspace["root"]]
        for drawing, workspace in as_trees(workspaces)
    ]
    print_table(("BRANCH", *WORK_HEADINGS, "PATH"), rows, "")
    agent_ids = {agent["sessionId"] for agent in agents}
    commands = [activity for activity in running if activity.get("workerSessionId") not in agent_ids]
    for workspace in workspaces:
        lines = _detail_lines(workspace, session, commands)
        lines += [_agent_line(agent) for agent in agents if agent["workspaceId"] == workspace["id"]]
        if lines:
            say("\n  ".join([f"\n{label(workspace)}", *lines]))
    if not_renewed:
        say(f"\n{not_renewed}")
    if rescues_notice:
        say(f"\n{rescues_notice}")
    if tasks:
        say("")
        task_runs.print_all(tasks)
    shown_with_tasks = {task["run"].get("requestId") for task in tasks}
    for item in waiting:
        if item["id"] not in shown_with_tasks:
            say(f"\nWaits for you: {item['summary']}\n  Run `{item['command']}`.")
    if "unprotected" in session:
        say(f"\nNot protected: {session['unprotected']}")


def work_cells(workspace: Data) -> list[str]:
    """One for each of `WORK_HEADINGS`."""
    work = workspace.get("work")
    if not work:
        return [""] * len(WORK_HEADINGS)
    return [
        f"{work['target']} +{work['ahead']} -{work['behind']}",
        _files_cell(work),
        ", ".join(other["branch"] for other in work["conflictsWith"]),
        _check_cell(work),
    ]


def note_cell(workspace: Data) -> str:
    note = workspace.get("work", {}).get("note", {})
    return _on_one_line(note.get("text", ""))[:40]


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _branch_cell(workspace: Data) -> str:
    operation = workspace.get("work", workspace).get("operation", "")
    return f"{label(workspace)} {operation}".strip()


def _files_cell(work: Data) -> str:
    if not work["files"]:
        return ""
    cell = f"{work['files']} (+{work['added']} -{work['removed']})"
    if work["dirty"]:
        cell += ", not all committed"
    return cell


def _check_cell(work: Data) -> str:
    states = [work.get("check"), work.get("landing", {}).get("state")]
    if work.get("delivered") and "landed" not in states:
        states.append("delivered")
    return join_present(", ", dict.fromkeys(states))  # The two may be the same word.


def _detail_lines(workspace: Data, session: Data, running: list[Data]) -> list[str]:
    work = workspace.get("work", {})
    lines = failed_setup_lines(workspace)
    note = work.get("note")
    if not note and workspace["id"] == session["binding"]["workspaceId"]:
        note = session.get("note")
    if note:
        lines.append(f"note by {note['author']}: {_on_one_line(note['text'])}")
    lines += map(_conflict_line, work.get("conflictsWith", ()))
    if "pullRequest" in work:
        lines.append(_pull_request_line(work["pullRequest"]))
    landing = work.get("landing", {})
    for remark in (
        workspace.get("why"),
        workspace.get("stranger"),
        landing.get("reason"),
        landing.get("note"),
    ):
        if remark:
            lines.append(remark)
    if landing.get("state") in ("failed", "held", "passed"):
        lines += _verdict_lines(landing)
    for activity in running:
        if activity["workspaceId"] == workspace["id"]:
            lines.append(_activity_line(activity, _addresses(workspace, session)))
    return lines


def _agent_line(agent: Data) -> str:
    state = agent["state"].replace("-", " ")
    line = f"agent {agent['sessionId']} ({agent.get('title', '')}): {state}, {agent['tokens']:,} tokens."
    return _on_one_line(f"{line} {agent.get('reason', '')}")


def _pull_request_line(seen: Data) -> str:
    facts = [seen["state"]]
    if seen["state"] in ("open", "draft"):
        if "checks" in seen:
            facts.append(f"checks {seen['checks']}")
        if "review" in seen:
            facts.append(_REVIEWS[seen["review"]])
    age = duration(max(0, clock.seconds_since(seen["seenAt"])))
    return f"pull request #{seen['number']}: {', '.join(facts)} (seen {age} ago) {seen['url']}"


def _verdict_lines(landing: Data) -> list[str]:
    from mcp_server.workspaces import verdict

    return verdict.lines(verdict.Verdict.model_validate(landing), most_failures=3)


def _conflict_line(other: Data) -> str:
    line = f"conflicts with {other['branch']} in {', '.join(other['paths'])}"
    if "morePaths" in other:
        line += f" and {other['morePaths']} more"
    return line


def _addresses(workspace: Data, session: Data) -> list[str]:
    """Those of its services."""
    if workspace["id"] == session["binding"]["workspaceId"]:
        return [service["url"] for service in session.get("services", ()) if "url" in service]
    return list(workspace.get("work", {}).get("urls", ()))


def _activity_line(activity: Data, addresses: list[str]) -> str:
    name = activity["name"]
    if activity.get("crashed"):
        return f"{name} has crashed, and left other processes running. See `moorage logs {activity['id']}`."
    if activity["state"] == "running" and activity["readiness"] in ("pending", "failed"):
        return f"{name} is running, and is not ready"
    if activity["state"] == "running" and activity["ports"]:
        address = f"localhost:{activity['ports'][0]}"
        if f"http://{address}" in addresses:
            return f"{name} is running at http://{address}"
        return f"{name} is running at {address}"
    return f"{name} is {activity['state']}"
