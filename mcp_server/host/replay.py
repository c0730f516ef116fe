"""Running a change exactly once: its claim on an operation id, its replay, and its record."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp_server.base import clock
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError, at_stage, explain
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import MASK, Secrets
from mcp_server.host import stored_results
from mcp_server.host.arguments import NAMES_GIVEN, Request
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.records import approvals, journal, workspaces
from mcp_server.host.wire import Arguments, Model

JOURNAL_TEXT_LENGTH = 500


@contextmanager
def claim(call: Call, operation: Operation, request: Request) -> Iterator[None]:
    """Make the journal entry, and hold its lock: a twin waits here, and others can tell that it is alive."""
    if operation.effect == "read":
        yield
        return
    call.entry = _new_entry(call, operation, request)
    lock_name = journal.lock_name(call.entry.session_id, request.operation_id or call.entry.id)
    path = call.host.lock("operation", lock_name)
    busy = MoorageError(
        "FOREGROUND_BUSY",
        "The first call with this operationId is still running.",
        "Repeat it.",
        stage="replay",
    )
    with call.exclusively(path, busy, "Waiting for the first call with this id"):
        yield


def _secrets_at_stake(call: Call, request: Request) -> Secrets:
    """Those of the caller's workspace. A caller that has none, such as the console, names the one that it acts in."""
    named_id = getattr(request.args, "workspace_id", None)
    if call.opened is None and named_id:
        return call.host.secrets(workspaces.find(call.db, named_id))
    return call.secrets


def _new_entry(call: Call, operation: Operation, request: Request) -> journal.JournalEntry:
    """The call's journal entry, which is stored only when the call has passed every check."""
    entry_id = new_id("op")
    session_id = call.opened.id if call.opened else ""
    masked_arguments = request.for_journal(_secrets_at_stake(call, request), JOURNAL_TEXT_LENGTH)
    return journal.JournalEntry(
        id=entry_id,
        session_id=session_id,
        operation_id=request.operation_id or entry_id,
        name=operation.name,
        caller=call.caller.kind,
        arguments_hash=request.digest(),
        arguments={
            name: value for name, value in masked_arguments.items() if name not in operation.unrecorded
        },
        run_id=None,
        state="running",
        stage="",
        data={},
        outcome=None,
        started_at=clock.now(),
        finished_at=None,
    )


def id_meant_earlier(call: Call, operation: Operation, request: Request, argument: str) -> str | None:
    """What this argument's name stood for in the call that is being repeated. By now it may stand for another."""
    if request.operation_id is None:
        return None
    earlier = journal.find(call.db, call.session.id, request.operation_id)
    if earlier is None or earlier.name != operation.name:
        return None
    if earlier.arguments.get(NAMES_GIVEN, {}).get(argument) != getattr(request.args, argument):
        return None
    meant: str | None = earlier.arguments.get(operation.arguments.model_fields[argument].alias or argument)
    return meant


def replay(call: Call, operation: Operation, request: Request) -> Model | None:
    """The outcome of an earlier call with this id, finishing it if it was interrupted."""
    if call.entry is None or request.operation_id is None:
        return None
    earlier = journal.find(call.db, call.entry.session_id, request.operation_id)
    if earlier is None:
        return None
    if (earlier.name, earlier.arguments_hash) != (operation.name, call.entry.arguments_hash):
        raise MoorageError(
            "OPERATION_CONFLICT",
            f"This operationId was used for {earlier.name} with other arguments.",
            "Use a new operationId for a new call.",
            stage="replay",
        )
    if earlier.outcome is not None:
        if earlier.state == "done":
            return stored_results.read(operation.result, earlier.outcome)
        raise MoorageError.from_wire(earlier.outcome)
    if operation.effect == "once":
        raise MoorageError(
            "RECONCILE_REQUIRED",
            f"{operation.name} was interrupted, and nothing shows how far it got. It was not run again.",
            advice(
                "Check what happened. A person closes it with {}; a new operationId runs it afresh.",
                NextStep("operation.settle"),
            ),
            stage="replay",
            details={"id": earlier.id},
        )
    if not earlier.stage:
        journal.fail(call.db, earlier, MoorageError("INTERNAL", "Interrupted before it changed anything."))
        return None
    call.entry = earlier
    with at_stage("run"):
        return _run_and_record(call, operation, request, earlier)


def run(call: Call, operation: Operation, request: Request, approval_id: str | None) -> Model:
    entry = call.entry
    if entry is None:
        _spend(call, approval_id)
        return operation.run(call, _with_prose_masked(call, operation, request))
    if call.opened:
        entry.run_id = call.opened.run_id
    try:
        with call.db.transaction():
            _spend(call, approval_id)
            journal.begin(call.db, entry)
            if operation.effect == "transaction":
                result = operation.run(call, _with_prose_masked(call, operation, request))
                journal.succeed(call.db, entry, _for_journal(operation, result))
                return result
    except sqlite3.OperationalError:
        # An approval could not be spent here, and so would be good for a second call.
        if operation.effect != "urgent" or approval_id:
            raise
        return operation.run(call, _with_prose_masked(call, operation, request))
    return _run_and_record(call, operation, request, entry)


def _with_prose_masked(call: Call, operation: Operation, request: Request) -> Arguments:
    changed = {}
    for name in operation.prose:
        given = getattr(request.args, name)
        masked = _secrets_at_stake(call, request).mask_data(given)
        if masked != given:  # To update a field would also mark it as given by the caller.
            changed[name] = masked
    return request.args.model_copy(update=changed)


def _for_journal(operation: Operation, result: Model) -> dict[str, Any]:
    recorded = result.to_wire()
    for name in operation.unrecorded_results:
        if recorded.get(name):
            recorded[name] = MASK
    return recorded


def _spend(call: Call, approval_id: str | None) -> None:
    if approval_id and not approvals.use(call.db, approval_id):
        raise MoorageError(
            "PERMISSION_DENIED", "Its approval was used or lapsed meanwhile.", "Call again to ask anew."
        )
    call.channel.approved = approval_id is not None


def _run_and_record(call: Call, operation: Operation, request: Request, entry: journal.JournalEntry) -> Model:
    try:
        result = operation.run(call, _with_prose_masked(call, operation, request))
    except Exception as failure:
        error = explain(failure)
        error.stage = error.stage or entry.stage or "run"
        error.message = call.secrets.mask(error.message)
        is_surprise_part_way = error is not failure and bool(entry.stage)
        if is_surprise_part_way or error.code == "RECONCILE_REQUIRED":
            # The entry stays open, so that a repeat can finish the job.
            error.details["operationId"] = entry.operation_id
        else:
            journal.fail(call.db, entry, error)
        if error is failure:
            raise
        raise error from failure
    journal.succeed(call.db, entry, _for_journal(operation, result))
    return result
