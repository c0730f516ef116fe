"""The operations on approvals, with the part that spans features: an answer sets going what waited for it."""

from dataclasses import replace

from mcp_server.host import operations
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation, declared_in
from mcp_server.host.records import sessions


def _resume(call: Call, _: operations.AnswerArguments, done: operations.Answered) -> operations.Answered:
    if done.approval.kind == "landing":
        from mcp_server.workspaces.landing import starting

        starting.resume_if_approved(call, done.approval.arguments["landingId"])
    elif sessions.get(call.db, done.approval.session_id).kind == "agent":
        from mcp_server.agents import messaging

        messaging.resume_after_answer(call, done.approval.session_id)
    return done


def _with_resuming(declared: Operation) -> Operation:
    if declared is operations.answer:
        return replace(declared, then=_resume)
    return declared


OPERATIONS = [_with_resuming(declared) for declared in declared_in(operations)]
