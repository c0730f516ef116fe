"""`workflow.*`."""

import time
from typing import Annotated, Any

from pydantic import Field

from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.names import WORKSPACE
from mcp_server.host.wire import Arguments, Model, PageArguments, WaitSeconds, fitting, offset, page_after
from mcp_server.planning.fields import Title
from mcp_server.planning.projects import scope
from mcp_server.planning.tasks import access
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.workflows import observing, starting, store, templates
from mcp_server.planning.workflows.graph import MAX_NODES, Definition, Node, NodeId, invalid
from mcp_server.planning.workflows.store import Execution, NodeRun
from mcp_server.planning.workflows.templates import TemplateName

START_ANSWERS_WITHIN = 48
OUTPUT_CHARACTERS = 10_000
"""What the nodes of one result share for their output."""


def _find(call: Call, execution_id: str) -> None:
    if not scope.sees(call, store.get(call.db, execution_id).project_id):
        raise store.not_found(execution_id)


ExecutionId = Annotated[str, Visible(_find)]
OptionalTaskId = Annotated[str | None, Visible(access.find)]


class Progress(Model):
    execution: Execution
    nodes: list[NodeRun]


def _progress(call: Call, execution_id: str) -> Progress:
    execution = observing.observe(call.host, store.get(call.db, execution_id))
    return Progress(execution=execution, nodes=list(observing.nodes_of(call.host, execution).values()))


def _questions(progress: Progress) -> set[str | None]:
    return {node.request_id for node in progress.nodes if node.state == "running" and node.request_id}


def _wait(call: Call, execution_id: str, seconds: float, asked: set[str | None]) -> Progress:
    """Until it ends, or puts a question that the caller has not heard of and must pass on."""

    def news() -> bool:
        progress = _progress(call, execution_id)
        return progress.execution.state != "running" or bool(_questions(progress) - asked)

    if seconds > 0:
        call.wait(news, seconds, f"Waiting for {execution_id}")
    progress = _progress(call, execution_id)
    is_readable = _may_read_output(call, progress.execution)
    with_output = [node for node in progress.nodes if node.output]
    room = OUTPUT_CHARACTERS // max(1, len(with_output))
    for node in progress.nodes:
        node.output = _shortened(node, room) if is_readable else None
    return progress


def _may_read_output(call: Call, execution: Execution) -> bool:
    """Output is a log, which the project's other sessions do not get to read."""
    if call.sees(execution.session_id):
        return True
    if not execution.task_id:
        return False
    return tasks.get(call.db, execution.task_id).session_id == call.session.id


def _shortened(node: NodeRun, room: int) -> str | None:
    """The end of a log, or the start of a model's answer."""
    if node.output is None or fitting(node.output, room) == node.output:
        return node.output
    if node.type == "script":
        end_reversed = fitting(node.output[::-1], room)
        return "…" + end_reversed[::-1]
    return fitting(node.output, room) + "…"


class StartArguments(Arguments):
    task_id: OptionalTaskId = None
    template: TemplateName | None = Field(
        None,
        description="Moves the task when it succeeds. start: todo to in_progress. review: in_review to testing, "
        "or back to in_progress. accept: testing to done, or back to in_review. Each runs config.command (accept "
        "needs one); the last two then ask a person, after a model's review if config.gate is true.",
    )
    nodes: Annotated[list[Node], Field(min_length=1, max_length=MAX_NODES)] | None = Field(
        None,
        description="Your own graph. Config by type: script {command, cwd?, env?}; ai {prompt, gate?, model?}; "
        "approval {question, options?}; advance {to}; all {allowFailure?, proposePitfall?}; all but advance "
        "{timeoutSeconds?}. when: success (default), failure, always, or like `ask.choice == ship`, on a need's "
        "state, choice or exitCode.",
    )
    config: dict[str, Any] = Field(
        default_factory=dict, description="For all nodes. A node's own overrides it."
    )
    name: Title | None = None
    workspace_id: Annotated[str | None, WORKSPACE] = Field(
        None, description="Default: that of the task's main session, else this one's."
    )
    wait_seconds: WaitSeconds = Field(0, description="As workflow.status, up to 48. Default 0.")


def _after_start(call: Call, args: Arguments, result: Progress) -> Progress:
    wanted = getattr(args, "wait_seconds", 0)  # workflow.resume has none.
    elapsed = time.monotonic() - call.arrived
    seconds = min(wanted, START_ANSWERS_WITHIN - elapsed)
    return _wait(call, result.execution.id, seconds, set())


@operation(
    "workflow.start",
    reaches_out=True,
    effect="resumable",
    destructive=True,
    unrecorded=("nodes", "config"),
    prose=("name",),
    binding="acts",
    then=_after_start,
)
def start(call: Call, args: StartArguments) -> Progress:
    """Run a task template, or your own graph of script, ai, approval and advance nodes, in the background.
    Independent nodes run in parallel. Follow it with workflow.status; cancel it with activity.stop."""
    if call.stage:
        return _progress(call, call.noted["executionId"])
    order = _order(call, args)
    starting.check(call, order)
    return Progress(execution=starting.begin(call, order), nodes=[])


def _order(call: Call, args: StartArguments) -> starting.Order:
    task = None
    project_id = None
    if args.task_id:
        task = access.changeable(call, args.task_id)
        project_id = task.project_id
    plan = scope.active(scope.find(call, project_id))
    workspace = starting.choose_workspace(call, plan, task, args.workspace_id)
    if not (args.nodes or args.template):
        raise invalid("it has neither a template nor nodes")
    if args.template and task is None:
        raise invalid("a template moves a task, and no taskId was given")
    nodes = args.nodes or []
    if args.template and task and not nodes:
        nodes = templates.nodes(args.template, args.config, starting.base_of(call, workspace, task))
    config = args.config
    if plan.folder:
        config = {"cwd": plan.folder, **config}
    name = args.name or args.template or "workflow"
    return starting.Order(name, plan, task, args.template, Definition(nodes=nodes, config=config), workspace)


class StatusArguments(Arguments):
    execution_id: ExecutionId
    wait_seconds: WaitSeconds = Field(0, description="Wait until it ends or asks a new question. Default 0.")


@operation("workflow.status", effect="read")
def status(call: Call, args: StatusArguments) -> Progress:
    """An execution's state, each node's state and output, and what became of its task. A running node with a
    requestId waits for a person: ask the user to answer it with `moorage approve` or `moorage deny`."""
    asked: set[str | None] = set()
    if args.wait_seconds:
        asked = _questions(_progress(call, args.execution_id))
    return _wait(call, args.execution_id, args.wait_seconds, asked)


class ListArguments(PageArguments):
    project_id: scope.OwnProjectId = None
    task_id: OptionalTaskId = None


class ExecutionList(Model):
    executions: list[Execution]
    next_cursor: str | None = None


@operation("workflow.list", effect="read", listed=False)
def list_executions(call: Call, args: ListArguments) -> ExecutionList:
    """The executions of a project, or of one task, newest first."""
    if args.task_id:
        among = {"task_id": args.task_id}
    else:
        among = {"project_id": scope.find(call, args.project_id).id}
    recorded = store.listed(call.db, offset(args.cursor), args.limit + 1, **among)
    keyed = (((store.number_of(call.db, execution.id),), execution) for execution in recorded)
    executions, cursor = page_after(keyed, args, lambda execution: observing.observe(call.host, execution))
    return ExecutionList(executions=executions, next_cursor=cursor)


class ResumeArguments(Arguments):
    execution_id: ExecutionId
    rerun: list[NodeId] = Field(
        default_factory=list, description="Scripts that were cut short and may run again."
    )


@operation("workflow.resume", effect="resumable", risk="person", then=_after_start)
def resume(call: Call, args: ResumeArguments) -> Progress:
    """Go on with an interrupted or cancelled execution. A script that may have run in part runs again only if
    `rerun` names it."""
    execution = observing.observe(call.host, store.get(call.db, args.execution_id))
    if not call.stage:
        scope.active(scope.find(call, execution.project_id))
        execution = starting.resume(call, execution, args.rerun)
    return Progress(execution=execution, nodes=[])
