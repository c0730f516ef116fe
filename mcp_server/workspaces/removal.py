"""Deleting a worktree that has passed its last check, and saying what is left if that fails.

`git worktree remove` drops its record of a worktree, with the index and the reflog, even when it could not
delete the files. Here the record goes only after the files, so a removal that stops half-way can be undone.
"""

import os
from pathlib import Path

from mcp_server.base.errors import MoorageError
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
    # The `rm` that a killed server started may still be at work.
    if not call.wait(is_gone, PATIENCE_SECONDS, "Waiting for its files to be deleted"):
        raise _unfinished(call, workspace, "Its removal was interrupted, and what is left has changed since.")


def remove(call: Call, workspace: Workspace) -> None:
    """Hold the repository's lock."""
    place, git_dir = store.worktree(call.db, workspace.id).aside, holdings.own_git_dir(workspace)
    words = ""
    try:
        if git_dir and aside.is_locked_by_another(workspace):
            raise OSError("It is locked. `git worktree unlock` releases it")
        if place:
            disk.delete(Path(place), repository.SLOW_SECONDS)
        if git_dir and (place or not os.path.lexists(workspace.root)):
            # Without these two, git no longer lists it, and prunes whatever a kill leaves.
            for name in ("gitdir", "locked"):
                (git_dir / name).unlink(missing_ok=True)
            disk.delete(git_dir, repository.SLOW_SECONDS)
    except OSError as error:
        words = f"{str(error).rstrip('.')}."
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
