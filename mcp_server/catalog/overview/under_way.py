"""What the console follows in every project: tasks on their way to the target, and agents."""

from mcp_server.agents import runners
from mcp_server.agents.conversation.records import BUILT_IN_RUNNERS
from mcp_server.agents.runners import acp_programs
from mcp_server.catalog import agent_states
from mcp_server.catalog.console_reads import read
from mcp_server.host.call import Call
from mcp_server.host.records import sessions
from mcp_server.host.wire import Arguments, Model, excerpt
from mcp_server.planning.doing import request as requests
from mcp_server.planning.doing.request import RunArguments
from mcp_server.planning.tasks import run_records, run_views
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import CLOSED, Task, TaskRun
from mcp_server.planning.tasks.run_records import Run
from mcp_server.workspaces.models import AgentState

DONE_SHOWN = 5
_HALTED = ("stopped", "interrupted", "blocked", "paused")
_STOPPABLE = (*run_records.ACTIVE, "waiting", "asking")


class RunRow(Model):
    id: str
    """The task's."""
    title: str
    project_id: str
    run: TaskRun
    workspace_id: str | None = None
    token_budget: int
    waits_for: list[str]
    """The titles of the tasks that must be done first."""
    can_go_on: bool
    can_stop: bool


def _row(call: Call, task: Task, run: Run) -> RunRow | None:
    shown = run_views.of(call.host, task)
    if shown is None:
        return None
    has_worker = run_views.has_worker(call.host, run)
    is_open = task.status not in CLOSED or run.stage == "cleaning"
    return RunRow(
        id=task.id,
        title=task.title,
        project_id=task.project_id,
        run=shown,
        workspace_id=run.progress.workspace_id,
        token_budget=run.options.token_budget,
        waits_for=[tasks.get(call.db, task_id).title for task_id in task.waiting_for],
        can_go_on=shown.stage in _HALTED and is_open and not task.deleted and not has_worker,
        can_stop=shown.stage in _STOPPABLE and has_worker,
    )


class RunsArguments(Arguments):
    task_id: str | None = None


class Runs(Model):
    runs: list[RunRow]


@read("overview.runs")
def list_runs(call: Call, args: RunsArguments) -> Runs:
    """The runs that have not ended, and the latest that are done. With `taskId`, that task's run, if it has one."""
    if args.task_id:
        found = [run_records.find(call.db, args.task_id)]
    else:
        found = [*run_records.unended(call.db), *run_records.latest_done(call.db, DONE_SHOWN)]
    # One that ended between the two reads is in both.
    runs_by_id = {run.id: run for run in found if run}
    rows = []
    for run in runs_by_id.values():
        task = tasks.get(call.db, run.id)
        row = _row(call, task, run)
        is_put_away = task.deleted or task.archived or task.status == "cancelled"
        if row and (args.task_id or row.can_stop or not is_put_away):
            rows.append(row)
    return Runs(runs=rows)


class AgentRow(AgentState):
    workspace_id: str
    session_id: str | None = None
    """Of a hosted agent."""
    title: str | None = None


class Agents(Model):
    agents: list[AgentRow]


class AgentsArguments(Arguments):
    project_ids: list[str]


@read("overview.agents")
def list_agents(call: Call, args: AgentsArguments) -> Agents:
    """The hosted agents and the clients with hooks in these projects."""
    rows = []
    for project_id in args.project_ids:
        for workspace_id, states in agent_states.of_project(call.host, project_id).items():
            rows += [_agent_row(call, workspace_id, state) for state in states]
    return Agents(agents=rows)


def _agent_row(call: Call, workspace_id: str, state: AgentState) -> AgentRow:
    row = AgentRow(**dict(state), workspace_id=workspace_id)
    session = sessions.find(call.db, state.name)
    if session:
        row.session_id = session.id
        row.title = session.title
    return row


class RunnerNames(Model):
    runners: list[str]


@read("overview.runners")
def list_runners(call: Call, args: Arguments) -> RunnerNames:
    """Every name that `runner` may have, with those of config.toml."""
    names = [*BUILT_IN_RUNNERS, *acp_programs.KNOWN, *acp_programs.declared(call.host.config)]
    return RunnerNames(runners=list(dict.fromkeys(names)))


class PlannedTask(Model):
    id: str
    title: str


class RunPlan(Model):
    tasks: list[PlannedTask]
    """Empty for a task that `text` would make."""
    parallel: int
    target: str
    runner: str
    model: str | None = None
    token_budget: int
    retries: int
    check: str
    pr: bool
    lands_unasked: bool


@read("overview.runPlan")
def plan_run(call: Call, args: RunArguments) -> RunPlan:
    """What `task.run` would do under its first task's options. It starts nothing, and refuses as `task.run` would."""
    request = requests.read(call, args)
    options = request.asked[0].options
    model = options.model
    if options.runner == "api":
        model = runners.require_usable(call.host, options.runner, model)
    return RunPlan(
        tasks=[PlannedTask(id=one.task.id, title=one.task.title) for one in request.asked if one.task],
        parallel=options.parallel,
        target=options.target,
        runner=options.runner,
        model=model,
        token_budget=options.token_budget,
        retries=options.retries,
        check=excerpt(call.secrets.mask_command(request.settings.check), 300),
        pr=options.pr,
        lands_unasked=request.settings.land.auto and not options.pr,
    )
