"""The six checks before every call, in order, and then the call."""

import os
from contextlib import suppress
from typing import Any

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError, at_stage
from mcp_server.host import availability, bindings, permission, recording, runs, sessions, workspaces
from mcp_server.host.arguments import Request, parse
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.wire import Model


def pass_through(call: Call, operation: Operation, arguments: Any) -> Model:
    known = call.known_revision()
    with at_stage("arguments"):
        request = parse(operation, arguments)
    with at_stage("scope"):
        _check_scope(call, operation, request)
    with call.held, recording.claim(call, operation, request):
        result = recording.replay(call, operation, request)
        if result is None:
            approval_id = _admit(call, operation, request, known)
            with at_stage("run"):
                result = recording.run(call, operation, request, approval_id)
    with at_stage("run"):
        if call.is_person and operation.effect != "read":
            call.db.sync()
        result = operation.then(call, request.args, result) if operation.then else result
    if operation.listed:  # A client may read a resource without showing it to the model.
        _acknowledge_once_sent(call, result)
    return result


def _acknowledge_once_sent(call: Call, result: Model) -> None:
    """A result that names the session's present run, as a switch's or a status does, tells where it is bound."""
    if call.opened is None or not (run_id := getattr(result, "run_id", None)):
        return
    session = sessions.get(call.db, call.opened.id)
    if session.run_id != run_id:
        return
    if call.line.when_sent is None:
        call.acknowledge(session)
    else:
        call.line.when_sent.append(lambda: call.acknowledge(session))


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


def _admit(call: Call, operation: Operation, request: Request, known: int | None) -> str | None:
    """Checks 4 to 6. Returns the approval that lets the call run, if it needs one."""
    while True:
        _check_binding(call, operation, request, known)
        risk = operation.risk_of(call, request.args) if operation.risk_of else operation.risk
        with at_stage("permission"):
            approval = permission.check(call, operation, request, risk)
        if approval is None or approval.state == "approved":
            return approval.id if approval else None
        call.held.close()
        permission.await_person(call, approval)


def _check_binding(call: Call, operation: Operation, request: Request, known: int | None) -> None:
    if call.opened is None and operation.binding != "acts":
        return
    with at_stage("workspace"):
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
    with at_stage("revision"):
        _check_revision(call, operation, request, known, fallen)


def _check_revision(
    call: Call, operation: Operation, request: Request, known: int | None, fallen: list[str]
) -> None:
    session, expected = call.session, request.expected_revision
    args = request.args
    names_its_place = getattr(args, "workspace_id", None) or os.path.isabs(getattr(args, "cwd", None) or "")
    if expected is None:
        # Leaving is always possible: a fallback that the client has not seen doesn't hold up a switch.
        leaving = operation.binding == "moves" and runs.get(call.db, session.run_id).reason == "fallback"
        if known is None or leaving or (names_its_place and operation.binding == "acts"):
            expected = session.revision - len(fallen)
        elif (
            call.caller.conversations.has_unnamed_chats
            and operation.binding == "acts"
            and session.revision > 1
        ):
            raise MoorageError(
                "STALE_BINDING",
                f"This client's chats share one session, which has moved to {call.workspace.root}.",
                f"If you mean that folder, repeat with expectedRevision: {session.revision}. "
                "Otherwise name your own with workspaceId or an absolute cwd.",
                details={"revision": session.revision},
            )
        else:
            expected = known
    if expected != session.revision or fallen:
        raise bindings.stale(session, expected, fallen)
    if request.expected_revision is not None:
        call.acknowledge(session)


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
