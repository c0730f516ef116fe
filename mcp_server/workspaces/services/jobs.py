"""Jobs: services with `once = true`, such as a migration, which run to their end before what needs them starts."""

from mcp_server.activities import registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import reflog, refs
from mcp_server.vcs.working_tree import WorkingTree


def last_finished(host: Host, workspace: Workspace, name: str) -> Activity | None:
    owner = sessions.owner_of_services(host.db, workspace.project_id)
    if owner is None:
        return None
    wanted = activity_store.Filter(workspace_id=workspace.id, name=name)
    rows = activity_store.visible_finished(host.db, ("SELECT :session", {"session": owner.id}), wanted, 1)
    return next(registry.observe_all(host, rows), None)


def is_under_way(run: Activity | None) -> bool:
    return run is not None and not verdicts.is_due(run)


def is_due(workspace: Workspace, last_run: Activity | None) -> bool:
    """Whether a job must run even though every other service is up."""
    if is_under_way(last_run):
        return False
    if last_run is None or verdicts.of(last_run).outcome != "passed":
        return True
    return last_run.source is not None and has_taken_in_commits(workspace, last_run.source.head)


def has_taken_in_commits(workspace: Workspace, since: str) -> bool:
    """Whether HEAD has moved from that commit other than by committing here: by a sync, a pull or a switch."""
    if workspace.git_dir is None or refs.commit_of(workspace.root, "HEAD") == since:
        return False
    for move in reversed(reflog.read(WorkingTree(workspace.root, workspace.git_dir))):
        if move.old != move.new and not move.message.startswith(("commit:", "commit (amend):")):
            return True
        if move.old == since:
            return False
    return True
