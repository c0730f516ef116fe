"""Resources. Each is a read operation under a URI, so it passes the same gate."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from mcp import MCPError, types
from mcp.shared.uri_template import UriTemplate
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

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
    operation: str
    """It is called with the URI's variables as its arguments."""
    id_argument: str = "id"
    mime_type: str = "application/json"
    """With `text/plain`, the result's `text` is one item and the rest of it a second."""

    @property
    def address(self) -> str:
        """The template without its query."""
        return self.template.partition("{?")[0]

    @property
    def parameters(self) -> list[str]:
        """The names in the template's query."""
        names = self.template.partition("{?")[2].rstrip("}")
        if not names:
            return []
        return names.split(",")

    def request(self, parts: Parts) -> tuple[str, Parts]:
        """The operation and the arguments that a URI with these variables stands for."""
        arguments = {}
        for name, value in parts.items():
            argument = self.id_argument if name == "id" else name
            arguments[argument] = value
        if self.name == "activity-log" and not arguments.keys() & {"cursor", "pattern", "tailLines"}:
            arguments["tailLines"] = 200
        if "query" in arguments:
            return "knowledge.search", arguments
        return self.operation, arguments


_LIST_FILTERS = (
    "name,since,before,succeeded,state,workspaceId,pattern,test,compact,onlyChanges,scope,limit,cursor"
)
RESOURCES = (
    Resource(
        "moorage://session",
        "session",
        "session",
        "This session: its binding, live activities and pending approvals.",
        "session.describe",
    ),
    Resource(
        "moorage://workspaces{?work,limit,cursor}",
        "workspace",
        "workspaces",
        "The project's checkouts.",
        "workspace.list",
    ),
    Resource(
        f"moorage://activities{{?{_LIST_FILTERS}}}",
        "activity",
        "activities",
        "Live activities, then past runs with their commits. scope=project adds other sessions'. To learn what failed "
        "and since which commit, give name, compact=true, a pattern such as ^FAILED, and onlyChanges=true, which keeps "
        "each run whose result or count of matching lines differs from the one before (previousHead). "
        "test=ID gives one test's history.",
        "activity.list",
    ),
    Resource(
        "moorage://activities/{id}",
        "activity",
        "activity",
        "One activity's state.",
        "activity.status",
        "activityId",
    ),
    Resource(
        "moorage://activities/{id}/log{?pattern,context,tailLines,cursor,maxBytes}",
        "activity",
        "activity-log",
        "An activity's output: the tail, a page from a cursor, or the lines that match a pattern, with context.",
        "activity.readLogs",
        "activityId",
        "text/plain",
    ),
    Resource(
        "moorage://knowledge{?query,kind,limit,cursor}",
        "knowledge",
        "knowledge",
        "Published knowledge: a list, or the best matches for a query.",
        "knowledge.list",
    ),
    Resource(
        "moorage://knowledge/{id}{?cursor}",
        "knowledge",
        "knowledge-entry",
        "One knowledge entry, with its timeline.",
        "knowledge.get",
    ),
    Resource(
        "moorage://devloop/{loopId}/{+path}{?rev,cursor}",
        "devloop",
        "devloop-document",
        "A loop's document, result, timeline, bugs or changelog.",
        "devloop.readDoc",
        mime_type="text/plain",
    ),
)
RECENT_LOGS = 20
_RESOURCE_NOT_FOUND = -32002
"""The code of the handshake revisions. The stateless ones use "invalid parameters"."""


async def listed(door: Door) -> list[types.Resource]:
    """The fixed resources, and the logs of live and recent activities."""
    listing = [
        types.Resource(
            uri=resource.address,
            name=resource.name,
            description=resource.description,
            mime_type=resource.mime_type,
        )
        for resource in RESOURCES
        if resource.toolset in door.toolsets and "{" not in resource.address
    ]
    # Clients ask for this list as they start, and nothing is stored until the first real call.
    if not await door.may_have_records():
        return listing
    for activity in await _items(door, "activity.list", "activities", limit=RECENT_LOGS):
        log = types.Resource(
            uri=activity["logUri"],
            name=f"log of {activity['name']}",
            description=f"{activity['state']}; started {activity['startedAt']}",
            mime_type="text/plain",
        )
        listing.append(log)
    return listing


async def _items(door: Door, operation: str, field: str, **arguments: Any) -> list[Parts]:
    try:
        result = await door.call(operation, arguments)
    except MoorageError:  # Its toolset is off, or there is no project.
        return []
    return list(result[field])


async def complete(door: Door, params: types.CompleteRequestParams) -> list[str]:
    """The ids or names that the caller may see, and that begin as typed."""
    argument = params.argument.name
    candidates = await _candidates(door, getattr(params.ref, "uri", ""), argument)
    field = "name" if argument == "name" else "id"
    distinct_values = dict.fromkeys(candidate[field] for candidate in candidates)
    return [value for value in distinct_values if value.startswith(params.argument.value)]


async def _candidates(door: Door, template: str, argument: str) -> list[Parts]:
    """The records that an argument of a prompt or of a URI template can name."""
    if argument == "loopId":
        return await _items(door, "devloop.status", "loops")
    if argument == "workspaceId":
        return await _items(door, "workspace.list", "workspaces", limit=200)
    if template.startswith("moorage://activities") and argument in ("id", "name"):
        return await _items(door, "activity.list", "activities", compact=True, limit=200)
    if template.startswith("moorage://knowledge") and argument == "id":
        return await _items(door, "knowledge.list", "entries", limit=200)
    return []


def templates(toolsets: tuple[str, ...]) -> list[types.ResourceTemplate]:
    return [
        types.ResourceTemplate(
            uri_template=resource.template,
            name=resource.name,
            description=resource.description,
            mime_type=resource.mime_type,
        )
        for resource in RESOURCES
        if resource.toolset in toolsets and "{" in resource.template
    ]


def protocol_error(error: MoorageError, revision: str | None = None) -> MCPError:
    """`revision` is the protocol's, for an error about a resource."""
    code = types.INTERNAL_ERROR if error.code == "INTERNAL" else types.INVALID_PARAMS
    if error.code == "NOT_FOUND" and revision and revision not in MODERN_PROTOCOL_VERSIONS:
        code = _RESOURCE_NOT_FOUND
    data = error.to_wire()
    if "uri" in error.details:
        data["uri"] = error.details["uri"]  # Where the protocol has clients look for it.
    return MCPError(code, f"{error.code}: {error.message}", data)


def _find(uri: str) -> tuple[Resource, Parts]:
    address, _, query = uri.partition("?")
    for resource in RESOURCES:
        parts = UriTemplate.parse(resource.address).match(address)
        if parts is None:
            continue
        if "query" not in resource.parameters:
            # A plus is itself, as in a pattern or a time zone, and not a space as in a form.
            query = query.replace("+", "%2B")
        given = dict(parse_qsl(query))
        unknown = sorted(given.keys() - resource.parameters)
        if unknown:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{address[:200]} has no parameter {unknown[0][:80]!r}.",
                f"It takes: {', '.join(resource.parameters) or 'none'}.",
            )
        return resource, {**parts, **given}
    raise MoorageError("NOT_FOUND", f"There is no resource {uri[:200]}.", "See resources/list.")


async def read(door: Door, uri: str, revision: str | None = None) -> list[types.TextResourceContents]:
    try:
        resource, parts = _find(uri)
        result = await door.call(*resource.request(parts))
    except MoorageError as error:
        error.details.setdefault("uri", uri[:2000])
        raise protocol_error(error, revision) from None
    contents = []
    if resource.mime_type == "text/plain":
        contents.append(types.TextResourceContents(uri=uri, mime_type="text/plain", text=result.pop("text")))
    contents.append(types.TextResourceContents(uri=uri, mime_type="application/json", text=as_text(result)))
    return contents
