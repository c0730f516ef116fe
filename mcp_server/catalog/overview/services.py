"""The console's view of a workspace's services and jobs."""

import os

from mcp_server.activities.models import Activity
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import page_words
from mcp_server.catalog.console_reads import read
from mcp_server.catalog.overview.worktrees import OneWorkspace
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model
from mcp_server.workspaces import renewals
from mcp_server.workspaces.services import jobs, running, wiring
from mcp_server.workspaces.settings import Service


class Obstacle(Model):
    """Why something cannot start, and the way out."""

    message: str
    recovery: str


class ListedService(Model):
    name: str
    command: str | None = None
    """Absent for one that runs, and is no longer declared."""
    is_job: bool = False
    needs: list[str]
    data: list[str]
    """Its declared data that exists, relative to the checkout."""
    activity: Activity | None = None
    """The run that is under way, or else the last."""
    is_outdated: bool = False
    """Whether the workspace has been reset or restored since its last run, which has ended."""
    url: str | None = None
    """Its address, once it is ready."""
    obstacle: Obstacle | None = None


class ListedServices(Model):
    services: list[ListedService]
    is_untrusted: bool = False
    obstacle: Obstacle | None = None
    """It keeps every service from being started or reset."""


@read("overview.services")
def list_services(call: Call, args: OneWorkspace) -> ListedServices:
    """A workspace's declared services and jobs, then any other that runs, each as it is observed."""
    workspace = workspaces.get(call.db, args.workspace_id)
    listed = ListedServices(services=[])
    declared: dict[str, Service] = {}
    try:
        in_force = running.settings_in_force(call, workspace)
        declared = (in_force.withheld or in_force.settings).services
        if declared:
            wiring.check(declared, (in_force.withheld or in_force.settings).land.services)
            listed.is_untrusted = bool(in_force.withheld)
            running.declaring(call, workspace)
    except MoorageError as error:  # What runs is listed, whatever has become of the file.
        listed.obstacle = _obstacle(error)
    secrets = call.host.secrets(workspace)
    if listed.obstacle:
        listed.obstacle.message = secrets.hide_distinctive(listed.obstacle.message)
    live = running.live(call.host, workspace.id)
    for name in {**declared, **live}:
        service = ListedService(name=name, needs=[], data=[])
        service.activity = live.get(name) or jobs.last_finished(call.host, workspace, name)
        if service.activity and name not in live:
            service.is_outdated = renewals.has_one_since(call.host, workspace.id, service.activity.started_at)
        if name in live and live[name].readiness == "ready":
            service.url = running.url_of(call.host, live[name])
        if name in declared:
            service.command = secrets.mask_command(declared[name].command)
            service.is_job = bool(declared[name].once)
            service.needs = [secrets.hide_distinctive(need) for need in declared[name].needs]
        if name in declared and not listed.obstacle:
            service.data = _existing_data(workspace, declared[name])
            service.obstacle = _obstacle_to(name, declared)
        listed.services.append(service)
    return listed


def _existing_data(workspace: Workspace, service: Service) -> list[str]:
    return sorted(path for path in wiring.data_of([service]) if os.path.lexists(workspace.root / path))


def _obstacle_to(name: str, declared: dict[str, Service]) -> Obstacle | None:
    refused = wiring.waiting_for_undecided(declared, wiring.in_order(declared, [name]))
    if not refused:
        return None
    return _obstacle(wiring.undecided_refusal(refused))


def _obstacle(error: MoorageError) -> Obstacle:
    worded = page_words.refusal(error)["error"]
    return Obstacle(message=worded["message"], recovery=worded["recovery"])
