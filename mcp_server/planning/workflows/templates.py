"""The three workflows that carry a task over a step of its chain, or send it back."""

from dataclasses import dataclass
from typing import Any

from mcp_server.planning.tasks.statuses import Status
from mcp_server.planning.workflows.graph import Node, invalid
from mcp_server.planning.workflows.models import NodeType, TemplateName


@dataclass(frozen=True)
class Template:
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
    made: list[Node] = []
    if config.get("allowFailure"):
        raise invalid(
            "with allowFailure, a template would move the task on after a failure. Give nodes of your own"
        )

    def add(node_id: str, kind: NodeType, needs: list[str], **defaults: Any) -> None:
        # A node's config beats the global one, so a template's own wording must yield to what was given.
        made.append(
            Node(
                id=node_id, type=kind, needs=needs, config={k: config.get(k, v) for k, v in defaults.items()}
            )
        )

    if "command" in config:
        add(template.script, "script", [])
    elif name == "accept":
        raise invalid("the accept template needs config.command, the command that runs the tests")
    if template.question is None:
        return made
    if config.get("gate"):
        if base is None:
            raise invalid("the template's AI gate reviews a git diff, and this folder has no git")
        made.append(Node(id="changes", type="script", config={"command": "git status --short"}))
        add("gate", "ai", [node.id for node in made], prompt=REVIEW, changesSince=base)
    # Named outright, rejectOn is checked against any options: else a "no" would move the task on.
    add("approval", "approval", [node.id for node in made], question=template.question, rejectOn=["reject"])
    return made
