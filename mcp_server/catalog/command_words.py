"""A refusal in a person's words: each operation's command, each argument's flag, and each code's cause."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, steps_in

COMMANDS = {
    "activity.list": "ps --all",
    "activity.settle": "settle ID",
    "activity.stop": "stop ID",
    "activity.wait": "logs ID --follow",
    "agent.move": "agent move ID NAME",
    "agent.start": "agent start",
    "agent.transcript": "agent show ID",
    "devloop.status": "loop status",
    "idea.list": "idea list",
    "knowledge.list": "knowledge list",
    "operation.settle": "settle ID",
    "project.bind": "project bind PROJECT FOLDER",
    "project.list": "project list",
    "session.status": "status",
    "task.list": "task list",
    "workflow.status": "workflow list",
    "workspace.checkpoints": "checkpoints [--worktree NAME]",
    "workspace.cleanup": "cleanup NAME",
    "workspace.forget": "forget ID",
    "workspace.inspectCleanup": "cleanup NAME --dry-run",
    "workspace.list": "worktrees",
    "workspace.restore": "restore NAME",
    "workspace.sync": "sync [NAME]",
}
"""An ID or a NAME is filled in where it is known. A part in brackets is left out where it is not."""

_OPTIONAL_NAME = re.compile(r" \[((?:--\w+ )?NAME)\]")

_WITHOUT_A_COMMAND = {"workspace.switch": "`cd`"}
"""A person's place is their shell's folder."""

_WITHOUT_A_FLAG = {"project.bind": ("projectId", "path"), "workspace.cleanup": ("checkVersion", "intent")}
"""Arguments that the command takes by position, or supplies by itself."""

_FLAGS = {"baseRef": "--base", "useModel": "--no-model", "projectId": "--project"}
"""Any other argument's flag is its name, with hyphens and without a final `Command`."""


CAUSES = {
    "INVALID_ARGUMENT": "a wrong argument",
    "NOT_FOUND": "something that is missing",
    "INVALID_STATE": "its present state",
    "LIMIT_EXCEEDED": "a limit",
    "PERMISSION_DENIED": "a missing permission",
    "APPROVAL_REQUIRED": "a missing approval",
    "PENDING_APPROVAL": "an unanswered request",
    "STALE_BINDING": "a session that has moved",
    "FOREGROUND_BUSY": "a call under way",
    "CONTROLLER_RETENTION_REQUIRED": "an agent or a client that needs the folder",
    "TARGET_UNAVAILABLE": "a folder that cannot be reached",
    "WORKSPACE_IDENTITY_CHANGED": "a folder that was replaced",
    "UNRESOLVED_CHANGES": "work that exists only there",
    "ACTIVITIES_RUNNING": "running commands",
    "TRACKING_UNKNOWN": "commands that may still run",
    "OTHER_REFERENCES": "something else that uses it",
    "STALE_CHECK": "a change since the last look",
    "OPERATION_CONFLICT": "another call",
    "RECONCILE_REQUIRED": "an interrupted step",
    "GIT_FAILED": "a failure of git",
    "INVALID_DOCUMENT": "an invalid document",
    "NO_PROVIDER": "a missing model",
    "INTERNAL": "a fault in Moorage",
}
"""For a list that has no room for an error's or a blocker's own sentence."""

_PHRASES = {
    "activity.stop ends them": "`moorage stop ID` ends them",
    "activity.stop runs that": "`moorage stop ID` runs that",
    "activity.stop wakes it": "`moorage stop ID` wakes it",
    ", then activity.settle": ", then `moorage settle ID`",
    "its stopCommand": "its stop command",
    " If a second can safely run on the same files, repeat with allowDuplicate: true.": "",
    "cancel some with agent.resolveQueued": "cancel some with `moorage agent resolve`",
    "agent.resolveQueued can rebind it": "`moorage agent resolve` can rebind it",
    "See agent.transcript and agent.resolveQueued": "See `moorage agent show` and `moorage agent resolve`",
    "a new one with agent.send": "a new one with `moorage agent send`",
    "and use knowledge.createCandidate": "and use `moorage knowledge add`",
    "its grant must include activity.start": "it must be allowed to run commands",
    "See task.list": "See `moorage task list`",
    "See task.get": "See `moorage task show`",
    "Use task.advance": "Use `moorage task advance`",
    "Bring it back: task.update with deleted: false": "Bring it back with `moorage task edit --undelete`",
    "Use project.trash first": "Use `moorage project trash` first",
    "project.trash with restore: true, or ": "",
    "See operation.list, and pass an `id` from there": "Give the id that the refusal named",
    "Pass the id that workflow.start gave": "See `moorage workflow list`",
    "First pass this to devloop.feedback": "First pass this to `moorage loop feedback`",
    "Pass loopId": "Name the loop",
    "bugId names no bug": "That id names no bug",
    "a tokenBudget above": "a token budget above",
    "testCommand has no": "The test command has no",
    "serveCommand did not": "The serve command did not",
    "what setupCommand wrote": "what the set-up wrote",
    "no taskId was given": "no task was named",
    "one of text, taskIds and ready": "one of a text, --task and --ready",
    "push, pr and checkOnly exclude": "pushing, a pull request and only checking exclude",
    "stack and checkOnly exclude": "a stack and only checking exclude",
    ", or pass cancelApprovals: true to withdraw it": " with `moorage approve` or `moorage deny`",
    ", or call workspace.returnToPrimary with cancelApprovals: true": " with `moorage approve` or `moorage deny`",
    "repeat the call with the operationId in `details` to finish it": "try again",
    "use a new operationId if": "try again if",
    "a new operationId runs it afresh": "then it can run afresh",
    "Use a new operationId to create a worktree again, or to bring": "Create a worktree again, or bring",
}
"""Moorage's own wording in texts that carry no steps, such as notes and stored reasons.

They are whole phrases, since a bare name may be a user's word."""

_OPERATION_AS_SUBJECT = re.compile(
    r"^[a-z]+\.[a-zA-Z]+(?= is for a person| was interrupted, and nothing shows)"
)
_BAD_ARGUMENT = re.compile(r"(?:(?<=^Bad arguments: )|(?<=; ))[a-z]\w*(?=[\w.]*: )")
_ACTIVITY_ID = re.compile(r"\bact-[0-9a-f]+\b")


def for_a_person(
    sentence: str, steps: Iterable[Mapping[str, Any]] | None = None, details: Mapping[str, Any] | None = None
) -> str:
    """The sentence, with each of the steps that it names, in order, worded as a command.

    `details` are an error's, and give the ids that the commands need.
    """
    ids = dict(details or {})
    activities_named = set(_ACTIVITY_ID.findall(sentence))
    if len(activities_named) == 1:
        ids.setdefault("activityId", activities_named.pop())
    for phrase, plain in _PHRASES.items():
        sentence = sentence.replace(phrase, _with_id(plain, ids.get("activityId")))
    worded = ""
    rest = sentence
    for fields in steps or ():
        step = NextStep(**fields)
        before, named, rest = rest.partition(step.as_tool_call())
        worded += before
        if named:
            worded += _with_id(as_command(step), _id_for(step, ids))
    return worded + rest


def _id_for(step: NextStep, ids: Mapping[str, Any]) -> str | None:
    subject = step.operation.partition(".")[0]
    name = {"workspace": "workspaceId", "activity": "activityId", "operation": "id"}.get(subject, "")
    return step.arguments.get(name) or ids.get(name)


def _with_id(command: str, known_id: str | None) -> str:
    if not known_id:
        return _OPTIONAL_NAME.sub("", command)
    command = _OPTIONAL_NAME.sub(r" \1", command)
    return re.sub(r"\b(ID|NAME)\b", lambda _: known_id, command, count=1)


def recovery_of(error: Mapping[str, Any], workspace_id: str | None = None) -> str:
    """`error` is as it is on the wire. `workspace_id` is that of the refused call, for an error that names none."""
    details = {"workspaceId": workspace_id, **error.get("details", {})}
    return for_a_person(error["recovery"], error.get("next"), details)


def refusal(error: MoorageError) -> str:
    """Its cause, what it changed, and what to do, each on a line."""
    steps = [step.to_wire() for step in steps_in(error.message)]
    cause = without_api_names(for_a_person(error.message, steps, error.details))
    lines = [cause, *error.side_effects, recovery_of(error.to_wire()["error"])]
    return "\n".join(line for line in lines if line)


def without_api_names(cause: str) -> str:
    """The cause of a refusal, without the refused operation's name, and with bad arguments named in words."""
    cause = _OPERATION_AS_SUBJECT.sub("This", cause)
    if cause.startswith("Bad arguments: "):
        cause = _BAD_ARGUMENT.sub(lambda name: spaced(name[0]), cause)
    return cause


def spaced(name: str) -> str:
    """An argument's name as words: `tokenBudget` is "token budget"."""
    return re.sub("(?<=[a-z])[A-Z]", lambda capital: f" {capital[0].lower()}", name)


def as_command(step: NextStep) -> str:
    without_a_flag = _WITHOUT_A_FLAG.get(step.operation, ())
    flags = [
        _flag(name, value) + _flags_value(value)
        for name, value in step.arguments.items()
        if not (_is_subject(step, name) or name in without_a_flag)
    ]
    if not step.operation:
        return " ".join(flags)
    if step.operation in _WITHOUT_A_COMMAND:
        return _WITHOUT_A_COMMAND[step.operation]
    return "`" + " ".join(["moorage", COMMANDS[step.operation], *flags]) + "`"


def _is_subject(step: NextStep, argument: str) -> bool:
    """A command takes what it is about as a NAME or an ID, and not as a flag."""
    return bool(step.operation) and argument.endswith("Id") and argument not in _FLAGS


def _flags_value(value: object) -> str:
    if isinstance(value, str | int) and not isinstance(value, bool):
        return " " + shlex.quote(str(value))
    return ""


def _flag(argument: str, value: object) -> str:
    if argument in _FLAGS:
        return _FLAGS[argument]
    if value is False:
        argument = f"no-{argument}"
    return "--" + re.sub("[A-Z]", r"-\g<0>", argument.removesuffix("Command")).lower()
