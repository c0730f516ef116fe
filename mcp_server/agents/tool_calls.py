"""A reply's tool calls: in order, through the gate, at most once, and only where the model thought it was."""

from typing import Any

from mcp_server.agents.conversation import log_lines
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver
from mcp_server.base.errors import Code, MoorageError
from mcp_server.host import declaration
from mcp_server.host.callers import Channel
from mcp_server.host.records import approvals, journal
from mcp_server.host.wire import dumps, excerpt
from mcp_server.llm.messages import Tool, ToolCall

_SUPPLIED = ("operationId", "expectedRevision")
"""The loop fills these in, so the model is not told of them. It may still repeat an id that an error gave it."""


def offered(driver: Driver) -> list[Tool]:
    tools = []
    for name in driver.brief.tools:
        if driver.host.find(name) and driver.caller.grant.includes(name):
            tools.append(as_tool(driver, name))
    return tools


def as_tool(driver: Driver, name: str) -> Tool:
    operation = driver.host.find(name)
    assert operation, name
    schema = declaration.input_schema(operation)
    schema["properties"] = _without_supplied(schema["properties"])
    return Tool(declaration.tool_name(operation.name), operation.description, schema)


def _without_supplied(by_argument: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in by_argument.items() if name not in _SUPPLIED}


def answer(driver: Driver, reply: TranscriptEntry, *, first: int = 0, superseded: bool = False) -> None:
    """Give each call from `first` on its result. If `superseded`, only those are finished that had begun,
    or that a person had been asked about."""
    for index in range(first, len(reply.calls)):
        _answer_one(driver, reply, index, is_first=index == first, superseded=superseded)
    if superseded:
        approvals.lapse_calls(driver.host.db, driver.session_id)


def _answer_one(
    driver: Driver, reply: TranscriptEntry, index: int, *, is_first: bool, superseded: bool
) -> None:
    db = driver.host.db
    call = reply.calls[index]
    written_arguments = call.arguments or {}
    operation = driver.host.find(call.name)
    name = operation.name if operation else excerpt(call.name, 80)
    driver.say(log_lines.of_call(call, name, driver.secrets()))
    # The same id after a crash makes the gate replay the call instead of running it again.
    operation_id = str(written_arguments.get("operationId") or f"message-{reply.id}-{index}")
    began = journal.find(db, driver.session_id, operation_id) is not None
    channel = driver.channel()
    channel.brief = True
    try:
        is_dropped = superseded
        if superseded and is_first:  # Calls run in order, so no later one can have been put to a person.
            is_dropped = not approvals.is_open(db, driver.session_id, name)
        refusal = _obstacle(driver, reply, call, began=began, superseded=is_dropped)
        if refusal:
            raise refusal
        arguments = _without_supplied(written_arguments)
        if operation and operation.effect != "read":
            arguments["operationId"] = operation_id
        if operation and operation.binding:
            arguments["expectedRevision"] = reply.revision
        result = _call(driver, call.name, arguments, channel)
        is_error = False
    except MoorageError as error:
        result = error.to_brief_wire()
        is_error = True
    entry = TranscriptEntry("tool", dumps(result), call_id=call.id, tool=name, is_error=is_error)
    is_approved_read = channel.approved and name == "files.read" and not is_error
    driver.add(entry, during=reply, approved=is_approved_read)


def _obstacle(
    driver: Driver, reply: TranscriptEntry, call: ToolCall, *, began: bool, superseded: bool
) -> MoorageError | None:
    if reply.stop_reason in ("max_tokens", "window_full"):
        why = "Your reply reached the output limit, so this call may be incomplete."
        return _not_run("LIMIT_EXCEEDED", why, "Send less in one reply: write a long file in parts.")
    if reply.stop_reason == "refusal":
        return _not_run("INVALID_STATE", "The provider refused the reply that held it.", "Do not repeat it.")
    if call.arguments is None:
        return _not_run("INVALID_ARGUMENT", "Its arguments are not a whole JSON object.", "Call it again.")
    if began and reply.masked:
        return MoorageError(
            "RECONCILE_REQUIRED",
            "This call began, and its result was lost.",
            "Look at what it did before going on.",
        )
    if began:
        return None
    if driver.cancelled.is_set() or superseded or reply.masked:
        return _interrupted()
    if driver.session().revision != reply.revision:
        return _not_run(
            "STALE_BINDING",
            "The workspace changed after you wrote this call.",
            "Call it again only if it makes sense where you are now.",
        )
    return None


def _not_run(code: Code, why: str, recovery: str) -> MoorageError:
    return MoorageError(code, f"Not run. {why}", recovery, stage="agent")


def _interrupted() -> MoorageError:
    return _not_run("INVALID_STATE", "You were interrupted first.", "Call it again if it is still wanted.")


def _call(driver: Driver, name: str, arguments: dict[str, Any], channel: Channel) -> dict[str, Any]:
    try:
        return driver.host.call(driver.caller, name, arguments, channel)
    except MoorageError as error:
        # An agent waits for approval, so it is refused like this only when a stop has withdrawn the request.
        if error.code == "APPROVAL_REQUIRED":
            raise _interrupted() from None
        raise
