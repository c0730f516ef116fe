"""What is asked of a new activity."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_server.activities.models import Kind
from mcp_server.host.sessions import Session
from mcp_server.host.workspaces import Workspace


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
    stdin: bool = False
    ready_port: int | None = None
    ready_url: str | None = None
    ready_pattern: str | None = None
    ready_command: str | None = None
    allocate_port: bool = False
    stop_command: str | None = None
    timeout_seconds: float | None = None
    stop_on_detach: bool = False
    max_log_bytes: int | None = None
    setup: bool = False
    """Commands that start later in this workspace wait until this one has ended."""
    worker: Session | None = None
    worker_argv: tuple[str, ...] = ()


def shell(command: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", "--", command]


def with_port(url: str, port: int | None) -> str:
    return url.replace("${PORT}", str(port)).replace("$PORT", str(port)) if port else url


def probe_of(launch: Launch, port: int | None) -> dict[str, Any]:
    """What must all hold for the activity to be ready."""
    url = launch.ready_url and with_port(launch.ready_url, port)
    url_port = url and (urlsplit(url).port or (443 if url.lower().startswith("https") else 80))
    # With a stop command, the allocated port may well be held outside the tree, by a container.
    outside = launch.stop_command and (launch.ready_command or launch.ready_pattern)
    probe = {
        "ports": [each for each in (None if outside else port, launch.ready_port, url_port) if each],
        "url": url,
        "pattern": launch.ready_pattern,
        "argv": launch.ready_command and shell(launch.ready_command),
    }
    return {name: value for name, value in probe.items() if value}
