"""The workspace tools, gathered from the rooms that declare them, in the order in which they are listed."""

from mcp_server.catalog import workspace_list
from mcp_server.host.declaration import declared_in
from mcp_server.workspaces import agreement_operations, operations, settings_operations
from mcp_server.workspaces.changes import operations as changes
from mcp_server.workspaces.checkpoints import operations as checkpoints
from mcp_server.workspaces.cleanup import operations as cleanup
from mcp_server.workspaces.forge import operations as forge
from mcp_server.workspaces.landing import operations as landing

OPERATIONS = [
    workspace_list.list_workspaces if declared is operations.list_workspaces else declared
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
