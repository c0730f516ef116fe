"""What agents and commands can run on: providers, runners and environments."""

from collections.abc import Iterator

from pydantic import Field

from mcp_server.activities.environments import engine, recovery, settings
from mcp_server.agents.runners import installed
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
    for each in providers.declared(config):
        problem = None if each.usable else f"needs ${each.key_variable}"
        yield Resource(
            name=each.name,
            kind=each.wire,
            where=each.endpoint,
            models=[card.name for card in each.cards],
            problem=problem,
        )
    for runner in installed.PROGRAMS:
        try:
            yield Resource(name=runner, kind="runner", where=installed.require(runner, config.environment))
        except MoorageError as error:
            yield Resource(name=runner, kind="runner", problem=error.message)


def environments(config: Config) -> Iterator[Resource]:
    for name, each in settings.declared(config).items():
        found = Resource(name=name, kind="environment", where=f"{each.engine} {each.image}")
        try:
            recovery.held_by(each, config.path.parent, dict(config.environment))
        except engine.Refused as refusal:
            found.problem = str(refusal)
        yield found
