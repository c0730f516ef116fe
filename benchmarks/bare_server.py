"""The baseline: the SDK's low-level server with one echo tool."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


async def list_tools(*_):
    return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema=TEXT, output_schema=TEXT)])


async def call_tool(_, params):
    content = [types.TextContent(text=params.arguments["text"])]
    return types.CallToolResult(content=content, structured_content=params.arguments)


async def main():
    server = Server("bare", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
