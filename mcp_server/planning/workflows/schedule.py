"""Which nodes may begin, and how an execution ended. Pure functions of the records."""

from collections.abc import Mapping

from mcp_server.planning.workflows.graph import Comparison, Step
from mcp_server.planning.workflows.store import ExecutionState, NodeRun

Steps = Mapping[str, Step]
Runs = Mapping[str, NodeRun]

_UNSETTLED = ("pending", "running")


def fatal(steps: Steps, runs: Runs) -> list[NodeRun]:
    """The failures that fail the workflow, earliest first."""
    failed = [
        run for run in runs.values() if run.state == "failed" and not steps[run.id].config.allow_failure
    ]
    return sorted(failed, key=lambda run: run.finished_at or "")


def due(steps: Steps, runs: Runs) -> list[tuple[Step, bool]]:
    """The pending steps whose needs have all ended, each with whether it runs or is skipped."""
    if _halted(runs):
        return []
    return [(step, _holds(step, steps, runs)) for step in steps.values() if _is_due(step, runs)]


def _is_due(step: Step, runs: Runs) -> bool:
    return runs[step.id].state == "pending" and all(runs[need].state not in _UNSETTLED for need in step.needs)


def _holds(step: Step, steps: Steps, runs: Runs) -> bool:
    if step.when == "always":
        return True
    if step.when == "failure":
        return _follows_failure(step, steps, runs)
    if fatal(steps, runs):
        return False
    if isinstance(step.when, str):
        return all(runs[need].state in ("succeeded", "failed") for need in step.needs)
    return _comparison_holds(step.when, runs[step.when.node])


def _comparison_holds(comparison: Comparison, run: NodeRun) -> bool:
    fields = {"state": run.state, "choice": run.choice, "exitCode": run.exit_code}
    value = fields[comparison.field]
    # A node that was skipped has no choice and no exit code, so neither == nor != holds of them.
    if value is None:
        return False
    if comparison.equal:
        return str(value) == comparison.value
    return str(value) != comparison.value


def _follows_failure(step: Step, steps: Steps, runs: Runs) -> bool:
    """Whether anything that the step depends on, directly or not, has failed."""
    upstream = set(step.needs)
    # Each step stands after those that it needs, so one pass backwards finds them all.
    for earlier in reversed(list(steps.values())):
        if earlier.id in upstream:
            upstream.update(earlier.needs)
    return any(runs[name].state == "failed" for name in upstream)


def is_moot(step: Step, steps: Steps, runs: Runs) -> bool:
    """Whether a question should be withdrawn, because no answer could change how the workflow ends."""
    if step.type != "approval":
        return False
    if _halted(runs):
        return True
    handles_failure = step.when in ("always", "failure")
    return bool(fatal(steps, runs)) and not handles_failure


def _halted(runs: Runs) -> bool:
    return any(run.state in ("cancelled", "unknown") for run in runs.values())


def verdict(steps: Steps, runs: Runs) -> ExecutionState:
    """How it ended, once nothing is running."""
    states = {run.state for run in runs.values()}
    if fatal(steps, runs):
        return "failed"
    if "unknown" in states:
        return "interrupted"
    if states <= {"succeeded", "failed", "skipped"}:
        return "succeeded"
    return "cancelled"


def may_have_acted(run: NodeRun) -> bool:
    """Whether running it again could repeat an effect. Only a script's effects cannot be looked up."""
    return run.state == "unknown" or (run.state == "cancelled" and run.activity_id is not None)
