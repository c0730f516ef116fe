"""The `[agents]` table of config.toml, and the argument types that the agents' operations share."""

from typing import Annotated

from pydantic import Field

from mcp_server.agents.conversation import records
from mcp_server.agents.conversation.records import DEFAULT_MAX_TURNS, RunnerName
from mcp_server.base.config import Config, Settings
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.wire import NOT_BLANK, at_most


def _find_agent(call: Call, session_id: str) -> None:
    records.get(call.db, call.find_session(session_id).id)


Text = Annotated[str, at_most(256 * 1024), NOT_BLANK]
Name = Annotated[str, at_most(200), NOT_BLANK]
AgentId = Annotated[str, Visible(_find_agent)]
TokenBudget = Annotated[int, Field(ge=1, lt=2**53)]

MOST_TURNS = 1000


class AgentSettings(Settings):
    max_turns: int = Field(default=DEFAULT_MAX_TURNS, ge=1, le=MOST_TURNS)
    runner: RunnerName = "api"
    pass_env: tuple[str, ...] = ()
    """Model keys that a runner's program is given. Without one, it uses the login that the user made."""
    titles: bool = True
    """Have a cheap model write each conversation's title. Without, it is the prompt's first line."""


def load(config: Config) -> AgentSettings:
    return config.table("agents", AgentSettings)
