"""The three ready-made workflows that move a task: start, review and accept."""

from dataclasses import dataclass
from typing import Any, Literal

from mcp_server.planning.tasks.models import Status
from mcp_server.planning.workflows.graph import Node, invalid

TemplateName = Literal["start", "review", "accept"]


@dataclass(frozen=True)
class Template:
    """The status that a task must have, those that it goes to, its script's node id, and what a person is asked."""

    needs: Status
    on_success: Status
    on_failure: Status | None
    script: str
    question: str | None


TEMPLATES: dict[TemplateName, Template] = {
    "start": Template("todo", "in_progress", None, "prepare", None),
    "review": Template("in_review", "testing", "in_progress", "check", "Does this work pass review?"),
    "accept": Template("testing", "done", "in_review", "test", "The tests pass. Is this task done?"),
}

REVIEW = (
    "Review the changes against the task. Pass them only if they do what it asks and have no evident fault."
)


def nodes(name: TemplateName, config: dict[str, Any], base: str | None) -> list[Node]:
    """`base` is the ref that changes are shown against; None in a folder without git."""
    template = TEMPLATES[name]
    if config.get("allowFailure"):
        raise invalid(
            "with allowFailure, a template would move the task on after a failure. Give nodes of your own"
        )
    graph: list[Node] = []
    if "command" in config:
        graph.append(Node(id=template.script, type="script"))
    elif name == "accept":
        raise invalid("the accept template needs config.command, the command that runs the tests")
    if template.question is None:
        return graph
    if config.get("gate"):
        if base is None:
            raise invalid("the template's AI gate reviews a git diff, and this folder has no git")
        graph.append(Node(id="changes", type="script", config={"command": "git status --short"}))
        gate_config = _given_or_default(config, prompt=REVIEW, changesSince=base)
        graph.append(Node(id="gate", type="ai", needs=[node.id for node in graph], config=gate_config))
    # Named outright, rejectOn is checked against any options: else a "no" would move the task on.
    approval_config = _given_or_default(config, question=template.question, rejectOn=["reject"])
    graph.append(
        Node(id="approval", type="approval", needs=[node.id for node in graph], config=approval_config)
    )
    return graph


def _given_or_default(given: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """A node's config beats the global one, so a template's own wording must yield to what was given."""
    return {key: given.get(key, default) for key, default in defaults.items()}
