"""The `[activities]` table of config.toml."""

from typing import Literal

from pydantic import Field

from mcp_server.base.config import Settings

MIB = 1024 * 1024
SMALLEST_LOG = 1024


class ActivitySettings(Settings):
    max_log_bytes: int = Field(64 * MIB, ge=SMALLEST_LOG)
    total_log_bytes: int = Field(1024 * MIB, ge=0)
    """The cap on the logs of all finished activities together."""
    pass_env: tuple[str, ...] = ()
    """Model keys and client variables that commands may inherit after all."""
    tracking: Literal["owned-tree", "process-group"] = "owned-tree"
    """Where the system cannot own a tree, it is `process-group` whatever this says."""
