"""Everything that is decided before a worker starts, and the start itself."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mcp_server.activities import registry, workers
from mcp_server.base import clock
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import bindings, runs, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.llm import routing
from mcp_server.planning import workflow_liveness
from mcp_server.planning.projects.store import Plan
from mcp_server.planning.tasks import access
from mcp_server.planning.tasks.models import Task
from mcp_server.planning.workflows import nodes, observing, schedule, secrets, store
from mcp_server.planning.workflows.graph import (
    AdvanceConfig,
    AiConfig,
    Definition,
    Step,
    compile_steps,
    invalid,
)
from mcp_server.planning.workflows.store import Execution, NodeRun
from mcp_server.planning.workflows.templates import TEMPLATES, TemplateName
from mcp_server.vcs import checkouts, reflog


@dataclass(frozen=True)
class Order:
    """A workflow that has been asked for, and not yet started."""

    name: str
    plan: Plan
    task: Task | None
    template: TemplateName | None
    definition: Definition
    workspace: Workspace


def choose_workspace(call: Call, plan: Plan, task: Task | None, workspace_id: str | None) -> Workspace:
    """The one named; else where the task's main session is; else the caller's; else the project's primary."""
    if plan.home_id is None:
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"{plan.name} has no folder to run in.",
            advice("Use {} first.", NextStep("project.bind", {"projectId": plan.id, "path": None})),
        )
    at_home = plan.home_id == call.session.project_id
    if not (at_home or call.is_person):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{plan.name} is in another folder, and a session runs commands only in its own project.",
            "Start the workflow from a session opened there.",
        )
    if workspace_id is None and task and task.session_id:
        main_session = sessions.get(call.db, task.session_id)
        workspace = workspaces.get(call.db, main_session.workspace_id)
        if workspace.project_id == plan.home_id and workspace.state not in ("removed", "forgotten"):
            return workspace
    if workspace_id is None:
        if at_home:
            return call.workspace
        return workspaces.primary(call.db, plan.home_id)
    workspace = workspaces.get(call.db, workspace_id)
    if workspace.project_id != plan.home_id:
        raise workspaces.not_found(workspace_id)
    return workspace


def base_of(call: Call, workspace: Workspace, task: Task) -> str | None:
    """The ref that a task's changes are measured from.

    In a worktree it is the primary's branch. In the primary it is the last commit before the task was created.
    """
    if workspace.git_dir is None:
        return None
    primary = workspaces.primary(call.db, workspace.project_id)
    if workspace.id != primary.id:
        branch = checkouts.branch_of(primary.git_dir)
        if branch:
            return f"refs/heads/{branch}"
    return reflog.last_commit_before(workspace.root, task.created_at)


def check(call: Call, order: Order) -> None:
    """Refuse now what would only fail later, after other nodes had acted."""
    steps = compile_steps(order.definition).values()
    _check_models(call, steps)
    _check_rights(call, order, steps)
    for step in steps:
        if isinstance(step.config, AdvanceConfig):
            _check_advance(call, order, step.id, step.config)
    if order.template and order.task:
        _check_template_fits(order.template, order.task)


def _check_advance(call: Call, order: Order, node_id: str, config: AdvanceConfig) -> None:
    if not config.task_id:
        if order.task is None:
            raise invalid(f"node {node_id} advances a task, and no taskId was given")
        return
    if order.task and config.task_id == order.task.id:
        return
    if access.find(call, config.task_id).project_id != order.plan.id:
        raise invalid(f"node {node_id} names a task of another project")
    if config.expected_status is None:
        raise invalid(f"node {node_id} names a task of its own, so it needs config.expectedStatus")


def _check_template_fits(template: TemplateName, task: Task) -> None:
    needed = TEMPLATES[template].needs
    if task.status != needed:
        raise MoorageError(
            "INVALID_STATE",
            f"The {template} template takes a task that is {needed}, and this one is {task.status}.",
            "Use task.advance, or the template for its status: start (todo), review (in_review), accept (testing).",
        )


def _check_models(call: Call, steps: Iterable[Step]) -> None:
    """A worker has the keys of the process that starts it. Without them, a gate would send the task back."""
    for step in steps:
        if isinstance(step.config, AiConfig):
            routing.choose(call.host.config, "planning", model=step.config.model)
            nodes.instruction_of(call.db, step.config)


def _check_rights(call: Call, order: Order, steps: Iterable[Step]) -> None:
    needed = {name for step in steps for name in nodes.NEEDS.get(step.type, ())}
    if order.template:
        needed.update(nodes.NEEDS["advance"])
    if any(isinstance(step.config, AiConfig) and step.config.changes_since for step in steps):
        needed.add("activity.start")  # Reading a diff is running git.
    call.require(needed, "This workflow")


def begin(call: Call, order: Order) -> Execution:
    task_id = None
    task_version = None
    if order.task:
        task_id = order.task.id
        task_version = order.task.version
    parent = None
    if call.session.project_id == order.workspace.project_id:
        parent = call.session
    grant = call.caller.grant.narrow("medium", nodes.OPERATIONS)
    stored, masked_nodes = secrets.masked(order.definition, call.secrets)
    env = {}
    if masked_nodes:
        env = secrets.hand_over(order.definition)
    with _launching(call, order.workspace, task_id, env) as activity_id:
        session = sessions.create(
            call.db, order.workspace, "workflow", grant, parent=parent, title=order.name, task_id=task_id
        )
        execution = Execution(
            id=new_id("exe"),
            name=order.name,
            state="running",
            project_id=order.plan.id,
            task_id=task_id,
            task_version=task_version,
            template=order.template,
            workspace_id=order.workspace.id,
            session_id=session.id,
            activity_id=activity_id,
            started_at=clock.now(),
        )
        store.add(call.db, execution, stored, masked_nodes)
        call.note("recorded", executionId=execution.id)
    return execution


def resume(call: Call, execution: Execution, rerun: list[str]) -> Execution:
    """A new worker, with the first one's rights. What ended, well or badly, is not done again."""
    db = call.db
    again = _to_repeat(call, execution, rerun)
    _check_remaining(call, execution, again)
    workspace = workspaces.get(db, execution.workspace_id)
    old_session = sessions.get(db, execution.session_id)
    parent = None
    if old_session.parent_session_id:
        parent = sessions.get(db, old_session.parent_session_id)
    with _launching(call, workspace, execution.task_id, {}) as activity_id:
        if store.get(db, execution.id).activity_id != execution.activity_id:
            raise MoorageError(
                "INVALID_STATE",
                "Someone else has just resumed it.",
                advice("See {}.", NextStep("workflow.status")),
            )
        grant = runs.get(db, old_session.run_id).grant
        session = sessions.create(
            db,
            workspace,
            "workflow",
            grant,
            parent=parent,
            title=old_session.title,
            task_id=old_session.task_id,
        )
        for run in again:
            store.record(db, execution.id, NodeRun(id=run.id, type=run.type, attempt=run.attempt + 1))
        cleared = dict.fromkeys(("error", "task_outcome", "finished_at"))
        store.change(
            db, execution.id, state="running", session_id=session.id, activity_id=activity_id, **cleared
        )
        call.note("recorded", executionId=execution.id)
    return store.get(db, execution.id)


def _check_remaining(call: Call, execution: Execution, again: list[NodeRun]) -> None:
    steps = store.steps(call.db, execution.id)
    pending = [run for run in store.runs(call.db, execution.id, steps).values() if run.state == "pending"]
    remaining = [run.id for run in (*again, *pending)]
    lost = sorted(store.masked_nodes(call.db, execution.id).intersection(remaining))
    if lost:
        raise MoorageError(
            "INVALID_STATE",
            f"These scripts were given a secret, which was not stored: {', '.join(lost)}.",
            "Start a new workflow. One whose scripts inherit their secrets from the environment can be resumed.",
            details={"nodes": lost},
        )
    _check_models(call, [steps[node_id] for node_id in remaining])


def _to_repeat(call: Call, execution: Execution, rerun: list[str]) -> list[NodeRun]:
    """The nodes that get another attempt."""
    _refuse_unless_resumable(call, execution)
    node_runs = observing.nodes_of(call.host, execution).values()
    again = [run for run in node_runs if run.state in ("cancelled", "unknown")]
    doubtful = [run.id for run in again if schedule.may_have_acted(run)]
    _check_rerun(execution, rerun, doubtful)
    return again


def _refuse_unless_resumable(call: Call, execution: Execution) -> None:
    if execution.state not in ("interrupted", "cancelled"):
        raise MoorageError(
            "INVALID_STATE",
            f"The execution's state is {execution.state}, and only an interrupted or cancelled one is resumed.",
            "To run it again from the start, start a new one.",
        )
    live = [activity.id for activity in registry.live(call.host, session_id=execution.session_id)]
    if live:
        raise MoorageError(
            "ACTIVITIES_RUNNING",
            f"Its scripts are still running: {', '.join(live)}.",
            "Wait for them to end, and their results are used; or stop them.",
            details={"activityIds": live},
        )


def _check_rerun(execution: Execution, rerun: list[str], doubtful: list[str]) -> None:
    """`rerun` must name the `doubtful` scripts, which may have run in part, and no other node."""
    needless = sorted(set(rerun).difference(doubtful))
    if needless:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"rerun names {', '.join(needless)}, which is not a script that was cut short.",
            f"Those that were: {', '.join(doubtful) or 'none'}.",
        )
    unasked = [name for name in doubtful if name not in rerun]
    if unasked:
        flags = " ".join(f"--rerun {name}" for name in doubtful)
        raise MoorageError(
            "INVALID_STATE",
            f"These scripts may have run in part, and nothing shows how far: {', '.join(unasked)}.",
            f"Check what they did. To run them again: moorage workflow resume {execution.id} {flags}",
            details={"nodes": unasked},
        )


@contextmanager
def _launching(call: Call, workspace: Workspace, task_id: str | None, env: dict[str, str]) -> Iterator[str]:
    """The block records the execution, in one transaction, under the id of its worker. Then that starts."""
    host = call.host
    activity_id = new_id("act")
    if task_id:
        # This records as ended any whose worker has died, so that it is in nobody's way.
        workflow_liveness.running_in(host, task_id=task_id)
    with workers.launching(host, activity_id):
        with host.occupy(workspace), host.db.transaction():
            if task_id:
                _refuse_second(call, task_id)
            yield activity_id
        execution = store.get(host.db, call.noted["executionId"])
        session = sessions.get(host.db, execution.session_id)
        try:
            workers.start(call, activity_id, "workflow", session, execution.id, name=execution.name, env=env)
        except MoorageError as error:
            store.change(
                host.db, execution.id, state="interrupted", error=error.message, finished_at=clock.now()
            )
            bindings.close(host.db, session.id)
            raise


def _refuse_second(call: Call, task_id: str) -> None:
    running = store.listed(call.db, task_id=task_id, state="running")
    if not running:
        return
    other = running[0]
    raise MoorageError(
        "INVALID_STATE",
        f"Execution {other.id} is already running for this task.",
        advice(
            "Wait for it with {}, or cancel it by stopping the activity {}.",
            NextStep("workflow.status"),
            other.activity_id,
        ),
        details={"executionId": other.id},
    )
