"""What a call of `task.run` asks for: which tasks, under which options. It refuses before anything is made."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, Self

from pydantic import Field, model_validator

from mcp_server.agents import rights, runners
from mcp_server.agents import settings as agent_settings
from mcp_server.agents.conversation import records
from mcp_server.agents.conversation.records import RunnerName
from mcp_server.agents.runners import acp_programs, logins
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import availability, runs, workspaces
from mcp_server.host.wire import NOT_BLANK, Arguments, WaitSeconds, excerpt
from mcp_server.planning.fields import Text
from mcp_server.planning.projects import scope
from mcp_server.planning.projects import store as projects
from mcp_server.planning.tasks import access, run_records, run_views, store
from mcp_server.planning.tasks.models import CLOSED, Task
from mcp_server.planning.tasks.run_records import MOST_TASKS, Options, Run
from mcp_server.vcs import checkouts
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.forge import remotes
from mcp_server.workspaces.settings import RepositorySettings

NEEDS = (
    *("workspace.createWorktree", "workspace.sync", "workspace.land"),
    *("workspace.inspectCleanup", "workspace.cleanup", "agent.start", "agent.send"),
    *("activity.start", "activity.stop", "activity.down", "task.advance"),
)
"""What the worker does on its starter's behalf."""


class RunArguments(Arguments):
    text: Annotated[Text, NOT_BLANK] | None = Field(
        None, description="A new task. Its first line is the title."
    )
    task_ids: list[str] | None = Field(None, min_length=1, max_length=MOST_TASKS)
    ready: bool = Field(False, description="The whole backlog.")
    runner: RunnerName | None = Field(default=None, description="api, or an agent program.")
    model: agent_settings.Name | None = None
    parallel: int | None = Field(None, ge=1, le=32, description="Tasks at once.")
    retries: int | None = Field(None, ge=0, le=20, description="Further tries after a failed check.")
    token_budget: int | None = Field(None, ge=1, lt=2**53, description="Most tokens for each task.")
    pr: bool | None = Field(default=None, description="Open pull requests instead.")
    wait_seconds: WaitSeconds = Field(default=0, description="How long to wait for it.")

    @model_validator(mode="after")
    def _names_tasks_one_way(self) -> Self:
        if [self.text is not None, self.task_ids is not None, self.ready].count(True) != 1:
            raise ValueError("give exactly one of text, taskIds and ready")
        return self

    @property
    def given_options(self) -> dict[str, object]:
        names = {"runner", "model", "parallel", "retries", "token_budget", "pr"}
        return self.model_dump(include=names, exclude_none=True, by_alias=False)


@dataclass(frozen=True)
class Asked:
    task: Task | None
    """None for the one that `text` makes."""
    options: Options
    earlier: Run | None = None


@dataclass(frozen=True)
class Request:
    asked: list[Asked]
    settings: RepositorySettings
    joins: str | None = None
    """The worker that has all these tasks already."""

    @property
    def opens_pull_requests(self) -> bool:
        return not self.joins and any(asked.options.pr for asked in self.asked)


def read(call: Call, args: RunArguments) -> Request:
    call.require(NEEDS, "A task's run")
    rights.check_depth(call)
    settings = _settings_with_a_check(call)
    if args.text:
        asked = [Asked(None, _usual_options(call, args))]
    else:
        tasks = _tasks(call, args)
        if worker_id := _worker_to_join(call, args, tasks):
            runs_of_it = run_records.of_worker(call.db, worker_id)
            options = {run.id: run.options for run in runs_of_it}
            return Request([Asked(task, options[task.id]) for task in tasks], settings, worker_id)
        asked = _with_options(call, args, tasks)
    for distinct in {one.options for one in asked}:
        _require_usable(call, distinct)
    return Request(asked, settings)


def _worker_to_join(call: Call, args: RunArguments, tasks: list[Task]) -> str | None:
    """The one that has all these tasks. Refuses if a worker has only some, or the call would change its options."""
    earlier = [_unfinished_run(call, task) for task in tasks]
    busy = [run for run in earlier if run and run_views.has_worker(call.host, run)]
    if not busy:
        return None
    if args.given_options or len(busy) < len(tasks) or len({run.worker_id for run in busy}) > 1:
        raise taken(busy[0])
    return busy[0].worker_id


def _with_options(call: Call, args: RunArguments, tasks: list[Task]) -> list[Asked]:
    usual = cache(partial(_usual_options, call, args))
    asked = []
    for task in tasks:
        run = _unfinished_run(call, task)
        if run:
            asked.append(Asked(task, _options_on_resuming(call, run, args), run))
        else:
            asked.append(Asked(task, usual()))
    return asked


def taken(run: Run) -> MoorageError:
    return MoorageError(
        "INVALID_STATE",
        f"Another run has task {run.id}.",
        advice(
            "Wait for {}, or end it with {}.",
            run.worker_id,
            NextStep("activity.stop", {"activityId": run.worker_id}),
        ),
        details={"activityId": run.worker_id},
    )


def _unfinished_run(call: Call, task: Task) -> Run | None:
    run = run_records.find(call.db, task.id)
    if run is None or run.stage == "done":
        return None
    return run


def _settings_with_a_check(call: Call) -> RepositorySettings:
    primary = workspaces.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    availability.require(primary)
    in_force = project_settings.in_force(call.db, primary)
    if in_force.is_check_in_doubt:
        raise MoorageError("INVALID_STATE", project_settings.CHECK_IN_DOUBT, "Nothing was started.")
    if not in_force.settings.check:
        raise MoorageError(
            "INVALID_STATE",
            "This project has no check, so nothing could tell whether a task is done. Nothing was started.",
            'Run `moorage init`, which drafts one. Or put it in .moorage.toml first, such as check = "make test".',
        )
    return in_force.settings


def _tasks(call: Call, args: RunArguments) -> list[Task]:
    if args.ready:
        return _backlog(call)
    tasks = []
    for task_id in dict.fromkeys(args.task_ids or ()):
        task = access.changeable(call, access.find(call, task_id).id)
        if projects.get(call.db, task.project_id).home_id != call.session.project_id:
            raise MoorageError("INVALID_ARGUMENT", f"Task {task.id} is another project's.", "Run it there.")
        run = _unfinished_run(call, task)
        if task.status in CLOSED and not (run and run.stage == "cleaning"):
            raise MoorageError("INVALID_STATE", f"Task {task.id} is {task.status}.", "Reopen it first.")
        if _is_claimed(call, task, run):
            raise access.claimed(task)
        tasks.append(task)
    return tasks


def _is_claimed(call: Call, task: Task, run: Run | None) -> bool:
    """Whether a session that is still connected works on it, other than the caller's and the run's own agent's."""
    own_sessions = (None, call.session.id, run.progress.agent_id if run else None)
    return task.session_id not in own_sessions and call.host.is_attached(task.session_id or "")


def _backlog(call: Call) -> list[Task]:
    """All that is to do, also what must wait for another task, and all whose run was stopped, killed or paused."""
    plan = scope.active(scope.own(call))
    by_id = {}
    for run in run_records.unended(call.db, call.session.project_id):
        task = store.get(call.db, run.id)
        is_current = task.project_id == plan.id and not (task.deleted or task.archived)
        if is_current and run.stage in run_records.ACTIVE and task.version == run.task_version:
            by_id[task.id] = task
    for _, task in store.listed(call.db, plan.id, "current", "todo", None, MOST_TASKS + 1):
        by_id[task.id] = task
    free = []
    for task in by_id.values():
        earlier = _unfinished_run(call, task)
        is_taken = earlier is not None and run_views.has_worker(call.host, earlier)
        if not is_taken and not _is_claimed(call, task, earlier):
            free.append(task)
    if len(free) > MOST_TASKS:
        raise MoorageError(
            "LIMIT_EXCEEDED", f"One run takes at most {MOST_TASKS} tasks.", "Name some of them."
        )
    if not free:
        raise MoorageError(
            "INVALID_STATE",
            "No task is to do, besides any that are blocked, in review or in somebody's hands.",
            advice("See {}.", NextStep("task.list")),
        )
    return free


def _usual_options(call: Call, args: RunArguments) -> Options:
    runner = args.runner or _usual_runner(call, args.model)
    usual = Options(
        target=_target(call),
        runner=runner,
        model=None,
        parallel=3,
        retries=3,
        token_budget=records.DEFAULT_TOKEN_BUDGET,
        pr=False,
    )
    options = replace(usual, **args.given_options)  # type: ignore[arg-type]
    return replace(options, model=rights.model_to_ask(call, args.model, runner))


def _options_on_resuming(call: Call, run: Run, args: RunArguments) -> Options:
    granted = runs.get(call.db, call.find_session(run.session_id).run_id).grant
    if not rights.covers(call.caller.grant, granted):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"The run of {run.id} has tools or paths that your grant does not include.",
            "Ask the user to go on with it.",
        )
    options = run.options
    if args.runner not in (None, options.runner):
        options = replace(options, model=None)
    options = replace(options, **args.given_options)  # type: ignore[arg-type]
    return replace(options, model=rights.model_to_ask(call, options.model, options.runner))


def _target(call: Call) -> str:
    """As for a new worktree: in the primary, the branch that is checked out; in a worktree, that one's target."""
    workspace = call.workspace
    branch = repository.recordable(checkouts.branch_in_use(workspace.git_dir))
    if workspace.source == "git-primary" and branch:
        return targets.named(workspace.root, branch).name
    return targets.of(call.db, workspace).name


def _usual_runner(call: Call, model: str | None) -> RunnerName:
    """That of the agent which asks, or the configured one, or else the first that is usable."""
    if starter := records.find(call.db, call.session.id):
        return starter.brief.runner
    configured = agent_settings.load(call.host.config)
    if "runner" in configured.model_fields_set:
        return configured.runner
    problems = []
    for runner in records.BUILT_IN_RUNNERS:
        try:
            runners.require_usable(call.host, runner, model)
            logins.require(call, runner)
        except MoorageError as error:
            problems.append(f"{runner}: {error.message}")
        else:
            return runner
    raise MoorageError(
        "NO_PROVIDER",
        "\n".join(["No runner can be used here, so nothing was started.", *problems]),
        "Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or install Claude Code or Codex and sign in to it.",
    )


def _require_usable(call: Call, options: Options) -> None:
    runners.require_usable(call.host, options.runner, options.model)
    logins.require(call, options.runner)
    at_medium = replace(call.caller.grant, ceiling="medium")
    acp_programs.require_leave_to_act(call.host, options.runner, at_medium, call.session.project_id)
    if options.pr:
        environment = call.caller.environment
        remote = remotes.pushed_to(call.workspace.root, options.target, environment)
        remotes.program_for(remote.host, environment)


def describe(call: Call, request: Request) -> list[str]:
    """What the run will do, for whoever starts or approves it."""
    lines = []
    for options in dict.fromkeys(asked.options for asked in request.asked):
        count = sum(asked.options == options for asked in request.asked)
        tasks = "1 task" if count == 1 else f"{count} tasks, {min(options.parallel, count)} at a time,"
        runner = options.runner
        model = options.model
        if runner == "api" and not request.joins:
            model = runners.require_usable(call.host, runner, model)
        lines += [
            f"{tasks} onto {options.target}, by {runner}" + (f" ({model})." if model else "."),
            "Agents work at medium: they edit files and run commands as you, unasked.",
            f"Each task may use {options.token_budget:,} tokens and {options.retries} retries.",
            f"The check: {excerpt(call.secrets.mask_command(request.settings.check), 300)}",
            _what_a_pass_does(options, request.settings),
        ]
    return lines


def _what_a_pass_does(options: Options, settings: RepositorySettings) -> str:
    if options.pr:
        return "A pass is pushed and gets a pull request unasked, unless it has concerns."
    if settings.land.auto:
        return "A pass lands unasked, unless it has concerns."
    return "A pass waits for your approval."
