"""A person's way out of a workspace that the host can neither use nor confirm gone."""

import os

from mcp_server.base.errors import MoorageError
from mcp_server.host import availability, bindings, sessions, workspaces
from mcp_server.host.call import Call
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import store


def forget(call: Call, workspace: Workspace) -> list[str]:
    """Returns the folder that an interrupted cleanup left, which nothing else would lead a person to."""
    if availability.observe(workspace).availability == "available":
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} is available, so it would only be found again.",
            "To remove a worktree, use `moorage cleanup`.",
        )
    primary = workspaces.primary(call.db, workspace.project_id)
    can_return = availability.observe(primary).availability == "available"
    with call.db.transaction():
        for session in sessions.bound_to(call.db, workspace.id):
            if can_return:
                bindings.move(call.db, session, primary, "fallback")
        workspaces.set_state(call.db, workspace.id, "forgotten")
    place = store.worktree(call.db, workspace.id).aside
    return [place] if place and os.path.lexists(place) else []
