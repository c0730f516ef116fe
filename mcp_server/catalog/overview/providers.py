"""The console's view of what agents and commands can run on, and its test of a provider."""

from mcp_server.catalog import health
from mcp_server.catalog.console_reads import read
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import Arguments, Model
from mcp_server.llm import probing, providers, routing


class Health(Model):
    resources: list[health.Resource]


class HealthArguments(Arguments):
    contact: list[str] | None = None


@read("overview.health")
def describe_health(call: Call, args: HealthArguments) -> Health:
    """The providers, runners and environments. Only the environments are contacted: all, or those in `contact`."""
    environments = health.environments(call.host.config, args.contact)
    return Health(resources=[*health.for_agents(call.host.config), *environments])


class ProbeArguments(Arguments):
    provider: str


class Probed(Model):
    problem: str | None = None


@operation("overview.probe", effect="read", risk="person", reaches_out=True)
def probe(call: Call, args: ProbeArguments) -> Probed:
    """Send a provider one real request, as `moorage doctor --providers` does."""
    named = [
        provider for provider in providers.configured(call.host.config) if provider.name == args.provider
    ]
    choices = routing.route(named, routing.Need("chat"))
    if not choices:
        return Probed(problem="It has no model that takes tools.")
    return Probed(problem=probing.problem_with(call.host.config, choices[0]))
