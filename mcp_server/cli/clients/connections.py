"""The doctor's findings on whether each client's config would start a server that works."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.state_directory import state_directory
from mcp_server.catalog import toolsets
from mcp_server.cli.clients import configs, known
from mcp_server.cli.clients.known import CLAUDE_CODE, CODEX, SERVER, Client, Entry, claude_directory
from mcp_server.vcs import checkouts


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "warning", "error"]
    detail: str
    fix: str = ""


def failed(check: str, failure: Exception) -> Finding:
    error = explain(failure)
    return Finding(check, "error", error.message, error.recovery)


def check(client: Client, project: Path) -> Iterator[Finding]:
    found: list[Finding] = []
    for scope in (None,) if project == Path.home().resolve() else (project, None):
        path = client.file(scope)
        try:
            if (entry := _entry(client, scope, project)) is not None:
                found += _judge(client, entry, path, scope)
        except MoorageError as error:
            # Moorage may be in it or not, and some clients read comments that we cannot.
            found.append(Finding(client.name, "warning", error.message, error.recovery))
    if client is CLAUDE_CODE and plugin_is_enabled(project):
        found.append(_plugin(project))
    if not found and (shutil.which(client.program) or client.user_file().exists()):
        detail = f"{client.title} is not connected to Moorage here."
        found.append(Finding(client.name, "note", detail, f"moorage install {client.name}"))
    yield from found


def is_connected(client: Client, project: Path) -> bool:
    return (client is CLAUDE_CODE and plugin_is_enabled(project)) or _has_entry(client, project)


def plugin_is_enabled(project: Path | None) -> bool:
    """The nearest of Claude Code's settings files that names the plugin decides."""
    own = [project / ".claude/settings.local.json", project / ".claude/settings.json"] if project else []
    for path in (*own, claude_directory() / "settings.json"):
        with suppress(MoorageError):
            plugins = _inside(configs.load(path), "enabledPlugins")
            if states := [state for name, state in plugins.items() if name.startswith(f"{SERVER}@")]:
                return any(states)
    return False


def _entry(client: Client, scope: Path | None, project: Path) -> Entry | None:
    entry = configs.entry_in(client.file(scope), client.table)
    if (
        client is CLAUDE_CODE and scope is None
    ):  # `claude mcp add` keeps a project's servers in the user's file.
        return (
            _inside(configs.load(client.user_file()), "projects", str(project), client.table, SERVER) or entry
        )
    return entry


def _has_entry(client: Client, project: Path) -> bool:
    for scope in (project, None):
        with suppress(MoorageError):
            if _entry(client, scope, project) is not None:
                return True
    return False


def _inside(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _judge(client: Client, entry: Entry, path: Path, project: Path | None) -> list[Finding]:
    again = f"moorage install {client.name}{'' if project else ' --user'}"
    found = [
        Finding(client.name, status, f"{path}: {detail}", fix or again)
        for status, detail, fix in _faults(client, entry, project)
    ]
    return found or [Finding(client.name, "ok", f"Connected by {path}.")]


def _faults(client: Client, entry: Entry, project: Path | None) -> Iterator[tuple[Any, str, str]]:
    """(status, detail, fix). With no fix, installing again mends it."""
    command, flags = str(entry.get("command", "")), known.serve_flags(entry.get("args"))
    if "${" not in command and not shutil.which(command):
        yield "error", f"the command {command!r} cannot be run.", ""
    if flags is None:
        yield "warning", "its arguments lack `serve`, so it works only if the command adds that.", ""
        return
    try:
        toolsets.choose(flags.get("--toolsets", ""))
    except MoorageError as error:
        yield "error", error.message, error.recovery
    if entry.get("disabled") is True or entry.get("enabled") is False:
        yield "warning", "the entry is switched off.", f"Switch it on in {client.title}."
    yield from _root_faults(client, flags.get("--root"), project)
    env = known.environment(entry)
    if not (client.sends_conversation_id or flags.get("--session") or env.get("MOORAGE_SESSION")):
        yield "warning", "it has no --session, so a restart will not find its activities.", ""
    if home := str(env.get("MOORAGE_HOME", "")):
        if "${" not in home and Path(os.path.expanduser(home)).resolve() != state_directory(os.environ):
            fix = "Give both the same MOORAGE_HOME, or `moorage approve` will not see that server's requests."
            yield (
                "warning",
                f"its state is in {home}, and this shell's is in {state_directory(os.environ)}.",
                fix,
            )
    elif os.environ.get("MOORAGE_HOME") and not client.sends_conversation_id:
        yield "warning", "it does not pass on this shell's MOORAGE_HOME.", ""
    if client is CODEX and project and not _codex_trusts(project):
        fix = "Start `codex` here and trust the project."
        yield "warning", "Codex ignores this file until the project is trusted.", fix


def _root_faults(client: Client, root: str | None, project: Path | None) -> Iterator[tuple[Any, str, str]]:
    if root is None:
        if client.open_folder:
            yield "warning", "it has no --root, so the server may start in your home folder.", ""
    elif "${" in root or not (folder := Path(os.path.expanduser(root))).is_absolute():
        return
    elif not folder.is_dir():
        yield "error", f"its --root, {root}, is not a folder.", ""
    elif project and _primary(folder) != _primary(project):
        yield "error", f"its --root, {root}, is another project.", ""


def _primary(folder: Path) -> Path:
    return checkouts.primary_of(checkouts.locate(folder)).root


def _codex_trusts(project: Path) -> bool:
    with suppress(MoorageError):
        config = configs.load(CODEX.user_file())
        levels = (
            _inside(config, "projects", str(each)).get("trust_level") for each in (project, _primary(project))
        )
        return "trusted" in levels
    return False


def _plugin(project: Path) -> Finding:
    name = CLAUDE_CODE.name
    if not (shutil.which("moorage") or os.access(Path.home() / ".local/bin/moorage", os.X_OK)):
        detail = "The plugin is enabled, but `moorage` is neither on PATH nor in ~/.local/bin."
        return Finding(name, "error", detail, f"Link {known.program()[0]} into ~/.local/bin.")
    if _has_entry(CLAUDE_CODE, project):
        detail = "Both the plugin and a config entry start a server, so every tool is listed twice."
        return Finding(name, "warning", detail, f"moorage install {name} --uninstall (or with --user)")
    return Finding(name, "ok", "Connected by the plugin.")
