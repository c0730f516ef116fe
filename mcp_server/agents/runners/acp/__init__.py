"""The runner for programs that speak the Agent Client Protocol (ACP), such as Gemini CLI and OpenCode.

runner       the conversation with one; importing it imports the protocol's library, which is slow
calls        what a program has told of one of its tool calls
tokens       counting what a program tells of its tokens
recap        the conversation so far, for a program that cannot take it up again
tool_socket  where the program's calls of Moorage's tools arrive
relay        the MCP server that the program starts, which passes everything on to that socket
"""
