"""`[checkpoints]` in config.toml, and the lock of a project's checkpoint timer. Servers and keepers share both."""

from pathlib import Path

from pydantic import Field

from mcp_server.base.config import Settings
from mcp_server.host.host import Host


class CheckpointSettings(Settings):
    enabled: bool = True
    interval_seconds: float = Field(30, gt=0)
    max_file_bytes: int = Field(10 * 1024 * 1024, ge=0)
    keep_days: float = Field(14, ge=0)
    total_bytes: int = Field(2 * 1024**3, ge=0)
    """For each repository's store."""


def of(host: Host) -> CheckpointSettings:
    return host.config.table("checkpoints", CheckpointSettings)


def timer_lock(host: Host, project_id: str) -> Path:
    """Held during a round of the timer. The file's time is when the last round began."""
    return host.lock("checkpoint-timer", project_id)
