"""A script's secrets stay off the disk: the stored definition is masked, and the worker is handed the real one."""

from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.callers import Caller
from mcp_server.host.wire import map_text
from mcp_server.planning.workflows.graph import Definition, ScriptConfig, compile_steps

_VARIABLE = "MOORAGE_WORKFLOW_DEFINITION"
_MOST_BYTES = 120 * 1024
"""Linux refuses to start a program with a larger variable."""


def masked(definition: Definition, secrets: Secrets) -> tuple[Definition, list[str]]:
    """The definition to store, and the scripts that cannot be run from it."""
    steps = compile_steps(definition)
    for step in steps.values():
        if isinstance(step.config, ScriptConfig):
            secrets = secrets.including(step.config.env, [step.config.command])

    def mask(config: dict[str, Any]) -> dict[str, Any]:
        hidden = {key: map_text(config[key], secrets.hide) for key in ("command", "env") if key in config}
        masked: dict[str, Any] = secrets.mask_data(config | hidden)
        return masked

    nodes = [node.model_copy(update={"config": mask(node.config)}) for node in definition.nodes]
    stored = Definition(nodes=nodes, config=mask(definition.config))
    scripts = (step for step in compile_steps(stored).values() if isinstance(step.config, ScriptConfig))
    return stored, [step.id for step in scripts if step != steps[step.id]]


def hand_over(definition: Definition) -> dict[str, str]:
    """What to add to the worker's environment."""
    text = definition.model_dump_json()
    if len(text.encode()) > _MOST_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            "A workflow that holds a secret may be 120 KiB at most.",
            "Let its scripts inherit the secret from the environment.",
        )
    return {_VARIABLE: text}


def take_over(caller: Caller) -> Definition | None:
    """In the worker. The variable leaves the caller's environment, which every script inherits."""
    environment = dict(caller.environment)
    text = environment.pop(_VARIABLE, None)
    caller.environment = environment
    if not text:
        return None
    return Definition.model_validate_json(text)
