"""The tools that land a worktree's commits, here or by a pull request."""

from mcp_server.activities.registry import ActivityId
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import (
    Arguments,
    Model,
    WaitSeconds,
)
from mcp_server.workspaces.landing import pull_requests, request
from mcp_server.workspaces.landing.proposal import LandArguments
from mcp_server.workspaces.models import OneWorkspace


@operation(
    "workspace.land",
    never_empty=("expectedHead",),
    effect="resumable",
    risk="high",
    risk_of=request.risk,
    explain=request.explain,
    reaches_out=True,
    prose=("message",),
    then=request.wait_for_the_end,
)
def land(call: Call, args: LandArguments) -> request.Landed:
    """Land a worktree's commits on its target, if the check passes there; use this, not git merge.
    Commit first. checkOnly just tests. held: it lands when the user approves. Waits 45 s by default; then use
    activity.wait."""
    return request.land(call, args)


class LandingArguments(Arguments):
    landing_id: ActivityId
    wait_seconds: WaitSeconds = 0


@operation("workspace.landing", effect="read", listed=False)
def show_landing(call: Call, args: LandingArguments) -> request.Landed:
    """A landing as it is now."""
    return request.outcome(call, args.landing_id, args.wait_seconds)


class PullRequestArguments(OneWorkspace):
    target: str | None = None


class PullRequest(Model):
    url: str


@operation("workspace.openPullRequest", effect="once", risk="person")
def open_pull_request(call: Call, args: PullRequestArguments) -> PullRequest:
    """Push a worktree's branch, which has passed the check already, and open or update its pull request."""
    opened = pull_requests.open_for(call, call.find_workspace(args.workspace_id), args.target)
    return PullRequest(url=opened.url)
