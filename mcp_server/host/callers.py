"""Who is calling. Identity comes from the connection, never from an argument."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mcp_server.host.grants import Grant
from mcp_server.host.records.conversations import Conversations

ACTIVITY_MARKER = "MOORAGE_ACTIVITY_ID"
"""Every process of an activity inherits this variable."""

AGENT_SHELL_MARKERS = ("CLAUDECODE", "CODEX_THREAD_ID", "CURSOR_AGENT", "GEMINI_CLI", "COPILOT_AGENT")
"""The variables that clients set in the shells of their agents."""


@dataclass
class Caller:
    """One connection. Make it with `Host.client`, `Host.person` or `Host.worker`."""

    kind: Literal["client", "agent", "person"]
    grant: Grant
    environment: Mapping[str, str] = field(repr=False)
    """The variables that its commands inherit."""
    root: Path | None = None
    key: str | None = None
    session_id: str | None = None
    toolsets: frozenset[str] | None = None
    """The toolsets that its connection offers; None is all of them."""
    client_name: str | None = None
    activity_id: str | None = None
    """The activity that the caller runs inside. What it starts becomes that activity's child."""
    guard: str | None = None
    """Why this "person" may really be an agent."""
    provider: str | None = None
    """The one model provider that a hosted agent's words may go to, if its model was asked for by name."""
    attaches: bool = True
    leaves_work: bool = False
    """It has started an activity that outlives it, so even a person's passing session stays open."""
    conversations: Conversations = field(default_factory=Conversations, repr=False)
    """What each of a client's chats knows of the binding. A worker's session has only one conversation."""
    already_given: set[int] = field(default_factory=set, repr=False)
    """Hashes of the sections of DevLoop's briefs that this connection has had."""
    attachment: int | None = field(default=None, repr=False)
    opening: threading.Lock = field(default_factory=threading.Lock, repr=False)


@dataclass
class Channel:
    """What links one call in flight to its caller: cancellation, progress, and the sending of its result."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    progress: Callable[[float, float, str], None] | None = None
    foreground: tuple[int, ...] = ()
    """For `moorage run`: descriptors for the input, the output and the errors of the activity that it starts."""
    scratch: Path | None = None
    """For a loop: a folder outside the worktree that the activity writes, and that an environment must share."""
    conversation: str | None = None
    """The client's id for the chat that makes this call."""
    when_sent: list[Callable[[], None]] | None = None
    """A server that may never send the result gives a list, and calls what is put in it as the result goes out."""
    takes_comments: bool = True
    """False for a hook's briefing, which leaves the person's review comments for the agent's next turn."""
    deadline: float = math.inf
    """When waiting must end, by `time.monotonic`, because the caller is about to give up."""
    brief: bool = False
    """A model reads the result, so it is brief (`brief_results.py`)."""
    approved: bool = False
    """Set by the gate: a person approved this very call."""


def agent_surroundings(environment: Mapping[str, str]) -> str | None:
    """Where this process runs, if that is somewhere only an agent would type."""
    if environment.get(ACTIVITY_MARKER):
        return "inside an activity"
    if any(environment.get(marker) for marker in AGENT_SHELL_MARKERS):
        return "in an agent's shell"
    return None
