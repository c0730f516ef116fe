"""The `[agents]` table of config.toml."""

from pydantic import Field

from mcp_server.agents.conversation import DEFAULT_MAX_TURNS
from mcp_server.base.config import Config, Settings

MOST_TURNS = 1000


class AgentSettings(Settings):
    max_turns: int = Field(default=DEFAULT_MAX_TURNS, ge=1, le=MOST_TURNS)
    titles: bool = True
    """Have a cheap model write each conversation's title. Without, it is the prompt's first line."""


def load(config: Config) -> AgentSettings:
    return config.table("agents", AgentSettings)
