"""A project's `[env]`, as one workspace's commands get it."""

from mcp_server.activities.ports import reserve_service_ports, reserved_service_ports
from mcp_server.base.database import Database
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.services import wiring


def of(db: Database, workspace: Workspace) -> dict[str, str]:
    """The ports that they name are reserved, so a service that starts later listens where they lead."""
    settings = project_settings.applying_to(db, workspace)
    named = wiring.named_in(settings, settings.env.values())
    # One that is busy may be so with this workspace's own server, started by hand. Only `up` replaces it.
    ports = reserved_service_ports(db, workspace.id)
    unreserved = [name for name in named if name not in ports]
    if unreserved:
        ports |= reserve_service_ports(db, workspace.id, unreserved)
    return wiring.Wiring(settings, workspace.id, ports).variables()


def without_ports(db: Database, workspace: Workspace) -> dict[str, str]:
    """Enough to find their secrets, with nothing written."""
    settings = project_settings.applying_to(db, workspace)
    stand_ins = dict.fromkeys(settings.services, 1)
    return wiring.Wiring(settings, workspace.id, stand_ins).variables()
