"""`work.agents`: the hosted agents and the clients with hooks in each workspace, in one set of states."""

from collections import defaultdict
from pathlib import Path

from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.workspaces import client_watch
from mcp_server.workspaces.client_watch import Client
from mcp_server.workspaces.models import AgentState

_MOST_PRESSING_FIRST = ("waiting", "failed", "working", "unknown", "idle")


def of_project(host: Host, project_id: str) -> dict[str, list[AgentState]]:
    """By workspace id. A workspace with no agent is left out."""
    by_workspace: dict[str, list[AgentState]] = defaultdict(list)
    # Asked here, since many people have no hosted agent and need not wait for the import.
    if host.db.value("SELECT 1 FROM conversations"):
        from mcp_server.agents import views

        for agent in views.current(host, project_id):
            by_workspace[agent.workspace_id].append(views.in_brief(host, agent))
    for workspace_id, client in _clients(host, project_id):
        by_workspace[workspace_id].append(client.state)
    for states in by_workspace.values():
        states.sort(key=lambda agent: _MOST_PRESSING_FIRST.index(agent.state))
    return dict(by_workspace)


def _clients(host: Host, project_id: str) -> list[tuple[str, Client]]:
    """Each with the id of the innermost workspace that holds its folder."""
    present = workspaces.of_project(host.db, project_id, removed=False)
    innermost_first = sorted(present, key=lambda workspace: len(workspace.root.parts), reverse=True)
    placed = []
    resting_already = set()
    for client in reversed(client_watch.living(host.home)):
        folder = Path(client.report.cwd)
        workspace = next((each for each in innermost_first if folder.is_relative_to(each.root)), None)
        if workspace is None or _is_a_hosted_agents_runner(host, client):
            continue
        # An editor keeps all its chats in one process, and may never end them. Only the latest at rest is shown.
        if client.state.state not in ("working", "waiting"):
            place = (workspace.id, client.report.client, client.report.pid)
            if place in resting_already:
                continue
            resting_already.add(place)
        placed.append((workspace.id, client))
    return placed


def _is_a_hosted_agents_runner(host: Host, client: Client) -> bool:
    """Such a program runs the user's hooks too, and its agent is listed already."""
    activity_id = client_watch.activity_of(client)
    if activity_id is None:
        return False
    sql = "SELECT 1 FROM activities JOIN conversations ON conversations.id = worker_session_id WHERE activities.id = ?"
    return bool(host.db.value(sql, (activity_id,)))
