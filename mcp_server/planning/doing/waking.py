"""Starting a worker for tasks: when they are asked for, and again when one that waited for a person has news."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from mcp_server.activities import workers
from mcp_server.activities.models import Activity
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.grants import NO_OPERATIONS
from mcp_server.host.records import availability, bindings, sessions, workspaces
from mcp_server.planning.doing import news
from mcp_server.planning.doing.course import Course
from mcp_server.planning.tasks import run_records, run_views
from mcp_server.planning.tasks.run_records import RESTING, Run


def launch(call: Call, home_id: str, activity_id: str, take: Callable[[], int]) -> Activity | None:
    """`take` gives tasks to `activity_id`, in one transaction, and says how many. With none, nothing starts."""
    host = call.host
    primary = workspaces.primary(host.db, home_id)
    with workers.launching(host, activity_id):
        with host.occupy(primary), host.db.transaction(durable=True):
            count = take()
            if not count:
                return None
            # The worker's own session does nothing: each task's has that task's rights.
            session = sessions.create(host.db, primary, "task", NO_OPERATIONS, title="do", shared=True)
        name = "do 1 task" if count == 1 else f"do {count} tasks"
        try:
            return workers.start(call, activity_id, "task", session, name=name)
        except BaseException:
            bindings.close(host.db, session.id)
            raise


def wake(call: Call, home_id: str | None) -> None:
    """Start a worker for each group of tasks that has none, and of which one has news. None is every project."""
    host = call.host
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in run_records.unended(host.db, home_id):
        waits = run.stage in RESTING or (run.stage == "waiting" and run.is_parked)
        if waits and not run_views.has_worker(host, run):
            groups[run.worker_id].append(run)
    # It belongs to no session or activity of the caller's, so that their end does not stop it.
    as_nobodys = Call(host, replace(call.caller, activity_id=None), call.channel, None)
    for group in groups.values():
        primary = workspaces.primary(host.db, group[0].home_id)
        if availability.observe(primary).availability != "available":
            continue
        if any(news.is_there_any(Course(host, run, threading.Event())) for run in group):
            _hand_over(as_nobodys, group, new_id("act"))


def _hand_over(call: Call, group: list[Run], activity_id: str) -> None:
    def take() -> int:
        unchanged = [run for run in group if run_records.find(call.db, run.id) == run]
        for run in unchanged:
            run_records.put(call.db, replace(run, worker_id=activity_id, is_parked=False))
        return len(unchanged)

    launch(call, group[0].home_id, activity_id, take)
