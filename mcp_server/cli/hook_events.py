"""The table of each client's hooks: its events, its names for their fields, and how it takes an answer.

`moorage install` writes a client's hooks from this table, and `moorage hook CLIENT` reads its payloads by it.
A **payload** is the JSON object that a client gives a hook. **Context** is text that a hook adds to what the model
reads. Every hook imports this module, so it imports nothing, not even `dataclasses`.
"""

ENDED = "ended"
"""In place of a state: the conversation is over, and is no longer listed."""

BRIEFING = "briefing"
CHECKPOINT = "checkpoint"
COMMENTS = "comments"


class Event:
    """One event of a client's.

    state     what the agent is doing once it has come: working, waiting, idle, failed, unknown or ENDED
    detail    what is shown beside that state
    unless    {(field, value): state}, for the payloads that mean another state, or with None, no change
    job       what the hook does besides noting the state: BRIEFING, CHECKPOINT or COMMENTS
    matcher   the tools or notifications for which the client is to run the hook. None means all.
    seconds   when the client is to give up on the hook
    if_gone   the payload's field that names a file. The event means its state only if that file no longer exists.
    """

    def __init__(
        self,
        name: str,
        state: str | None,
        *,
        unless: dict[tuple[str, object], str | None] | None = None,
        detail: str | None = None,
        job: str | None = None,
        matcher: str | None = None,
        seconds: int = 30,
        if_gone: str | None = None,
    ) -> None:
        self.name = name
        self.state = state
        self.unless = unless or {}
        self.detail = detail
        self.job = job
        self.matcher = matcher
        self.seconds = seconds
        self.if_gone = if_gone

    def state_after(self, payload: dict[str, object]) -> str | None:
        for (field, value), state in self.unless.items():
            if payload.get(field) == value:
                return state
        return self.state


class ClientHooks:
    """One client's hooks. `name` is as in `clients/known.py`, and its hooks run `moorage hook NAME`.

    timeout_units_per_second   1 if its settings give a timeout in seconds, and 1000 if in milliseconds
    is_grouped                 its settings hold `{matcher, hooks: [{type, command, timeout}]}` for an event,
                               and not `{matcher, command, timeout}`
    session_field              the payload's name for the conversation's id
    context_field              the answer's field for context. None means `hookSpecificOutput.additionalContext`.
    """

    def __init__(
        self,
        name: str,
        events: list[Event],
        *,
        timeout_units_per_second: int = 1,
        is_grouped: bool = True,
        session_field: str = "session_id",
        context_field: str | None = None,
    ) -> None:
        self.name = name
        self.events = {event.name: event for event in events}
        self.timeout_units_per_second = timeout_units_per_second
        self.is_grouped = is_grouped
        self.session_field = session_field
        self.context_field = context_field

    def timeout(self, event: Event) -> int:
        """In the client's own unit."""
        return event.seconds * self.timeout_units_per_second

    def entry(self, event: Event, command: str) -> dict[str, object]:
        """What goes into the list at `hooks.EVENT` in the client's settings."""
        entry: dict[str, object] = {}
        if event.matcher:
            entry["matcher"] = event.matcher
        if self.is_grouped:
            entry["hooks"] = [{"type": "command", "command": command, "timeout": self.timeout(event)}]
        else:
            entry.update(command=command, timeout=self.timeout(event))
        return entry

    def answer_with_context(self, event_name: str, text: str) -> dict[str, object]:
        if self.context_field:
            return {self.context_field: text}
        return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": text}}


# A conversation is also compacted in the middle of a turn.
_SESSION_START = Event("SessionStart", "idle", unless={("source", "compact"): None}, job=BRIEFING, seconds=60)

CLAUDE_CODE = ClientHooks(
    "claude-code",
    [
        _SESSION_START,
        Event("UserPromptSubmit", "working", job=COMMENTS),
        Event(
            "PreToolUse",
            "working",
            job=CHECKPOINT,
            matcher="Bash|PowerShell|Monitor|Edit|MultiEdit|Write|NotebookEdit",
        ),
        Event("PermissionRequest", "waiting", seconds=60),
        Event("PostToolUse", "working", seconds=120),
        Event("PostToolUseFailure", "working", unless={("is_interrupt", True): "idle"}),
        Event(
            "Notification",
            "waiting",
            unless={("notification_type", "idle_prompt"): "idle"},
            matcher="elicitation_dialog|idle_prompt",
        ),
        Event("Stop", "idle"),
        Event("StopFailure", "failed"),
        # Claude Code drops the hooks of a deleted file. Unless `hook_repair.py` puts them back, no `Stop` will come.
        Event(
            "ConfigChange",
            "unknown",
            detail="its settings.local.json was deleted, hooks included: run moorage doctor",
            matcher="local_settings",
            if_gone="file_path",
        ),
        Event("SessionEnd", ENDED, seconds=3),
    ],
)
CODEX = ClientHooks(
    "codex",
    [
        _SESSION_START,
        Event("UserPromptSubmit", "working", job=COMMENTS),
        Event("PreToolUse", "working", job=CHECKPOINT, matcher="Bash|apply_patch"),
        Event("PermissionRequest", "waiting"),
        Event("PostToolUse", "working"),
        Event("Stop", "idle"),
        Event("Interrupt", "idle", seconds=3),
        Event("SessionEnd", ENDED, seconds=3),
    ],
)
CURSOR = ClientHooks(
    "cursor",
    [
        # Cursor does not wait for this hook, so it may end after the first prompt's.
        Event("sessionStart", None, job=BRIEFING, seconds=60),
        Event("beforeSubmitPrompt", "working"),
        Event("preToolUse", "working", job=CHECKPOINT, matcher="Shell|Write|Delete"),
        # The answer to `beforeSubmitPrompt` has no field for context.
        Event("postToolUse", "working", job=COMMENTS),
        Event("stop", "idle", unless={("status", "error"): "failed"}),
        Event("sessionEnd", ENDED),
    ],
    is_grouped=False,
    session_field="conversation_id",
    context_field="additional_context",
)
GEMINI = ClientHooks(
    "gemini",
    [
        _SESSION_START,
        Event("BeforeAgent", "working", job=COMMENTS),
        Event("BeforeTool", "working", job=CHECKPOINT, matcher="^(run_shell_command|write_file|replace)$"),
        Event("Notification", "waiting"),
        Event("AfterTool", "working"),
        Event("AfterAgent", "idle"),
        Event("SessionEnd", ENDED),
    ],
    timeout_units_per_second=1000,
)

BY_CLIENT = {client.name: client for client in (CLAUDE_CODE, CODEX, CURSOR, GEMINI)}
