"""`agent.allow`: a person approves an agent's request, and lets it make such calls unasked from then on."""

from mcp_server.agents import messaging
from mcp_server.agents.conversation import records
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.operations import Answered
from mcp_server.host.records import approvals
from mcp_server.host.wire import Arguments


class AllowArguments(Arguments):
    request_id: str
    choice: str | None = None


def _resume(call: Call, _: AllowArguments, done: Answered) -> Answered:
    messaging.resume_after_answer(call, done.approval.session_id)
    return done


@operation("agent.allow", prose=("choice",), effect="transaction", risk="person", then=_resume)
def allow(call: Call, args: AllowArguments) -> Answered:
    """Approve a hosted agent's medium-risk request, and allow that agent medium from then on: it edits files and
    runs commands unasked. `choice` is a note for it."""
    call.host.pending_approvals()  # This lapses the requests that can no longer be acted on.
    request = approvals.get(call.db, args.request_id)
    if request.risk != "medium" or records.find(call.db, request.session_id) is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{request.id} is not a hosted agent's request at medium risk. It was left as it is.",
            f"To approve this one call, run `moorage approve {request.id}`.",
        )
    answered = approvals.answer(call.db, request.id, True, args.choice)
    records.allow_medium(call.db, request.session_id)
    return Answered(approval=answered)
