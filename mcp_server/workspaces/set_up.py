"""Starting the project's set-up command in a worktree: when it is new or restored, and after a sync or an undo."""

from mcp_server.activities.starting import launch
from mcp_server.activities.starting.arguments import Launch
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace


def start(call: Call, workspace: Workspace, command: str) -> str | None:
    """Start the set-up command, once, and return its activity's id. Later commands in the workspace wait for it."""
    if not command or call.opened is None:
        return None
    # The id is noted first, so that a call which is resumed after a kill starts no second one.
    if not call.noted.get("setupActivityId"):
        call.note("setting-up", setupActivityId=new_id("act"))
    activity_id: str = call.noted["setupActivityId"]
    launch.start(call, Launch(id=activity_id, workspace=workspace, command=command, name="setup", setup=True))
    return activity_id
