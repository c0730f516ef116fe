"""A workflow's definition, checked whole before anything runs."""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Arguments, at_most, dumps, excerpt
from mcp_server.planning.fields import Labels, Text
from mcp_server.planning.tasks.models import Status

NodeState = Literal["pending", "running", "succeeded", "failed", "skipped", "cancelled", "unknown"]
"""`unknown`: a script that may have run, in whole or in part, with nothing to show how it ended."""
NodeType = Literal["script", "ai", "approval", "advance"]
MAX_NODES = 40
MAX_DEFINITION_BYTES = 256 * 1024

NodeId = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


def _in_lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().lower()
    return value


class Node(Arguments):
    id: NodeId
    type: Annotated[NodeType, BeforeValidator(_in_lower_case)]
    needs: Annotated[list[NodeId], Field(max_length=MAX_NODES)] = Field(default_factory=list)
    when: Annotated[str, Field(max_length=200)] = "success"
    config: dict[str, Any] = Field(default_factory=dict)


class Definition(Arguments):
    nodes: list[Node]
    config: dict[str, Any]


class Config(Arguments):
    allow_failure: bool = False
    propose_pitfall: bool = False


class ScriptConfig(Config):
    command: Annotated[str, Field(pattern=r"\S"), at_most(65_536)]
    cwd: str | None = None
    env: dict[Annotated[str, Field(pattern=r"^[^=]+$")], str] = Field(default_factory=dict)
    timeout_seconds: Seconds = 3600


class AiConfig(Config):
    prompt: Annotated[str, at_most(16_384)] = ""
    prompt_template: str | None = None
    """The id of a published `prompt_template` entry of the knowledge base. `prompt` follows its text."""
    gate: bool = False
    changes_since: Annotated[str, Field(min_length=1), at_most(1000)] | None = None
    """A git ref. The node is also shown all that the workspace has changed since it forked from there."""
    model: str | None = None
    timeout_seconds: Seconds = 120

    @model_validator(mode="after")
    def _says_what_to_do(self) -> Self:
        if not (self.prompt or self.prompt_template):
            raise ValueError("give a prompt or a promptTemplate")
        return self


class ApprovalConfig(Config):
    question: Annotated[Text, Field(min_length=1)]
    options: Labels = Field(default_factory=list)
    reject_on: Labels = Field(default_factory=lambda: ["reject"])
    timeout_seconds: Seconds = 3600

    def rejects(self, choice: str | None) -> bool:
        return bool(self.options) and str(choice).lower() in map(str.lower, self.reject_on)

    @model_validator(mode="after")
    def _can_reject(self) -> Self:
        was_named = "reject_on" in self.model_fields_set and bool(self.reject_on)
        if was_named and self.options and not any(map(self.rejects, self.options)):
            raise ValueError(f"rejectOn must name the options that mean no, among: {', '.join(self.options)}")
        return self


class AdvanceConfig(Config):
    to: Status
    expected_status: Status | None = None
    task_id: str | None = None


CONFIGS: dict[NodeType, type[Config]] = {
    "script": ScriptConfig,
    "ai": AiConfig,
    "approval": ApprovalConfig,
    "advance": AdvanceConfig,
}
_KEYS = {kind: {field.alias for field in model.model_fields.values()} for kind, model in CONFIGS.items()}

WHENS = ("success", "failure", "always")
_COMPARISON = re.compile(
    r"""([\w-]+)\.(state|choice|exitCode)\s*(==|!=)\s*(?:"([^"]*)"|'([^']*)'|([\w.-]+))"""
)


@dataclass(frozen=True)
class Comparison:
    node: str
    field: str
    equal: bool
    value: str


@dataclass(frozen=True)
class Step:
    """A node, with its config merged and its condition parsed."""

    id: str
    type: NodeType
    needs: tuple[str, ...]
    when: str | Comparison
    config: Config


def merged(general: dict[str, Any], particular: dict[str, Any]) -> dict[str, Any]:
    """The particular wins. Objects merge key by key; anything else is replaced whole."""
    both = {
        key: merged(general[key], value)
        for key, value in particular.items()
        if isinstance(value, dict) and isinstance(general.get(key), dict)
    }
    return general | particular | both


def compile_steps(definition: Definition) -> dict[str, Step]:
    """The steps by id, each after those that it needs."""
    if len(definition.model_dump_json().encode()) > MAX_DEFINITION_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED", "The workflow is over the limit of 256 KiB.", "Move scripts to files."
        )
    _check_general_config(definition)
    steps: dict[str, Step] = {}
    for node in _in_order(definition.nodes):
        config = _config(node, definition.config)
        steps[node.id] = Step(node.id, node.type, tuple(node.needs), _condition(node, steps), config)
    return steps


def _check_general_config(definition: Definition) -> None:
    unknown_keys = sorted(set(definition.config).difference(*_KEYS.values()))
    if unknown_keys:
        raise invalid(f"no type of node takes the config {excerpt(', '.join(unknown_keys))}")
    if definition.config.get("gate") and not any(node.type == "ai" for node in definition.nodes):
        raise invalid("it asks for a gate, and has no AI node to be one")


def _in_order(nodes: list[Node]) -> list[Node]:
    nodes_by_id: dict[str, Node] = {}
    for node in nodes:
        if nodes_by_id.setdefault(node.id, node) is not node:
            raise invalid(f"two nodes have the id {node.id}")
    for node in nodes:
        for need in node.needs:
            if need not in nodes_by_id:
                raise invalid(f"node {node.id} needs {need}, and there is no such node")
    try:
        order = list(TopologicalSorter({node.id: node.needs for node in nodes}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise invalid(f"its nodes form a cycle: {' -> '.join(cycle)}", cycle=cycle) from None
    return [nodes_by_id[node_id] for node_id in order]


def invalid(why: str, **details: Any) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"The workflow cannot run: {why}.",
        "Correct it. Nothing was started.",
        details=details,
    )


def _config(node: Node, general: dict[str, Any]) -> Config:
    inherited = {key: value for key, value in general.items() if key in _KEYS[node.type]}
    try:
        return CONFIGS[node.type].model_validate_json(dumps(merged(inherited, node.config)), by_name=False)
    except ValidationError as problem:
        raise invalid(f"node {node.id}, {describe(problem, 'config')}") from None


def _condition(node: Node, earlier: dict[str, Step]) -> str | Comparison:
    """A condition that is not understood, or could never be what it says, is an error and never a default."""
    text = node.when.strip()
    word = text.lower()
    if word in WHENS:
        if word == "failure" and not node.needs:
            raise invalid(f"node {node.id} runs on failure, but needs no node that could fail")
        return word
    match = _COMPARISON.fullmatch(text)
    if match is None:
        raise invalid(
            f"node {node.id} has the unknown condition {text!r}. Use success, failure, always, or compare "
            "NODE.state, NODE.choice or NODE.exitCode with == or !="
        )
    # The value is in double quotes, in single quotes or bare, and each has its own group.
    node_id, field, operator, *spellings = match.groups()
    value = next(spelling for spelling in spellings if spelling is not None)
    comparison = Comparison(node_id, field, operator == "==", value)
    if comparison.node not in node.needs:
        raise invalid(f"the condition of node {node.id} reads {comparison.node}, which is not in its needs")
    if problem := _impossible(comparison, earlier[comparison.node].config):
        raise invalid(f"in the condition of node {node.id}, {problem}")
    return comparison


def _impossible(comparison: Comparison, config: Config) -> str | None:
    if comparison.field == "exitCode":
        if not isinstance(config, ScriptConfig):
            return "only a script has an exitCode"
        if not re.fullmatch(r"0|[1-9][0-9]{0,2}", comparison.value):
            return "an exitCode is a whole number"
        return None
    values = list(get_args(NodeState))
    if comparison.field == "choice":
        if not (isinstance(config, ApprovalConfig) and config.options):
            return "only an approval with options has a choice"
        values = config.options
    if comparison.value not in values:
        return f"{comparison.value!r} is not one of: {', '.join(values)}"
    return None
