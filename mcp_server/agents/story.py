"""A transcript's entries as lines of an activity's log."""

import json
from typing import Any

from mcp_server.agents.transcript import Entry
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import dumps, excerpt
from mcp_server.llm.messages import ToolCall


def of_call(call: ToolCall, name: str, secrets: Secrets) -> str:
    return f"-> {name} {excerpt(dumps(secrets.mask_data(call.arguments or {})), 300)}"


def of_entry(entry: Entry, secrets: Secrets) -> str:
    """Empty when there is nothing to tell. Text is masked before it is cut, so no secret is left half-shown."""
    if entry.role == "user":
        return f"Message: {excerpt(entry.text, 2000)}" + (
            f" [{len(entry.images)} images]" if entry.images else ""
        )
    if entry.role == "assistant":
        return f"Agent: {secrets.mask(entry.text.strip())}" if entry.text.strip() else ""
    if entry.role == "tool":
        return f"<- {_of_result(secrets.mask_data(json.loads(entry.text)), entry.is_error)}"
    if entry.knowledge:
        return "\n".join(
            f"Recalled: {each['title']} ({each['id']}; {each['why']})" for each in entry.knowledge
        )
    return entry.text


def _of_result(result: dict[str, Any], is_error: bool) -> str:
    if is_error:
        error = result["error"]
        return f"{error['code']}: {excerpt(error['message'], 500)}"
    if isinstance(activity := result.get("activity"), dict):
        code = activity.get("exit", {}).get("code")
        last_line = excerpt(result.get("tail", "").strip().rpartition("\n")[2], 200)
        return (
            f"{activity['id']} {activity['state']}{f' with code {code}' if code else ''}. {last_line}".strip()
        )
    return excerpt(dumps({name: value for name, value in result.items() if name != "binding"}), 300)
