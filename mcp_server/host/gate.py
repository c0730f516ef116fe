"""The six checks before every call, in order, and then the call."""

import hashlib
import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcp_server.base import clock, locks
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.ids import new_id
from mcp_server.host import approvals, availability, bindings, journal, runs, sessions, workspaces
from mcp_server.host.arguments import Request, parse
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.grants import Risk, exceeds
from mcp_server.host.wire import Model, dumps, excerpt

JOURNAL_TEXT_LENGTH = 500
SUMMARY_LENGTH = 6000
APPROVAL_TEXT_LENGTH = 65_536
"""A person must be able to read the whole of a command that they approve."""


def pass_through(call: Call, operation: Operation, arguments: Any) -> Model:
    known = call.opened.acknowledged_revision if call.opened and not call.is_person else None
    with _stage("arguments"):
        request = parse(operation, arguments)
    with _stage("scope"):
        _check_scope(call, operation, request)
    with call.held, _claim(call, operation, request):
        result = _replay(call, operation, request)
        if result is None:
            approval_id = _admit(call, operation, request, known)
            with _stage("run"):
                result = _run(call, operation, request, approval_id)
    with _stage("run"):
        return operation.then(call, request.args, result) if operation.then else result


@contextmanager
def _stage(name: str) -> Iterator[None]:
    try:
        yield
    except MoorageError as error:
        error.stage = error.stage or name
        raise


def _check_scope(call: Call, operation: Operation, request: Request) -> None:
    caller = call.caller
    if operation.risk == "person" and not call.is_person:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"Only a person can run {operation.name}.",
            "Ask the user to do it with the `moorage` command or in the console.",
        )
    if caller.toolsets is not None and operation.toolset not in caller.toolsets:
        raise MoorageError(
            "NOT_FOUND",
            f"{operation.name} is in the {operation.toolset} toolset, which is not switched on.",
            "Ask the user to add it to `moorage serve --toolsets`.",
        )
    if not caller.grant.includes(operation.name):
        raise MoorageError(
            "PERMISSION_DENIED", f"Your grant does not include {operation.name}.", "Do without it."
        )
    for name, mark in operation.named:
        if (value := getattr(request.args, name)) is not None:
            mark.find(call, value)
    if operation.writes and caller.grant.paths:
        for path in operation.writes(call, request.args):
            if not caller.grant.may_write(path):
                allowed = "; and ".join(", ".join(patterns) or "nothing" for patterns in caller.grant.paths)
                raise MoorageError(
                    "PERMISSION_DENIED", f"You may not write {path}.", f"You may write: {allowed}."
                )


def lock_name(session_id: str, operation_id: str) -> str:
    return hashlib.sha256(f"{session_id} {operation_id}".encode()).hexdigest()[:32]


@contextmanager
def _claim(call: Call, operation: Operation, request: Request) -> Iterator[None]:
    """Make the journal entry, and hold its lock: a twin waits here, and others can tell that it is alive."""
    if operation.effect == "read":
        yield
        return
    entry_id = new_id("op")
    session_id, operation_id = call.opened.id if call.opened else "", request.operation_id or entry_id
    call.entry = journal.Entry(
        id=entry_id,
        session_id=session_id,
        operation_id=operation_id,
        name=operation.name,
        caller=call.caller.kind,
        arguments_hash=request.digest(),
        arguments={
            name: value
            for name, value in request.masked(JOURNAL_TEXT_LENGTH).items()
            if name not in operation.unrecorded
        },
        run_id=None,
        state="running",
        stage="",
        data={},
        outcome=None,
        started_at=clock.now(),
        finished_at=None,
    )
    path = call.host.lock("operation", lock_name(session_id, operation_id))
    descriptor = call.wait(lambda: locks.acquire_passing(path), 45, "Waiting for the first call with this id")
    if descriptor is None:
        raise MoorageError(
            "FOREGROUND_BUSY",
            "The first call with this operationId is still running.",
            "Repeat it.",
            stage="replay",
        )
    try:
        yield
    finally:
        locks.release_passing(path, descriptor)


def _replay(call: Call, operation: Operation, request: Request) -> Model | None:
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
            return operation.result.model_validate(earlier.outcome)
        raise MoorageError.from_wire(earlier.outcome)
    if operation.effect == "once":
        raise MoorageError(
            "RECONCILE_REQUIRED",
            f"{operation.name} was interrupted, and nothing shows how far it got. It was not run again.",
            "Check what happened. A person closes it with operation.settle; a new operationId runs it afresh.",
            stage="replay",
            details={"id": earlier.id},
        )
    if not earlier.stage:
        journal.fail(call.db, earlier, MoorageError("INTERNAL", "Interrupted before it changed anything."))
        return None
    call.entry = earlier
    with _stage("run"):
        return _run_and_record(call, operation, request, earlier)


def _admit(call: Call, operation: Operation, request: Request, known: int | None) -> str | None:
    """Checks 4 to 6. Returns the approval that lets the call run, if it needs one."""
    while True:
        _check_binding(call, operation, request, known)
        risk = operation.risk_of(call, request.args) if operation.risk_of else operation.risk
        with _stage("permission"):
            approval = _check_permission(call, operation, request, risk)
        if approval is None or approval.state == "approved":
            return approval.id if approval else None
        call.held.close()
        _await_person(call, approval)


def _check_binding(call: Call, operation: Operation, request: Request, known: int | None) -> None:
    if call.opened is None and operation.binding != "acts":
        return
    with _stage("workspace"):
        if operation.binding == "acts":
            call.held.enter_context(
                locks.hold(call.host.lock("session", call.session.id), shared=True, seconds=45)
            )
        if operation.binding:
            call.opened = sessions.get(call.db, call.session.id)
        fallen = [] if operation.binding == "moves" else _fall_back_if_deleted(call)
        if operation.binding == "acts" and not fallen:
            call.held.enter_context(call.host.occupy(call.workspace))
    if not operation.binding:
        return
    session, expected = call.session, request.expected_revision
    if expected is None:
        # Leaving is always possible: a fallback that the client has not seen doesn't hold up a switch.
        leaving = operation.binding == "moves" and runs.get(call.db, session.run_id).reason == "fallback"
        expected = session.revision - len(fallen) if known is None or leaving else known
    with _stage("revision"):
        if expected != session.revision or fallen:
            raise bindings.stale(session, expected, fallen)
    if not call.is_person:
        sessions.acknowledge(call.db, session)


def _fall_back_if_deleted(call: Call) -> list[str]:
    """Send the session to its verified primary if its workspace is confirmed gone, and say so."""
    bound = workspaces.get(call.db, call.session.workspace_id)
    if call.session.closed_at or availability.observe(bound).availability not in ("missing", "removed"):
        return []
    # A cleanup may have moved the folder aside since the record was read.
    if locks.is_held(call.host.lock("workspace", bound.id)):
        return []
    if availability.observe(workspaces.get(call.db, bound.id)).availability not in ("missing", "removed"):
        return []
    try:
        primary = workspaces.primary(call.db, bound.project_id)
        availability.require(primary)
    except MoorageError:
        return []  # With no valid primary, the session is paused where it is.
    with suppress(MoorageError):  # Another call got there first.
        bindings.move(call.db, call.session, primary, "fallback")
    call.opened = sessions.get(call.db, call.session.id)
    return [f"The workspace at {bound.root} is gone, so the session went back to {primary.root}."]


def _check_permission(
    call: Call, operation: Operation, request: Request, risk: Risk
) -> approvals.Approval | None:
    caller = call.caller
    if caller.guard and exceeds(risk, "medium"):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{operation.name} is for a person, and this command is running {caller.guard}.",
            "Ask the user to run it in their own terminal.",
        )
    if not exceeds(risk, caller.grant.ceiling):
        return None
    arguments = request.masked(APPROVAL_TEXT_LENGTH, to_approve=True)
    summary = f"{operation.name} {excerpt(dumps(arguments), SUMMARY_LENGTH)} in {call.workspace.root}"
    approval = approvals.for_call(
        call.db, call.session, operation.name, request.digest(), arguments, risk, summary
    )
    if approval.state == "denied":
        approvals.use(call.db, approval.id)
        raise MoorageError(
            "PERMISSION_DENIED",
            f"A person declined this {operation.name} call"
            + (f": {approval.choice}" if approval.choice else "."),
            "Don't repeat it or work around it; ask what they want instead.",
            details={"requestId": approval.id},
        )
    return approval


def _await_person(call: Call, approval: approvals.Approval) -> None:
    """A hosted agent waits for the answer. A client is told how to get one."""
    if call.caller.kind == "agent":
        message = f"Waiting for a person: moorage approve {approval.id}"
        if call.wait(lambda: approvals.get(call.db, approval.id).state != "pending", math.inf, message):
            if approvals.get(call.db, approval.id).state != "lapsed":
                return
            raise MoorageError(
                "STALE_BINDING",
                f"Request {approval.id} lapsed before it was answered. Nothing ran.",
                "Call session.status, then decide whether the call still makes sense.",
                stage="permission",
            )
        approvals.lapse(call.db, approval.id)
    raise MoorageError(
        "APPROVAL_REQUIRED",
        f"This call is {approval.risk} risk and needs a person's approval: {excerpt(approval.summary, 500)}",
        f"Ask the user to run `moorage approve {approval.id}` in their own terminal, then repeat the same call.",
        stage="permission",
        details={
            "requestId": approval.id,
            "risk": approval.risk,
            "summary": approval.summary,
            "isWhole": len(dumps(approval.arguments)) <= SUMMARY_LENGTH,
        },
    )


def _run(call: Call, operation: Operation, request: Request, approval_id: str | None) -> Model:
    entry = call.entry
    if entry is None:
        _spend(call, approval_id)
        return operation.run(call, request.args)
    entry.run_id = call.opened.run_id if call.opened else None
    try:
        with call.db.transaction():
            _spend(call, approval_id)
            journal.begin(call.db, entry)
            if operation.effect == "transaction":
                result = operation.run(call, request.args)
                journal.succeed(call.db, entry, result.to_wire())
                return result
    except sqlite3.OperationalError:
        if operation.effect != "urgent" or approval_id:
            raise
        return operation.run(call, request.args)
    return _run_and_record(call, operation, request, entry)


def _spend(call: Call, approval_id: str | None) -> None:
    if approval_id and not approvals.use(call.db, approval_id):
        raise MoorageError(
            "PERMISSION_DENIED", "Its approval was used or lapsed meanwhile.", "Call again to ask anew."
        )


def _run_and_record(call: Call, operation: Operation, request: Request, entry: journal.Entry) -> Model:
    try:
        result = operation.run(call, request.args)
    except Exception as failure:
        error = explain(failure)
        error.stage = error.stage or entry.stage or "run"
        # After a surprise part-way, the entry stays open, so that a repeat can finish the job.
        if error.code != "RECONCILE_REQUIRED" and (error is failure or not entry.stage):
            journal.fail(call.db, entry, error)
        else:
            error.details["operationId"] = entry.operation_id
        if error is failure:
            raise
        raise error from failure
    journal.succeed(call.db, entry, result.to_wire())
    return result
