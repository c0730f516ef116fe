"""The host's commands, each an activity with a timeout. Nothing here waits: whoever drives looks in again."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from mcp_server.activities import control, registry, verdicts
from mcp_server.activities.environments import settings as environments
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import environment
from mcp_server.base import clock
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.engine import project_defaults, session
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.judge.verdicts import Run
from mcp_server.devloop.state import Checkout, Job, JobKind, StartedService
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.records import workspaces
from mcp_server.vcs import status
from mcp_server.workspaces.checking import asking, junit, steps
from mcp_server.workspaces.services import starting
from mcp_server.workspaces.services.running import Services, ServiceView

LOG_BYTES = 200_000
MOST_INTERRUPTIONS = 3


def scratch(loop: Loop, job: Job) -> Path:
    """Outside the worktree, and new for each job, so no earlier report can be taken for this one's."""
    return loop.folder / ".scratch" / job.id


def report_path(loop: Loop, job: Job) -> Path:
    return scratch(loop, job) / "junit.xml"


def new(loop: Loop, kind: JobKind, template: str, timeout: float, unit_id: str | None = None) -> Job:
    job = Job(
        id=new_id("job"), kind=kind, command="", timeout=timeout, unit_id=unit_id, started_at=clock.now()
    )
    values = {"junit": str(report_path(loop, job))}
    if unit_id:
        values.update(unit=unit_id, tests=tests_path(loop.state, unit_id))
    job.command = existing_tests.fill(template, values)
    if kind in ("test", "regression", "check", "serve", "acceptance"):
        job.needs = list(loop.state.test_services)
    setup = loop.state.commands.setup
    if setup and template and kind != "setup" and is_set_up_by_each_job(loop):
        job.command = f"(\n{setup}\n) || exit\n{job.command}"
    return job


def new_check(loop: Loop, kind: JobKind, check: steps.Step) -> Job:
    """The project's check, as a landing runs it."""
    job = new(loop, kind, check.script, check.seconds)
    job.environment = check.environment
    # With a report, a check that runs pytest is judged test by test.
    settings = project_defaults.in_force(loop.host, loop.state.project_id).settings
    inherited = {**loop.host.environment, **settings.env}
    root = workspaces.primary(loop.host.db, loop.state.project_id).root
    asking_pytest = asking.of_pytest(root, check.script, report_path(loop, job), inherited)
    job.env = {**check.variables, **asking_pytest}
    return job


def is_set_up_by_each_job(loop: Loop) -> bool:
    chosen = environments.choose(loop.host, loop.state.project_id, loop.state.environment)
    return environments.keeps_no_files(loop.host, chosen)


def _environment_of(loop: Loop, job: Job) -> str:
    """What calls the service runs here, where its port is. Of those, the cases and probes are Moorage's own code."""
    if job.kind in ("cases", "probes"):
        return environments.LOCAL
    asked = job.environment or loop.state.environment
    if "BASE_URL" in job.env:
        asked = environments.LOCAL
    return environments.choose(loop.host, loop.state.project_id, asked) or environments.LOCAL


def await_services(loop: Loop, checkout: Checkout, job: Job) -> bool:
    """Start the services that the job needs. False until all are up, or `job.service_problem` says why not."""
    if not job.needs or job.activity_id:
        return True
    if not job.services:
        loop.save()
        up = session.call(
            loop,
            "activity.up",
            operationId=f"{job.id}-up",
            workspaceId=checkout.workspace_id,
            services=job.needs,
            waitSeconds=0,
        )
        for view in Services.model_validate(up).services:
            was_running = view.activity.started_at < job.started_at
            job.services.append(
                StartedService(
                    name=view.name, activity_id=view.activity.id, once=view.once, was_running=was_running
                )
            )
    views = [
        ServiceView(
            name=service.name, activity=registry.get(loop.host, service.activity_id), once=service.once
        )
        for service in job.services
    ]
    has_time = clock.seconds_since(job.started_at) < steps.SERVICE_SECONDS
    if has_time and not all(starting.is_settled(loop.host, view) for view in views):
        return False
    views = [starting.as_it_is_now(loop.host, view) for view in views]
    failure = steps.failure_of_services(views)
    if failure:
        job.service_problem = failure.what
        # The job is then judged by the activity of the service that failed.
        job.activity_id = next(view.activity.id for view in views if view.problem)
    elif checkout.root:
        job.altered_by_services = list(status.read(Path(checkout.root)).changed)
    return True


def observe(loop: Loop, checkout: Checkout, job: Job) -> Activity:
    """The job's activity, started if need be. The job must be in the loop's state already."""
    activity_id = job.activity_id or _start(loop, checkout, job)
    activity = registry.get(loop.host, activity_id)
    # A daemon that a finished command left, such as Gradle's, would go on writing in the worktree.
    left_a_daemon = job.kind != "serve" and activity.state == "running" and activity.command_exit
    if left_a_daemon:
        return control.stop(loop.host, activity.id, 2)
    if activity.state == "unknown":
        return control.stop(loop.host, activity.id, 0)
    return activity


def _start(loop: Loop, checkout: Checkout, job: Job) -> str:
    """Returns the id of its activity."""
    where = _environment_of(loop, job)
    if job.kind not in ("setup", "cases", "probes") and where == environments.LOCAL:
        _refuse_foreign_code(loop, checkout, job)
    loop.save()  # The job's id is its operationId, so after a crash it is not started twice.
    data_folder = scratch(loop, job) / "data"
    data_folder.mkdir(parents=True, exist_ok=True)
    name = f"{loop.id} {job.kind}"
    if job.unit_id:
        name += f" {job.unit_id}"
    started = session.call(
        loop,
        "activity.start",
        scratch(loop, job),
        operationId=job.id,
        environment=where,
        command=job.command,
        name=name,
        workspaceId=checkout.workspace_id,
        timeoutSeconds=job.timeout,
        allocatePort=job.kind == "serve",
        env={
            "DEVLOOP_JUNIT": str(report_path(loop, job)),
            "DEVLOOP_DATA": str(data_folder),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            **job.env,
        },
    )
    activity_id: str = started["activity"]["id"]
    job.activity_id = activity_id
    job.started_at = started["activity"]["startedAt"]
    return activity_id


def _refuse_foreign_code(loop: Loop, checkout: Checkout, job: Job) -> None:
    if not checkout.workspace_id:
        return
    workspace = workspaces.get(loop.host.db, checkout.workspace_id)
    problem = environment.foreign_code_problem(loop.host, workspace, job.command, loop.host.environment)
    if problem:
        raise MoorageError(
            "INVALID_STATE",
            problem,
            f"Change a command with `moorage loop resolve {loop.id} retry --setup COMMAND`, or --test.",
        )


def drive(loop: Loop, checkout: Checkout, make_job: Callable[[], Job]) -> tuple[Job, Activity] | None:
    """Start the checkout's job, or look in on it. Gives it once it has ended by itself or timed out."""
    if checkout.job is None:
        checkout.job = make_job()
    job = checkout.job
    if not await_services(loop, checkout, job):
        return None
    if not job.service_problem and observe(loop, checkout, job).is_live:
        return None
    if job.services and not stop(loop, job):
        return None
    activity = observe(loop, checkout, job)
    checkout.job = None
    if was_cut_short(activity) and not job.service_problem:
        note_interruption(loop, checkout, activity)
        discard(loop, job)
        return None
    return job, activity


def was_cut_short(activity: Activity) -> bool:
    return activity.exit is not None and verdicts.of(activity).was_cut_short


def note_interruption(loop: Loop, checkout: Checkout, activity: Activity) -> None:
    """A command that can never end, say because it kills its keeper, must not be started for ever."""
    loop.log("job_interrupted", f"{activity.name} was cut short. It will run again, at no cost.")
    if checkout.tally(f"{activity.name} was cut short") % MOST_INTERRUPTIONS == 0:
        how = activity.exit.reason if activity.exit else activity.state
        loop.escalate(
            "host_failed",
            f"{activity.name} was cut short {MOST_INTERRUPTIONS} times ({how}; see `moorage logs {activity.id}`).",
        )


def ending(job: Job, activity: Activity) -> str | None:
    """How the job went wrong, if it did."""
    if job.service_problem:
        return job.service_problem
    verdict = verdicts.of(activity)
    if verdict.outcome == "timed-out":
        return f"the command did not end within {job.timeout:g} s"
    if verdict.outcome == "passed" or activity.exit is None:
        return None
    return f"the command {verdict.how}"


def log(loop: Loop, activity: Activity) -> str:
    return registry.log(loop.host, activity.id).tail(5000, LOG_BYTES).text


def duration_ms(activity: Activity) -> int:
    ended_at = activity.exit.observed_at if activity.exit else activity.observed_at
    duration = datetime.fromisoformat(ended_at) - datetime.fromisoformat(activity.started_at)
    return max(round(duration.total_seconds() * 1000), 0)


def harvest(loop: Loop, job: Job, activity: Activity) -> Run:
    outcomes = None
    unreadable = ""
    try:
        outcomes = junit.read(report_path(loop, job), loop.secrets.hide)
    except junit.Unreadable as problem:
        unreadable = str(problem)
    discard(loop, job)
    return Run(ending(job, activity), outcomes, unreadable, log(loop, activity))


def discard(loop: Loop, job: Job) -> None:
    loop.change.sweeps.append(str(scratch(loop, job).relative_to(loop.folder)))


def stop(loop: Loop, job: Job) -> bool:
    """Whether its whole tree has gone, and its services too."""
    activity_ids = [service.activity_id for service in reversed(job.services) if not service.was_running]
    own_id = job.activity_id or session.started_by(loop, job.id)
    if own_id and all(service.activity_id != own_id for service in job.services):
        activity_ids.insert(0, own_id)
    # Each is told now, since nobody may call again for a loop that is being abandoned.
    have_gone = [_stop_activity(loop, activity_id) for activity_id in activity_ids]
    return all(have_gone)


def _stop_activity(loop: Loop, activity_id: str) -> bool:
    activity = registry.get(loop.host, activity_id)
    if not activity.is_live:
        return True
    if activity.state != "stopping":
        session.call(loop, "activity.stop", activityId=activity_id, graceSeconds=2)
    return not registry.get(loop.host, activity_id).is_live


def stop_cancelled(loop: Loop) -> bool:
    stopped = [job for job in loop.state.cancelled if stop(loop, job)]
    for job in stopped:
        loop.state.cancelled.remove(job)
        discard(loop, job)
    return not loop.state.cancelled
