"""Whether a patch file reproduces a worktree's commits, so that they are preserved without a merge."""

import os
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects, refs
from mcp_server.vcs.snapshots import index, trial
from mcp_server.workspaces import repository


def verify(workspace: Workspace, head: str, patch: str) -> None:
    """Refuse the patch unless, applied where the work left the default branch, it gives the very files of `head`."""
    path = Path(os.path.realpath(patch))
    common = repository.common_dir(workspace)
    default = refs.branches(common).default
    base = None
    if default:
        base = objects.merge_base(common, head, f"refs/heads/{default}")
    if not os.path.isabs(patch) or not path.is_file():
        problem = "is not the absolute path of a file"
    elif any(path.is_relative_to(folder) for folder in (workspace.root, workspace.git_dir) if folder):
        problem = "would be removed with the worktree"
    elif not base:
        problem = "cannot be checked: the work shares no commit with a default branch"
    else:
        with trial.trial(common, common) as place, index.temporary(place) as scratch:
            scratch.hold(base)
            result = scratch.apply(path.read_bytes())
        if result == objects.tree_of(common, head):
            return
        problem = f"does not reproduce {head[:10]} when applied to {base[:10]}"
    raise MoorageError(
        "UNRESOLVED_CHANGES",
        f"Nothing was removed. The patch {patch[:300]} {problem}.",
        f"Write one outside the worktree, with `git format-patch --stdout {default or 'BASE'}` or `git diff --binary`.",
    )
