"""Finding a task for a caller, and showing where it is being worked on."""

from typing import Annotated

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.host import Host
from mcp_server.host.records import availability, sessions, workspaces
from mcp_server.planning.projects import scope
from mcp_server.planning.tasks import run_views, store
from mcp_server.planning.tasks.models import Task, TaskWorkspace
from mcp_server.vcs import checkouts


def find(call: Call, task_id: str) -> Task:
    task = store.get(call.db, task_id)
    if not scope.sees(call, task.project_id):
        raise store.not_found(task_id)
    return task


TaskId = Annotated[str, Visible(find)]


def changeable(call: Call, task_id: str, *, even_deleted: bool = False) -> Task:
    task = store.get(call.db, task_id)
    scope.active(scope.find(call, task.project_id))
    if task.deleted and not even_deleted:
        raise MoorageError(
            "INVALID_STATE", f"Task {task.id} is deleted.", "Bring it back: task.update with deleted: false."
        )
    return task


def current_workspace(db: Database, session_id: str | None) -> TaskWorkspace | None:
    if session_id is None:
        return None
    workspace = workspaces.get(db, sessions.get(db, session_id).workspace_id)
    observed = availability.observe(workspace).availability
    branch = None
    if observed == "available":
        branch = checkouts.branch_of(workspace.git_dir)
    return TaskWorkspace(id=workspace.id, root=str(workspace.root), branch=branch, availability=observed)


def shown(host: Host, task: Task) -> Task:
    observed = {"workspace": current_workspace(host.db, task.session_id), "run": run_views.of(host, task)}
    return task.model_copy(update=observed)


def claimed(task: Task) -> MoorageError:
    return MoorageError(
        "INVALID_STATE",
        f"Session {task.session_id} has claimed task {task.id}.",
        advice("Take another: {}.", NextStep("task.list", {"ready": True})),
    )
