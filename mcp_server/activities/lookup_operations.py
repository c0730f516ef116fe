"""The reads by which commands find activities and show their use of resources."""

from pathlib import Path

from pydantic import Field

from mcp_server.activities import lookup, registry, store
from mcp_server.activities.models import Activity
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Arguments, Model


class NearbyArguments(Arguments):
    folder: str
    name: str | None = None
    to_stop: bool = False


class Nearby(Model):
    activities: list[Activity]
    passed_over: list[Activity]
    """The project's other live activities of that name."""


@operation("activity.nearby", effect="read", risk="person")
def find_nearby(call: Call, args: NearbyArguments) -> Nearby:
    """The activity that a name means in a folder; with no name, the live ones of that folder's project."""
    if args.name is None:
        return Nearby(activities=lookup.live_in_project(call.host, Path(args.folder)), passed_over=[])
    meant, others = lookup.named(call.host, args.name, Path(args.folder))
    if args.to_stop and args.name not in (meant.id, meant.worker_session_id):
        lookup.refuse_another_worktrees(meant, Path(args.folder))
    return Nearby(activities=[meant], passed_over=others)


class UsageArguments(Arguments):
    finished: int = Field(0, ge=0, le=1000, description="How many of the latest finished ones to add.")


class Usage(Activity):
    root: str
    cpu_percent: float | None = None
    memory_bytes: int | None = None


class Usages(Model):
    activities: list[Usage]


@operation("activity.usage", effect="read", listed=False)
def measure(call: Call, args: UsageArguments) -> Usages:
    """Live activities with their workspace's root, CPU and memory."""
    sessions = call.visible_sessions()
    unfinished = registry.observe_all(call.host, store.visible_unfinished(call.db, sessions))
    activities = [activity for activity in unfinished if activity.is_live]
    if call.is_person:
        finished_rows = store.finished(call.db, store.Filter(), args.finished)
    else:
        finished_rows = store.visible_finished(call.db, sessions, store.Filter(), args.finished)
    activities += registry.observe_all(call.host, finished_rows)
    measured = lookup.measure_usage(call.host, activities)
    usages = []
    for activity in activities:
        usage = Usage(**dict(activity), root=str(workspaces.get(call.db, activity.workspace_id).root))
        if activity.id in measured:
            usage.cpu_percent, usage.memory_bytes = measured[activity.id]
        usages.append(usage)
    return Usages(activities=usages)
