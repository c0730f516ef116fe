"""Which workspace a command runs in, and in which of its folders."""

from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.host import checkouts, workspaces
from mcp_server.host.call import Call
from mcp_server.host.workspaces import Workspace


def place(call: Call, workspace_id: str | None, cwd: str | None) -> tuple[Workspace, Path]:
    base = call.find_workspace(workspace_id) if workspace_id else call.workspace
    if cwd is None:
        return base, base.root
    try:
        folder = (base.root / cwd).resolve()
        exists = folder.is_dir()
    except (OSError, RuntimeError):  # Too long a name, or a loop of links.
        exists = False
    if not exists:
        raise MoorageError(
            "INVALID_ARGUMENT", f"cwd {cwd[:200]} is not an existing folder.", "Give one that is."
        )
    checkouts.require_text(folder)
    holder = _holder(call, base, folder)
    if holder is None or (workspace_id and holder.id != workspace_id):
        outside = "this project" if holder is None else "the workspace that workspaceId names"
        raise MoorageError("INVALID_ARGUMENT", f"cwd {folder} is outside {outside}.", "See workspace.list.")
    return holder, folder


def _holder(call: Call, base: Workspace, folder: Path) -> Workspace | None:
    """The project's innermost checkout around `folder`, also one that git made without us."""
    for candidate in (folder, *folder.parents):
        checkout = checkouts.checkout_at(candidate)
        if candidate == base.root:
            return base
        if base.common_dir and checkout.common_dir == base.common_dir:
            found = workspaces.register(call.db, checkout)
            return found if found.project_id == base.project_id else None
    return None
