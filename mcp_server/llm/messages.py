"""A conversation with a model, in neither provider's wire format."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal

StopReason = Literal["end_turn", "tool_use", "max_tokens", "window_full", "pause_turn", "refusal", "stopped"]
"""`stopped` is ours: the caller cancelled, and the text is what had arrived by then."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Those that were neither read from the cache nor written to it."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    @property
    def fresh(self) -> int:
        """All but the cache reads, which cost about a tenth, and in which each turn repeats all earlier ones."""
        return self.total - self.cache_read_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None
    """None when what the model wrote is not a whole JSON object."""


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: Sequence[Image] = ()
    calls: Sequence[ToolCall] = ()
    call_id: str = ""
    is_error: bool = False
    provider: str = ""
    model: str = ""
    verbatim: Sequence[dict[str, Any]] = ()
    """The reply in its provider's own format, when it holds reasoning that must be given back unchanged."""
    prefix: str = ""
    """A digest of the request that this reply answered, where its reasoning is valid only after that very text."""

    def verbatim_for(self, provider: str, model: str) -> Sequence[dict[str, Any]]:
        if (self.provider, self.model) == (provider, model):
            return self.verbatim
        return ()


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    max_tokens: int | None = None
    """None is the model's own setting."""


@dataclass
class Reply:
    """Filled in as the stream arrives. It is complete once it has a stop reason."""

    provider: str = ""
    model: str = ""
    pieces: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    verbatim: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = Usage()
    stop_reason: StopReason | None = None
    prefix: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)
