"""The read by which `moorage status` shows hosted agents. It needs no runner and no provider."""

from mcp_server.agents import views
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import Arguments, Model


class CurrentAgents(Model):
    agents: list[views.AgentView]


@operation("agent.current", effect="read", risk="person", risk_of=lambda *_: "low")
def list_current(call: Call, args: Arguments) -> CurrentAgents:
    """This project's hosted agents that are at work, and those that ended last in each workspace."""
    return CurrentAgents(agents=views.current(call.host, call.session.project_id))
