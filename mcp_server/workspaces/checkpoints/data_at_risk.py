"""Whether to run the set-up again could overwrite data that no checkpoint can bring back."""

from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import refs, status
from mcp_server.vcs.snapshots import selection
from mcp_server.workspaces import outside_data, set_up, store, strangers
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.settings import RepositorySettings

PATHS_NAMED = 5


def save_or_object(host: Host, workspace: Workspace, settings: RepositorySettings) -> str | None:
    """Save what the set-up could overwrite. If that is not all of it, returns a note on why it is not to run."""
    if settings.setup and (objection := strangers.note_on(host.db, workspace)):
        return objection
    if not settings.setup or outside_data.only_installs_packages(settings.setup):
        return None
    head = refs.commit_of(workspace.root, "HEAD")
    copied = [workspace.root / path for path in store.worktree(host.db, workspace.id).copied]
    if outside_data.may_exist(settings, workspace.root, head, copied):
        return set_up.note_on_leaving_out(host, workspace, settings.setup, set_up.DATA_OUTSIDE)
    unsaved = _save(host, workspace)
    if not unsaved:
        return None
    at_risk = f"what no checkpoint holds, such as {', '.join(unsaved[:PATHS_NAMED])}"
    return set_up.note_on_leaving_out(host, workspace, settings.setup, at_risk)


def _save(host: Host, workspace: Workspace) -> list[str]:
    """Take a checkpoint. Returns what neither it nor git holds, but for caches."""
    checkpoint = triggers.take_and_wait(host, workspace, "before the set-up")
    if checkpoint is None:
        return selection.untracked_or_ignored(workspace.root)
    details = Checkpoints(host, workspace).details(checkpoint.id)
    skipped = [path for path, in_git in details.skipped if not in_git]
    if skipped:
        # Every submodule is skipped, and to bring those up to date is a set-up's job.
        tracked = status.tracked(workspace.root).paths
        skipped = [path for path in skipped if not (path.endswith("/") and path[:-1] in tracked)]
    return [*details.data_present, *skipped]
