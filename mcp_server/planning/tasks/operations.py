"""`task.*`."""

from functools import cache, partial
from typing import Annotated, Any

from pydantic import Field

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.concurrent_edits import Was, refuse_if_changed
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk, exceeds
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Arguments, Model, PageArguments, at_most, excerpt, last_key, page_after
from mcp_server.planning.fields import Title, editable, edits, nothing_to_change
from mcp_server.planning.projects import scope
from mcp_server.planning.projects import store as projects
from mcp_server.planning.projects.store import Completion
from mcp_server.planning.tasks import access, models, run_views, store
from mcp_server.planning.tasks.access import TaskId
from mcp_server.planning.tasks.models import NOTE_BYTES, Move, Status, Task

HISTORY_SHOWN = 10

_PROSE = ("title", "description", "acceptance")


class OneTask(Model):
    task: Task


class Edits(editable(Task)):  # type: ignore[misc]
    depends_on: list[str] | None = Field(None, max_length=100, description="Ids of tasks to do first.")
    claim: bool | None = Field(default=None, description="Become its main session.")
    session_id: Annotated[str | None, Visible(Call.find_session)] = None


class CreateArguments(Edits):
    title: Title
    project_id: scope.OwnProjectId = None


@operation("task.create", prose=_PROSE, effect="transaction")
def create(call: Call, args: CreateArguments) -> OneTask:
    """Add a task, as todo. `acceptance` says how to tell that it is done. `claim: true` makes this session
    its main session, and `sessionId` that of an agent you started."""
    plan = scope.active(scope.find(call, args.project_id))
    task = store.add(call.db, plan.id, **edits(args, Task))
    return OneTask(task=access.shown(call.host, _assign(call, task, args)))


def _assign(call: Call, task: Task, args: Edits) -> Task:
    if args.depends_on is not None:
        task = store.set_dependencies(call.db, task, args.depends_on)
    # Two claims at once both pass the gate while the task is free. The second is seen here, in its transaction.
    was_allowed = call.channel.approved or not exceeds("high", call.caller.grant.ceiling)
    if args.claim and not was_allowed and _is_held_by_another(call, task):
        raise access.claimed(task)
    if args.session_id is None and args.claim is None:
        return task
    if args.session_id is None and not args.claim:
        return store.assign(call.db, task, None)
    session = call.find_session(args.session_id) if args.session_id else call.session
    if problem := _why_unfit(call, task, session):
        raise MoorageError(
            "INVALID_STATE",
            f"Session {session.id} cannot be the task's main session: {problem}.",
            "Name an open session in the task's own folder.",
        )
    return store.assign(call.db, task, session.id)


def _why_unfit(call: Call, task: Task, session: Session) -> str | None:
    if session.project_id != projects.get(call.db, task.project_id).home_id:
        return "it works in another project"
    if session.kind in ("person", "workflow", "landing", "task"):
        return "it ends with its command"
    if session.closed_at:
        return "it is closed"
    return None


class ListArguments(PageArguments):
    project_id: scope.OwnProjectId = None
    status: Status | None = Field(default=None, description="Only those with this status.")
    shelf: store.Shelf = Field(default="current", description="Default current.")
    ready: bool = Field(default=False, description="Only those that can start now.")


class TaskList(Model):
    tasks: list[Task]
    completion: Completion
    next_cursor: str | None = None


@operation("task.list", effect="read")
def list_tasks(call: Call, args: ListArguments) -> TaskList:
    """A project's tasks, open and pressing ones first, each with its main session and that session's
    workspace. Archived and deleted ones are on their own `shelf` (default: current). ready: true gives
    those to do whose dependsOn are done; take one with task.advance."""
    plan = scope.find(call, args.project_id)
    workspace_of = cache(partial(access.current_workspace, call.db))

    def brief(task: Task) -> Task:
        return task.model_copy(
            update={
                "description": excerpt(task.description),
                "acceptance": excerpt(task.acceptance),
                "workspace": workspace_of(task.session_id),
                "run": run_views.of(call.host, task),
            }
        )

    after = last_key(args.cursor, int, int, int)
    keyed = store.listed(call.db, plan.id, args.shelf, args.status, after, args.limit + 1, ready=args.ready)
    tasks, cursor = page_after(keyed, args, brief)
    return TaskList(tasks=tasks, completion=projects.completion(call.db, plan.id), next_cursor=cursor)


class GetArguments(Arguments):
    task_id: TaskId


class TaskDetail(OneTask):
    history: list[Move]


@operation("task.get", effect="read")
def get(call: Call, args: GetArguments) -> TaskDetail:
    """One task in full, with its latest moves. Their notes say why it was sent back or blocked."""
    task = access.shown(call.host, store.get(call.db, args.task_id))
    return TaskDetail(task=task, history=store.history(call.db, task.id, HISTORY_SHOWN))


class UpdateArguments(Edits):
    task_id: TaskId
    archived: bool | None = Field(default=None, description="false brings it back.")
    deleted: bool | None = Field(default=None, description="false brings it back.")
    was: Was = Field(default_factory=dict)


def _is_held_by_another(call: Call, task: Task) -> bool:
    """A workflow or an agent that the holder started works on the holder's behalf."""
    if not task.session_id or call.sees(task.session_id) or call.session.parent_session_id == task.session_id:
        return False
    return call.host.is_attached(task.session_id)


def _takes_over(call: Call, args: UpdateArguments) -> Risk:
    """Taking a task from a session that is still connected is for a person to allow."""
    reassigns = args.claim is not None or args.session_id is not None
    if reassigns and _is_held_by_another(call, store.get(call.db, args.task_id)):
        return "high"
    return "medium"


@operation(
    "task.update",
    never_empty=("was",),
    may_be_empty=("description", "acceptance"),
    prose=_PROSE,
    effect="transaction",
    destructive=True,
    risk_of=_takes_over,
)
def update(call: Call, args: UpdateArguments) -> OneTask:
    """Edit a task, become its main session (`claim: true`; false leaves it with none), or archive or delete
    it. Those two can be undone, and stop and remove nothing. For its status use task.advance."""
    task = access.changeable(call, args.task_id, even_deleted=args.deleted is not None)
    refuse_if_changed(task, args.was)
    values = edits(args, Task) | args.model_dump(include={"archived", "deleted"}, exclude_none=True)
    if not values and (args.claim, args.session_id, args.depends_on) == (None, None, None):
        raise nothing_to_change()
    task = _assign(call, store.change(call.db, task.id, **values), args)
    if task.deleted:
        store.release(call.db, task)
    return OneTask(task=access.shown(call.host, task))


class AdvanceArguments(Arguments):
    task_id: TaskId
    expected_status: Annotated[Status, Field(description="The status that you last saw.")]
    to: Status = Field(description="The new status.")
    expected_version: Annotated[int, Field(ge=1, lt=2**53)] | None = Field(
        default=None, description="Refuse if the task has left this version."
    )
    note: Annotated[str, at_most(NOTE_BYTES)] | None = Field(default=None, description="Why it moves.")


@operation("task.advance", never_empty=("expectedVersion",), prose=("note",), effect="transaction")
def advance(call: Call, args: AdvanceArguments) -> OneTask:
    """Move a task one step along todo, in_progress, in_review, testing, done, or back, or to blocked or
    cancelled; its `next` lists the legal moves. Refused if someone else has moved it first. Starting a task
    that has no main session claims it."""
    task = access.changeable(call, args.task_id)
    _refuse_if_moved(task, args)
    _refuse_illegal_move(task, args.to)
    if task.status == "todo" and args.to == "in_progress" and not call.is_person:
        _refuse_if_not_free_to_start(call, task)
    actor = "person" if call.is_person else call.session.kind
    task = store.move(call.db, task, args.to, actor, args.note)
    if task.status in models.CLOSED:
        store.release(call.db, task)
    elif task.status == "in_progress" and not call.is_person:
        is_free = task.session_id in (None, call.session.id)
        if is_free and not _why_unfit(call, task, call.session):
            task = store.assign(call.db, task, call.session.id)
    return OneTask(task=access.shown(call.host, task))


def _standing(task: Task) -> dict[str, Any]:
    return {"status": task.status, "version": task.version, "next": task.next}


def _refuse_if_moved(task: Task, args: AdvanceArguments) -> None:
    if task.status == args.expected_status and args.expected_version in (None, task.version):
        return
    expected: str = args.expected_status
    if args.expected_version:
        expected += f" at version {args.expected_version}"
    raise MoorageError(
        "INVALID_STATE",
        f"Task {task.id} has moved: it is {task.status} at version {task.version}, and this call expected "
        f"{expected}.",
        "See task.get for who moved it and why, then decide again.",
        details=_standing(task),
    )


def _refuse_illegal_move(task: Task, to: Status) -> None:
    if to not in task.next:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"A task cannot go from {task.status} to {to}.",
            f"From {task.status} it can go to: {', '.join(task.next)}.",
            details=_standing(task),
        )


def _refuse_if_not_free_to_start(call: Call, task: Task) -> None:
    if task.waiting_for:
        raise MoorageError(
            "INVALID_STATE",
            f"Task {task.id} waits for {', '.join(task.waiting_for)}.",
            advice("Take another: {}.", NextStep("task.list", {"ready": True})),
        )
    if _is_held_by_another(call, task):
        raise access.claimed(task)
