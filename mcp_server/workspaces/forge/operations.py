"""Renewing what is known of a project's pull requests."""

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, excerpt
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces.changes import last_pushes
from mcp_server.workspaces.forge import program, renewal


class RenewArguments(Arguments):
    pass


class Renewed(Model):
    problem: str | None = None
    """Why something is only as it was last seen, in one line."""


@operation("workspace.renewPullRequests", effect="read", read_only=False, reaches_out=True, listed=False)
def renew_pull_requests(call: Call, args: RenewArguments) -> Renewed:
    """See every worktree's pull request anew, with one call to the forge, and fetch the remotes."""
    project_id = call.session.project_id
    primary = workspaces.primary(call.db, project_id)
    repository.common_dir(primary)
    errors = renewal.renew(call.db, discovery.refresh(call.db, project_id), call.caller.environment)
    stale = []
    if errors:
        stale.append("Pull requests")
    if any(isinstance(error, program.NoAnswer) for error in errors):  # Git would only wait as well.
        stale.append("remote branches")
    elif failed := _fetch(call, primary):
        stale.append("remote branches" if stale else "Remote branches")
        errors += failed
    if not errors:
        last_pushes.fetch(
            call.db, primary, discovery.available_worktrees(call.db, project_id), program.MOST_SECONDS
        )
        return Renewed()
    why = excerpt(" ".join(errors[0].message.split()), 600)
    return Renewed(problem=f"{' and '.join(stale)} are shown as last seen. {why} {errors[0].recovery}")


def _fetch(call: Call, primary: Workspace) -> list[MoorageError]:
    """Somebody is waiting for a status, so a remote has no longer than a forge."""
    try:
        return list(repository.fetch(call.host, primary, program.MOST_SECONDS).values())
    except MoorageError as error:
        return [error]
