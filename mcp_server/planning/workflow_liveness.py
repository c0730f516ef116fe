"""Which workflows are really running. An execution is recorded as running until someone sees that its worker has gone.

Projects ask this before a purge, and workflows ask it of their own executions, so it stands below both.
"""

from typing import Literal

from mcp_server.activities import workers
from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.host.host import Host
from mcp_server.host.records import bindings


def running_in(host: Host, **equal: str) -> list[str]:
    """The activity ids of the running executions with these columns, newest first.

    Any whose worker has gone is recorded as ended.
    """
    conditions = " AND ".join(f"{name} = ?" for name in equal)
    sql = (
        f"SELECT id, activity_id FROM executions WHERE state = 'running' AND {conditions} ORDER BY rowid DESC"
    )
    rows = host.db.all(sql, tuple(equal.values()))
    return [row["activity_id"] for row in rows if _is_running(host, row["id"], row["activity_id"])]


def _is_running(host: Host, execution_id: str, activity_id: str) -> bool:
    worker = workers.observe(host, activity_id)
    if worker == "alive":
        return True
    with host.db.transaction():
        record_lost_worker(host.db, execution_id, activity_id, worker)
        # It may have been resumed meanwhile, by another worker.
        state = host.db.value("SELECT state FROM executions WHERE id = ?", (execution_id,))
    return bool(state == "running")


def record_lost_worker(
    db: Database, execution_id: str, activity_id: str, worker: Literal["stopped", "died"]
) -> None:
    """Call it in a transaction. An execution that has ended meanwhile, or has a new worker, stays as it is."""
    sql = "SELECT session_id FROM executions WHERE id = ? AND state = 'running' AND activity_id = ?"
    session_id = db.value(sql, (execution_id, activity_id))
    if session_id is None:
        return
    bindings.close(db, session_id)  # This withdraws its questions too.
    if worker == "stopped":
        db.update("executions", execution_id, state="cancelled", error=None, finished_at=clock.now())
        return
    error = f"Its worker died. A person can go on with it: moorage workflow resume {execution_id}"
    db.update("executions", execution_id, state="interrupted", error=error, finished_at=clock.now())
