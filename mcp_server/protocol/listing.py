"""The tool list."""

from typing import Any

from mcp_server.catalog import toolsets as catalog


def definitions(toolsets: tuple[str, ...]) -> list[dict[str, Any]]:
    from mcp_server.host.schemas import tool_definition

    return [tool_definition(operation) for operation in catalog.tools(toolsets)]
