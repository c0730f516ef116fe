"""Entries as they are given and shown, and the `[knowledge]` table of config.toml."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mcp_server.base.config import Config, Settings
from mcp_server.host.brief_results import BOOKKEEPING, Usually
from mcp_server.host.wire import NOT_BLANK, Arguments, Model, at_most, fitting


class KnowledgeSettings(Settings):
    auto_inject: bool = True
    """Put matching entries into hosted agents' prompts, DevLoop's briefs and failed activities' results."""
    auto_extract: bool = True
    """Propose candidates from a hosted agent's conversation."""
    trigger_mode: Literal["on_complete", "on_idle", "manual_only"] = "on_complete"
    min_messages: int = Field(4, ge=0)
    idle_timeout_ms: int = Field(30_000, ge=0)
    stale_after_days: int = Field(90, ge=0)
    """A published entry unused for this long is suggested for archiving."""
    vector_enabled: bool = False
    embedding_model: str = Field("Xenova/all-MiniLM-L6-v2", min_length=1)
    """A hub name or a folder; with `embedding_provider`, that provider's name for a model."""
    embedding_provider: str | None = None
    min_similarity: float = Field(0.5, gt=0, le=1)
    """The cosine at which meaning alone makes a match in a large store. Its scale depends on the model."""

    @property
    def uses_vectors(self) -> bool:
        """Naming a provider switches vectors on, unless `vector_enabled` says otherwise."""
        if "vector_enabled" in self.model_fields_set:
            return self.vector_enabled
        return self.embedding_provider is not None


def load_settings(config: Config) -> KnowledgeSettings:
    return config.table("knowledge", KnowledgeSettings)


Kind = Literal[
    "review_rule",
    "pitfall",
    "prompt_template",
    "architecture_pattern",
    "diagnosis",
    "deployment_note",
    "convention",
]
Confidence = Literal["high", "medium", "low"]
Status = Literal["candidate", "pending_review", "published", "archived"]
EventType = Literal[
    "created", "proposed_again", "edited", "pending_review", "published", "archived", "reused", "injected"
]
Mode = Literal["keyword", "hybrid", "keyword-fallback"]

DRAFTS: tuple[Status, ...] = ("candidate", "pending_review")
MAX_CONTENT_BYTES = 64 * 1024
MAX_QUERY_BYTES = 4 * 1024


def tidy(text: str) -> str:
    """Text as a Markdown file gives it back: LF line ends, and no blank lines around it."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    indent = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, indent) + 1 :]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _distinct(tags: list[str]) -> list[str]:
    first_spellings: dict[str, str] = {}
    for tag in tags:
        if tag:
            first_spellings.setdefault(tag.casefold(), tag)
    return list(first_spellings.values())


Title = Annotated[str, at_most(1024), AfterValidator(_one_line), NOT_BLANK]
Content = Annotated[str, at_most(MAX_CONTENT_BYTES), AfterValidator(tidy), NOT_BLANK]
Remark = Annotated[str, at_most(8 * 1024), AfterValidator(tidy)]
Tags = Annotated[
    list[Annotated[str, at_most(100), AfterValidator(_one_line)]],
    Field(max_length=32),
    AfterValidator(_distinct),
]


class Draft(Arguments):
    """What a proposer says."""

    title: Title
    content: Content
    kind: Kind = Field(description="The sort of lesson.")
    tags: Tags = Field(default_factory=list)
    confidence: Confidence = Field(default="medium", description="Default medium.")
    source_ref: Remark | None = Field(None, description="The evidence: a file, a command or a quotation.")
    reasoning: Remark | None = Field(None, description="Why it is worth keeping.")


class Entry(Model):
    id: str
    title: str
    content: str
    truncated: bool | None = None
    """Set when a text here is only a beginning."""
    kind: Kind
    tags: Annotated[list[str], Usually([])]
    confidence: Confidence
    status: Status
    verified: bool
    reuse_count: Annotated[int, Usually(0)]
    source_project: Annotated[str | None, BOOKKEEPING] = None
    source_project_name: str | None = None
    source_session_id: Annotated[str | None, BOOKKEEPING] = None
    source_ref: str | None = None
    reasoning: str | None = None
    duplicate_of: str | None = None
    """An entry that this one closely resembled when it arrived."""
    replaces: str | None = None
    """The entry that is archived when this one is published."""
    created_at: Annotated[str, BOOKKEEPING]
    updated_at: str
    published_at: str | None = None
    last_used_at: str | None = None

    def shortened(self, content: int, remarks: int = 300) -> "Entry":
        """A copy whose texts take at most this many characters of JSON."""
        rooms = {"content": content, "source_ref": remarks, "reasoning": remarks}
        cut_texts = {}
        for name, room in rooms.items():
            whole = getattr(self, name) or ""
            beginning = fitting(whole, room)
            if beginning != whole:
                cut_texts[name] = beginning
        if not cut_texts:
            return self
        return self.model_copy(update={**cut_texts, "truncated": True})


class Found(Entry):
    why: str


class Match(Model):
    """An entry that is offered unasked."""

    id: str
    title: str
    content: str
    kind: Kind
    why: str


class Event(Model):
    type: EventType
    at: str
    actor: str
    session_id: str | None = None
    activity_id: str | None = None
    detail: str | None = None


@dataclass(frozen=True)
class Actor:
    """Who does something to an entry."""

    kind: Literal["client", "agent", "person", "host"]
    session_id: str | None = None
    project_id: str | None = None
    project_name: str | None = None
