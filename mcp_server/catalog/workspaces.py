"""The workspace tools, gathered from the rooms that declare them, in the order in which they are listed."""

from dataclasses import replace

from mcp_server.host.call import Call
from mcp_server.host.declaration import declared_in
from mcp_server.workspaces import agreement_operations, operations, settings_operations
from mcp_server.workspaces.changes import operations as changes
from mcp_server.workspaces.checkpoints import operations as checkpoints
from mcp_server.workspaces.cleanup import operations as cleanup
from mcp_server.workspaces.forge import operations as forge
from mcp_server.workspaces.landing import operations as landing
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


OPERATIONS = [
    replace(declared, run=_list_with_agents) if declared is operations.list_workspaces else declared
    for room in (
        operations,
        changes,
        landing,
        checkpoints,
        cleanup,
        settings_operations,
        forge,
        agreement_operations,
    )
    for declared in declared_in(room)
]
