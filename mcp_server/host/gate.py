"""The gate: the six checks that every call passes, in order, before its operation runs.

1. Arguments   they fit the operation's model (`arguments.py`).
2. Scope       the caller's grant includes the operation and its paths, and it may see all that it names.
               From here on, a name is the id that it stands for (`names.py`).
3. Replay      a call whose `operationId` is known gets the recorded result (`replay.py`).
4. Workspace   the workspace that the session is bound to still exists, and is the same one.
5. Revision    the binding is the one that the calling conversation last saw.
6. Permission  the risk is within the caller's ceiling, or a person has approved the call (`approval_rules.py`).
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError, at_stage
from mcp_server.base.next_steps import NextStep, steps_in, with_each_step
from mcp_server.host import approval_rules, brief_results, replay
from mcp_server.host.arguments import Request, parse
from mcp_server.host.call import Call
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.declaration import Operation
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, availability, bindings, runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model, deliverable, excerpt

_SUBJECTS = {"workspace": "workspaceId", "activity": "activityId", "workflow": "executionId"}
"""By the prefix of an operation's name, the argument that says what it is about."""


def run_checked(
    host: Host, caller: Caller, channel: Channel, session: Session | None, name: str, arguments: Any
) -> dict[str, Any]:
    """Check one call and run it. Returns its result as JSON data, with the session's binding added."""
    call = Call(host, caller, channel, session)
    operation = host.find(name)
    known_revision = call.known_revision()  # Read first: a switch may come while this call waits for a lock.
    with at_stage("arguments"):
        if operation is None:
            raise MoorageError("NOT_FOUND", f"There is no tool {excerpt(name, 80)!r}.", "See the tool list.")
        if arguments is None:
            arguments = {}
        request = parse(operation, arguments)
    with at_stage("scope"):
        _check_grant(call, operation)
        request = _with_visible_ids(call, operation, request)
        _check_paths(call, operation, request)
    approval_id = None
    with _advising_with_ids(host, request), call.held, replay.claim(call, operation, request):
        result = replay.replay(call, operation, request)
        if result is None:
            approval_id = _check_binding_and_permission(call, operation, request, known_revision)
            result = replay.run(call, operation, request, approval_id)
    if call.is_person and operation.effect != "read":
        call.db.sync()
    if operation.then:
        result = operation.then(call, request.args, result)
    if operation.listed:  # A client may read a resource without showing it to the model.
        _acknowledge_once_sent(call, result)
    return _reply(call, operation, result, approval_id)


@contextmanager
def _advising_with_ids(host: Host, request: Request) -> Iterator[None]:
    """Give each tool that a refusal advises the id of what was refused, so that it can be called as it stands."""
    try:
        yield
    except MoorageError as refusal:
        if steps_in(refusal.recovery):
            known = {**request.args.to_wire(), **refusal.details}
            refusal.recovery = with_each_step(refusal.recovery, lambda step: _with_id(host, step, known))
        raise


def _with_id(host: Host, step: NextStep, known: dict[str, Any]) -> NextStep:
    argument = _SUBJECTS.get(step.operation.partition(".")[0])
    if argument is None or argument in step.arguments or not known.get(argument):
        return step
    tool = host.find(step.operation)
    if tool is None or argument not in [field.alias for field in tool.arguments.model_fields.values()]:
        return step
    return replace(step, arguments={**step.arguments, argument: known[argument]})


def _reply(call: Call, operation: Operation, result: Model, approval_id: str | None) -> dict[str, Any]:
    """The result as JSON data, with the session's binding and any note from the person who approved the call."""
    binding = None
    if call.caller.session_id:
        binding = bindings.describe(call.db, call.caller.session_id)
    reply = result.to_wire()
    if call.channel.brief and not operation.always_full:
        reader = brief_results.Reader(
            session_id=call.caller.session_id,
            workspace_id=binding["workspaceId"] if binding else None,
            root_of=lambda workspace_id: str(workspaces.get(call.db, workspace_id).root),
        )
        reply = brief_results.shorten(result, reply, reader)
    if approval_id:
        approvers_note = approvals.get(call.db, approval_id).choice
        if approvers_note:
            reply["approverSays"] = approvers_note
    reply["binding"] = binding
    return deliverable(reply, bounded=operation.listed or not call.is_person)


def _check_grant(call: Call, operation: Operation) -> None:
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


def _with_visible_ids(call: Call, operation: Operation, request: Request) -> Request:
    """Refuse what the caller may not see, and replace each name with the id that it stands for."""
    for argument, mark in operation.named:
        given = getattr(request.args, argument)
        if given is None:
            continue
        try:
            mark.find(call, given)
        except MoorageError as refusal:
            if refusal.code != "NOT_FOUND" or mark.identify is None or call.opened is None:
                raise
            meant = replay.id_meant_earlier(call, operation, request, argument) or mark.identify(call, given)
            mark.find(call, meant)
            args = request.args.model_copy(update={argument: meant})
            request = replace(request, args=args, names={**request.names, argument: given})
    return request


def _check_paths(call: Call, operation: Operation, request: Request) -> None:
    caller = call.caller
    if operation.writes and caller.grant.paths:
        for path in operation.writes(call, request.args):
            if not caller.grant.may_write(path):
                allowed = "; and ".join(", ".join(patterns) or "nothing" for patterns in caller.grant.paths)
                raise MoorageError(
                    "PERMISSION_DENIED", f"You may not write {path}.", f"You may write: {allowed}."
                )


def _check_binding_and_permission(
    call: Call, operation: Operation, request: Request, known_revision: int | None
) -> str | None:
    """Checks 4 to 6, which run again after any wait for a person. Returns the approval that the call spends."""
    while True:
        with at_stage("workspace"):
            fallback_notice = _check_workspace(call, operation, request)
        if operation.binding and call.opened:
            with at_stage("revision"):
                _check_revision(call, operation, request, known_revision, fallback_notice)
        risk = operation.risk
        if operation.risk_of:
            risk = operation.risk_of(call, request.args)
        with at_stage("permission"):
            approval = approval_rules.check(call, operation, request, risk)
        if approval is None:
            return None
        if approval.state == "approved":
            return approval.id
        call.held.close()  # A switch or a cleanup must not have to wait for a person.
        approval_rules.await_person(call, approval)


def _check_workspace(call: Call, operation: Operation, request: Request) -> str | None:
    """For a call that acts in the bound workspace, verify it and keep switches and cleanups out.

    Returns a notice if the workspace had been deleted, so that the session has just gone back to the primary.
    """
    acts = operation.binding == "acts"
    if call.opened is None and not acts:
        return None
    if acts:
        session_lock = call.host.lock("session", call.session.id)
        call.held.enter_context(locks.hold(session_lock, shared=True, seconds=45))
    if operation.binding:
        call.opened = sessions.get(call.db, call.session.id)
    if operation.binding == "moves":
        return None
    notice = fall_back_if_deleted(call)
    if acts and not notice and _depends_on_the_binding(call, operation, request):
        call.held.enter_context(call.host.occupy(call.workspace))
    return notice


def _check_revision(
    call: Call,
    operation: Operation,
    request: Request,
    known_revision: int | None,
    fallback_notice: str | None,
) -> None:
    """Refuse a call that was meant for another binding than the present one."""
    session = call.session
    expected = request.expected_revision
    if expected is None and known_revision is not None and _depends_on_the_binding(call, operation, request):
        _refuse_if_another_chat_may_have_moved(call, operation)
        expected = known_revision
    if fallback_notice:
        if expected is None:
            expected = session.revision - 1  # The one before the fallback.
        raise bindings.stale(session, expected, [fallback_notice])
    if expected is not None and expected != session.revision:
        raise bindings.stale(session, expected)
    if request.expected_revision is not None:
        call.acknowledge(session)


def _refuse_if_another_chat_may_have_moved(call: Call, operation: Operation) -> None:
    """A client that does not say which of its chats is calling cannot show that this one knows of a move."""
    revision = call.session.revision
    if call.caller.conversations.has_unnamed_chats and operation.binding == "acts" and revision > 1:
        raise MoorageError(
            "STALE_BINDING",
            f"This client's chats share one session, which has moved to {call.workspace.root}.",
            f"If you mean that folder, repeat with expectedRevision: {revision}. "
            + _how_to_mean_another_folder(operation),
            details={"revision": revision},
        )


def _how_to_mean_another_folder(operation: Operation) -> str:
    ways = {"workspace_id": "workspaceId", "cwd": "an absolute cwd"}
    own_ways = [way for argument, way in ways.items() if argument in operation.arguments.model_fields]
    if own_ways:
        return f"Otherwise name your own with {' or '.join(own_ways)}."
    return "Otherwise go to your own with workspace.switch, and repeat with the revision that it gives."


def _depends_on_the_binding(call: Call, operation: Operation, request: Request) -> bool:
    """A call that names its own place does not. Nor does leaving after a fallback, which is always possible."""
    if operation.binding == "moves":
        return runs.get(call.db, call.session.run_id).reason != "fallback"
    if getattr(request.args, "workspace_id", None):
        return False
    cwd = getattr(request.args, "cwd", None) or ""
    return not os.path.isabs(cwd)


def _is_gone(workspace: Workspace) -> bool:
    return availability.observe(workspace).availability in ("missing", "removed")


def fall_back_if_deleted(call: Call) -> str | None:
    """Send the session to its verified primary if its workspace is confirmed gone, and say so."""
    bound = workspaces.get(call.db, call.session.workspace_id)
    if call.session.closed_at or not _is_gone(bound):
        return None
    if not call.host.config.general().fall_back_to_primary:
        return None
    starter = sessions.find(call.db, call.session.parent_session_id or "")
    if (
        starter and starter.kind == "task"
    ):  # Nobody watches such an agent, and it would go on in the person's files.
        return None
    # A cleanup may have moved the folder aside since the record was read.
    if locks.is_held(call.host.lock("workspace", bound.id)):
        return None
    if not _is_gone(workspaces.get(call.db, bound.id)):
        return None
    try:
        primary = workspaces.primary(call.db, bound.project_id)
        availability.require(primary)
    except MoorageError:
        return None  # With no valid primary, the session is paused where it is.
    with suppress(MoorageError):  # Another call got there first.
        bindings.move(call.db, call.session, primary, "fallback")
    call.opened = sessions.get(call.db, call.session.id)
    return f"The workspace at {bound.root} is gone, so the session went back to {primary.root}."


def _acknowledge_once_sent(call: Call, result: Model) -> None:
    """A result that names the session's present run, as a switch's or a status does, tells where it is bound."""
    run_id = getattr(result, "run_id", None)
    if call.opened is None or not run_id:
        return
    session = sessions.get(call.db, call.opened.id)
    if session.run_id != run_id:
        return
    if call.channel.when_sent is None:
        call.acknowledge(session)
    else:
        call.channel.when_sent.append(lambda: call.acknowledge(session))
