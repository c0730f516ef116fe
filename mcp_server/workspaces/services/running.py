"""Bringing a workspace's services up and down.

They are activities of a session that every session of the project sees, so they belong to no one agent. All are
launched at once, and each one's keeper waits until what it needs is ready.
"""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import Field

from mcp_server.activities import control, registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import admission, launch
from mcp_server.activities.starting.arguments import Launch, StartArguments
from mcp_server.base import config
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, WaitSeconds
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.models import OptionalWorkspaceId
from mcp_server.workspaces.services import wiring
from mcp_server.workspaces.settings import Service

STOP_SECONDS = 40


class DownArguments(Arguments):
    services: list[str] | None = Field(None, max_length=100)
    workspace_id: OptionalWorkspaceId = None
    wait_seconds: WaitSeconds = 45


class UpArguments(DownArguments):
    restart: bool = False


class ServiceView(Model):
    name: str
    activity: Activity
    url: str | None = None
    problem: str | None = None
    """Why it is not up. It follows the service's name."""
    tail: str | None = None


class Services(Model):
    services: list[ServiceView]


def live(host: Host, workspace_id: str) -> dict[str, Activity]:
    owner = sessions.owner_of_services(host.db, workspaces.get(host.db, workspace_id).project_id)
    found = registry.live(host, session_id=owner.id, workspace_id=workspace_id) if owner else []
    return {each.name: each for each in reversed(found)}


def url_of(host: Host, activity: Activity) -> str | None:
    port = activity_store.get(host.db, activity.id).port
    return f"http://localhost:{port}" if port and activity.state in ("starting", "running") else None


def urls(host: Host, workspace_id: str) -> dict[str, str]:
    return {
        name: url for name, activity in live(host, workspace_id).items() if (url := url_of(host, activity))
    }


def _declared(call: Call, workspace: Workspace) -> dict[str, Service]:
    in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
    written = in_force.withheld or in_force.settings
    wiring.check(written.services, written.land.services)
    if not written.services:
        raise MoorageError(
            "INVALID_STATE",
            f"This project's {project_settings.FILE} declares no services.",
            "The user can draft them with `moorage init`.",
        )
    if in_force.withheld:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"No person has trusted the services in {project_settings.FILE} as it now reads.",
            "The user can review them with `moorage init`.",
        )
    return written.services


def _require_known(asked: Iterable[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{project_settings.FILE} has no [services.{name[:80]}].",
                f"The services are: {', '.join(known) or 'none'}.",
            )


def up(call: Call, args: UpArguments) -> Services:
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    declared = _declared(call, workspace)
    _require_known(args.services or (), declared)
    order = wiring.in_order(declared, args.services or declared)
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another call is starting or stopping these services.", "Repeat the call."
    )
    with call.exclusively(call.host.lock("services", workspace.id), busy):
        running = live(call.host, workspace.id)
        again = [
            name
            for name, each in running.items()
            if name in order and (each.state != "starting" and not _is_sound(each))
        ]
        if args.restart and not call.stage:
            again += args.services or order
        if again := [name for name in reversed(order) if name in again and name in running]:
            _stop_in_turn(call, [running[name] for name in again])
            running = live(call.host, workspace.id)
        if missing := [name for name in order if name not in running]:
            call.note("starting")
            owner = sessions.owner_of_services(
                call.db, workspace.project_id
            ) or sessions.create_owner_of_services(call.db, workspace)
            ports = admission.reserve_service_ports(
                call.db, workspace.id, [name for name, each in declared.items() if each.port]
            )
            for name in missing:
                service = wiring.filled_in(name, declared[name], ports, declared)
                needs = tuple(running[each].id for each in service.needs)
                running[name] = launch.start(call, _launch_of(call, workspace, name, service, owner, needs))
    return Services(services=[ServiceView(name=name, activity=running[name]) for name in order])


def _is_sound(activity: Activity) -> bool:
    """It runs, and its command has not failed. One whose keeper is lost is stopped before it is started again."""
    return activity.state == "running" and (activity.command_exit is None or activity.command_exit.code == 0)


def _launch_of(
    call: Call, workspace: Workspace, name: str, service: Service, owner: Session, needs: tuple[str, ...]
) -> Launch:
    keys = ("command", "env", "ready_url", "ready_pattern", "ready_command", "stop_command", "environment")
    given = {key: value for key in keys if (value := getattr(service, key))}
    config.parse(StartArguments, given, Path(project_settings.FILE), f"services.{name}")
    cwd = launch.resolve_place(call, workspace.id, service.cwd or None)[1]
    return Launch(
        id=new_id("act"),
        workspace=workspace,
        cwd=cwd,
        name=name,
        allocate_port=service.port,
        owner=owner,
        needs=needs,
        **given,
    )


def _is_settled(activity: Activity) -> bool:
    if activity.state == "running" and _is_sound(activity):
        return activity.readiness != "pending"
    return activity.state not in ("starting", "stopping")  # Only its end says why it is stopping.


def after_up(call: Call, args: UpArguments, result: Services) -> Services:
    def is_settled(activity_id: str) -> bool:
        return _is_settled(registry.get(call.host, activity_id))

    for each in result.services:
        left = args.wait_seconds - (time.monotonic() - call.arrived)
        if not _is_settled(each.activity):
            call.wait(partial(is_settled, each.activity.id), left, f"Waiting for {each.name}")
    views = [_view(call.host, each) for each in result.services]
    for view in views:
        view.problem = _problem(view.activity)
        if view.problem:
            view.tail = registry.log(call.host, view.activity.id).tail(30, 2000).text or None
    return Services(services=views)


def _view(host: Host, earlier: ServiceView) -> ServiceView:
    activity = registry.get(host, earlier.activity.id)
    return ServiceView(name=earlier.name, activity=activity, url=url_of(host, activity))


def _problem(activity: Activity) -> str | None:
    if activity.exit and activity.exit.reason == "needs-failed":
        return "was not started, since a service that it needs did not become ready."
    if activity.state in ("starting", "running") and (activity.state == "starting" or _is_sound(activity)):
        return (
            "is not ready yet."
            if activity.state == "starting" or activity.readiness in ("pending", "failed")
            else None
        )
    if activity.state == "stopping" and activity.command_exit is None:
        return "is stopping."
    is_a_finished_job = activity.succeeded and activity.readiness == "not-applicable"
    return None if is_a_finished_job else f"{verdicts.of(activity).how}."


def down(call: Call, args: DownArguments) -> Services:
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    running, needs = live(call.host, workspace.id), dict[str, list[str]]()
    with suppress(MoorageError):  # What runs can be stopped, whatever has become of the file.
        needs = {
            name: each.needs
            for name, each in project_settings.read(
                workspaces.primary(call.db, workspace.project_id).root
            ).services.items()
        }
    _require_known(args.services or (), {**needs, **running})
    chosen = set(args.services or running)
    while more := {name for name, needed in needs.items() if chosen.intersection(needed)} - chosen:
        chosen |= more
    left, stopped = [name for name in running if name in chosen], []
    while left:  # Each is stopped before what it needs.
        name = next(
            (name for name in reversed(left) if not any(name in needs.get(other, ()) for other in left)),
            left[-1],
        )
        left.remove(name)
        stopped.append(running[name])
    _stop_in_turn(call, stopped, last_seconds=0)
    return Services(services=[ServiceView(name=each.name, activity=each) for each in stopped])


def _stop_in_turn(call: Call, activities: list[Activity], last_seconds: float = STOP_SECONDS) -> None:
    for activity in activities:
        control.stop(call.host, activity.id)
        _await_end(call, activity.id, last_seconds if activity is activities[-1] else STOP_SECONDS)


def _await_end(call: Call, activity_id: str, seconds: float) -> None:
    call.wait(lambda: registry.get(call.host, activity_id).state != "stopping", seconds, "Stopping")


def after_down(call: Call, args: DownArguments, result: Services) -> Services:
    for each in result.services:
        _await_end(call, each.activity.id, args.wait_seconds)
    return Services(services=[_view(call.host, each) for each in result.services])
