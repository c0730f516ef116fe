"""Landing by pull request: such a landing moves no target, and once it has passed sends its branch to the forge."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.changes.target_moves import Blocked
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checking.run import Interrupted
from mcp_server.workspaces.forge.pull_requests import Route, Sending
from mcp_server.workspaces.landing import candidates, proposal
from mcp_server.workspaces.landing.proposal import LandArguments, Proposal
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.pull_request_records import PullRequest
from mcp_server.workspaces.verdict import Verdict


def target_on_the_forge(
    host: Host, landing: Landing, local: Target, environment: Mapping[str, str]
) -> Target:
    """What to check it on top of. Raises Blocked if it could not be sent, so that no check runs in vain."""
    with _blocking():
        tip = _sending_of(host, landing, environment).verify()
    return replace(local, tip=tip, diverged_from=None)


def send(
    host: Host, landing: Landing, environment: Mapping[str, str], is_wanted: Callable[[], bool]
) -> PullRequest:
    """For one that has passed. Raises Blocked, or Interrupted if it is no longer wanted once the forge has answered."""
    with _blocking():
        sending = _sending_of(host, landing, environment)
        base_tip = sending.verify()
        if not is_wanted():
            raise Interrupted
        return sending.send(base_tip, _verdict_of(landing))


@contextmanager
def _blocking() -> Iterator[None]:
    """What a forge or a remote refuses is no failure of the branch's."""
    try:
        yield
    except MoorageError as error:
        raise Blocked(f"{error.message} {error.recovery}") from None


def _sending_of(host: Host, landing: Landing, environment: Mapping[str, str]) -> Sending:
    primary = workspaces.primary(host.db, landing.project_id)
    own = candidates.own_commits_of(host.db, primary, landing, targets.named(primary.root, landing.target))
    workspace = workspaces.get(host.db, landing.workspace_id)
    return Sending(host, workspace, Route.model_validate(landing.route), own, environment)


def _verdict_of(landing: Landing) -> Verdict | None:
    if landing.verdict is None:
        return None
    return Verdict.model_validate(landing.evidence or {})


def sending_of_proposal(call: Call, proposed: Proposal) -> Sending:
    assert proposed.route
    return Sending(call.host, proposed.workspace, proposed.route, proposed.own, call.caller.environment)


def open_for(call: Call, workspace: Workspace, asked_target: str | None) -> PullRequest:
    """For a commit that has passed the check already."""
    asked = LandArguments.model_validate({"workspaceId": workspace.id, "target": asked_target, "pr": True})
    proposed = proposal.of_workspace(call, asked)
    if not proposed.own.commits:
        raise MoorageError(
            "INVALID_STATE",
            f"A pull request needs a branch with commits that {proposed.target.name} lacks.",
            "Commit the work on a branch.",
        )
    if proposed.obstacle:
        raise MoorageError("INVALID_STATE", proposed.obstacle.reason, "Nothing was pushed.")
    checked = None
    if proposed.in_force.settings.check:
        checked = _verdict_of(_pass_of(call, proposed))
    sending = sending_of_proposal(call, proposed)
    return sending.send(sending.verify(), checked)


def _pass_of(call: Call, proposed: Proposal) -> Landing:
    """The landing in which this very commit has passed the check on top of this target."""
    wanted = (proposed.head, proposed.target.name, "passed", "passed")
    for landing in landing_records.latest(call.db, "workspace_id", proposed.workspace.id):
        if (landing.head, landing.target, landing.state, landing.verdict) == wanted:
            return landing
    raise MoorageError(
        "STALE_CHECK",
        f"{proposed.branch} has not passed the check as it is now. Nothing was pushed.",
        "Run `moorage land --pr`, which checks it first.",
    )
