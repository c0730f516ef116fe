"""The clients that `moorage install` knows, where each keeps its servers, and our entry there."""

import os
import re
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.state_directory import state_directory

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
    project_hooks_file: str = ""
    """Empty for a client that gets no hooks."""
    user_hooks_name: str = ""
    """The name of the user's file of hooks, in the client's own folder."""

    def file(self, project: Path | None) -> Path:
        """With no project, the user's own."""
        if project:
            return project / self.project_file
        return self.user_file()

    def hooks_file(self, project: Path | None) -> Path:
        """With no project, the user's own."""
        if project:
            return project / self.project_hooks_file
        folder = claude_directory() if self is CLAUDE_CODE else self.user_file().parent
        return folder / self.user_hooks_name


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
    project_hooks_file=".claude/settings.local.json",
    user_hooks_name="settings.json",
    defaults={"type": "stdio"},
)
CODEX = Client(
    "codex",
    "Codex",
    "codex",
    "mcp_servers",
    ".codex/config.toml",
    lambda: _folder("CODEX_HOME", "~/.codex") / "config.toml",
    "Start `codex`. `/mcp` shows the server.",
    # Codex gives a server that is not required one second to start, then begins the turn without its
    # tools. A call may wait for 300 s.
    defaults={"required": True, "tool_timeout_sec": 330},
    project_hooks_file=".codex/hooks.json",
    user_hooks_name="hooks.json",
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
        project_hooks_file=".cursor/hooks.json",
        user_hooks_name="hooks.json",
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
        defaults={"type": "stdio"},
    ),
    Client(
        "gemini",
        "Gemini CLI",
        "gemini",
        "mcpServers",
        ".gemini/settings.json",
        lambda: _folder("GEMINI_CLI_HOME", "~") / ".gemini/settings.json",
        "Start `gemini`, and trust the folder if it asks. `/mcp` shows the server.",
        project_hooks_file=".gemini/settings.json",
        user_hooks_name="settings.json",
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


Entry = dict[str, Any]


_OF_REMOTE_SERVERS = (
    *("url", "httpUrl", "serverUrl", "headers", "oauth"),
    *("http_headers", "env_http_headers", "bearer_token_env_var"),
)
_FOR_COMMANDS = """
    SSH_AUTH_SOCK GPG_TTY GNUPGHOME GIT_SSH_COMMAND GIT_CONFIG_GLOBAL HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    http_proxy https_proxy all_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
    JAVA_HOME ANDROID_HOME GRADLE_USER_HOME GOPATH GOROOT CARGO_HOME RUSTUP_HOME NVM_DIR PNPM_HOME PYENV_ROOT
    VIRTUAL_ENV CONDA_PREFIX DOCKER_HOST DOCKER_CERT_PATH KUBECONFIG DISPLAY XAUTHORITY XDG_CONFIG_HOME
    XDG_CACHE_HOME XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS MOORAGE_DESKTOP_NOTIFICATIONS
""".split()
"""The variables that builds, git, containers and notifiers need, and that some clients withhold. None is a secret."""

AS_A_MODULE = ["-P", "-m", "mcp_server"]
"""Python's arguments. Without -P, a project's own `mcp_server` package would run in place of ours."""


def program() -> list[str]:
    """This installation's command. It is absolute, since a client's PATH is not the shell's."""
    script = Path(sysconfig.get_path("scripts"), "moorage")
    if script.is_file():
        return [str(script)]
    return [sys.executable, *AS_A_MODULE]


def shell_chooses_home() -> bool:
    """A client may not pass on either variable, and Moorage would then keep its state elsewhere."""
    return bool(os.environ.get("MOORAGE_HOME") or os.environ.get("XDG_DATA_HOME"))


def serve_flags(arguments: object) -> dict[str, str] | None:
    """The flags that follow `serve` in a command line, or None if it has no `serve`."""
    if not isinstance(arguments, Sequence) or isinstance(arguments, str) or "serve" not in arguments:
        return None
    words = map(str, arguments[arguments.index("serve") + 1 :])
    flags = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            value = next(words, "")
        flags[name] = value
    return flags


def compose(client: Client, project: Path | None, old: Mapping[str, Any], toolsets: str | None) -> Entry:
    """The entry for a project, or with none, for the user. What a person added to `old` is kept."""
    flags = _flags_for(client, project, old, toolsets)
    command, *arguments = program()
    arguments.append("serve")
    for name, value in flags.items():
        arguments += [name, value]
    entry = {key: value for key, value in old.items() if key not in _OF_REMOTE_SERVERS}
    entry["command"] = command
    entry["args"] = arguments
    if "type" in old:
        entry["type"] = "stdio"
    if client is CODEX:
        entry["env_vars"] = list(dict.fromkeys([*old.get("env_vars", ()), *_FOR_COMMANDS]))
    elif client.name == "gemini":  # It drops the names that sound secret, unless the entry names them.
        dropped = [name for name in _FOR_COMMANDS if re.search("AUTH|KEY|CERT", name) and name in os.environ]
        if dropped:
            entry["env"] = {name: f"${name}" for name in dropped} | environment(old)
    if shell_chooses_home():
        entry["env"] = {**environment(entry), "MOORAGE_HOME": str(state_directory(os.environ))}
    for key, value in client.defaults.items():
        entry.setdefault(key, value)
    return entry


def _flags_for(
    client: Client, project: Path | None, old: Mapping[str, Any], toolsets: str | None
) -> dict[str, str]:
    flags = serve_flags(old.get("args")) or {}
    if not client.sends_conversation_id:
        if project:
            flags["--root"] = str(project)
        elif client.open_folder:
            flags["--root"] = client.open_folder
        elif flags.get("--root") == "${workspaceFolder}":
            del flags["--root"]  # VS Code refuses to start a server if that is unresolved.
        flags.setdefault("--session", client.name)  # Keys are per project, so one serves them all.
    if toolsets:
        flags["--toolsets"] = toolsets
    return flags


def environment(entry: Mapping[str, Any]) -> dict[str, Any]:
    given = entry.get("env")
    if isinstance(given, dict):
        return given
    return {}
