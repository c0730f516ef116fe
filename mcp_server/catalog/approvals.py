"""The operations on approvals, with the part that spans features: an answer restarts an agent that has crashed."""

from dataclasses import replace

from mcp_server.host import operations
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.records import sessions


def _resume_agent(
    call: Call, _: operations.AnswerArguments, done: operations.Answered
) -> operations.Answered:
    if sessions.get(call.db, done.approval.session_id).kind == "agent":
        from mcp_server.agents import messaging

        messaging.resume_after_answer(call, done.approval.session_id)
    return done


OPERATIONS = [
    replace(each, then=_resume_agent) if each is operations.answer else each
    for each in vars(operations).values()
    if isinstance(each, Operation)
]
