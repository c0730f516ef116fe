"""How a conversation's entries and tool calls read in its worker's log."""

import json
from typing import Any

from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import dumps, excerpt
from mcp_server.llm.messages import ToolCall


def of_call(call: ToolCall, name: str, secrets: Secrets) -> str:
    arguments = secrets.mask_data(call.arguments or {})
    return f"-> {name} {excerpt(dumps(arguments), 300)}"


def of_entry(entry: TranscriptEntry, secrets: Secrets) -> str:
    """Empty when there is nothing to tell. Text is masked before it is cut, so no secret is left half-shown."""
    if entry.role == "user":
        line = f"Message: {excerpt(entry.text, 2000)}"
        if entry.images:
            line += f" [{len(entry.images)} images]"
        return line
    if entry.role == "assistant":
        text = entry.text.strip()
        if not text:
            return ""
        return f"Agent: {secrets.mask(text)}"
    if entry.role == "tool":
        result = secrets.mask_data(json.loads(entry.text))
        return f"<- {_of_result(result, entry.is_error)}"
    if entry.knowledge:
        return "\n".join(
            f"Recalled: {citation['title']} ({citation['id']}; {citation['why']})"
            for citation in entry.knowledge
        )
    return entry.text


def _of_result(result: dict[str, Any], is_error: bool) -> str:
    if is_error:
        error = result["error"]
        return f"{error['code']}: {excerpt(error['message'], 500)}"
    if list(result) == ["output"]:  # From a runner's own tool.
        return excerpt(" ".join(result["output"].split()), 300)
    activity = result.get("activity")
    if isinstance(activity, dict):
        return _of_activity(activity, result.get("tail", ""))
    without_binding = {name: value for name, value in result.items() if name != "binding"}
    return excerpt(dumps(without_binding), 300)


def _of_activity(activity: dict[str, Any], tail: str) -> str:
    status = f"{activity['id']} {activity['state']}"
    exit_code = activity.get("exit", {}).get("code")
    if exit_code:
        status += f" with code {exit_code}"
    last_line = tail.strip().rpartition("\n")[2]
    return f"{status}. {excerpt(last_line, 200)}".strip()
