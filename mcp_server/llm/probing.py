"""`moorage doctor --providers`: one real request to a model, to learn whether an agent could work with it."""

import time

from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError
from mcp_server.llm import model_facts, pool
from mcp_server.llm.messages import Message, Request, Tool
from mcp_server.llm.routing import Choice

SECONDS = 120
_SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}


def problem_with(config: Config, choice: Choice) -> str | None:
    """Why it cannot host an agent. The request is about as long as an agent's first: 6,000 tokens, half in a tool."""
    filler = "This sentence is only here to make the request long. " * 270
    request = Request(
        f"You check a connection. {filler}",
        [Message("user", "Call the tool `report` with the word harbour.")],
        [Tool("report", f"Report a word. {filler}", _SCHEMA)],
        max_tokens=2048,
    )
    deadline = time.monotonic() + SECONDS
    try:
        reply = pool.ask(config, [choice], request, give_up=lambda: time.monotonic() > deadline)
    except MoorageError as error:
        return f"{error.message} {error.recovery}"
    if reply.stop_reason == "stopped":
        return f"It gave no whole reply within {SECONDS} s."
    unseen = model_facts.unseen_part(request, reply)
    if unseen:
        return unseen
    if not reply.calls:
        return "Asked to call a tool, it did not."
    return None
