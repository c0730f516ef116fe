"""What is asked of a new activity: `activity.start`'s arguments, and the `Launch` that they become."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from mcp_server.activities.logs.reading import check_pattern
from mcp_server.activities.models import SMALLEST_LOG, Kind
from mcp_server.host.names import WORKSPACE
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, Arguments, RelativePath, WaitSeconds, at_most

MAX_ENVIRONMENT_BYTES = 120 * 1024
"""Linux refuses to start a program with a larger variable."""


Command = Annotated[str, at_most(64 * 1024), NOT_BLANK]
Pattern = Annotated[str, at_most(4096), AfterValidator(check_pattern)]

Awaited = Literal["running", "ready", "ready-or-done", "done"]
"""What another activity must be before a command starts. It is done when its command has exited 0 by itself.
`ready-or-done` is for one that may end once it is ready."""

TailLines = Annotated[int, Field(ge=0, le=1000)]


class StartArguments(Arguments):
    command: Command = Field(description="Run by bash; with args, a program.")
    args: list[Annotated[str, at_most(64 * 1024)]] | None = Field(
        None, max_length=4096, description="Passed as they are, with no shell."
    )
    kind: Literal["process", "shell"] = Field("process", description="shell: on a terminal. Default process.")
    name: Annotated[str, at_most(200)] | None = Field(
        None, description="Starting a live name again returns it."
    )
    allow_duplicate: bool = Field(False, description="Even if another session runs this name here.")
    cwd: str | None = Field(None, description="Your own absolute folder, or one relative to the workspace.")
    workspace_id: Annotated[str | None, WORKSPACE] = Field(
        default=None, description="Id, branch or path. Default: bound."
    )
    env: dict[str, str] = Field(default_factory=dict)
    stdin: bool = Field(False, description="Keep input open for activity.write.")
    ready_port: Annotated[int, Field(ge=1, le=65535)] | None = Field(
        default=None, description="Ready when this port accepts."
    )
    ready_url: Annotated[str, at_most(4096)] | None = Field(
        None, description="Loopback only; may hold $PORT."
    )
    ready_pattern: Pattern | None = Field(None, description="Regular expression for a log line.")
    ready_command: Command | None = Field(None, description="Ready when this exits 0.")
    allocate_port: bool = Field(False, description="Set $PORT to a free port, stable per workspace and name.")
    stop_command: Command | None = Field(
        None, description="For what lives outside the tree: docker compose down."
    )
    wait_seconds: WaitSeconds | None = Field(
        None, description="Wait until ready, or with no probe, until the end."
    )
    timeout_seconds: Annotated[float, Field(gt=0, le=31_536_000)] | None = Field(
        None, description="Then stop it."
    )
    tail_lines: TailLines | None = Field(default=None, description="Log lines to return.")
    stop_on_detach: bool = Field(False, description="Stop it when this session's last client goes.")
    max_log_bytes: Annotated[int, Field(ge=SMALLEST_LOG, le=2**40)] | None = Field(
        default=None, description="Cap on the kept log."
    )
    environment: Annotated[str, at_most(200)] | None = Field(
        default=None, description="A configured container or cluster."
    )
    collect: list[RelativePath] = Field(
        default_factory=list, max_length=100, description="Files to bring back from the environment."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.env:
            if not name or "=" in name:
                raise ValueError(f"env: {name[:80]!r} cannot be a variable's name")
        size = sum(len(f"{name}={value}".encode()) for name, value in self.env.items())
        if size > MAX_ENVIRONMENT_BYTES:
            raise ValueError(f"env: larger than the limit of {MAX_ENVIRONMENT_BYTES:,} bytes")
        stand_in_port = 80 if self.allocate_port else None  # The real one has not been allocated yet.
        if self.ready_url is not None and not _is_loopback(with_port(self.ready_url, stand_in_port)):
            raise ValueError("readyUrl: give an ASCII http(s) URL on localhost, 127.0.0.1 or [::1]")
        return self


def _is_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and " " not in url and parts.port != 0
        local = parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
    return plain and local and parts.scheme in ("http", "https")


@dataclass(frozen=True, kw_only=True)
class Launch:
    id: str
    workspace: Workspace
    command: str
    kind: Kind = "process"
    name: str | None = None
    """Starting a live name again, in the same session and workspace, gives that activity."""
    allow_duplicate: bool = False
    """Start it even if another session has a live activity of this name in the workspace."""
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    project_env: Mapping[str, str] = field(default_factory=dict)
    """The project's `[env]`, which `launch.start` fills in. `env` wins over it."""
    stdin: bool = False
    holds_input: bool = False
    """Keep its input open wherever that can be done. Many watchers end when theirs does."""
    ready_port: int | None = None
    ready_url: str | None = None
    ready_pattern: str | None = None
    ready_command: str | None = None
    allocate_port: bool = False
    stop_command: str | None = None
    timeout_seconds: float | None = None
    stop_on_detach: bool = False
    max_log_bytes: int | None = None
    environment: str | None = None
    collect: Sequence[str] = ()
    """The paths to bring back from an environment that does not share the worktree."""
    setup: bool = False
    """Commands that start later in this workspace wait until this one has ended."""
    worker: Session | None = None
    owner: Session | None = None
    """The session that it belongs to, if not the caller's. It is then nobody's child."""
    needs: Mapping[str, Awaited] = field(default_factory=dict)
    """By id, the activities that its command waits for."""
    argv: tuple[str, ...] = ()
    """A program and its arguments, to run with no shell. `command` is then only what is shown."""

    @property
    def working_folder(self) -> str:
        return str(self.cwd or self.workspace.root)


def shell(command: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", "--", command]


def with_port(url: str, port: int | None) -> str:
    if not port:
        return url
    return url.replace("${PORT}", str(port)).replace("$PORT", str(port))


def probe_of(launch: Launch, port: int | None) -> dict[str, Any]:
    """What must all hold for the activity to be ready. `port` is the allocated one."""
    url = with_port(launch.ready_url or "", port)
    # With a stop command, the allocated port may well be held outside the tree, by a container.
    may_be_outside = launch.stop_command and (launch.ready_command or launch.ready_pattern)
    ports = []
    if port and not may_be_outside:
        ports.append(port)
    if launch.ready_port:
        ports.append(launch.ready_port)
    if url:
        ports.append(_port_of(url))
    probe: dict[str, Any] = {}
    if ports:
        probe["ports"] = ports
    if url:
        probe["url"] = url
    if launch.ready_pattern:
        probe["pattern"] = launch.ready_pattern
    if launch.ready_command:
        probe["argv"] = shell(launch.ready_command)
    return probe


def _port_of(url: str) -> int:
    usual = 443 if url.lower().startswith("https") else 80
    return urlsplit(url).port or usual
