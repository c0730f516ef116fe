"""Which projects a caller sees: its own, the packages inside it, and those that were made from it."""

from typing import Annotated

from pydantic import Field

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.planning.projects import store
from mcp_server.planning.projects.store import Plan
from mcp_server.planning.settings import settings


def own(call: Call) -> Plan:
    """The project of the folder that the caller's session works in."""
    if call.opened is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            "No project was named.",
            advice("Pass {}; see {}.", argument("projectId"), NextStep("project.list")),
        )
    return store.at(call.db, call.session.project_id) or store.get(call.db, call.session.project_id)


def origin(call: Call) -> str | None:
    """What to record on a new project, so that the client that made it goes on seeing it."""
    if call.is_person:
        return None
    return own(call).id


def sees_all(call: Call) -> bool:
    return call.is_person or settings(call.host).share_projects


def visible(call: Call) -> store.Filter:
    if sees_all(call):
        return "1", {}
    parameters = {"own": own(call).id, "home": call.session.project_id}
    return "(id = :own OR origin_id = :own OR home_id = :home)", parameters


def sees(call: Call, project_id: str) -> bool:
    return store.matches(call.db, project_id, visible(call))


def find(call: Call, project_id: str | None) -> Plan:
    if project_id is None:
        return own(call)
    plan = store.get(call.db, project_id)
    if plan.purged or not sees(call, plan.id):
        raise store.not_found(project_id)
    return plan


def active(plan: Plan) -> Plan:
    if plan.lifecycle == "trashed":
        raise MoorageError(
            "INVALID_STATE",
            f"The project {plan.name} ({plan.id}) is in the trash.",
            "Restore it first: project.trash with restore: true, or `moorage project restore`.",
        )
    return plan


ProjectId = Annotated[str, Visible(find)]
OwnProjectId = Annotated[str | None, Visible(find), Field(description="Default: this session's project.")]
