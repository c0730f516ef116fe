"""The activity operations, with what knowledge adds to them: a failure carries the pitfall that matches it."""

import logging
from dataclasses import replace
from typing import Any

from mcp_server.activities import operations, registry, verdicts
from mcp_server.activities.waiting import Observed, Pitfall
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.wire import PAGE_CHARACTERS, excerpt

SEARCHED_LINES = 300


def _with_pitfall(operation: Operation) -> Operation:
    def then(call: Call, args: Any, recorded: Observed) -> Observed:
        result: Any = operation.then(call, args, recorded) if operation.then else recorded
        if result.activity.state == "failed" or verdicts.of(result.activity).outcome == "failed":
            try:
                result.pitfall = _pitfall(call, result.activity.id)
            except Exception:  # Advice must never cost the caller the exit that it asked for.
                logging.getLogger("moorage").exception("Looking for a pitfall failed")
        observed: Observed = result
        return observed

    return replace(operation, then=then)


def _pitfall(call: Call, activity_id: str) -> Pitfall | None:
    from mcp_server.knowledge.recall import pitfall_for

    tail = registry.log(call.host, activity_id).tail(SEARCHED_LINES, PAGE_CHARACTERS).text
    match = pitfall_for(
        call.host, tail, activity_id=activity_id, session_id=call.opened.id if call.opened else None
    )
    return (
        Pitfall(id=match.id, title=match.title, content=excerpt(match.content, 3000), why=match.why)
        if match
        else None
    )


OPERATIONS = [
    _with_pitfall(found) if found in (operations.start, operations.status, operations.wait) else found
    for found in vars(operations).values()
    if isinstance(found, Operation)
]
