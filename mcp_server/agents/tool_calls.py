"""A reply's tool calls: in order, through the gate, at most once, and only where the model thought it was."""

from typing import Any

from mcp_server.agents import driver as agent_driver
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
    names = (
        name for name in driver.brief.tools if driver.host.find(name) and driver.caller.grant.includes(name)
    )
    return [as_tool(driver, name) for name in names]


def as_tool(driver: Driver, name: str) -> Tool:
    operation = driver.host.find(name)
    assert operation, name
    schema = declaration.input_schema(operation)
    schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in _SUPPLIED}
    return Tool(declaration.tool_name(operation.name), operation.description, schema)


def answer(driver: Driver, reply: TranscriptEntry, *, first: int = 0, superseded: bool = False) -> None:
    """Give each call from `first` on its result. If `superseded`, only those are finished that had begun,
    or that a person had been asked about."""
    for index, call in enumerate(reply.calls[first:], first):
        operation = driver.host.find(call.name)
        name = operation.name if operation else excerpt(call.name, 80)
        driver.say(agent_driver.log_line_of_call(call, name, driver.secrets()))
        # The same id after a crash makes the gate replay the call instead of running it again.
        operation_id = str((call.arguments or {}).get("operationId") or f"message-{reply.id}-{index}")
        began = journal.find(driver.host.db, driver.session_id, operation_id) is not None
        line = driver.channel()
        try:
            is_dropped = superseded and not (
                index == first and approvals.is_open(driver.host.db, driver.session_id, name)
            )
            if refusal := _obstacle(driver, reply, call, began=began, superseded=is_dropped):
                raise refusal
            arguments = {key: value for key, value in (call.arguments or {}).items() if key not in _SUPPLIED}
            if operation and operation.effect != "read":
                arguments["operationId"] = operation_id
            if operation and operation.binding:
                arguments["expectedRevision"] = reply.revision
            result, is_error = _call(driver, call.name, arguments, line), False
        except MoorageError as error:
            result, is_error = error.to_wire(), True
        entry = TranscriptEntry("tool", dumps(result), call_id=call.id, tool=name, is_error=is_error)
        driver.add(entry, during=reply, approved=line.approved and name == "files.read" and not is_error)
    if superseded:
        approvals.lapse_calls(driver.host.db, driver.session_id)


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


def _call(driver: Driver, name: str, arguments: dict[str, Any], line: Channel) -> dict[str, Any]:
    try:
        return driver.host.call(driver.caller, name, arguments, line)
    except MoorageError as error:
        # An agent waits for approval, so it is refused like this only when a stop has withdrawn the request.
        raise _interrupted() if error.code == "APPROVAL_REQUIRED" else error from None
