"""Who may approve, and when: a call above the caller's ceiling needs a person's approval of that very call.

Only a person approves. A command typed in an agent's shell or inside an activity does not count as a person's.
"""

import hashlib
import math
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.arguments import Request
from mcp_server.host.call import Call
from mcp_server.host.declaration import Operation
from mcp_server.host.grants import Risk, exceeds
from mcp_server.host.records import approvals
from mcp_server.host.wire import dumps, excerpt, printable

SUMMARY_LENGTH = 6000


def check(call: Call, operation: Operation, request: Request, risk: Risk) -> approvals.Approval | None:
    caller = call.caller
    if caller.guard and exceeds(risk, "medium"):
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{operation.name} is for a person, and this command is running {caller.guard}.",
            "Ask the user to run it in their own terminal.",
        )
    if not exceeds(risk, caller.grant.ceiling):
        return None
    arguments = request.for_approval(call.secrets)
    named_workspace_id = getattr(request.args, "workspace_id", None)
    if named_workspace_id:
        workspace = call.find_workspace(named_workspace_id)
    else:
        workspace = call.workspace
    digest = request.digest()
    explanation = _explanation(call, operation, request)
    shown = arguments
    if explanation:  # It shows the bulky arguments better, as a diff does a file's text.
        shown = {name: value for name, value in arguments.items() if name not in operation.unrecorded}
    summary = f"{operation.name} {excerpt(dumps(shown), SUMMARY_LENGTH)} in {workspace.root}"
    if explanation:
        summary = f"{summary}\n{explanation}"
        # So an approval holds only while the explanation stays the same.
        digest = hashlib.sha256(f"{digest}{explanation}".encode()).hexdigest()
    return ask(call, operation.name, digest, arguments, risk, summary)


def _explanation(call: Call, operation: Operation, request: Request) -> str:
    if operation.explain is None:
        return ""
    return call.secrets.hide(printable(operation.explain(call, request.args)))


def ask(
    call: Call, name: str, digest: str, arguments: dict[str, Any], risk: Risk, summary: str
) -> approvals.Approval:
    """The request for this very call, pending or approved. A denial is spent, and raised."""
    approval = approvals.for_call(call.db, call.session, name, digest, arguments, risk, summary)
    if approval.state == "pending":
        call.host.announce("request", approval.id)
    if approval.state == "denied":
        approvals.use(call.db, approval.id)
        ending = f": {approval.choice}" if approval.choice else "."
        raise MoorageError(
            "PERMISSION_DENIED",
            f"A person declined this {name} call{ending}",
            "Don't repeat it or work around it; ask what they want instead.",
            details={"requestId": approval.id},
        )
    return approval


def await_person(call: Call, approval: approvals.Approval) -> None:
    """A hosted agent waits for the answer. A client is told how to get one."""
    if call.caller.kind != "agent":
        raise _approval_required(approval)
    message = f"Waiting for a person: moorage approve {approval.id}"
    is_decided = call.wait(lambda: approvals.get(call.db, approval.id).state != "pending", math.inf, message)
    if not is_decided:  # The call was cancelled, or its channel's deadline came.
        approvals.lapse(call.db, approval.id)
        raise _approval_required(approval)
    if approvals.get(call.db, approval.id).state == "lapsed":
        raise MoorageError(
            "STALE_BINDING",
            f"Request {approval.id} lapsed before it was answered. Nothing ran.",
            advice("See {}, then decide whether the call still makes sense.", NextStep("session.status")),
            stage="permission",
        )


def _approval_required(approval: approvals.Approval) -> MoorageError:
    arguments_fit = len(dumps(approval.arguments)) <= SUMMARY_LENGTH
    summary_fits = len(approval.summary) <= 2 * SUMMARY_LENGTH
    return MoorageError(
        "APPROVAL_REQUIRED",
        f"This call is {approval.risk} risk and needs a person's approval: {excerpt(approval.summary, 500)}",
        f"Ask the user to run `moorage approve {approval.id}` in their own terminal, then repeat the same call.",
        stage="permission",
        details={
            "requestId": approval.id,
            "risk": approval.risk,
            "summary": approval.summary,
            "isWhole": arguments_fit and summary_fits,
        },
    )
