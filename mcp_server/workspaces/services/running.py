"""Bringing a workspace's services up and down.

They are activities of a session that every session of the project sees, so they belong to no one agent. All are
launched at once, and each one's keeper waits until what it needs is ready, or for a job, done.
"""

import time
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path

from pydantic import Field

from mcp_server.activities import control, readiness, registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity, State
from mcp_server.activities.ports import reserve_service_ports
from mcp_server.activities.starting import launch
from mcp_server.activities.starting.arguments import Awaited, Launch, StartArguments
from mcp_server.base import clock, config
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, WaitSeconds
from mcp_server.workspaces import renewals
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.models import OptionalWorkspaceId, named_or_bound
from mcp_server.workspaces.services import addresses, jobs, listening, wiring
from mcp_server.workspaces.settings import RepositorySettings, Service

STOP_SECONDS = 40


class _SomeServices(Arguments):
    services: list[str] | None = Field(None, max_length=100)
    workspace_id: OptionalWorkspaceId = None
    wait_seconds: WaitSeconds = 45


class UpArguments(_SomeServices):
    restart: bool = False


class DownArguments(_SomeServices):
    reset: bool = False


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


class Stopped(Services):
    deleted: list[str] | None = None
    kept: list[str] | None = None
    """The data that a reset may not delete, each with the reason."""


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


def _in_force(call: Call, workspace: Workspace) -> project_settings.InForce:
    if pinned := project_settings.pinned(call.db, workspace):
        return project_settings.InForce(pinned, [])
    return project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))


def declaring(call: Call, workspace: Workspace) -> RepositorySettings:
    """The settings, if they declare services that may run."""
    in_force = _in_force(call, workspace)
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
    return written


def _require_known(asked: Iterable[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{project_settings.FILE} has no [services.{name[:80]}].",
                f"The services are: {', '.join(known) or 'none'}.",
            )


def up(call: Call, args: UpArguments) -> Services:
    asked_at = clock.now()
    workspace = named_or_bound(call, args.workspace_id)
    settings = declaring(call, workspace)
    declared = settings.services
    _require_known(args.services or (), declared)
    wanted = wiring.in_order(declared, args.services or declared)
    refused = wiring.waiting_for_undecided(declared, wanted)
    if refused and args.services:
        raise wiring.undecided_refusal(refused)
    order = [name for name in wanted if name not in refused]
    with exclusively(call, workspace):
        activities = _bring_up(call, args, workspace, settings, order)
    if refused:
        error = wiring.undecided_refusal(refused)
        error.side_effects.append(f"The other services were started, and not waited for: {', '.join(order)}.")
        raise error
    views = [ServiceView(name=name, activity=activities[name], once=declared[name].once) for name in order]
    # Most services were started at one commit, and each answer starts git.
    has_synced_since = cache(partial(jobs.has_taken_in_commits, workspace))
    for view in views:
        if view.once and not view.activity.is_live and view.activity.started_at < asked_at:
            view.ran_earlier = True
        if not view.once and view.activity.readiness == "ready" and view.activity.started_at < asked_at:
            view.problem = _problem_since_ready(call, workspace, settings, view.name)
        source = view.activity.source
        if not view.once and source and view.activity.started_at < asked_at:
            view.predates_sync = has_synced_since(source.head) or None
    return Services(services=views)


def _problem_since_ready(
    call: Call, workspace: Workspace, settings: RepositorySettings, name: str
) -> str | None:
    """A keeper probes a service only until it is ready. One that has run for a while is asked again."""
    if not settings.services[name].ready_url:
        return None
    service = _wiring(call, workspace, settings).service(name)
    # Settings that were trusted since its start may name any host.
    config.parse(
        StartArguments,
        {"command": "true", "ready_url": service.ready_url},
        Path(project_settings.FILE),
        f"services.{name}",
    )
    if readiness.answers(service.ready_url):
        return None
    return "runs, but its ready_url no longer answers well. Restart it."


def _wiring(call: Call, workspace: Workspace, settings: RepositorySettings) -> wiring.Wiring:
    with_a_port = [name for name, service in settings.services.items() if service.has_port]
    return wiring.Wiring(settings, workspace.id, reserve_service_ports(call.db, workspace.id, with_a_port))


def _bring_up(
    call: Call, args: UpArguments, workspace: Workspace, settings: RepositorySettings, order: list[str]
) -> dict[str, Activity]:
    """Returns each service's activity, which for a job that need not run is its last."""
    declared = settings.services
    activities = live(call.host, workspace.id)
    for name in order:
        if declared[name].once and name not in activities:
            last_run = jobs.last_finished(call.host, workspace, name)
            if last_run and not renewals.has_one_since(call.host, workspace.id, last_run.started_at):
                activities[name] = last_run
    to_start = _to_start(call, args, workspace, declared, order, activities)
    if not to_start:
        return activities
    replaced = [activities[name] for name in reversed(to_start) if name in activities]
    _stop_in_turn(call, [activity for activity in replaced if activity.is_live])
    call.note("starting")
    owner = owner_in(call, workspace)
    wired = _wiring(call, workspace, settings)
    for name in to_start:
        service = wired.service(name)
        needs = {activities[needed].id: wiring.awaited(declared[needed]) for needed in service.needs}
        activities[name] = launch.start(call, _launch_of(call, workspace, name, service, owner, needs))
    return activities


def _to_start(
    call: Call,
    args: UpArguments,
    workspace: Workspace,
    declared: dict[str, Service],
    order: list[str],
    activities: dict[str, Activity],
) -> list[str]:
    """In order: the services that are not up, those to restart, and if there is any, the jobs."""
    job_names = {name for name in order if declared[name].once}
    chosen = {name for name in order if name not in job_names and not _is_sound(activities.get(name))}
    chosen.update(name for name in job_names if jobs.is_due(workspace, activities.get(name)))
    # A call that is repeated after a crash has restarted them already.
    if args.restart and not call.stage:
        chosen.update(args.services or order)
    asks_only_for_jobs = bool(args.services) and job_names.issuperset(args.services or ())
    if chosen or asks_only_for_jobs or _lacks_data(workspace, [declared[name] for name in order]):
        chosen.update(name for name in job_names if not jobs.is_under_way(activities.get(name)))
    return [name for name in order if name in chosen]


def _lacks_data(workspace: Workspace, services: list[Service]) -> bool:
    """As after `git clean -x`. A job may be what makes it."""
    places = [workspace.root / service.cwd / path for service in services for path in service.data]
    return not all(place.exists() for place in places)


def _is_sound(activity: Activity | None) -> bool:
    """It runs or is about to, and its command has not failed. One whose keeper is lost is not sound."""
    return activity is not None and state_of(activity) in ("starting", "running")


def _launch_of(
    call: Call, workspace: Workspace, name: str, service: Service, owner: Session, needs: dict[str, Awaited]
) -> Launch:
    keys = ["command", "env", "stop_command", "environment"]
    if not service.once:  # Only its exit tells how a job went.
        keys += ["ready_url", "ready_pattern", "ready_command"]
    given = {key: getattr(service, key) for key in keys if getattr(service, key)}
    config.parse(StartArguments, given, Path(project_settings.FILE), f"services.{name}")
    cwd = launch.resolve_place(call, workspace.id, service.cwd or None)[1]
    return Launch(
        id=new_id("act"),
        workspace=workspace,
        cwd=cwd,
        name=name,
        allocate_port=service.has_port,
        holds_input=not service.once,
        owner=owner,
        needs=needs,
        **given,
    )


def is_settled(host: Host, service: ServiceView) -> bool:
    activity = registry.get(host, service.activity.id)
    if service.once:
        return verdicts.is_due(activity)
    if state_of(activity) == "running":
        return activity.readiness != "pending"
    return activity.state not in ("starting", "stopping")  # Only its end says why it is stopping.


def after_up(call: Call, args: UpArguments, result: Services) -> Services:
    watch = listening.Watch(call.host)
    awaited = list(result.services)

    def have_all_settled() -> bool:
        awaited[:] = [service for service in awaited if not _has_been_watched(call, watch, service)]
        # What needs a service on the wrong port would wait for as long as that runs.
        is_held_up = bool(watch.gone_wrong) and all(_waits(call.host, service) for service in awaited)
        return not awaited or is_held_up

    left = args.wait_seconds - (time.monotonic() - call.arrived)
    call.wait(have_all_settled, left, f"Waiting for {', '.join(service.name for service in awaited)}")
    return Services(services=[as_it_is_now(call.host, service) for service in result.services])


def _waits(host: Host, service: ServiceView) -> bool:
    return registry.get(host, service.activity.id).state == "starting"


def _has_been_watched(call: Call, watch: listening.Watch, service: ServiceView) -> bool:
    activity = registry.get(call.host, service.activity.id)
    if service.once or state_of(activity) != "running":
        return is_settled(call.host, service)
    if watch.has_gone_wrong(activity):
        return True
    if activity.readiness == "pending":
        return False
    age_at_the_call = clock.seconds_since(activity.started_at) - (time.monotonic() - call.arrived)
    was_up_already = age_at_the_call > 1 and service.activity.state == "running"
    return was_up_already or activity.readiness == "failed" or watch.is_steady(activity)


def as_it_is_now(host: Host, started: ServiceView) -> ServiceView:
    """A service that an `up` has started, with whatever keeps it from being up."""
    view = _view(host, started)
    if _has_finished(host, view):
        view.finished = True
    else:
        view.problem = _problem(host, view) or view.problem
    if view.problem:
        view.tail = registry.log(host, view.activity.id).tail(30, 2000).text or None
    return view


def _view(host: Host, earlier: ServiceView) -> ServiceView:
    activity = registry.get(host, earlier.activity.id)
    return earlier.model_copy(update={"activity": activity, "url": url_of(host, activity)})


def _has_finished(host: Host, service: ServiceView) -> bool:
    """A job may exit 0. So may a service that has no port and does not say whether it is one."""
    activity = service.activity
    if service.once is not None:
        return service.once and verdicts.of(activity).outcome == "passed"
    has_port = activity_store.get(host.db, activity.id).port is not None
    return bool(activity.succeeded) and activity.readiness != "failed" and not has_port


def _problem(host: Host, service: ServiceView) -> str | None:
    activity = service.activity
    if activity.exit and activity.exit.reason == "needs-failed":
        return "was not started, since a service that it needs failed or did not become ready."
    if activity.state == "stopping" and activity.command_exit is None:
        return "is stopping."
    if activity.crashed:
        return f"crashed: its command {verdicts.of(activity).how}, and left other processes running."
    if not _is_sound(activity):
        return f"{verdicts.of(activity).how}."
    if service.once:
        return "has not finished yet."
    if about_ports := listening.problem(host, activity):
        return about_ports
    if activity.state == "starting" or activity.readiness in ("pending", "failed"):
        return "is not ready yet."
    return None


def down(call: Call, args: DownArguments) -> Stopped:
    workspace = named_or_bound(call, args.workspace_id)
    running = live(call.host, workspace.id)
    needs = _needs_as_written(call, workspace)
    _require_known(args.services or (), {**needs, **running})
    chosen = _with_what_needs_them(args.services or running, needs)
    order = _stopping_order([name for name in running if name in chosen], needs)
    _stop_in_turn(call, [running[name] for name in order], last_seconds=0)
    return Stopped(services=[ServiceView(name=name, activity=running[name]) for name in order])


def _needs_as_written(call: Call, workspace: Workspace) -> dict[str, list[str]]:
    try:
        in_force = _in_force(call, workspace)
    except MoorageError:  # What runs can be stopped, whatever has become of the file.
        return {}
    written = in_force.withheld or in_force.settings
    return {name: service.needs for name, service in written.services.items()}


def _with_what_needs_them(names: Iterable[str], needs: dict[str, list[str]]) -> list[str]:
    chosen = list(names)
    for needed in chosen:
        chosen += [name for name in needs if needed in needs[name] and name not in chosen]
    return chosen


def _stopping_order(names: list[str], needs: dict[str, list[str]]) -> list[str]:
    """Each before what it needs, and otherwise the last first. An untrusted file may have a cycle."""
    left = list(names)
    order = []
    while left:
        still_needed = {needed for name in left for needed in needs.get(name, ())}
        free = [name for name in left if name not in still_needed] or left
        order.append(free[-1])
        left.remove(free[-1])
    return order


def _stop_in_turn(call: Call, activities: list[Activity], last_seconds: float = STOP_SECONDS) -> None:
    for activity in activities:
        control.stop(call.host, activity.id)
        await_end(call, activity.id, last_seconds if activity is activities[-1] else STOP_SECONDS)


def await_end(call: Call, activity_id: str, seconds: float) -> None:
    call.wait(lambda: registry.get(call.host, activity_id).state != "stopping", seconds, "Stopping")


def after_down(call: Call, args: DownArguments, result: Stopped) -> Stopped:
    for service in result.services:
        await_end(call, service.activity.id, args.wait_seconds)
    return result.model_copy(update={"services": [_view(call.host, service) for service in result.services]})
