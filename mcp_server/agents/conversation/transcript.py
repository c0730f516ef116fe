"""The stored record of a conversation. It only grows; what a model is sent is cut from it in `model_input`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import MASK
from mcp_server.host.host import Host
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import dumps, map_text, printable
from mcp_server.llm.messages import Image, Message, StopReason, ToolCall, Usage

Role = Literal["user", "assistant", "tool", "context", "note"]
"""`context` is what the host tells the model. A `note` is for whoever reads the transcript, and is never sent."""

_TOKENS = tuple(asdict(Usage()))


@dataclass(frozen=True)
class TranscriptEntry:
    role: Role
    text: str = ""
    images: Sequence[Image] = ()
    calls: Sequence[ToolCall] = ()
    verbatim: Sequence[dict[str, Any]] = ()
    prefix: str = ""
    stop_reason: StopReason | None = None
    provider: str | None = None
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    call_id: str | None = None
    tool: str | None = None
    is_error: bool = False
    knowledge: Sequence[dict[str, str]] = ()
    """The entries that this one injected: id, title and why."""
    masked: bool = False
    """A secret was taken out before it was stored, so its calls no longer say what the model meant."""
    image_count: int = 0
    id: int = 0
    run_id: str = ""
    revision: int = 0
    created_at: str = ""

    def to_message(self) -> Message:
        if self.role == "assistant":
            return Message(
                "assistant",
                self.text,
                calls=self.calls,
                provider=self.provider or "",
                model=self.model or "",
                verbatim=self.verbatim,
                prefix=self.prefix,
            )
        if self.role == "tool":
            return Message("tool", self.text, call_id=self.call_id or "", is_error=self.is_error)
        if self.role == "user":
            return Message("user", self.text, self.images)
        return Message("user", f"[Moorage] {self.text}", self.images)


def append(
    host: Host, session: Session, entry: TranscriptEntry, *, approved: bool = False
) -> TranscriptEntry:
    """Store a masked copy of `entry`, in the run that `session` was in when it was read.

    Returns the entry that the model may be sent. That is the masked one, unless the model wrote the entry
    itself or it is the result of a read of a secret file that a person `approved`.
    """
    secrets = host.secrets_of_session(session.id)
    entry = replace(
        entry,
        text=printable(entry.text),
        run_id=session.run_id,
        revision=session.revision,
        created_at=clock.now(),
        image_count=len(entry.images),
    )
    unmasked = asdict(entry)
    # These two have columns of their own.
    usage = unmasked.pop("usage")
    images = unmasked.pop("images")
    body = map_text(unmasked, printable)
    if entry.role == "assistant":
        # A model invents passwords for its own tests, and needs them again, so only real secrets are hidden.
        body = map_text(body, secrets.hide_distinctive)
        if body["verbatim"] != list(unmasked["verbatim"]):
            body["verbatim"] = []  # Changed thinking no longer matches its signature.
    elif approved:
        # Masking cannot tell what in a file of secrets is harmless, so none of it is stored.
        body["text"] = dumps({**json.loads(entry.text), "content": MASK})
    elif entry.role == "tool":
        body["text"] = dumps(secrets.mask_data(json.loads(entry.text)))
    else:
        body["text"] = secrets.mask(entry.text)
    body["masked"] = body["calls"] != list(unmasked["calls"])
    host.db.insert(
        "conversation_messages", session_id=session.id, body=dumps(body), images=dumps(images), **usage
    )
    entry = replace(entry, id=host.db.value("SELECT last_insert_rowid()"))
    if approved or entry.role == "assistant":
        return entry
    return replace(entry, text=body["text"])


def read(db: Database, session_id: str, *, skip: int = 0, images: bool = False) -> Iterator[TranscriptEntry]:
    """Oldest first, fetched a few at a time."""
    images_column = "images" if images else "'[]' AS images"
    columns = ", ".join(["id", "body", *_TOKENS, images_column])
    sql = f"SELECT {columns} FROM conversation_messages WHERE session_id = ? AND id > ? ORDER BY id LIMIT 100 OFFSET ?"
    last_id = 0
    while rows := db.all(sql, (session_id, last_id, skip)):
        yield from map(_entry, rows)
        last_id = rows[-1]["id"]
        skip = 0


def find(db: Database, session_id: str, entry_id: int) -> TranscriptEntry:
    row = db.one(
        "SELECT * FROM conversation_messages WHERE session_id = ? AND id = ?", (session_id, entry_id)
    )
    if row is None:
        raise MoorageError(
            "NOT_FOUND", f"This transcript has no message {entry_id}.", "Read it without messageId."
        )
    return _entry(row)


def ending(db: Database, session_id: str) -> list[TranscriptEntry]:
    """The last entry that is no note, and the notes after it."""
    columns = ", ".join(["id", "body", *_TOKENS, "'[]' AS images"])
    rows = db.all(
        f"SELECT {columns} FROM conversation_messages WHERE session_id = :session AND id >= ("
        "SELECT id FROM conversation_messages WHERE session_id = :session AND json_extract(body, '$.role') != 'note'"
        " ORDER BY id DESC LIMIT 1) ORDER BY id",
        {"session": session_id},
    )
    return [_entry(row) for row in rows]


def totals(db: Database, session_id: str) -> tuple[int, Usage]:
    """How many entries there are, and the tokens that they cost."""
    sums = ", ".join(f"coalesce(sum({name}), 0)" for name in _TOKENS)
    ((count, *tokens),) = db.all(
        f"SELECT count(*), {sums} FROM conversation_messages WHERE session_id = ?", (session_id,)
    )
    return count, Usage(*tokens)


def _entry(row: Row) -> TranscriptEntry:
    fields = json.loads(row["body"])
    fields["id"] = row["id"]
    fields["calls"] = [ToolCall(**call) for call in fields["calls"]]
    fields["images"] = [Image(**image) for image in json.loads(row["images"])]
    fields["usage"] = Usage(*(row[name] for name in _TOKENS))
    return TranscriptEntry(**fields)


def last_spoken(entries: Sequence[TranscriptEntry]) -> TranscriptEntry:
    return next(entry for entry in reversed(entries) if entry.role != "note")


def needs_reply(entries: Sequence[TranscriptEntry]) -> bool:
    last = last_spoken(entries)
    return last.role != "assistant" or last.stop_reason in ("pause_turn", "stopped", "max_tokens")


def open_calls(entries: Sequence[TranscriptEntry]) -> tuple[TranscriptEntry, int] | None:
    """The reply whose calls do not all have results, and how many do."""
    answered = 0
    for entry in reversed(entries):
        if entry.role == "assistant":
            if answered < len(entry.calls):
                return entry, answered
            return None
        if entry.role == "tool":
            answered += 1
    return None
