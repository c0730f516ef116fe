"""Having git delete a worktree that has passed its last check, and saying what it left."""

import os
from contextlib import suppress
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host.call import Call
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import aside, disk, holdings, repository, store

PATIENCE_SECONDS = 10.0


def require_untouched(call: Call, workspace: Workspace) -> None:
    """An interrupted removal goes on only if what is left is just what had passed the last check."""
    known = store.worktree(call.db, workspace.id)

    def is_gone() -> bool:
        return not (known.aside and os.path.lexists(known.aside))

    if is_gone() or holdings.take(call.db, workspace, Path(known.aside or "")).version == known.condemned:
        return
    # The git that a killed server started may still be at work.
    if not call.wait(is_gone, PATIENCE_SECONDS, "Waiting for git"):
        raise _unfinished(call, workspace, "Its removal was interrupted, and what is left has changed since.")


def remove(call: Call, workspace: Workspace) -> None:
    """Hold the repository's lock."""
    place = store.worktree(call.db, workspace.id).aside
    words = ""
    if place and os.path.isdir(place):
        with suppress(OSError):  # Read-only folders, as in Go's module cache, would stop git half-way.
            disk.find(Path(place), "-type", "d", "!", "-perm", "-200", "-exec", "chmod", "u+w", "{}", "+")
    if holdings.own_git_dir(workspace) and (place or not os.path.lexists(workspace.root)):
        # Git's own check is weaker than the one just passed, and refuses submodules and saved work.
        command = ("worktree", "remove", "--force", place or str(workspace.root))
        common = repository.common_dir(workspace)
        try:
            git(common, *command, timeout=repository.SLOW_SECONDS)
        except MoorageError as error:
            words = f"{error.message.rstrip('.')}."
    if aside.remains(call, workspace):
        raise _unfinished(call, workspace, f"The worktree was not wholly removed. {words}")
    with call.db.transaction(durable=True):
        aside.mark_removed(call, workspace)
        call.note("removed")


def _unfinished(call: Call, workspace: Workspace, what: str) -> MoorageError:
    left = aside.remains(call, workspace)
    return MoorageError(
        "RECONCILE_REQUIRED",
        f"{what.strip()} This remains: {', '.join(left)}.",
        "Look at it. Delete the folder yourself and repeat the call, or put it back with workspace.restore; "
        "or a person drops the record with workspace.forget.",
        side_effects=[f"{workspace.root} was moved aside, and may be partly removed."],
        details={"remains": left, "rescueId": store.worktree(call.db, workspace.id).rescue_id},
    )
