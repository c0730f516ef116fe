"""What a loop takes from the project's `.moorage.toml`: its set-up, its check and its services."""

from mcp_server.activities.environments import settings as environments
from mcp_server.devloop import resets
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checking import steps
from mcp_server.workspaces.settings import InForce, RepositorySettings

_USUAL_NAMES_OF_AN_API = ("api", "backend", "server", "app", "web")


def in_force(host: Host, project_id: str) -> InForce:
    return project_settings.in_force(host.db, workspaces.primary(host.db, project_id))


def check_of(settings: RepositorySettings) -> steps.Step | None:
    if not settings.check:
        return None
    return steps.check(settings)


def service_to_call(settings: RepositorySettings) -> str | None:
    """The service that HTTP cases call, in a loop with no serve command. None if there is no telling which."""
    listening = [name for name, service in settings.services.items() if service.has_port]
    for name in _USUAL_NAMES_OF_AN_API:
        if name in listening:
            return name
    # What another service or the check needs is a database, or the like.
    needed = {name for service in settings.services.values() for name in service.needs}
    outermost = [name for name in listening if name not in needed and name not in settings.land.services]
    if len(outermost) == 1:
        return outermost[0]
    return None


def follow(loop: Loop, settings: RepositorySettings) -> None:
    """Take in what a person has trusted since the loop last looked. A command that was given to the loop stays."""
    state = loop.state
    commands = state.commands
    changed = []
    if settings.setup != state.project_setup and (commands.setup or "") == state.project_setup:
        commands.setup = settings.setup or None
        changed.append("setup")
    former_check = state.check.command if state.check else ""
    if check_of(settings) != state.check:
        if (commands.regression or "") == former_check:
            commands.regression = settings.check or None
        changed.append("check")
    service = service_to_call(settings)
    # An acceptance command calls the service from this machine, which a mandatory environment forbids.
    is_forbidden = commands.acceptance and environments.mandatory(loop.host, state.project_id)
    if service != state.project_service and not is_forbidden:
        state.project_service = service
        changed.append("service")
    state.project_setup = settings.setup
    state.check = check_of(settings)
    state.test_services = settings.land.services
    if changed:
        resets.after_new_commands(loop, changed)
