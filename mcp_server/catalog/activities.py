"""The activity operations, with what higher floors add: services, and the pitfall that matches a failure."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from mcp_server.activities import operations, registry, verdicts
from mcp_server.activities.models import HELD_EXIT_CODE, Activity
from mcp_server.activities.waiting import Observed, Pitfall
from mcp_server.catalog import run_history
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation, declared_in, operation
from mcp_server.host.wire import PAGE_CHARACTERS, excerpt
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.services import running, starting, stopping

SEARCHED_LINES = 300


def _with_pitfall(declared: Operation) -> Operation:
    def then(call: Call, args: Any, recorded: Observed) -> Observed:
        observed = recorded
        if declared.then:
            observed = cast(Observed, declared.then(call, args, recorded))
        if observed.activity.kind == "landing":
            _note_where_it_stands(call, observed.activity)
        if observed.activity.state == "failed" or verdicts.of(observed.activity).outcome == "failed":
            try:
                observed.pitfall = _pitfall(call, observed.activity.id)
            except Exception:  # Advice must never cost the caller the exit that it asked for.
                logging.getLogger("moorage").exception("Looking for a pitfall failed")
        return observed

    return replace(declared, then=then)


def _note_where_it_stands(call: Call, activity: Activity) -> None:
    """A landing that was held outlives its first worker, whose end says nothing of how it went."""
    landing = landing_records.of_worker(call.db, activity.id)
    if landing is None or activity.exit is None or activity.exit.code != HELD_EXIT_CODE:
        return
    view = landing_records.observe(call.host, landing)
    sentences = [f"This worker ended when the landing was held. The landing's state is now: {view.state}."]
    if view.reason:
        sentences.append(view.reason)
    if landing.worker_id != activity.id:
        sentences.append(f"It went on as {landing.worker_id}.")
    activity.note = " ".join(sentences)


def _pitfall(call: Call, activity_id: str) -> Pitfall | None:
    from mcp_server.knowledge.recall import pitfall_for

    tail = registry.log(call.host, activity_id).tail(SEARCHED_LINES, PAGE_CHARACTERS).text
    session_id = call.opened.id if call.opened else None
    match = pitfall_for(call.host, tail, activity_id=activity_id, session_id=session_id)
    if not match:
        return None
    return Pitfall(id=match.id, title=match.title, content=excerpt(match.content, 3000), why=match.why)


@operation(
    "activity.up",
    effect="resumable",
    binding="acts",
    idempotent=True,
    reaches_out=True,
    then=starting.after_up,
)
def up(call: Call, args: starting.UpArguments) -> running.Services:
    """Start the workspace's declared services (default: all) in order, each on its own port, and wait (default 45 s)
    until ready. Running ones are returned. Prefer this to starting them yourself."""
    return starting.up(call, args)


def _explain_reset(call: Call, args: stopping.DownArguments) -> str:
    from mcp_server.workspaces.cleanup import reset

    return reset.explain(call, args)


@operation(
    "activity.down",
    never_empty=("services",),
    effect="urgent",
    binding="acts",
    idempotent=True,
    destructive=True,
    risk_of=lambda _, args: "high" if args.reset else "medium",
    explain=_explain_reset,
    then=stopping.after_down,
)
def down(call: Call, args: stopping.DownArguments) -> stopping.Stopped:
    """Stop the workspace's services (default: all), and those that need them. reset also deletes their data."""
    if args.reset:
        from mcp_server.workspaces.cleanup import reset

        return reset.down_and_reset(call, args)
    return stopping.down(call, args)


def _in_listed_order() -> Iterator[Operation]:
    for declared in declared_in(operations):
        if declared in (operations.start, operations.status, operations.wait):
            yield _with_pitfall(declared)
        else:
            yield declared
    yield up
    yield down
    yield run_history.list_runs
    yield run_history.search_runs


OPERATIONS = list(_in_listed_order())
