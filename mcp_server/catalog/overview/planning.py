"""What the console's board and graphs need to know of tasks and workflows."""

from mcp_server.catalog.console_reads import InProject, read
from mcp_server.host.call import Call
from mcp_server.host.wire import Arguments, Model
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import Task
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


class Tasks(Model):
    tasks: list[Task]


@read("overview.dependencies")
def dependencies(call: Call, args: OneTask) -> Tasks:
    """A task, with those that it waits for and those that wait for it."""
    task = tasks.get(call.db, args.task_id)
    related_ids = [*(task.depends_on or ()), *tasks.dependants(call.db, task.id)]
    related = [tasks.get(call.db, task_id) for task_id in related_ids]
    return Tasks(tasks=[task, *related])


class OneExecution(Arguments):
    execution_id: str


class Graph(Model):
    needs: dict[str, list[str]]


@read("overview.workflow")
def workflow(call: Call, args: OneExecution) -> Graph:
    """The nodes that each node of a workflow needs."""
    execution = executions.get(call.db, args.execution_id)
    steps = executions.steps(call.db, execution.id)
    return Graph(needs={step.id: list(step.needs) for step in steps.values()})
