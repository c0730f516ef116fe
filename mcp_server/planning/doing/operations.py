"""`task.run`, which sets tasks going."""

import threading
from dataclasses import replace

from mcp_server.activities import registry, workers
from mcp_server.activities.models import Activity
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.grants import Risk
from mcp_server.host.records import approvals, availability, bindings, runs, sessions, workspaces
from mcp_server.host.wire import Model, excerpt
from mcp_server.planning.doing import course, news, stages, waking
from mcp_server.planning.doing import request as requests
from mcp_server.planning.doing.request import Asked, Request, RunArguments
from mcp_server.planning.projects import scope
from mcp_server.planning.tasks import access, run_records, store
from mcp_server.planning.tasks.models import Task
from mcp_server.planning.tasks.run_records import Progress, Run
from mcp_server.workspaces import landing_records

TASKS_SHOWN = 12


class Started(Model):
    activity: Activity
    tasks: list[Task]
    """The first of them."""
    task_ids: list[str]
    plan: list[str]


def _risk(call: Call, args: RunArguments) -> Risk:
    call.assessed = requests.read(call, args)
    return "high" if call.assessed.opens_pull_requests else "medium"


def _explain(call: Call, args: RunArguments) -> str:
    titles = [f"  {excerpt(asked.task.title, 100)}" for asked in call.assessed.asked if asked.task]
    return "\n".join([*requests.describe(call, call.assessed), *titles])


def _wait(call: Call, args: RunArguments, started: Started) -> Started:
    activity_id = started.activity.id
    call.wait(
        lambda: workers.observe(call.host, activity_id) != "alive", args.wait_seconds, "Doing the tasks"
    )
    tasks = [_brief(call, task_id) for task_id in started.task_ids[:TASKS_SHOWN]]
    return started.model_copy(update={"activity": registry.get(call.host, activity_id), "tasks": tasks})


def _brief(call: Call, task_id: str) -> Task:
    task = access.shown(call.host, store.get(call.db, task_id))
    shortened = {"description": excerpt(task.description, 100), "acceptance": excerpt(task.acceptance, 100)}
    return task.model_copy(update=shortened)


@operation(
    "task.run",
    effect="resumable",
    risk="high",
    risk_of=_risk,
    explain=_explain,
    destructive=True,
    reaches_out=True,
    prose=("text",),
    then=_wait,
)
def run_tasks(call: Call, args: RunArguments) -> Started:
    """Take tasks to the target: each gets a worktree and an agent at medium, and the project's check judges it. A pass
    waits for the user or, under [land] auto, lands; with pr, which needs approval, it gets a pull request. Give text,
    taskIds (which also resumes) or ready. Defaults: parallel 3, retries 3, tokenBudget 2,000,000 a task,
    waitSeconds 0. Follow it with activity.wait, and read each task's `run` with task.get."""
    if call.stage:
        return _finish_starting(call)
    request: Request = call.assessed
    plan = requests.describe(call, request)
    if request.joins:
        task_ids = [asked.task.id for asked in request.asked if asked.task]
        return Started(
            activity=registry.get(call.host, request.joins), tasks=[], task_ids=task_ids, plan=plan
        )
    activity_id = new_id("act")
    is_starting_over = {
        asked.earlier.id for asked in request.asked if asked.earlier and _is_lost(call, asked.earlier)
    }

    def take() -> int:
        task_ids = [_take(call, asked, args, activity_id, is_starting_over) for asked in request.asked]
        call.note("taken", activityId=activity_id, taskIds=task_ids, plan=plan)
        return len(task_ids)

    waking.launch(call, call.session.project_id, activity_id, take)
    return _as_noted(call)


def _as_noted(call: Call) -> Started:
    activity = registry.get(call.host, call.noted["activityId"])
    return Started(activity=activity, tasks=[], task_ids=call.noted["taskIds"], plan=call.noted["plan"])


def _finish_starting(call: Call) -> Started:
    """The call was killed after it had taken its tasks."""
    earlier_id = call.noted["activityId"]
    if workers.observe(call.host, earlier_id) == "alive":
        return _as_noted(call)
    activity_id = new_id("act")

    def take() -> int:
        still_its_own = run_records.of_worker(call.db, earlier_id)
        for run in still_its_own:
            run_records.put(call.db, replace(run, worker_id=activity_id, is_parked=False))
        if still_its_own:
            call.note("taken", activityId=activity_id)
        return len(still_its_own)

    if waking.launch(call, call.session.project_id, activity_id, take) is None:
        raise MoorageError("INVALID_STATE", "Another run has taken these tasks since.", "See task.list.")
    return _as_noted(call)


def _is_lost(call: Call, run: Run) -> bool:
    """Whether its worktree has gone before its work had landed."""
    if run.progress.workspace_id is None or run.stage in stages.LANDED:
        return False
    workspace = workspaces.get(call.db, run.progress.workspace_id)
    if availability.observe(workspace).availability not in ("missing", "removed"):
        return False
    return news.has_landed(course.Course(call.host, run, threading.Event())) is None


def _take(call: Call, asked: Asked, args: RunArguments, activity_id: str, is_starting_over: set[str]) -> str:
    """In the transaction of `launch`, which is the compare of compare-and-swap. Returns the task's id."""
    if asked.task is None:
        task = _create_task(call, args.text or "")
    else:
        task = store.get(call.db, asked.task.id)
    stored = run_records.find(call.db, task.id)
    if stored and stored.stage != "done" and stored != asked.earlier:
        raise requests.taken(stored)
    if asked.task and task.version != asked.task.version:
        raise MoorageError(
            "INVALID_STATE", f"Somebody has just moved task {task.id}.", "Look, and ask again."
        )
    progress = Progress()
    if asked.earlier and task.id in is_starting_over:
        progress = stages.afresh(asked.earlier.progress)
    elif asked.earlier and asked.earlier.stage == "held" and asked.earlier.options.pr != asked.options.pr:
        landing = landing_records.get(call.db, asked.earlier.progress.landing_id or "")
        approvals.lapse(call.db, landing.request_id or "")
        progress = stages.rerouted(asked.earlier.progress)
    elif asked.earlier:
        progress = stages.resumed(asked.earlier.progress)
    run = Run(
        id=task.id,
        home_id=call.session.project_id,
        session_id=_session_for(call, asked, task),
        worker_id=activity_id,
        is_parked=False,
        task_version=task.version,
        options=asked.options,
        progress=progress,
    )
    course.save(call.db, run, task)
    return task.id


def _create_task(call: Call, text: str) -> Task:
    text = text.strip()
    title = excerpt(text.splitlines()[0].strip(), 72)
    description = "" if text == title else text
    return store.add(call.db, scope.active(scope.own(call)).id, title=title, description=description)


def _session_for(call: Call, asked: Asked, task: Task) -> str:
    """A resumed run keeps its session, and so can finish a call that a kill interrupted."""
    grant = call.delegate_approved("high" if asked.options.pr else "medium")
    if asked.earlier:
        earlier = sessions.get(call.db, asked.earlier.session_id)
        if not earlier.closed_at and runs.get(call.db, earlier.run_id).grant.ceiling == grant.ceiling:
            return earlier.id
        bindings.close(call.db, earlier.id)
    primary = workspaces.primary(call.db, call.session.project_id)
    created = sessions.create(
        call.db, primary, "task", grant, parent=call.session, title=task.title, shared=True, task_id=task.id
    )
    return created.id
