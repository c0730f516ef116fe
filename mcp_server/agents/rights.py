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
    offered = call.host.tools(DEFAULT_TOOLSETS if toolsets is None else toolsets)
    return [
        each.name for each in offered if each.name not in _WITHHELD and call.caller.grant.includes(each.name)
    ]


def check_depth(call: Call) -> None:
    session, depth = call.session, 0
    while session.parent_session_id:
        depth += session.kind == "agent"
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
    mine, theirs = call.caller.grant, runs.get(call.db, sessions.get(call.db, session_id).run_id).grant
    if call.caller.kind == "agent" and session_id == call.session.id:
        raise MoorageError("INVALID_ARGUMENT", "That session is your own.", "Just carry on.")
    if not covers(mine, theirs):
        raise MoorageError(
            "PERMISSION_DENIED",
            "That agent has tools or paths that your grant does not include.",
            "Start an agent of your own instead.",
        )
    return _risk_of_directing(theirs)


def covers(mine: Grant, theirs: Grant) -> bool:
    """Whether `theirs` has no operation and no path beyond `mine`."""
    operations = mine.operations is None or (
        theirs.operations is not None and theirs.operations <= mine.operations
    )
    return operations and set(mine.paths) <= set(theirs.paths)


def model_to_ask(call: Call, asked: str | None, runner: RunnerName) -> str | None:
    """A sub-agent stays with the provider that was named for its starter."""
    provider = call.caller.provider
    if provider is None:
        return asked
    if asked is None and runner == "api":
        return records.get(call.db, call.session.id).brief.model
    for choice in routing.choose(call.host.config, "chat", model=asked) if runner == "api" else ():
        if choice.provider.name == provider:
            return f"{provider}:{choice.card.name}"
    raise MoorageError(
        "PERMISSION_DENIED",
        f"This conversation stays with the provider {provider}, and {asked or runner} is another's.",
        "Leave out `model` and `runner`.",
    )
