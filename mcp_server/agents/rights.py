"""Nobody gains rights by starting an agent, or by telling one what to do."""

from collections.abc import Sequence

from mcp_server.agents.conversation import records
from mcp_server.agents.conversation.records import RunnerName
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.grants import Ceiling, Grant, Risk
from mcp_server.host.records import runs, sessions
from mcp_server.llm import routing

DEFAULT_TOOLSETS = ("session", "workspace", "activity", "knowledge", "files")
MAX_DEPTH = 3
"""Agents may start agents, but not without end."""

_WITHHELD = ("session.resume",)
"""An agent is its session, and cannot become another."""


def tools_for(call: Call, toolsets: Sequence[str] | None) -> list[str]:
    if toolsets is None:
        toolsets = DEFAULT_TOOLSETS
    names = [operation.name for operation in call.host.tools(toolsets)]
    return [name for name in names if name not in _WITHHELD and call.caller.grant.includes(name)]


def check_depth(call: Call) -> None:
    session = call.session
    depth = 0
    while session.parent_session_id:
        if session.kind == "agent":
            depth += 1
        session = sessions.get(call.db, session.parent_session_id)
    if depth >= MAX_DEPTH:
        raise MoorageError(
            "LIMIT_EXCEEDED", f"Agents may be nested only {MAX_DEPTH} deep.", "Do this part yourself."
        )


def _risk_of_directing(grant: Grant) -> Risk:
    return "high" if grant.ceiling == "high" else "medium"


def risk_of_starting(call: Call, allow: Ceiling) -> Risk:
    return _risk_of_directing(call.caller.grant.narrow(allow))


def risk_of_messaging(call: Call, session_id: str) -> Risk:
    """A message is as risky as what its reader may do unasked. Tools and paths cannot be borrowed at all."""
    reader = sessions.get(call.db, session_id)
    readers_grant = runs.get(call.db, reader.run_id).grant
    if call.caller.kind == "agent" and session_id == call.session.id:
        raise MoorageError("INVALID_ARGUMENT", "That session is your own.", "Just carry on.")
    if not covers(call.caller.grant, readers_grant):
        raise MoorageError(
            "PERMISSION_DENIED",
            "That agent has tools or paths that your grant does not include.",
            "Start an agent of your own instead.",
        )
    return _risk_of_directing(readers_grant)


def covers(mine: Grant, theirs: Grant) -> bool:
    """Whether `theirs` has no operation and no path beyond `mine`."""
    if not set(mine.paths) <= set(theirs.paths):
        return False
    if mine.operations is None:  # None stands for every operation.
        return True
    return theirs.operations is not None and theirs.operations <= mine.operations


def model_to_ask(call: Call, asked: str | None, runner: RunnerName) -> str | None:
    """A sub-agent stays with the provider that was named for its starter."""
    provider = call.caller.provider
    if provider is None:
        return asked
    if runner == "api":
        if asked is None:
            return records.get(call.db, call.session.id).brief.model
        for choice in routing.choose(call.host.config, "chat", model=asked):
            if choice.provider.name == provider:
                return f"{provider}:{choice.card.name}"
    raise MoorageError(
        "PERMISSION_DENIED",
        f"This conversation stays with the provider {provider}, and {asked or runner} is another's.",
        "Leave out `model` and `runner`.",
    )
