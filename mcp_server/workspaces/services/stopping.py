"""Bringing a workspace's services down, each before what it needs."""

from collections.abc import Iterable

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from mcp_server.activities import control, registry
from mcp_server.activities.models import Activity
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments
from mcp_server.workspaces.models import named_or_bound
from mcp_server.workspaces.services import running
from mcp_server.workspaces.services.running import Services, ServiceView, SomeServices

STOP_SECONDS = 40


class Reach(Arguments):
    """What a reset destroys."""

    deletes: list[str]
    """The declared data that exists, relative to the checkout."""
    stops: list[str]


class DownArguments(SomeServices):
    reset: bool = Field(default=False, description="Delete their data too.")
    expected_reach: SkipJsonSchema[Reach | None] = None
    """What the console showed. A reset that would reach anything else is refused."""


class Stopped(Services):
    deleted: list[str] | None = None
    kept: list[str] | None = None
    """The data that a reset may not delete, each with the reason."""


def down(call: Call, args: DownArguments) -> Stopped:
    workspace = named_or_bound(call, args.workspace_id)
    reached = to_stop(call, workspace, args.services)
    stop_in_turn(call, list(reached.values()), last_seconds=0)
    return Stopped(services=[ServiceView(name=name, activity=activity) for name, activity in reached.items()])


def to_stop(call: Call, workspace: Workspace, names: list[str] | None) -> dict[str, Activity]:
    """Those that run of the named services and of all that need them, in the order in which they stop."""
    live = running.live(call.host, workspace.id)
    needs = _needs_as_written(call, workspace)
    running.require_known(names or (), {**needs, **live})
    chosen = _with_what_needs_them(names or live, needs)
    order = _stopping_order([name for name in live if name in chosen], needs)
    return {name: live[name] for name in order}


def _needs_as_written(call: Call, workspace: Workspace) -> dict[str, list[str]]:
    try:
        in_force = running.settings_in_force(call, workspace)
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


def stop_in_turn(call: Call, activities: list[Activity], last_seconds: float = STOP_SECONDS) -> None:
    for activity in activities:
        control.stop(call.host, activity.id)
        await_end(call, activity.id, last_seconds if activity is activities[-1] else STOP_SECONDS)


def await_end(call: Call, activity_id: str, seconds: float) -> None:
    call.wait(lambda: registry.get(call.host, activity_id).state != "stopping", seconds, "Stopping")


def after_down(call: Call, args: DownArguments, result: Stopped) -> Stopped:
    for service in result.services:
        await_end(call, service.activity.id, args.wait_seconds)
    views = [running.observed_again(call.host, service) for service in result.services]
    return result.model_copy(update={"services": views})
