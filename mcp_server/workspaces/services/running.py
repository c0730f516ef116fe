"""A workspace's services: which are declared, which run, and how a caller sees them.

They are activities of a session that every session of the project sees, so they belong to no one agent.
"""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager

from pydantic import Field

from mcp_server.activities import registry
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity, State
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, WaitSeconds
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import strangers
from mcp_server.workspaces.models import OptionalWorkspaceId
from mcp_server.workspaces.services import addresses, wiring
from mcp_server.workspaces.settings import RepositorySettings


class SomeServices(Arguments):
    services: list[str] | None = Field(None, max_length=100, description="Names. Default: all.")
    workspace_id: OptionalWorkspaceId = None
    wait_seconds: WaitSeconds = Field(default=45, description="How long to wait for it.")


class ServiceView(Model):
    name: str
    activity: Activity
    once: bool | None = None
    """As it is declared: true for a job."""
    ran_earlier: bool | None = None
    """For a job that this call did not run: `activity` is its last run."""
    predates_sync: bool | None = None
    """It has run since before the workspace last took in commits, so it may serve older code."""
    finished: bool | None = None
    """It has done its work, and exited 0."""
    url: str | None = None
    problem: str | None = None
    """Why it is not up. It follows the service's name."""
    tail: str | None = None


class Services(Model):
    services: list[ServiceView]


def owner_in(call: Call, workspace: Workspace) -> Session:
    owner = sessions.owner_of_services(call.db, workspace.project_id)
    return owner or sessions.create_owner_of_services(call.db, workspace)


def exclusively(call: Call, workspace: Workspace) -> AbstractContextManager[None]:
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another call is starting or stopping these services.", "Try again."
    )
    return call.exclusively(call.host.lock("services", workspace.id), busy)


def live(host: Host, workspace_id: str) -> dict[str, Activity]:
    owner = sessions.owner_of_services(host.db, workspaces.get(host.db, workspace_id).project_id)
    if owner is None:
        return {}
    activities = registry.live(host, session_id=owner.id, workspace_id=workspace_id)
    return {activity.name: activity for activity in reversed(activities)}


def state_of(activity: Activity) -> State:
    """A service has failed when its command has, whatever that left running."""
    if activity.crashed:
        return "failed"
    return activity.state


def url_of(host: Host, activity: Activity) -> str | None:
    """Where it listens, or is about to."""
    port = activity_store.get(host.db, activity.id).port
    if port and state_of(activity) in ("starting", "running"):
        settings = project_settings.applying_to(host.db, workspaces.get(host.db, activity.workspace_id))
        return addresses.address(settings, activity.name, port)
    return None


def urls(host: Host, workspace_id: str) -> dict[str, str]:
    """By name, the addresses of the services that are ready."""
    by_name = {}
    for name, activity in live(host, workspace_id).items():
        url = url_of(host, activity)
        if url and activity.readiness == "ready":
            by_name[name] = url
    return by_name


def settings_in_force(call: Call, workspace: Workspace) -> project_settings.InForce:
    if pinned := project_settings.pinned(call.db, workspace):
        return project_settings.InForce(pinned, [])
    return project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))


def declaring(call: Call, workspace: Workspace) -> RepositorySettings:
    """The settings, if they declare services that may run."""
    in_force = settings_in_force(call, workspace)
    written = in_force.withheld or in_force.settings
    wiring.check(written.services, written.land.services)
    if not written.services:
        raise MoorageError(
            "INVALID_STATE",
            f"This project's {project_settings.FILE} declares no services.",
            "`moorage init --fill` drafts those that it can find. The user can write others under [services].",
        )
    if in_force.withheld:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"No person has trusted the services in {project_settings.FILE} as it now reads.",
            "The user can review them with `moorage init`.",
        )
    strangers.require_none(call.db, workspace)
    return written


def require_known(asked: Iterable[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{project_settings.FILE} has no [services.{name[:80]}].",
                f"The services are: {', '.join(known) or 'none'}.",
            )


def observed_again(host: Host, earlier: ServiceView) -> ServiceView:
    activity = registry.get(host, earlier.activity.id)
    return earlier.model_copy(update={"activity": activity, "url": url_of(host, activity)})
