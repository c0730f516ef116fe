"""The argument types that the agents' operations share."""

from typing import Annotated

from pydantic import AfterValidator

from mcp_server.agents import (
    conversation,
)
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.wire import (
    at_most,
)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _find_agent(call: Call, session_id: str) -> None:
    conversation.get(call.db, call.find_session(session_id).id)


Text = Annotated[str, at_most(256 * 1024), AfterValidator(_not_blank)]
Name = Annotated[str, at_most(200), AfterValidator(_not_blank)]
AgentId = Annotated[str, Visible(_find_agent)]
