"""What a cheap model does once the work is done: a title, and candidates for shared knowledge."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mcp_server.agents.conversation import log_lines, records, transcript
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.prompts import prompt
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.wire import excerpt, printable
from mcp_server.llm import routing
from mcp_server.llm.completion import complete, json_values
from mcp_server.llm.messages import Reply

PROPOSE = "knowledge.createCandidate"
_FIELDS = ("title", "content", "kind", "tags", "confidence", "sourceRef", "reasoning")
_MOST_CANDIDATES = 3
_MOST_CHARACTERS = 24_000

Ask = Callable[[str, str], Reply]
"""From a system prompt and a question to the reply."""


def first_line(text: str) -> str:
    return excerpt(text.strip().partition("\n")[0].strip(), 60)


def _note(host: Host, session_id: str, text: str, reply: Reply) -> None:
    """Add `text` to the transcript, with what `reply` cost."""
    entry = TranscriptEntry("note", text, provider=reply.provider, model=reply.model, usage=reply.usage)
    transcript.append(host, sessions.get(host.db, session_id), entry)


def _model_for(host: Host, session_id: str, purpose: routing.Purpose) -> str | None:
    return routing.model_beside(host.config, records.get(host.db, session_id).brief.model, purpose)


def write_title(host: Host, session_id: str, cancelled: threading.Event) -> str:
    secrets = host.secrets_of_session(session_id)
    task = next(transcript.read(host.db, session_id)).text
    reply = complete(
        host.config,
        secrets=secrets,
        system=prompt("title"),
        prompt=excerpt(task, 2000),
        purpose="title",
        model=_model_for(host, session_id, "title"),
        seconds=30,
        max_tokens=1024,  # Thinking counts towards it.
        conversation=session_id,
        cancelled=cancelled,
    )
    title = first_line(secrets.mask(printable(reply.text))).strip("\"'“”「」*#. ")
    with host.db.transaction():
        host.db.update("conversations", session_id, wants_title=False)
        if title:
            sessions.change(host.db, session_id, title=title)
    account = f"Title: {title}" if title else "The model gave no title."
    _note(host, session_id, account, reply)
    return account


def not_yet_extracted(host: Host, session_id: str) -> list[TranscriptEntry]:
    """The messages that no extraction has read."""
    through = records.get(host.db, session_id).extracted_through
    entries = transcript.read(host.db, session_id)
    return [entry for entry in entries if entry.id > through and entry.role in ("user", "assistant", "tool")]


@dataclass(frozen=True)
class Extraction:
    candidate_ids: list[str]
    account: str


def extract(
    host: Host,
    session_id: str,
    entries: Sequence[TranscriptEntry],
    cancelled: threading.Event,
    ask_its_program: Ask | None = None,
) -> Extraction:
    """Propose what `entries` teach. It goes through the gate as the agent, so all of it waits for review.

    A conversation that the user gave to their own program goes to no other provider: it needs `ask_its_program`.
    """
    secrets = host.secrets_of_session(session_id)
    text = _without_the_middle("\n".join(_as_text(entry, secrets) for entry in entries))
    if ask_its_program:
        reply = ask_its_program(prompt("extraction"), secrets.mask(text))
    else:
        assert records.get(host.db, session_id).brief.runner == "api"
        reply = complete(
            host.config,
            secrets=secrets,
            system=prompt("extraction"),
            prompt=text,
            purpose="extraction",
            model=_model_for(host, session_id, "extraction"),
            conversation=session_id,
            cancelled=cancelled,
        )
    answers = _lists_of_drafts(reply.text)
    drafts = [draft for draft in chain.from_iterable(answers) if draft]
    caller = host.worker(session_id)
    caller.attaches = False
    candidate_ids = []
    lines = []
    for draft in drafts[:_MOST_CANDIDATES]:
        try:
            candidate = host.call(caller, PROPOSE, _arguments(draft))["entry"]
        except MoorageError as error:
            lines.append(f"A proposal was dropped: {error.message}")
        else:
            candidate_ids.append(candidate["id"])
            lines.append(f"Proposed for review: {candidate['title']} ({candidate['id']})")
    if answers:
        host.db.update("conversations", session_id, extracted_through=entries[-1].id)
    else:
        lines.append("Nothing was proposed: the extraction's answer held no JSON.")
    account = "\n".join(lines) or "Nothing was worth proposing."
    _note(host, session_id, account, reply)
    return Extraction(candidate_ids, account)


def _without_the_middle(text: str) -> str:
    """A text that is too long keeps its beginning and its end."""
    if len(text) <= _MOST_CHARACTERS:
        return text
    beginning = text[:2000]
    end = text[len(beginning) - _MOST_CHARACTERS :]
    return f"{beginning}\n[…]\n{end}"


def _lists_of_drafts(reply_text: str) -> list[list[dict[str, Any]]]:
    """The reply's JSON arrays that hold only objects. An object on its own counts as an array of one."""
    answers = []
    for value in json_values(reply_text):
        if not isinstance(value, list):
            answers.append([value])
        elif all(isinstance(draft, dict) for draft in value):
            answers.append(value)
    return answers


def _as_text(entry: TranscriptEntry, secrets: Secrets) -> str:
    calls = [log_lines.of_call(call, call.name, secrets) for call in entry.calls]
    return "\n".join([f"{entry.role}: {excerpt(secrets.mask(entry.text), 2000)}", *calls])


def _arguments(draft: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: draft[name] for name in _FIELDS if name in draft}
    for name in ("kind", "confidence"):
        if arguments.get(name):
            arguments[name] = str(arguments[name]).lower()
    return arguments
