"""A refusal in the console's words: each next step as the place on the page where it is taken."""

from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, steps_in
from mcp_server.catalog import command_words

PLACES = {
    "activity.list": "Activities",
    "activity.stop": "“Stop” in the activity bar",
    "activity.wait": "the activity's log",
    "agent.transcript": "the agent's conversation",
    "devloop.status": "the project's Loops tab",
    "idea.list": "Ideas",
    "knowledge.list": "Knowledge",
    "project.list": "the sidebar's projects",
    "session.status": "Overview",
    "task.list": "the project's Tasks tab",
    "workflow.status": "the project's Workflows tab",
    "workspace.checkpoints": "the worktree's Checkpoints",
    "workspace.cleanup": "“Clean up” on the worktree's page",
    "workspace.inspectCleanup": "“Clean up” on the worktree's page",
    "workspace.list": "the project's Worktrees tab",
    "workspace.sync": "“Sync” on the worktree's page",
}
"""A step that has no place here is worded as a command."""


def refusal(error: MoorageError) -> dict[str, Any]:
    """The error as it is on the wire, with its cause and its recovery reworded."""
    body = error.to_wire()
    body["error"]["message"] = command_words.without_api_names(_worded(error.message, error))
    body["error"]["recovery"] = _worded(error.recovery, error)
    return body


def _worded(sentence: str, error: MoorageError) -> str:
    as_commands = []
    for step in steps_in(sentence):
        if _has_a_place(step):
            sentence = sentence.replace(step.as_tool_call(), PLACES[step.operation], 1)
        else:
            as_commands.append(step.to_wire())
    return command_words.for_a_person(sentence, as_commands, error.details)


def _has_a_place(step: NextStep) -> bool:
    """A place stands for the plain operation, so a step that needs an option has none."""
    return step.operation in PLACES and all(name.endswith("Id") for name in step.arguments)
