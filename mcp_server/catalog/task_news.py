"""What sets a task's run going again after it has waited for somebody.

A run that waits has no worker. So each operation that can bring it news is followed by a look for such runs.
"""

import sqlite3
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.operations import Answered
from mcp_server.host.wire import Model

BRING_NEWS = (
    *("approval.answer", "review.comment", "agent.send", "task.advance", "task.update"),
    *("workspace.land", "workspace.renewPullRequests", "workspace.catchUp", "workspace.cleanup"),
)


def with_waking(declared: Operation) -> Operation:
    if declared.name not in BRING_NEWS:
        return declared

    def then(call: Call, args: Any, result: Model) -> Model:
        if isinstance(result, Answered):
            result.note = _note_on(call, result)
        _wake(call)
        if declared.then:
            return declared.then(call, args, result)
        return result

    return replace(declared, then=then)


def _note_on(call: Call, answered: Answered) -> str | None:
    """A denial with a reason sets a task's agent working again, which costs tokens."""
    approval = answered.approval
    if approval.state != "denied" or not approval.choice:
        return None
    from mcp_server.planning.tasks import run_records
    from mcp_server.workspaces import landing_records

    for run in run_records.unended(call.db):
        landing = landing_records.find(call.db, run.progress.landing_id or "")
        if landing and landing.request_id == approval.id:
            return f"The work goes back to its agent, with your reason. Follow it with `moorage do --task {run.id}`."
    return None


def _wake(call: Call) -> None:
    if call.opened and call.opened.kind == "task":  # A run's own worker looks for itself.
        return
    home_id = None if call.is_person else call.session.project_id
    # The call has succeeded, whatever becomes of this. `moorage status` tries again.
    with suppress(MoorageError, OSError, sqlite3.OperationalError):
        # Asked here, since most projects have no run and need not wait for the import.
        if call.db.value("SELECT 1 FROM task_runs WHERE stage NOT IN ('done', 'released')"):
            from mcp_server.planning.doing import waking

            waking.wake(call, home_id)
