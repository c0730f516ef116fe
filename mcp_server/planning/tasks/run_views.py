"""A task's run as callers see it. Its stage is the recorded one only while something still stands behind that."""

from mcp_server.activities import workers
from mcp_server.activities.models import Counts
from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.agents.conversation.records import BUILT_IN_RUNNERS
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt
from mcp_server.planning.tasks import run_records
from mcp_server.planning.tasks.models import Task, TaskRun
from mcp_server.planning.tasks.run_records import Progress, Run
from mcp_server.workspaces import landing_records


def has_worker(host: Host, run: Run) -> bool:
    return not run.is_parked and workers.observe(host, run.worker_id) == "alive"


def agent_of(host: Host, progress: Progress) -> views.AgentView | None:
    """None if it has had none, or a person has deleted it."""
    if progress.agent_id and records.find(host.db, progress.agent_id):
        return views.agent(host, progress.agent_id)
    return None


def tokens_of(host: Host, progress: Progress) -> int:
    agent = agent_of(host, progress)
    if agent is None:
        return progress.tokens
    return progress.earlier_agents_tokens + (agent.tokens or 0)


def of(host: Host, task: Task) -> TaskRun | None:
    run = run_records.find(host.db, task.id)
    if run is None:
        return None
    worker = workers.observe(host, run.worker_id)
    run = run_records.find(host.db, task.id) or run  # Its worker may have written it just before it exited.
    progress = run.progress
    shown = TaskRun(
        stage=run.stage,
        branch=progress.branch,
        attempts=progress.attempts,
        tokens=progress.tokens,
        reason=progress.reason and excerpt(progress.reason, 1500),
        agent_id=progress.agent_id,
        activity_id=run.worker_id,
    )
    if run.stage not in run_records.ENDED:
        shown.tokens = tokens_of(host, progress)
    if not shown.tokens and run.options.runner not in BUILT_IN_RUNNERS:  # Its program need not tell them.
        shown.tokens = None
    if run.stage in ("held", "pull-request") and agent_of(host, progress):
        shown.agent_says = progress.agent_says
    if run.stage == "paused":
        shown.is_run_alive = has_worker(host, run)
    _add_landing(host, progress, shown)
    if run.stage == "waiting" and task.waiting_for:
        shown.reason = f"It waits for {', '.join(task.waiting_for)}."
    needs_worker = run.stage in run_records.ACTIVE or (run.stage == "waiting" and not run.is_parked)
    if needs_worker and worker != "alive" and run.stage != "paused":
        shown.stage = "stopped" if worker == "stopped" else "interrupted"
        shown.reason = f"Its run was {shown.stage} while it was {run.stage}."
        if progress.outcome:
            shown.reason = f"{progress.outcome} {shown.reason}"
    return shown


def _add_landing(host: Host, progress: Progress, shown: TaskRun) -> None:
    landing = landing_records.find(host.db, progress.landing_id or "")
    if landing is None:
        return
    if tests := (landing.evidence or {}).get("tests"):
        shown.tests = Counts(passed=tests["passed"], failed=tests["failed"], skipped=tests["skipped"])
    if progress.stage == "held":
        shown.request_id = landing.request_id
