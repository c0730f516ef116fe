"""The one list of what waits for a person: requests for approval, loops' questions, and knowledge to review."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import command_words, request_words
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.records.approvals import Approval
from mcp_server.host.wire import Arguments, Model, excerpt
from mcp_server.knowledge import team_folder
from mcp_server.knowledge.store import inbox_count

if TYPE_CHECKING:
    from mcp_server.devloop.state import Escalation
    from mcp_server.devloop.store.loops import Loop


class Item(Model):
    kind: Literal["request", "loop", "knowledge"]
    id: str
    project_id: str | None = None
    summary: str
    command: str
    """What a person types to deal with it."""
    since: str | None = None


class Inbox(Model):
    items: list[Item]


def waiting(host: Host) -> Iterator[Item]:
    yield from _requests(host)
    yield from _questions_of_loops(host)
    yield from _knowledge_to_review(host)


def _requests(host: Host) -> Iterator[Item]:
    for request in host.pending_approvals():
        yield item_of_request(host, request)


def item_of_request(host: Host, request: Approval) -> Item:
    summary = request_words.summary_of(request.model_dump())
    # A landing's evidence, or an edit's diff, follows the first line, and the command shows that.
    if request.kind == "landing" or request.operation.startswith("files."):
        summary = summary.partition("\n")[0]
    return Item(
        kind="request",
        id=request.id,
        project_id=sessions.get(host.db, request.session_id).project_id,
        summary=summary,
        command=f"moorage approve {request.id}",
        since=request.created_at,
    )


def _questions_of_loops(host: Host) -> Iterator[Item]:
    """The first question of each open loop."""
    if not (host.home / "data").exists():  # Most users have no loop, and need not wait for DevLoop's import.
        return
    from mcp_server.devloop.store import loops

    for folder in loops.folders(host):
        with suppress(MoorageError):  # `moorage loop status` reports a loop that cannot be read.
            loop = loops.read(host, folder.name)
            if not loop.is_closed and loop.state.escalations:
                yield item_of_question(loop, loop.state.escalations[0])


def item_of_question(loop: "Loop", question: "Escalation") -> Item:
    return Item(
        kind="loop",
        id=loop.id,
        project_id=loop.state.project_id,
        summary=f"{loop.project.name}: {excerpt(command_words.for_a_person(question.reason), 500)}",
        command=f"moorage loop resolve {loop.id}",
        since=question.raised_at,
    )


def _knowledge_to_review(host: Host) -> Iterator[Item]:
    team_folder.take_in_everywhere(host)
    count = inbox_count(host.db)
    if not count:
        return
    entries_await = "entry awaits" if count == 1 else "entries await"
    summary = f"{count:,} knowledge {entries_await} review."
    yield Item(kind="knowledge", id="knowledge", summary=summary, command="moorage knowledge review")


@operation("inbox.list", effect="read", risk="person", risk_of=lambda *_: "low")
def list_inbox(call: Call, args: Arguments) -> Inbox:
    """All that waits for a person, in every project."""
    return Inbox(items=list(waiting(call.host)))
