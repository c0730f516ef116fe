"""What agents and commands can run on: providers, runners and environments."""

import shutil
from collections.abc import Container, Iterator

from pydantic import Field

from mcp_server.activities.environments import engine, recovery, settings
from mcp_server.agents.runners import acp_programs, installed
from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Model
from mcp_server.llm import providers


class Resource(Model):
    name: str
    kind: str
    """`runner`, `environment`, or a provider's wire format."""
    where: str = ""
    models: list[str] = Field(default_factory=list)
    problem: str | None = None


def for_agents(config: Config) -> Iterator[Resource]:
    """It sends nothing."""
    for provider in providers.declared(config):
        problem = None if provider.usable else f"needs ${provider.key_variable}"
        yield Resource(
            name=provider.name,
            kind=provider.wire,
            where=provider.endpoint,
            models=[card.name for card in provider.cards],
            problem=problem,
        )
    on_path = [
        name
        for name, program in acp_programs.KNOWN.items()
        if shutil.which(program.command[0], path=config.environment.get("PATH"))
    ]
    for runner in dict.fromkeys([*installed.PROGRAMS, *on_path, *acp_programs.declared(config)]):
        try:
            yield Resource(name=runner, kind="runner", where=installed.path_of(runner, config))
        except MoorageError as error:
            yield Resource(name=runner, kind="runner", problem=error.message)


def environments(config: Config, contact: Container[str] | None = None) -> Iterator[Resource]:
    """Only those named in `contact` are asked whether they answer. Without it, all are."""
    for name, environment in settings.declared(config).items():
        resource = Resource(name=name, kind="environment", where=f"{environment.engine} {environment.image}")
        try:
            if contact is None or name in contact:
                recovery.held_by(environment, config.path.parent, dict(config.environment))
        except engine.Refused as refusal:
            resource.problem = str(refusal)
        yield resource
