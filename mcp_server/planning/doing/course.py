"""One task in a worker's hands: its rights, its waits, and the recording of each event."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from mcp_server.base.database import Database
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.host import Host
from mcp_server.host.records import bindings, journal, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import printable
from mcp_server.planning.doing import interrupted_calls, stages
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks import run_records, store
from mcp_server.planning.tasks.models import NOTE_BYTES, Task
from mcp_server.planning.tasks.run_records import Progress, Run
from mcp_server.workspaces import settings as project_settings

T = TypeVar("T")
POLL_SECONDS = 0.05


class Stopping(Exception):
    """The worker is being stopped, or the task is no longer its own. Nothing more is recorded."""


class MovedByAnother(Exception):
    """Somebody else has moved or deleted the task."""


def is_moved_by_another(run: Run, task: Task) -> bool:
    return run.stage not in stages.LANDED and (task.deleted or task.version != run.task_version)


def save(db: Database, run: Run, task: Task) -> Run:
    """Store the run, and give its task the status of its stage. Call this in the transaction that read `task`."""
    status = stages.STATUS.get(run.stage, task.status)
    if status != task.status and not task.deleted:
        note = run.progress.outcome or run.progress.reason
        if note:
            note = note.encode()[:NOTE_BYTES].decode(errors="ignore")
        task = store.move(db, task, status, "do", note)
    if run.progress.agent_id not in (None, task.session_id) and run.stage == "working":
        task = store.assign(db, task, run.progress.agent_id)
    if run.stage in run_records.ENDED:
        store.release(db, task)
        if (
            task.session_id == run.progress.agent_id and run.stage == "done"
        ):  # A cleanup sends it to the primary.
            store.assign(db, task, None)
        bindings.close(db, run.session_id)
    saved = replace(run, task_version=task.version)
    run_records.put(db, saved)
    return saved


@dataclass
class Course:
    host: Host
    run: Run
    stopping: threading.Event

    @property
    def progress(self) -> Progress:
        return self.run.progress

    @property
    def task(self) -> Task:
        return store.get(self.host.db, self.run.id)

    @property
    def title(self) -> str:
        """The task's, on one line and with no secret: it goes into a branch's name and a commit."""
        primary = workspaces.primary(self.host.db, self.run.home_id)
        workspace = workspaces.find(self.host.db, self.progress.workspace_id or "") or primary
        return " ".join(self.host.secrets(workspace, search_afresh=True).hide(self.task.title).split())

    @property
    def workspace(self) -> Workspace:
        return workspaces.get(self.host.db, self.progress.workspace_id or "")

    @property
    def in_force(self) -> project_settings.InForce:
        return project_settings.in_force(self.host.db, workspaces.primary(self.host.db, self.run.home_id))

    @property
    def granted(self) -> Caller:
        """With all that its starter gave: `high` if a person has agreed to pull requests."""
        return self.host.worker(self.run.session_id, activity_id=self.run.worker_id)

    @property
    def at_medium(self) -> Caller:
        granted = self.granted
        return replace(granted, grant=granted.grant.narrow("medium"))

    def call(self, operation: str, caller: Caller | None = None, /, **arguments: Any) -> dict[str, Any]:
        """At `medium`, unless a caller is given. Arguments that are None are left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.host.call(caller or self.at_medium, operation, given, Channel(self.stopping))

    def call_once(self, operation: str, caller: Caller | None = None, /, **arguments: Any) -> dict[str, Any]:
        """A later worker that repeats this step gets the first call's result, or finishes that call."""
        return self.call(operation, caller, operationId=self._operation_id(operation), **arguments)

    def noted_by(self, operation: str) -> dict[str, Any]:
        """What an earlier worker's `call_once` of this step had noted in the journal."""
        entry = journal.find(self.host.db, self.run.session_id, self._operation_id(operation))
        if entry is None:
            return {}
        return entry.data

    def _operation_id(self, operation: str) -> str:
        return f"{self.run.id}-{self.progress.step}-{operation}"

    def wait(self, check: Callable[[], T | None]) -> T:
        """Poll until `check` gives something true."""
        pause = POLL_SECONDS
        while True:
            outcome = check()
            if self.stopping.is_set():  # A stop ends the agent and the landing too, which is no news of them.
                raise Stopping
            if outcome:
                return outcome
            if is_moved_by_another(self.run, self.task):
                raise MovedByAnother
            self.stopping.wait(pause)
            pause = min(pause * 1.05, 0.25)

    def record(self, event: Event) -> None:
        db = self.host.db
        workspace = workspaces.find(db, self.progress.workspace_id or "")
        hide = self.host.secrets(workspace).hide
        event = replace(
            event,
            reason=event.reason and hide(printable(event.reason)),
            message=event.message and hide(printable(event.message)),
        )
        progress = stages.after(self.progress, event, self.run.options.retries)
        with db.transaction(durable=True):
            stored = run_records.find(db, self.run.id)
            if stored is None or stored.worker_id != self.run.worker_id:
                raise Stopping
            task = self.task
            if is_moved_by_another(self.run, task) and event.kind not in ("released", "landed"):
                raise MovedByAnother
            if event.kind not in ("blocked", "released"):
                interrupted_calls.settle(self.host, self.run.id)
            self.run = save(db, replace(stored, progress=progress), task)
