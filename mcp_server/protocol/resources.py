"""Resources. Each is a read operation under a URI, so it passes the same gate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types
from mcp.shared.uri_template import UriTemplate

from mcp_server.base.errors import MoorageError
from mcp_server.protocol.door import Door
from mcp_server.protocol.tools import as_text

Parts = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    template: str
    toolset: str
    name: str
    description: str
    request: Callable[[Parts], tuple[str, dict[str, Any]]]
    """The operation to call, and its arguments, from the URI's variables."""
    mime_type: str = "application/json"
    """With `text/plain`, the result's `text` is one item and the rest of it a second."""


def _log(parts: Parts) -> tuple[str, dict[str, Any]]:
    cursor = parts.get("cursor")
    if not cursor:
        return "activity.readLogs", {"activityId": parts["id"], "tailLines": 200}
    number = int(cursor) if cursor.isascii() and cursor.isdigit() and len(cursor) < 19 else cursor
    return "activity.readLogs", {"activityId": parts["id"], "cursor": number}


def _knowledge(parts: Parts) -> tuple[str, dict[str, Any]]:
    return ("knowledge.search", parts) if parts.get("query") else ("knowledge.list", {})


RESOURCES = (
    Resource(
        "moorage://session",
        "session",
        "session",
        "This session: its binding, live activities and pending approvals.",
        lambda _: ("session.describe", {}),
    ),
    Resource(
        "moorage://workspaces",
        "workspace",
        "workspaces",
        "The project's checkouts.",
        lambda _: ("workspace.list", {}),
    ),
    Resource(
        "moorage://activities",
        "activity",
        "activities",
        "This session's activities, live ones first.",
        lambda _: ("activity.list", {}),
    ),
    Resource(
        "moorage://activities/{id}",
        "activity",
        "activity",
        "One activity's state.",
        lambda parts: ("activity.status", {"activityId": parts["id"]}),
    ),
    Resource(
        "moorage://activities/{id}/log{?cursor}",
        "activity",
        "activity-log",
        "An activity's output: the tail, or a page from a cursor.",
        _log,
        "text/plain",
    ),
    Resource(
        "moorage://knowledge{?query}",
        "knowledge",
        "knowledge",
        "Published knowledge: a list, or the best matches for a query.",
        _knowledge,
    ),
    Resource(
        "moorage://knowledge/{id}",
        "knowledge",
        "knowledge-entry",
        "One knowledge entry, with its timeline.",
        lambda parts: ("knowledge.get", parts),
    ),
    Resource(
        "moorage://devloop/{loopId}/{+path}",
        "devloop",
        "devloop-document",
        "A loop's document, result, timeline, bugs or changelog.",
        lambda parts: ("devloop.readDoc", parts),
        "text/plain",
    ),
)


def listed(toolsets: tuple[str, ...]) -> list[types.Resource]:
    return [
        types.Resource(uri=uri, name=each.name, description=each.description, mime_type=each.mime_type)
        for each in RESOURCES
        if each.toolset in toolsets and "{" not in (uri := each.template.partition("{?")[0])
    ]


def templates(toolsets: tuple[str, ...]) -> list[types.ResourceTemplate]:
    return [
        types.ResourceTemplate(
            uri_template=each.template, name=each.name, description=each.description, mime_type=each.mime_type
        )
        for each in RESOURCES
        if each.toolset in toolsets and "{" in each.template
    ]


def protocol_error(error: MoorageError) -> MCPError:
    code = types.INTERNAL_ERROR if error.code == "INTERNAL" else types.INVALID_PARAMS
    return MCPError(code, f"{error.code}: {error.message}", error.to_wire())


async def read(door: Door, uri: str) -> list[types.TextResourceContents]:
    for resource in RESOURCES:
        if (parts := UriTemplate.parse(resource.template).match(uri)) is not None:
            break
    else:
        raise protocol_error(
            MoorageError("NOT_FOUND", f"There is no resource {uri[:200]}.", "See resources/list.")
        )
    try:
        result = await door.call(*resource.request(parts))
    except MoorageError as error:
        raise protocol_error(error) from None
    items = [("text/plain", result.pop("text"))] if resource.mime_type == "text/plain" else []
    items.append(("application/json", as_text(result)))
    return [types.TextResourceContents(uri=uri, mime_type=kind, text=text) for kind, text in items]
