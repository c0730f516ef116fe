"""Finding activities: by name, by the workspace that they occupy, and with their use of resources."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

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


class _Surroundings(NamedTuple):
    """The ids of the workspace that holds a folder, and of all its project's."""

    here: set[str]
    in_project: set[str]


def _workspaces_around(db: Database, folder: Path) -> _Surroundings | None:
    """None outside any project. Nothing is registered, so both are empty in a repository that is new to Moorage."""
    checkout = checkouts.locate(folder)
    if checkout.git_dir:
        main = checkouts.primary_of(checkout)
        project = workspaces.project_at(db, main) or relocation.moved_project(db, main)
    else:  # A plain folder has no mark of its root, so the project is the nearest known one.
        for root in (checkout.root, *checkout.root.parents):
            checkout = checkouts.checkout_at(root)
            project = workspaces.project_at(db, checkout)
            if project:
                break
        else:
            return None
    if project is None:
        return _Surroundings(set(), set())
    members = workspaces.of_project(db, project.id)
    here = {member.id for member in members if member.root == checkout.root and member.state == "active"}
    return _Surroundings(here, {member.id for member in members})


def live_in_project(host: Host, folder: Path) -> list[Activity]:
    around = _workspaces_around(host.db, folder)
    if around is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{folder} is in no project.",
            "Run this in a project, or add --everywhere for every project's activities.",
        )
    return [activity for activity in registry.live(host) if activity.workspace_id in around.in_project]


def named(host: Host, name: str, folder: Path) -> tuple[Activity, list[Activity]]:
    """The activity that an id or a name stands for, and its project's other live ones of that name.

    The folder's own workspace comes first, then its project, and within each a live one before the latest
    finished one. Only outside any project does a name reach every project.
    """
    if by_id := registry.if_recorded(host, name):
        return by_id, []
    if workers := store.of_worker(host.db, name):  # A hosted agent is known by its session's id.
        return registry.get(host, max(workers, key=lambda row: row.started_at).id), []
    unfinished = registry.observe_all(host, store.unfinished(host.db, name=name))
    live = [activity for activity in unfinished if activity.is_live]
    latest = store.latest_named(host.db, name)
    around = _workspaces_around(host.db, folder)
    if around is not None:
        scopes = [around.here, around.in_project]
    else:
        scopes = [{row.workspace_id for row in latest}]
    for scope in scopes:
        meant_id = _meant_in(scope, name, live, latest)
        if meant_id:
            others = [other for other in live if other.workspace_id in scopes[-1] and other.id != meant_id]
            return registry.get(host, meant_id), others
    subject = "No activity of this project" if latest else "No activity"
    recovery = "See `moorage ps --all`."
    if live:
        recovery = f"For another project's, give its id: {_choices(live)}."
    raise MoorageError("NOT_FOUND", f"{subject} has the name or id {name[:200]!r}.", recovery)


def refuse_another_worktrees(activity: Activity, folder: Path) -> None:
    """From the primary a name may reach any worktree. From a worktree it must not stop a neighbour's server."""
    here = checkouts.locate(folder)
    is_elsewhere = not Path(activity.cwd).is_relative_to(here.root)
    if here.source == "git-worktree" and is_elsewhere:
        raise MoorageError(
            "NOT_FOUND",
            f"This worktree has no {activity.name}. There is one in {activity.cwd}.",
            f"To stop that one, run `moorage stop {activity.id}`.",
        )


def _meant_in(
    workspace_ids: set[str], name: str, live: list[Activity], latest: list[ActivityRow]
) -> str | None:
    running = [activity for activity in live if activity.workspace_id in workspace_ids]
    if len(running) > 1:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"Several live activities are named {name}.",
            f"Give one of these ids: {_choices(running)}.",
        )
    if running:
        return running[0].id
    return next((row.id for row in latest if row.workspace_id in workspace_ids), None)


def _choices(activities: list[Activity]) -> str:
    return ", ".join(f"{activity.id} (in {activity.cwd})" for activity in activities[:20])


@dataclass(frozen=True)
class Occupancy:
    running: list[Activity]
    unverified: list[Activity]
    """May still have processes. Each one's `note` says why."""


def occupying(host: Host, workspace: Workspace) -> Occupancy:
    """What runs in a workspace, or might. A worker occupies only the workspace that it is bound to now."""
    unfinished = store.unfinished(host.db, project_id=workspace.project_id)
    rows = [row for row in unfinished if _whereabouts(host, row) == workspace.id]
    present = [activity for activity in registry.observe_all(host, rows) if activity.is_live]
    running = [activity for activity in present if activity.state != "unknown"]
    unverified = [activity for activity in present if activity.state == "unknown"]
    # After a reboot, nothing of an earlier activity is left.
    weak = [row for row in store.weakly_tracked(host.db, workspace.id) if processes.is_this_boot(row.boot)]
    if not running:
        unverified += _lost_with_suspects(host, workspace, weak)
    return Occupancy(running, unverified)


def _lost_with_suspects(host: Host, workspace: Workspace, rows: list[ActivityRow]) -> list[Activity]:
    """Those of `rows` whose keeper was lost, if a process begun since their start works in the workspace."""
    suspected = []
    for row in rows:
        if row.coverage != "unknown":
            continue
        since = datetime.fromisoformat(row.started_at).timestamp()
        pids = processes.working_in(str(workspace.root), since)
        if pids:
            note = f"Its keeper was lost, and these processes in the workspace may be its own: {pids[:20]}."
            suspected.append(registry.observe(host, row).model_copy(update={"note": note}))
    return suspected


def _whereabouts(host: Host, row: ActivityRow) -> str:
    if row.worker_session_id:
        return sessions.get(host.db, row.worker_session_id).workspace_id
    return row.workspace_id


SAMPLE_SECONDS = 0.15


def measure_usage(host: Host, activities: list[Activity]) -> dict[str, tuple[float, int]]:
    """For each live one: percent of one core over a short sample, and resident bytes."""
    live = [activity for activity in activities if activity.is_live]
    if not live:
        return {}
    import psutil

    table = processes.ProcessTable(registry.root(host))
    trees: dict[str, list[psutil.Process]] = {activity.id: [] for activity in live}
    for activity in live:
        for pid in _pids_of(host, activity, table):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                process.cpu_percent()  # The first call only begins the sample.
                trees[activity.id].append(process)
    time.sleep(SAMPLE_SECONDS)
    usage = {}
    for activity_id, tree in trees.items():
        cpu = 0.0
        memory = 0
        for process in tree:
            with suppress(psutil.Error):
                cpu += process.cpu_percent()
                memory += process.memory_info().rss
        usage[activity_id] = round(cpu, 1), memory
    return usage


def _pids_of(host: Host, activity: Activity, table: processes.ProcessTable) -> list[int]:
    fields = record.read(registry.folder(host, activity.id))
    if activity.state == "unknown":
        return [process.pid for process in processes.survivors(activity.id, fields, registry.root(host))]
    return table.members(fields)
