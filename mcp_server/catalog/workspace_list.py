"""`workspace.list`, with the agents in each workspace."""

from dataclasses import replace

from mcp_server.host.call import Call
from mcp_server.workspaces import operations
from mcp_server.workspaces.models import OnlyAgents


def _list_with_agents(call: Call, args: operations.ListArguments) -> operations.WorkspaceList:
    """Hosted agents stand on a higher floor than workspaces, so `work.agents` is added here."""
    listed = operations.list_workspaces.run(call, args)
    assert isinstance(listed, operations.WorkspaceList)
    if not args.work:
        return listed
    from mcp_server.catalog import agent_states

    agents = {}
    for project_id in {workspace.project_id for workspace in listed.workspaces}:
        agents.update(agent_states.of_project(call.host, project_id))
    for workspace in listed.workspaces:
        if workspace.work:
            workspace.work.agents = agents.get(workspace.id, [])
        elif workspace.id in agents:
            workspace.work = OnlyAgents(agents=agents[workspace.id])
    return listed


list_workspaces = replace(operations.list_workspaces, run=_list_with_agents)
