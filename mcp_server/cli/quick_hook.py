"""`moorage hook CLIENT`, which `moorage install` sets up, and `moorage hook`, which is the Claude Code plugin's.

Most events only note what the agent is doing, and come at each of its steps. So this module imports next to nothing,
and each job of `hook_events.py` is imported when it is due. No hook exits with 2, which would block the client.

A client may run our hook several times for one event: from the plugin, a project's settings and the user's. Each job
sees to it that it is done once.
"""

import json
import os
import re
import sys
import time

from mcp_server.base import state_path
from mcp_server.cli import hook_events
from mcp_server.cli.hook_events import ClientHooks, Event
from mcp_server.workspaces import client_states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Payload = dict[str, Any]

_WORKTREE_TOOLS = ("EnterWorktree", "ExitWorktree")
_CLEANING = r"\b(dist)?clean\b"
"""A word in a command that may run `git clean`, as `make clean` may."""


class Hook:
    """One run of a hook. `folder` is where the client works, and `home` is the state directory."""

    def __init__(self, client: ClientHooks, event: Event, payload: "Payload", *, is_plugin: bool) -> None:
        self.began = time.monotonic()
        self.client = client
        self.event = event
        self.payload = payload
        self.is_plugin = is_plugin
        self.home = state_path.find(os.environ)
        self.session_id = _text(payload, client.session_field)
        self.folder = _folder(payload)
        self.has_answered = False

    def tell(self, context: str) -> None:
        """Once this returns, the client has the text for its model."""
        print(json.dumps(self.client.answer_with_context(self.event.name, context)), flush=True)
        self.has_answered = True


def run(arguments: list[str]) -> None:
    is_plugin = not arguments
    client = hook_events.CLAUDE_CODE if is_plugin else hook_events.BY_CLIENT.get(arguments[0])
    if client is None:
        sys.exit(f"`moorage hook` is started by a client, as one of: {', '.join(hook_events.BY_CLIENT)}.")
    raw = sys.stdin.buffer.read()
    os.chdir("/")  # The folder that we started in may be the worktree that is to be removed.
    try:
        payload = dict(json.loads(raw))
    except (ValueError, TypeError):
        payload = {}
    name = _text(payload, "hook_event_name")
    if "cursor_version" in payload:  # Cursor also runs the hooks in Claude Code's settings.
        client = hook_events.CURSOR
        name = name[:1].lower() + name[1:]
    elif is_plugin and _is_for_the_plugin_alone(name, payload):
        has_answered = _answer_for_the_plugin(raw)
        if has_answered and name == "PermissionRequest":  # Nobody is asked, so nothing waits.
            return
    if not name:
        sys.exit("The hook's input is not as expected: it is no JSON object with a hook_event_name.")
    if name in client.events:
        _run_event(Hook(client, client.events[name], payload, is_plugin=is_plugin))


def _is_for_the_plugin_alone(name: str, payload: "Payload") -> bool:
    if name in ("PermissionRequest", "PostToolUse"):
        return payload.get("tool_name") in _WORKTREE_TOOLS
    return name not in hook_events.CLAUDE_CODE.events


def _answer_for_the_plugin(raw: bytes) -> bool:
    """Say whether there was anything to print."""
    from mcp_server.cli.clients import hooks

    with hooks.failing_in_words():
        output = hooks.handle(raw)
    if output:
        print(output)
    return bool(output)


def _run_event(hook: Hook) -> None:
    if not hook.session_id or not os.path.isabs(hook.folder):
        sys.exit(f"The hook's input is not as expected: it lacks a {hook.client.session_field} or a folder.")
    # A hosted agent is listed and told things by its worker. Its program need not ask before it acts, though.
    is_hosted = client_states.HOSTED_AGENT_MARKER in os.environ
    if not hook.is_plugin:
        _outlast_cleaning(hook)
    if not is_hosted:
        try:  # noqa: SIM105 (`contextlib` is slow to import)
            _note_state(hook)
        except OSError:
            pass  # A full disk must not put noise in front of the agent.
    if hook.event.job == hook_events.CHECKPOINT or not is_hosted:
        _do_job(hook)
    if hook.client is hook_events.CURSOR:
        _abstain_for_cursor(hook)


def _outlast_cleaning(hook: Hook) -> None:
    """See `hook_repair.py`, which is imported only around a command that cleans."""
    state_file = client_states.file_of(hook.home, hook.client.name, hook.session_id)
    note = os.path.join(hook.home, "cleaning", os.path.basename(state_file))
    tool_input = hook.payload.get("tool_input")
    command = _text(tool_input, "command") if isinstance(tool_input, dict) else ""
    cleans = "clean" in command and "uninstall" not in command and bool(re.search(_CLEANING, command))
    begins = cleans and hook.event.job == hook_events.CHECKPOINT
    if not begins and not os.path.exists(note):
        return
    from pathlib import Path

    from mcp_server.cli import hook_repair

    if begins:
        hook_repair.note_files(Path(note), hook.client.name, hook.folder)
        return
    state = hook.event.state_after(hook.payload)
    has_turn_ended = state in ("idle", "failed", hook_events.ENDED)
    hook_repair.put_back(
        Path(note), hook.client.name, is_over=has_turn_ended or (cleans and state == "working")
    )


def _note_state(hook: Hook) -> None:
    state = hook.event.state_after(hook.payload)
    if state is None:
        return
    if hook.event.if_gone and os.path.exists(_text(hook.payload, hook.event.if_gone)):
        return
    if state == hook_events.ENDED:
        client_states.forget(hook.home, hook.client.name, hook.session_id)
        return
    tool = _tool_name(hook.payload)
    folder = hook.folder
    agent_id = _text(hook.payload, "agent_id")
    if agent_id:
        # A sub-agent may work elsewhere, and after its parent's turn. Only its questions and their answers count.
        parent = client_states.read(client_states.file_of(hook.home, hook.client.name, hook.session_id)) or {}
        is_answer = parent.get("state") == "waiting" and agent_id in parent.get("questions", {})
        if state != "waiting" and not is_answer:
            return
        folder = parent.get("cwd", folder)
    milliseconds = hook.payload.get("duration_ms")
    client_states.record(
        hook.home,
        client=hook.client.name,
        session_id=hook.session_id,
        cwd=folder,
        state=state,
        detail=tool if state == "waiting" else hook.event.detail,
        transcript_path=_text(hook.payload, "transcript_path") or None,
        agent_id=agent_id,
        tool=tool,
        tool_seconds=milliseconds / 1000 if isinstance(milliseconds, int | float) else 0,
    )
    if state == "waiting":
        _announce_waiting(hook)


def _announce_waiting(hook: Hook) -> None:
    """The time at which it began to wait names the thing, since several hooks may tell of one question."""
    from mcp_server.base import announcing

    file = client_states.file_of(hook.home, hook.client.name, hook.session_id)
    stored = client_states.read(file) or {}
    if stored.get("state") == "waiting":
        announcing.announce(hook.home, os.environ, "client", os.path.basename(file), str(stored.get("since")))


def _do_job(hook: Hook) -> None:
    if hook.event.job == hook_events.CHECKPOINT:
        from mcp_server.cli import hook_checkpoints

        hook_checkpoints.take_if_changed(hook.home, hook.session_id, hook.folder, hook.payload, hook.began)
    elif hook.event.job == hook_events.COMMENTS:
        from mcp_server.cli import hook_comments

        hook_comments.deliver(hook.home, hook.client.name, hook.folder, hook.tell)
    elif hook.event.job == hook_events.BRIEFING:
        from mcp_server.cli.clients import hooks

        start = hooks.Start(hook.client.name, hook.session_id, hook.folder, _text(hook.payload, "source"))
        with hooks.failing_in_words():
            hooks.brief_once(hook.home, start, hook.tell, is_plugin=hook.is_plugin)


def _abstain_for_cursor(hook: Hook) -> None:
    """Before a tool, Cursor takes exit code 0 for a decision, and blocks the tool if none was printed.

    Its one documented way to go on without a decision is an exit code other than 0 and 2.
    """
    if hook.event.job == hook_events.CHECKPOINT:
        sys.exit(1)
    if not hook.has_answered:
        print("{}")


def _text(payload: "Payload", field: str) -> str:
    value = payload.get(field)
    return value if isinstance(value, str) else ""


def _folder(payload: "Payload") -> str:
    """Cursor names the folders of its window, and gives a `cwd` only to some events."""
    roots = payload.get("workspace_roots")
    if roots and isinstance(roots, list):
        return str(roots[0])
    return _text(payload, "cwd")


def _tool_name(payload: "Payload") -> str | None:
    """Only if it looks like a name: a hook has no time to mask secrets."""
    name = _text(payload, "tool_name")
    if name.replace("-", "_").isidentifier():
        return name[:80]
    return None
