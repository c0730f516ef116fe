"""What the console's board and graphs need to know of tasks and workflows."""

from mcp_server.catalog.console_reads import NO_LIMIT, InProject, read
from mcp_server.host.call import Call
from mcp_server.host.wire import Arguments, Model
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import CLOSED, Task
from mcp_server.planning.workflows import observing, schedule
from mcp_server.planning.workflows import store as executions


class BoardArguments(InProject):
    shelf: tasks.Shelf = "current"


class Board(Model):
    counts: dict[str, int]


@read("overview.board")
def board(call: Call, args: BoardArguments) -> Board:
    """How many tasks have each status."""
    return Board(counts=tasks.counts(call.db, args.project_id, args.shelf))


class OneTask(Arguments):
    task_id: str


class Candidate(Model):
    id: str
    title: str


class Tasks(Model):
    tasks: list[Task]
    candidates: list[Candidate]
    """The open tasks that it could be made to wait for, with no cycle."""


def _candidates(call: Call, task: Task) -> list[Candidate]:
    excluded = set()
    unvisited = [task.id]
    while unvisited:
        task_id = unvisited.pop()
        if task_id not in excluded:
            excluded.add(task_id)
            unvisited += tasks.dependants(call.db, task_id)
    excluded.update(task.depends_on)
    return [
        Candidate(id=other.id, title=other.title)
        for _, other in tasks.listed(call.db, task.project_id, "current", None, None, NO_LIMIT)
        if other.id not in excluded and other.status not in CLOSED
    ]


@read("overview.dependencies")
def dependencies(call: Call, args: OneTask) -> Tasks:
    """A task, with those that it waits for and those that wait for it."""
    task = tasks.get(call.db, args.task_id)
    related_ids = [*(task.depends_on or ()), *tasks.dependants(call.db, task.id)]
    related = [tasks.get(call.db, task_id) for task_id in related_ids]
    return Tasks(tasks=[task, *related], candidates=_candidates(call, task))


class OneExecution(Arguments):
    execution_id: str


class Graph(Model):
    needs: dict[str, list[str]]
    cut_short: list[str]
    """The scripts that may have run in part, which `workflow.resume` wants named in `rerun`."""


@read("overview.workflow")
def workflow(call: Call, args: OneExecution) -> Graph:
    """The nodes that each node of a workflow needs, and the scripts that were cut short."""
    execution = observing.observe(call.host, executions.get(call.db, args.execution_id))
    steps = executions.steps(call.db, execution.id)
    node_runs = observing.nodes_of(call.host, execution).values()
    unfinished = [run for run in node_runs if run.state in ("cancelled", "unknown")]
    return Graph(
        needs={step.id: list(step.needs) for step in steps.values()},
        cut_short=[run.id for run in unfinished if schedule.may_have_acted(run)],
    )
