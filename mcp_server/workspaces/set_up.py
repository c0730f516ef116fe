"""The project's set-up command, which runs in a worktree when it is new or restored, and after a sync or an undo."""

import shlex

from mcp_server.activities import registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.starting import admission, launch
from mcp_server.activities.starting.arguments import Launch
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import strangers
from mcp_server.workspaces.models import FailedSetup

DATA_OUTSIDE = "this worktree's data outside the checkout"


def start(call: Call, workspace: Workspace, command: str) -> str | None:
    """Start the set-up command, once, and return its activity's id. Later commands in the workspace wait for it."""
    if not command or call.opened is None or strangers.in_workspace(call.db, workspace):
        return None
    # The id is noted first, so that a call which is resumed after a kill starts no second one.
    if not call.noted.get("setupActivityId"):
        call.note("setting-up", setupActivityId=new_id("act"))
    activity_id: str = call.noted["setupActivityId"]
    launch.start(call, Launch(id=activity_id, workspace=workspace, command=command, name="setup", setup=True))
    return activity_id


def note_on_leaving_out(host: Host, workspace: Workspace, command: str, at_risk: str) -> str:
    shown = shlex.quote(host.secrets(workspace).mask_command(command))
    return (
        f"The set-up was not run, since it may overwrite {at_risk}. "
        f"To install its packages, run there what is safe of `moorage run {shown}`."
    )


def failure(host: Host, workspace: Workspace) -> FailedSetup | None:
    """The workspace's last set-up, if that did not pass, and nobody has since run the command there with success."""
    row = activity_store.latest_setup(host.db, workspace.project_id, workspace.id)
    if row is None or workspace.state != "active":
        return None
    activity = registry.observe(host, row)
    verdict = verdicts.of(activity)
    if not verdicts.is_due(activity) or verdict.outcome == "passed":
        return None
    command = project_settings.applying_to(host.db, workspace).setup
    if not command:
        return None
    by_hand = registry.observe_all(host, activity_store.later_runs(host.db, row, admission.hash_of(command)))
    if any(verdicts.of(run).outcome == "passed" for run in by_hand):
        return None
    shown = host.secrets(workspace).mask_command(command)
    return FailedSetup(activity_id=row.id, how=verdict.how, command=shown)
