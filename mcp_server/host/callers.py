"""Who is calling. Identity comes from the connection, never from an argument."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mcp_server.host.grants import Grant

ACTIVITY_MARKER = "MOORAGE_ACTIVITY_ID"
"""Every process of an activity inherits this variable."""


@dataclass
class Caller:
    """One connection. Make it with `Host.client`, `Host.person` or `Host.worker`."""

    kind: Literal["client", "agent", "person"]
    grant: Grant
    root: Path | None = None
    key: str | None = None
    session_id: str | None = None
    toolsets: frozenset[str] | None = None
    """The toolsets that its door offers; None is all of them."""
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
    attachment: int | None = field(default=None, repr=False)
    opening: threading.Lock = field(default_factory=threading.Lock, repr=False)


@dataclass
class Line:
    """A door's link to one call in flight."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    progress: Callable[[float, float, str], None] | None = None
    foreground: tuple[int, ...] = ()
    """For `moorage run`: descriptors for the input, the output and the errors of the activity that it starts."""
    approved: bool = False
    """Set by the gate: a person approved this very call."""


def agent_surroundings() -> str | None:
    """Where this process runs, if that is somewhere only an agent would type."""
    if os.environ.get(ACTIVITY_MARKER):
        return "inside an activity"
    return "in an agent's shell" if os.environ.get("CLAUDECODE") else None
