"""How a person takes a refusal's next steps: each operation's command, and each argument's flag."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_server.base.next_steps import NextStep

COMMANDS = {
    "activity.list": "ps --all",
    "activity.settle": "settle ID",
    "activity.stop": "stop ID",
    "agent.move": "agent move ID NAME",
    "agent.start": "agent start",
    "agent.transcript": "agent show",
    "devloop.status": "loop status",
    "idea.list": "idea list",
    "knowledge.list": "knowledge list",
    "operation.settle": "settle ID",
    "project.bind": "project bind",
    "project.list": "project list",
    "session.status": "status",
    "task.list": "task list",
    "workflow.status": "workflow show",
    "workspace.checkpoints": "checkpoints",
    "workspace.cleanup": "cleanup NAME",
    "workspace.forget": "forget ID",
    "workspace.inspectCleanup": "cleanup NAME --dry-run",
    "workspace.list": "worktrees",
    "workspace.restore": "restore NAME",
    "workspace.sync": "sync",
}
_WITHOUT_A_COMMAND = {"workspace.switch": "`cd`"}
"""A person's place is their shell's folder."""

_FLAGS = {"baseRef": "--base", "useModel": "--no-model", "projectId": "--project"}
"""Any other argument's flag is its name, with hyphens and without a final `Command`."""


def for_a_person(sentence: str, steps: Iterable[Mapping[str, Any]] | None) -> str:
    """The sentence, with each of the steps that it names, in order, worded as a command."""
    worded = ""
    rest = sentence
    for fields in steps or ():
        step = NextStep(**fields)
        before, named, rest = rest.partition(step.as_tool_call())
        worded += before
        if named:
            worded += as_command(step)
    return worded + rest


def recovery_of(error: Mapping[str, Any]) -> str:
    """`error` is as it is on the wire."""
    return for_a_person(error["recovery"], error.get("next"))


def as_command(step: NextStep) -> str:
    flags = [_flag(name, value) for name, value in step.arguments.items()]
    if not step.operation:
        return " ".join(flags)
    if step.operation in _WITHOUT_A_COMMAND:
        return _WITHOUT_A_COMMAND[step.operation]
    return "`" + " ".join(["moorage", COMMANDS[step.operation], *flags]) + "`"


def _flag(argument: str, value: object) -> str:
    if argument in _FLAGS:
        return _FLAGS[argument]
    if value is False:
        argument = f"no-{argument}"
    return "--" + re.sub("[A-Z]", r"-\g<0>", argument.removesuffix("Command")).lower()
