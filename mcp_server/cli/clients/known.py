"""The clients that `moorage install` knows, and where each keeps its servers."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError

SERVER = "moorage"
"""Our entry's name in every client."""


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    program: str
    table: str
    """The key that holds its servers."""
    project_file: str
    user_file: Callable[[], Path]
    next_step: str
    sends_conversation_id: bool = False
    open_folder: str | None = None
    """Its variable for the open folder. A client that has none starts its servers in that folder."""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def file(self, project: Path | None) -> Path:
        """With no project, the user's own."""
        return project / self.project_file if project else self.user_file()


def claude_directory() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", "~/.claude")


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _vscode_user_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("Code", appauthor=False) / "User/mcp.json"


CLAUDE_CODE = Client(
    "claude-code",
    "Claude Code",
    "claude",
    "mcpServers",
    ".mcp.json",
    lambda: _folder("CLAUDE_CONFIG_DIR", "~") / ".claude.json",
    "Start `claude`, and accept the server if it asks. `/mcp` shows it.",
    sends_conversation_id=True,
    defaults={"type": "stdio"},
)
CODEX = Client(
    "codex",
    "Codex",
    "codex",
    "mcp_servers",
    ".codex/config.toml",
    lambda: _folder("CODEX_HOME", "~/.codex") / "config.toml",
    "Start `codex`. It reads a project's file only once you trust that project. `/mcp` shows the server.",
    # Codex gives a server that is not required one second to start, then begins the turn without its
    # tools. A call may wait for 300 s.
    defaults={"required": True, "tool_timeout_sec": 330},
)
CLIENTS = (
    CLAUDE_CODE,
    Client(
        "cursor",
        "Cursor",
        "cursor",
        "mcpServers",
        ".cursor/mcp.json",
        lambda: Path.home() / ".cursor/mcp.json",
        "Restart Cursor, and switch the server on in its MCP settings.",
        open_folder="${workspaceFolder}",
    ),
    CODEX,
    Client(
        "vscode",
        "VS Code",
        "code",
        "servers",
        ".vscode/mcp.json",
        _vscode_user_file,
        "In VS Code, run `MCP: List Servers` and start it.",
        open_folder="${workspaceFolder}",
        defaults={"type": "stdio"},
    ),
    Client(
        "gemini",
        "Gemini CLI",
        "gemini",
        "mcpServers",
        ".gemini/settings.json",
        lambda: Path.home() / ".gemini/settings.json",
        "Start `gemini`. `/mcp` shows the server.",
    ),
)


def named(name: str) -> Client:
    """By its name, its title or its program: `claude`, `vs-code` and `gemini-cli` all work."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalpha, text.lower()))

    for client in CLIENTS:
        if letters(name) in map(letters, (client.name, client.title, client.program)):
            return client
    raise MoorageError(
        "INVALID_ARGUMENT",
        f"There is no client {name[:80]!r}.",
        f"Choose from: {', '.join(client.name for client in CLIENTS)}.",
    )
