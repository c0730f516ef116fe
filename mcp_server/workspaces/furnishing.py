"""Making a new worktree ready to use: the ignored files that it needs, and its set-up command."""

from mcp_server.host.call import Call
from mcp_server.host.workspaces import Workspace


def copy_in(
    call: Call, primary: Workspace, workspace: Workspace, patterns: list[str]
) -> tuple[list[str], list[str]]:
    return [], []


def start_setup(call: Call, workspace: Workspace, command: str) -> str | None:
    return None
