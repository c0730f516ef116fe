"""Finding activities: by name, by the workspace that they occupy, and with their use of resources."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mcp_server.activities import processes, registry, store
from mcp_server.activities.keeper import record
from mcp_server.activities.models import Activity
from mcp_server.activities.store import ActivityRow
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import relocation, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts


def _workspaces_around(db: Database, folder: Path) -> tuple[set[str], set[str]] | None:
    """The ids of the workspace that holds `folder`, and of all its project's. None outside any project.

    Nothing is registered, so both are empty in a repository that Moorage has never worked in.
    """
    checkout = checkouts.locate(folder)
    if checkout.git_dir:
        main = checkouts.primary_of(checkout)
        project = workspaces.project_at(db, main) or relocation.moved_project(db, main)
    else:  # A plain folder has no mark of its root, so the project is the nearest known one.
        for root in (checkout.root, *checkout.root.parents):
            if project := workspaces.project_at(db, checkout := checkouts.checkout_at(root)):
                break
        else:
            return None
    members = workspaces.of_project(db, project.id) if project else []
    here = {each.id for each in members if each.root == checkout.root and each.state == "active"}
    return here, {each.id for each in members}


def live_in_project(host: Host, folder: Path) -> list[Activity]:
    around = _workspaces_around(host.db, folder)
    if around is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{folder} is in no project.",
            "Run this in a project, or add --everywhere for every project's activities.",
        )
    return [each for each in registry.live(host) if each.workspace_id in around[1]]


def named(host: Host, name: str, folder: Path) -> tuple[Activity, list[Activity]]:
    """The activity that an id or a name stands for, and its project's other live ones of that name.

    The folder's own workspace comes first, then its project, and within each a live one before the latest
    finished one. Only outside any project does a name reach every project.
    """
    if by_id := registry.if_recorded(host, name):
        return by_id, []
    live = [each for each in registry.observe_all(host, store.unfinished(host.db, name=name)) if each.is_live]
    latest = store.latest_named(host.db, name)
    scopes = _workspaces_around(host.db, folder) or ({row.workspace_id for row in latest},)
    for scope in scopes:
        running = [each for each in live if each.workspace_id in scope]
        if len(running) > 1:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"Several live activities are named {name}.",
                f"Give one of these ids: {_choices(running)}.",
            )
        ids = [each.id for each in running] or [row.id for row in latest if row.workspace_id in scope]
        if ids:
            others = [each for each in live if each.workspace_id in scopes[-1] and each.id != ids[0]]
            return registry.get(host, ids[0]), others
    raise MoorageError(
        "NOT_FOUND",
        f"No activity{' of this project' * bool(latest)} has the name or id {name[:200]!r}.",
        f"For another project's, give its id: {_choices(live)}." if live else "See `moorage ps --all`.",
    )


def _choices(activities: list[Activity]) -> str:
    return ", ".join(f"{each.id} (in {each.cwd})" for each in activities[:20])


@dataclass(frozen=True)
class Occupancy:
    running: list[Activity]
    unverified: list[Activity]
    """May still have processes. Each one's `note` says why."""
    notes: list[str]


def occupying(host: Host, workspace: Workspace) -> Occupancy:
    """What runs in a workspace, or might. A worker occupies only the workspace that it is bound to now."""
    unfinished = store.unfinished(host.db, project_id=workspace.project_id)
    rows = [row for row in unfinished if _whereabouts(host, row) == workspace.id]
    present = [activity for activity in registry.observe_all(host, rows) if activity.is_live]
    running = [activity for activity in present if activity.state != "unknown"]
    unverified = [activity for activity in present if activity.state == "unknown"]
    # After a reboot, nothing of an earlier activity is left.
    weak = [row for row in store.weakly_tracked(host.db, workspace.id) if row.boot == processes.boot()]
    lost = [row for row in weak if row.coverage == "unknown"]
    for row in lost:
        since = datetime.fromisoformat(row.started_at).timestamp()
        if not running and (pids := processes.working_in(str(workspace.root), since)):
            note = f"Its keeper was lost, and these processes in the workspace may be its own: {pids[:20]}."
            unverified.append(registry.observe(host, row).model_copy(update={"note": note}))
    notes = [
        f"No keeper saw the whole tree of {len(weak)} finished activities end. The evidence is weaker: "
        "a search for their marker variable found no process."
    ]
    return Occupancy(running, unverified, notes if weak else [])


def _whereabouts(host: Host, row: ActivityRow) -> str:
    worker = row.worker_session_id
    return sessions.get(host.db, worker).workspace_id if worker else str(row.workspace_id)


SAMPLE_SECONDS = 0.15


def measure_usage(host: Host, activities: list[Activity]) -> dict[str, tuple[float, int]]:
    """For each live one: percent of one core over a short sample, and resident bytes."""
    import psutil

    table = processes.ProcessTable(registry.root(host))
    trees: dict[str, list[psutil.Process]] = {activity.id: [] for activity in activities if activity.is_live}
    for activity in filter(lambda each: each.is_live, activities):
        seen = record.read(registry.folder(host, activity.id))
        lost = (
            processes.survivors(activity.id, seen, registry.root(host))
            if activity.state == "unknown"
            else None
        )
        for pid in table.members(seen) if lost is None else [process.pid for process in lost]:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                process.cpu_percent()
                trees[activity.id].append(process)
    time.sleep(SAMPLE_SECONDS if trees else 0)
    usage = {}
    for activity_id, tree in trees.items():
        cpu, memory = 0.0, 0
        for process in tree:
            with suppress(psutil.Error):
                cpu += process.cpu_percent()
                memory += process.memory_info().rss
        usage[activity_id] = round(cpu, 1), memory
    return usage
