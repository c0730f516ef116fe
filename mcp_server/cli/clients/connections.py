"""The doctor's findings on whether each client's config would start a server, and run hooks, that work."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.state_directory import state_directory
from mcp_server.catalog import toolsets
from mcp_server.cli import hook_events
from mcp_server.cli.clients import codex_trust, configs, hook_entries, hook_files, known
from mcp_server.cli.clients.known import CLAUDE_CODE, CODEX, SERVER, Client, Entry, claude_directory
from mcp_server.vcs import checkouts

_HOOK_SWITCHES = {
    "claude-code": (("disableAllHooks",), True),
    "codex": (("features", "hooks"), False),
    "gemini": (("hooksConfig", "enabled"), False),
}
"""The keys of each client's setting for all its hooks, and the value that switches them off."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "warning", "error"]
    detail: str
    fix: str = ""


class _Fault(NamedTuple):
    """Something that is wrong with an entry. With no fix, installing again mends it."""

    status: Literal["warning", "error"]
    detail: str
    fix: str = ""


def failed(check: str, failure: Exception) -> Finding:
    error = explain(failure)
    return Finding(check, "error", error.message, error.recovery)


def check(client: Client, project: Path) -> Iterator[Finding]:
    scopes: list[Path | None] = [project, None]  # None stands for the user's own file.
    if project == Path.home().resolve():
        scopes = [None]
    findings: list[Finding] = []
    for scope in scopes:
        path = client.file(scope)
        try:
            entry = _entry(client, scope, project)
            if entry is not None:
                findings += _judge(client, entry, path, scope)
        except MoorageError as error:
            # Moorage may be in it or not, and some clients read comments that we cannot.
            findings.append(Finding(client.name, "warning", error.message, error.recovery))
    if client is CLAUDE_CODE and plugin_is_enabled(project):
        findings.append(_plugin(project))
    if not findings and (shutil.which(client.program) or client.user_file().exists()):
        detail = f"{client.title} is not connected to Moorage here."
        findings.append(Finding(client.name, "note", detail, f"moorage install {client.name}"))
    yield from findings
    if client.project_hooks_file:
        yield from check_hooks(client, project)


def check_hooks(client: Client, project: Path | None) -> list[Finding]:
    """The hooks that the client would run in this checkout; with none, those in the user's own file."""
    users_file = client.hooks_file(None)
    paths = hook_files.read_in(client, project) if project else [users_file]
    findings = []
    for path in paths:
        install_again = f"moorage install {client.name}"
        if path == users_file:
            install_again += " --user"
        try:
            handlers = hook_entries.handlers_in(path, hook_events.BY_CLIENT[client.name])
            faults = list(_hook_faults(client, path, handlers, project)) if handlers else []
        except MoorageError as error:
            findings.append(Finding(client.name, "warning", error.message, error.recovery))
            continue
        for fault in faults:
            findings.append(
                Finding(client.name, fault.status, f"{path}: {fault.detail}", fault.fix or install_again)
            )
        if handlers and not faults:
            findings.append(Finding(client.name, "ok", f"Its hooks are in {path}."))
    if findings or not project or (client is CLAUDE_CODE and plugin_is_enabled(project)):
        return findings
    if not _has_entry(client, project):
        return []
    detail = f"{client.title} has no hooks here, so nothing is saved before its commands, and `status` cannot show it."
    return [Finding(client.name, "note", detail, f"moorage install {client.name}")]


def _hook_faults(
    client: Client, path: Path, handlers: list[hook_entries.Handler], project: Path | None
) -> Iterator[_Fault]:
    command = handlers[0].command
    if not shutil.which(command.program[0]):
        yield _Fault("error", f"the hooks' command {command.program[0]!r} cannot be run.")
    wanted = hook_entries.entries_for(hook_events.BY_CLIENT[client.name], command)
    missing = [event for event in wanted if event not in {handler.event for handler in handlers}]
    if missing:
        yield _Fault("warning", f"it has no hook of Moorage's for {', '.join(missing)}.")
    shells_home = state_directory(os.environ)
    if command.home and Path(command.home).resolve() != shells_home:
        yield _Fault(
            "warning", f"the hooks' state is in {command.home}, and this shell's is in {shells_home}."
        )
    switch = _switch_against_hooks(client, project)
    if switch:
        yield _Fault("warning", f"no hook runs, because of {switch}.", "Remove that setting.")
    if client is CODEX:
        skipped = codex_trust.skipped(path, handlers)
        if skipped:
            detail = (
                f"Codex skips {len(skipped)} of the {len(handlers)} hooks until you trust and enable them."
            )
            yield _Fault("warning", detail, "Do that in Codex's `/hooks`.")


def _switch_against_hooks(client: Client, project: Path | None) -> str | None:
    """The setting that switches all of the client's hooks off. The nearest file that has it decides."""
    if client.name not in _HOOK_SWITCHES:
        return None
    keys, when_off = _HOOK_SWITCHES[client.name]
    paths = [client.file(project), client.file(None)]
    if client is CLAUDE_CODE:
        paths = _claude_settings(project)
    for path in paths:
        with suppress(MoorageError):
            table = configs.table_at(configs.load(path), *keys[:-1]) or {}
            if keys[-1] in table:
                return f"`{'.'.join(keys)}` in {path}" if table[keys[-1]] is when_off else None
    return None


def is_connected(client: Client, project: Path) -> bool:
    return (client is CLAUDE_CODE and plugin_is_enabled(project)) or _has_entry(client, project)


def plugin_is_enabled(project: Path | None) -> bool:
    """The nearest of Claude Code's settings files that names the plugin decides."""
    for path in _claude_settings(project):
        with suppress(MoorageError):
            plugins = configs.table_at(configs.load(path), "enabledPlugins") or {}
            states = [state for name, state in plugins.items() if name.startswith(f"{SERVER}@")]
            if states:
                return any(states)
    return False


def _claude_settings(project: Path | None) -> list[Path]:
    """The nearest first."""
    paths = []
    if project:
        paths += [project / ".claude/settings.local.json", project / ".claude/settings.json"]
    return [*paths, claude_directory() / "settings.json"]


def _entry(client: Client, scope: Path | None, project: Path) -> Entry | None:
    entry = configs.entry_in(client.file(scope), client.table)
    if client is CLAUDE_CODE and scope is None:
        # `claude mcp add` keeps a project's servers in the user's file.
        users_config = configs.load(client.user_file())
        return configs.table_at(users_config, "projects", str(project), client.table, SERVER) or entry
    return entry


def _has_entry(client: Client, project: Path) -> bool:
    for scope in (project, None):
        with suppress(MoorageError):
            if _entry(client, scope, project) is not None:
                return True
    return False


def _judge(client: Client, entry: Entry, path: Path, project: Path | None) -> list[Finding]:
    install_again = f"moorage install {client.name}"
    if not project:
        install_again += " --user"
    findings = [
        Finding(client.name, fault.status, f"{path}: {fault.detail}", fault.fix or install_again)
        for fault in _faults(client, entry, project)
    ]
    return findings or [Finding(client.name, "ok", f"Connected by {path}.")]


def _faults(client: Client, entry: Entry, project: Path | None) -> Iterator[_Fault]:
    command = str(entry.get("command", ""))
    flags = known.serve_flags(entry.get("args"))
    if "${" not in command and not shutil.which(command):
        yield _Fault("error", f"the command {command!r} cannot be run.")
    if flags is None:
        yield _Fault("warning", "its arguments lack `serve`, so it works only if the command adds that.")
        return
    try:
        toolsets.choose(flags.get("--toolsets", ""))
    except MoorageError as error:
        yield _Fault("error", error.message, error.recovery)
    if entry.get("disabled") is True or entry.get("enabled") is False:
        yield _Fault("warning", "the entry is switched off.", f"Switch it on in {client.title}.")
    yield from _root_faults(client, flags.get("--root"), project)
    env = known.environment(entry)
    if not (client.sends_conversation_id or flags.get("--session") or env.get("MOORAGE_SESSION")):
        yield _Fault("warning", "it has no --session, so a restart will not find its activities.")
    yield from _home_faults(client, str(env.get("MOORAGE_HOME", "")))
    if client is CODEX and project and not _codex_trusts(project):
        fix = "Start `codex` here and trust the project."
        yield _Fault("warning", "Codex ignores this file until the project is trusted.", fix)


def _home_faults(client: Client, home: str) -> Iterator[_Fault]:
    if not home:
        if os.environ.get("MOORAGE_HOME") and not client.sends_conversation_id:
            yield _Fault("warning", "it does not pass on this shell's MOORAGE_HOME.")
        return
    if "${" in home:  # Only the client knows what its variable holds.
        return
    shells_home = state_directory(os.environ)
    if Path(os.path.expanduser(home)).resolve() != shells_home:
        fix = "Give both the same MOORAGE_HOME, or `moorage approve` will not see that server's requests."
        yield _Fault("warning", f"its state is in {home}, and this shell's is in {shells_home}.", fix)


def _root_faults(client: Client, root: str | None, project: Path | None) -> Iterator[_Fault]:
    if root is None:
        if client.open_folder:
            yield _Fault("warning", "it has no --root, so the server may start in your home folder.")
        return
    if "${" in root:
        return
    folder = Path(os.path.expanduser(root))
    if not folder.is_absolute():  # Where it leads depends on where the client starts the server.
        return
    if not folder.is_dir():
        yield _Fault("error", f"its --root, {root}, is not a folder.")
    elif project and _primary(folder) != _primary(project):
        yield _Fault("error", f"its --root, {root}, is another project.")


def _primary(folder: Path) -> Path:
    return checkouts.primary_of(checkouts.locate(folder)).root


def _codex_trusts(project: Path) -> bool:
    with suppress(MoorageError):
        config = configs.load(CODEX.user_file())
        for folder in (project, _primary(project)):
            folder_settings = configs.table_at(config, "projects", str(folder)) or {}
            if folder_settings.get("trust_level") == "trusted":
                return True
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
