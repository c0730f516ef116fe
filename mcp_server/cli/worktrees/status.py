"""`moorage status`: what waits for the person, and then each workspace."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import clock
from mcp_server.catalog import command_words
from mcp_server.cli import task_runs
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Part,
    Person,
    Root,
    duration,
    local_time,
    person,
    print_json,
    print_parts,
    token_count,
)
from mcp_server.cli.worktrees import table, watching
from mcp_server.cli.worktrees.names import label, not_removed
from mcp_server.cli.worktrees.work import failed_setup_lines

app = typer.Typer()
_STAGES_THAT_NEED_A_PERSON = ("asking", "held", "blocked")
_REVIEWS = {"approved": "approved", "changesRequested": "changes requested", "required": "review required"}


@app.command()
def status(
    fetch: Annotated[bool, typer.Option("--fetch", help="First see pull requests and remotes anew.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the screen current, until Ctrl-C.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """The whole project on one screen: what waits for you, each worktree's work and agents, and what runs."""
    with person(root) as me:
        not_renewed = None
        if fetch:
            not_renewed = me.call("workspace.renewPullRequests").get("problem")
        look = _look(me, not_renewed)
    if watch:
        _watch(look, as_json)
    elif as_json:
        print_json(look.to_json())
    else:
        print_parts(_parts(look))


@dataclass(frozen=True)
class _Look:
    """The project at one moment. The primary is the first of `workspaces`."""

    session: Data
    workspaces: list[Data]
    activities: list[Data]
    hosted_agents: list[Data]
    waiting: list[Data]
    tasks: list[Data]
    rescues_notice: str | None
    not_renewed: str | None

    def to_json(self) -> Data:
        return {
            "workspaces": self.workspaces,
            "activities": self.activities,
            "agents": self.hosted_agents,
            "waiting": self.waiting,
            "tasks": self.tasks,
            "unprotected": self.session.get("unprotected"),
            "notRenewed": self.not_renewed,
        }


def _look(me: Person, not_renewed: str | None) -> _Look:
    session = me.call("session.status")
    listed = me.every("workspace.list", "workspaces", work=True, limit=1000)
    workspaces = not_removed(listed)
    running = []
    if workspaces[0]["availability"] == "available":
        running = me.call("activity.nearby", folder=workspaces[0]["root"])["activities"]
    agents = []
    if any(workspace.get("work", {}).get("agents") for workspace in listed):
        agents = me.call("agent.current")["agents"]
    rescues_notice = me.call("rescue.usage").get("notice")
    tasks = me.call("task.runs")["tasks"]
    inbox = me.call("inbox.list")["items"]
    waiting = [item for item in inbox if item.get("projectId") in (None, session["projectId"])]
    return _Look(session, workspaces, running, agents, waiting, tasks, rescues_notice, not_renewed)


def _watch(look: _Look, as_json: bool) -> None:
    """It watches from the primary, since the worktree where it was started may be removed."""
    home = look.workspaces[0]
    root = Path(home["root"] if home["availability"] == "available" else look.session["binding"]["root"])
    os.chdir("/")  # A process in a worktree's folder would block its cleanup.
    with suppress(KeyboardInterrupt), person(root) as me, watching.screen(as_json) as show:
        for _ in watching.moments_to_look(me, look.session["projectId"]):
            look = _look(me, look.not_renewed)
            show(_parts(look), look.to_json())


def _parts(look: _Look) -> list[Part]:
    pressing_tasks = [task for task in look.tasks if _needs_a_person(task["run"])]
    parts: list[Part] = [f"{need}\n" for need in _needs(look, pressing_tasks)]
    agent_ids = {agent["sessionId"] for agent in look.hosted_agents}
    commands = [activity for activity in look.activities if activity.get("workerSessionId") not in agent_ids]

    def details_of(workspace: Data) -> list[str]:
        lines = _detail_lines(workspace, look.session, commands)
        lines += [_client_line(client) for client in _clients_in(workspace, look)]
        lines += [
            _agent_line(agent) for agent in look.hosted_agents if agent["workspaceId"] == workspace["id"]
        ]
        return lines

    parts += table.with_details(look.workspaces, details_of)
    parts += [f"\n{notice}" for notice in (look.not_renewed, look.rescues_notice) if notice]
    if look.tasks:
        parts += ["", *task_runs.summary(look.tasks, {task["id"] for task in pressing_tasks})]
    if "unprotected" in look.session:
        parts.append(f"\nNot protected: {look.session['unprotected']}")
    return parts


def _needs_a_person(run: Data) -> bool:
    """A paused task with no run left will not try again by itself."""
    if run["stage"] == "paused":
        return not run.get("isRunAlive")
    return run["stage"] in _STAGES_THAT_NEED_A_PERSON


def _needs(look: _Look, pressing_tasks: list[Data]) -> list[str]:
    """A paragraph for each thing that waits for the person. A hosted agent waits by a request, so it has that one."""
    needs = []
    for workspace in look.workspaces:
        for client in _clients_in(workspace, look):
            if client["state"] == "waiting":
                who = f"{client['name']} in {label(workspace)}"
                needs.append(f"Waits for you: {who}, {_since(client)}\n  Answer it in its own window.")
    shown_with_tasks = {task["run"].get("requestId") for task in look.tasks}
    for task in pressing_tasks:
        # A task whose agent asks names the request in its reason, so both are one paragraph.
        asked = [item for item in look.waiting if _is_asked_by(task, item)]
        shown_with_tasks.update(item["id"] for item in asked)
        lines = [task_runs.account(task), *map(_indented_summary, asked)]
        needs.append("Waits for you: " + "\n  ".join(lines))
    for item in look.waiting:
        if item["id"] not in shown_with_tasks:
            needs.append(f"Waits for you: {_indented_summary(item)}\n  Run `{item['command']}`.")
    return needs


def _is_asked_by(task: Data, item: Data) -> bool:
    return task["run"]["stage"] == "asking" and item["id"] in task["run"].get("reason", "")


def _indented_summary(item: Data) -> str:
    """A summary holds an agent's words, whose later lines must not look like paragraphs of their own."""
    return "\n  ".join(item["summary"].splitlines())


def _clients_in(workspace: Data, look: _Look) -> list[Data]:
    """Its agents that are not hosted."""
    hosted = {agent["sessionId"] for agent in look.hosted_agents}
    return [agent for agent in workspace.get("work", {}).get("agents", ()) if agent["name"] not in hosted]


def _client_line(client: Data) -> str:
    return f"{client['name']}: {client['state']} {_since(client)}"


def _since(client: Data) -> str:
    """A time, not an age, so that a watched screen changes only when the state does."""
    words = f"since {local_time(client['since']).removeprefix(f'{date.today()} ')}"
    if "detail" in client:
        words += f" ({_on_one_line(client['detail'])})"
    return words


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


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
            lines.append(command_words.for_a_person(remark))
    if landing.get("state") in ("failed", "held", "passed"):
        lines += _verdict_lines(landing)
    for activity in running:
        if activity["workspaceId"] == workspace["id"]:
            lines.append(_activity_line(activity, _addresses(workspace, session)))
    return lines


def _agent_line(agent: Data) -> str:
    state = agent["state"].replace("-", " ")
    line = f"agent {agent['sessionId']} ({agent.get('title', '')}): {state}, {token_count(agent)} tokens."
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
    if activity.get("kind") == "task":  # Its name is the command and a count, such as "do 2 tasks".
        name = f"`moorage do` ({name.removeprefix('do ')})"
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
