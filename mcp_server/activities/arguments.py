"""What `activity.start` takes."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from mcp_server.activities.logs import check_pattern
from mcp_server.activities.plans import with_port
from mcp_server.activities.settings import SMALLEST_LOG
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.wire import Arguments, WaitSeconds, at_most

MAX_ENVIRONMENT_BYTES = 120 * 1024
"""Linux refuses to start a program with a larger variable."""


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Command = Annotated[str, at_most(64 * 1024), AfterValidator(_not_blank)]
Pattern = Annotated[str, at_most(4096), AfterValidator(check_pattern)]


class StartArguments(Arguments):
    command: Command = Field(description="Run by bash.")
    kind: Literal["process", "shell"] = Field("process", description="shell: on a terminal. Default process.")
    name: Annotated[str, at_most(200)] | None = Field(
        None, description="Starting a live name again returns it."
    )
    allow_duplicate: bool = Field(False, description="Even if another session runs this name here.")
    cwd: str | None = Field(None, description="Your own absolute folder, or one relative to the workspace.")
    workspace_id: Annotated[str | None, Visible(Call.find_workspace)] = None
    env: dict[str, str] = Field(default_factory=dict)
    stdin: bool = Field(False, description="Keep input open for activity.write.")
    ready_port: Annotated[int, Field(ge=1, le=65535)] | None = None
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
    stop_on_detach: bool = Field(False, description="Stop it when this session's last client goes.")
    max_log_bytes: Annotated[int, Field(ge=SMALLEST_LOG, le=2**40)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bad := [name for name in self.env if not name or "=" in name]:
            raise ValueError(f"env: {bad[0][:80]!r} cannot be a variable's name")
        if sum(len(f"{name}={value}".encode()) for name, value in self.env.items()) > MAX_ENVIRONMENT_BYTES:
            raise ValueError(f"env: larger than the limit of {MAX_ENVIRONMENT_BYTES:,} bytes")
        if self.ready_url is not None and not _is_loopback(
            with_port(self.ready_url, self.allocate_port * 80)
        ):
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
