"""The `[planning]` table of config.toml."""

from typing import Annotated

from pydantic import Field

from mcp_server.base.config import Settings
from mcp_server.host.host import Host


class PlanningSettings(Settings):
    share_projects: bool = False
    """Let clients and agents see and change every project's plans, tasks and ideas."""
    model_timeout_seconds: float = Field(30, gt=0, le=45)
    """How long a description or an assessment waits for a model before the rules stand in."""
    pause_seconds: tuple[Annotated[float, Field(ge=0, le=86_400)], ...] = Field(
        (10, 30, 120, 300, 900), max_length=100
    )
    """How long `do` waits before each new try while a provider is down. After the last, the run ends as paused."""


def settings(host: Host) -> PlanningSettings:
    return host.config.table("planning", PlanningSettings)
