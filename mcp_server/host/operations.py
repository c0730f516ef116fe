"""A person's answers: to requests for approval, and to operations that the host cannot finish."""

from typing import Any

from mcp_server.base.errors import Code, MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import approvals, journal
from mcp_server.host.records.approvals import Approval
from mcp_server.host.wire import Arguments, Model, PageArguments, page_of_list, unchanged


class ApprovalList(Model):
    approvals: list[Approval]
    next_cursor: str | None = None


@operation("approval.list", effect="read", risk="person")
def list_approvals(call: Call, args: PageArguments) -> ApprovalList:
    """The requests that wait for a person, oldest first."""
    requests, cursor = page_of_list(
        call.host.pending_approvals(),
        args,
        key=lambda request: (request.created_at, request.id),
        show=unchanged,
    )
    return ApprovalList(approvals=requests, next_cursor=cursor)


class AnswerArguments(Arguments):
    request_id: str
    approve: bool
    choice: str | None = None


class Answered(Model):
    approval: Approval
    note: str | None = None
    """What follows from the answer."""


@operation("approval.answer", prose=("choice",), effect="transaction", risk="person")
def answer(call: Call, args: AnswerArguments) -> Answered:
    """Approve or deny a request. For a question with options, `choice` is one of them; else it is a note."""
    call.host.pending_approvals()  # This lapses the requests that can no longer be acted on.
    return Answered(approval=approvals.answer(call.db, args.request_id, args.approve, args.choice))


class Unfinished(Model):
    id: str
    operation_id: str | None = None
    session_id: str
    name: str
    arguments: dict[str, Any]
    stage: str
    noted: dict[str, Any]
    started_at: str

    @classmethod
    def of(cls, entry: journal.JournalEntry) -> "Unfinished":
        return cls(**vars(entry), noted=entry.data)


class UnfinishedList(Model):
    operations: list[Unfinished]
    next_cursor: str | None = None


@operation("operation.list", effect="read", risk="person")
def list_unfinished(call: Call, args: PageArguments) -> UnfinishedList:
    """The operations, of any session, that were interrupted and never finished."""
    unfinished, cursor = page_of_list(
        call.host.interrupted(), args, key=lambda entry: (entry.started_at, entry.id), show=Unfinished.of
    )
    return UnfinishedList(operations=unfinished, next_cursor=cursor)


class SettleArguments(Arguments):
    id: str


class Settled(Model):
    operation: Unfinished


@operation("operation.settle", effect="transaction", risk="person")
def settle(call: Call, args: SettleArguments) -> Settled:
    """Close an interrupted operation, by its `id` or `operationId`, without touching any file."""
    matches = [entry for entry in call.host.interrupted() if args.id in (entry.id, entry.operation_id)]
    if len(matches) != 1:
        how_many = str(len(matches)) if matches else "No"
        code: Code = "INVALID_ARGUMENT" if matches else "NOT_FOUND"
        raise MoorageError(
            code,
            f"{how_many} interrupted operations have the id {args.id[:80]!r}.",
            "See operation.list, and pass an `id` from there.",
        )
    journal.settle(call.db, matches[0], "a person settled it")
    return Settled(operation=Unfinished.of(matches[0]))
