"""What keeps a workspace from being cleaned up."""

from dataclasses import dataclass
from datetime import datetime

from mcp_server.activities import processes, registry, store
from mcp_server.activities.models import Activity
from mcp_server.base.database import Row
from mcp_server.host import sessions
from mcp_server.host.host import Host
from mcp_server.host.workspaces import Workspace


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
    weak = [row for row in store.weakly_tracked(host.db, workspace.id) if row["boot"] == processes.boot()]
    lost = [row for row in weak if row["coverage"] == "unknown"]
    for row in lost:
        since = datetime.fromisoformat(row["started_at"]).timestamp()
        if not running and (pids := processes.working_in(str(workspace.root), since)):
            note = f"Its keeper was lost, and these processes in the workspace may be its own: {pids[:20]}."
            unverified.append(registry.observe(host, row).model_copy(update={"note": note}))
    notes = [
        f"No keeper saw the whole tree of {len(weak)} finished activities end. The evidence is weaker: "
        "a search for their marker variable found no process."
    ]
    return Occupancy(running, unverified, notes if weak else [])


def _whereabouts(host: Host, row: Row) -> str:
    worker = row["worker_session_id"]
    return sessions.get(host.db, worker).workspace_id if worker else str(row["workspace_id"])
