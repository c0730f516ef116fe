"""Bringing a workspace's services up.

All are launched at once, and each one's keeper waits until what it needs is ready, or for a job, done.
"""

import time
from functools import cache, partial
from pathlib import Path

from pydantic import Field

from mcp_server.activities import readiness, registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.activities.ports import reserve_service_ports
from mcp_server.activities.starting import launch
from mcp_server.activities.starting.arguments import Awaited, Launch, StartArguments
from mcp_server.base import clock, config
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import renewals
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.models import named_or_bound
from mcp_server.workspaces.services import jobs, listening, running, stopping, wiring
from mcp_server.workspaces.services.running import Services, ServiceView, SomeServices
from mcp_server.workspaces.settings import RepositorySettings, Service


class UpArguments(SomeServices):
    restart: bool = Field(default=False, description="Restart running ones.")


def up(call: Call, args: UpArguments) -> Services:
    asked_at = clock.now()
    workspace = named_or_bound(call, args.workspace_id)
    settings = running.declaring(call, workspace)
    declared = settings.services
    running.require_known(args.services or (), declared)
    wanted = wiring.in_order(declared, args.services or declared)
    refused = wiring.waiting_for_undecided(declared, wanted)
    if refused and args.services:
        raise wiring.undecided_refusal(refused)
    order = [name for name in wanted if name not in refused]
    with running.exclusively(call, workspace):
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
    activities = running.live(call.host, workspace.id)
    for name in order:
        if declared[name].once and name not in activities:
            last_run = jobs.last_finished(call.host, workspace, name)
            if last_run and not renewals.has_one_since(call.host, workspace.id, last_run.started_at):
                activities[name] = last_run
    to_start = _to_start(call, args, workspace, declared, order, activities)
    if not to_start:
        return activities
    replaced = [activities[name] for name in reversed(to_start) if name in activities]
    stopping.stop_in_turn(call, [activity for activity in replaced if activity.is_live])
    call.note("starting")
    owner = running.owner_in(call, workspace)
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
    return activity is not None and running.state_of(activity) in ("starting", "running")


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
    if running.state_of(activity) == "running":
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
    if service.once or running.state_of(activity) != "running":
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
    view = running.observed_again(host, started)
    if _has_finished(host, view):
        view.finished = True
    else:
        view.problem = _problem(host, view) or view.problem
    if view.problem:
        view.tail = registry.log(host, view.activity.id).tail(30, 2000).text or None
    return view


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
