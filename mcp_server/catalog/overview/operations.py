"""The `overview` operations, gathered from the rooms that declare them, in the order in which they are listed."""

from mcp_server.catalog import request_evidence
from mcp_server.catalog.overview import (
    activities,
    front_page,
    knowledge,
    losses,
    planning,
    providers,
    services,
    sessions,
    under_way,
    worktrees,
)

OPERATIONS = [
    front_page.get,
    request_evidence.describe,
    worktrees.named_workspaces,
    worktrees.worktrees,
    sessions.list_sessions,
    sessions.describe_session,
    activities.failures,
    activities.read_log,
    worktrees.describe_work,
    worktrees.agent_states_of,
    worktrees.list_landings,
    worktrees.plan_landing,
    losses.list_losses,
    worktrees.forge_standing,
    under_way.list_runs,
    under_way.list_agents,
    under_way.list_runners,
    under_way.plan_run,
    services.list_services,
    planning.board,
    planning.dependencies,
    planning.workflow,
    knowledge.find_knowledge,
    providers.describe_health,
    providers.probe,
]
