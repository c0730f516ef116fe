"""Running a project's `teardown` in a worktree that nothing else keeps from being removed.

It is an activity of the services' session, so it ends by itself if its cleanup is killed. The next cleanup finds it
as the worktree's latest activity, waits for it, and does not run one again that has just passed.
"""

from contextlib import suppress
from typing import NamedTuple

from mcp_server.activities import control, registry, verdicts
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import launch, workspace_names
from mcp_server.activities.starting.arguments import Launch
from mcp_server.base import clock
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.call import Call
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import renewals, strangers
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checking import steps
from mcp_server.workspaces.services import running, starting, stopping

NAME = "cleanup teardown"
"""No service can have it."""
STAGE = "tearing-down"
SERVICE_SECONDS = 40
CLIENT_SECONDS = 45
"""Clients give up on a call at 60 s."""
LOOP_SECONDS = 20
"""A loop cleans up within a call of its client, and keeps a worktree that takes longer."""
COUNTS_FOR_SECONDS = 3600

_SKIP = argument("teardown", False)


class Plan(NamedTuple):
    runs: bool
    note: str | None = None
    """What was left out, and why."""


def command_for(call: Call, workspace: Workspace) -> str:
    if workspace.source != "git-worktree":
        return ""
    return project_settings.applying_to(call.db, workspace).teardown


def plan(call: Call, workspace: Workspace, *, asked: bool | None, preserve: bool, is_there: bool) -> Plan:
    command = command_for(call, workspace)
    if not command:
        return Plan(runs=False)
    if not is_there:
        why = "its folder had gone"
    elif strangers.in_workspace(call.db, workspace):
        why = "it holds a stranger's code"
    elif asked is False:
        why = "you said so"
    elif preserve and not asked:
        why = "no rescue holds what it destroys"
    else:
        return Plan(runs=True)
    shown = call.host.secrets(workspace).mask_command(command)
    name = workspace_names.short_name(workspace.id)
    return Plan(
        False, f"The teardown was not run, since {why}. It is `{shown}`, with MOORAGE_WORKSPACE={name}."
    )


def _latest(call: Call, workspace: Workspace) -> Activity | None:
    """The teardown, if nothing has been started in the worktree since."""
    row = activity_store.latest_in(call.db, workspace.id)
    owner = sessions.owner_of_services(call.db, workspace.project_id)
    if row is None or owner is None or (row.name, row.owner_session_id) != (NAME, owner.id):
        return None
    if renewals.has_one_since(call.host, workspace.id, row.started_at):
        return None
    return registry.observe(call.host, row)


def has_passed(call: Call, workspace: Workspace) -> bool:
    """Whether the last thing that was started there is a teardown that passed."""
    last = _latest(call, workspace)
    return last is not None and verdicts.of(last).outcome == "passed"


def has_failed(call: Call, workspace: Workspace) -> bool:
    last = _latest(call, workspace)
    return last is not None and verdicts.is_due(last) and verdicts.of(last).outcome != "passed"


def finish_interrupted(call: Call, workspace: Workspace) -> None:
    """What an interrupted cleanup has left running would block this one."""
    if not command_for(call, workspace):
        return
    earlier = _latest(call, workspace)
    if earlier:
        _await(call, earlier.id)
    if earlier or call.stage in (STAGE, "starting"):
        _stop_services(call, workspace)


def run(call: Call, workspace: Workspace) -> None:
    """Raises unless it has passed. The caller holds no lock."""
    in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
    if in_force.withheld:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"Nothing was removed. {project_settings.FILE} is not as a person last trusted it, "
            "so the teardown cannot run.",
            advice("Review it with `moorage init`. Or a person can go without the teardown: {}.", _SKIP),
        )
    step = steps.teardown(in_force.settings)
    if _has_just_passed(_latest(call, workspace), call.host.secrets(workspace).mask_command(step.script)):
        return
    call.note(STAGE)
    try:
        _start_services(call, workspace, step.services)
        started = launch.start(
            call,
            Launch(
                id=new_id("act"),
                workspace=workspace,
                command=step.script,
                name=NAME,
                allow_duplicate=True,
                timeout_seconds=step.seconds,
                owner=running.owner_in(call, workspace),
            ),
        )
    except MoorageError as error:
        _stop_services(call, workspace)
        error.recovery = advice("{} Or a person can go without the teardown: {}.", error.recovery, _SKIP)
        raise
    ended = _await(call, started.id)
    _stop_services(call, workspace)
    if verdicts.of(ended).outcome != "passed":
        raise _failure(call, ended)


def _has_just_passed(earlier: Activity | None, command: str) -> bool:
    if earlier is None or earlier.command != command or verdicts.of(earlier).outcome != "passed":
        return False
    return clock.seconds_since(earlier.started_at) < COUNTS_FOR_SECONDS


def _start_services(call: Call, workspace: Workspace, names: list[str]) -> None:
    """One that does not come up is no failure: the teardown may well do without it."""
    if not names:
        return
    arguments = starting.UpArguments(services=names, workspace_id=workspace.id, wait_seconds=SERVICE_SECONDS)
    with suppress(MoorageError):
        starting.after_up(call, arguments, starting.up(call, arguments))


def _stop_services(call: Call, workspace: Workspace) -> None:
    arguments = stopping.DownArguments(services=None, workspace_id=workspace.id)
    stopping.after_down(call, arguments, stopping.down(call, arguments))


def _await(call: Call, activity_id: str) -> Activity:
    """Until its command has ended. What that left running is then stopped."""
    seconds = steps.TEARDOWN_SECONDS + stopping.STOP_SECONDS
    if call.caller.kind == "client":
        seconds = CLIENT_SECONDS
    elif call.opened and call.opened.kind == "loop":
        seconds = LOOP_SECONDS
    if not call.wait(lambda: verdicts.is_due(registry.get(call.host, activity_id)), seconds, "Tearing down"):
        raise MoorageError(
            "ACTIVITIES_RUNNING",
            f"Nothing was removed yet. The teardown, {activity_id}, is still running.",
            "Repeat the cleanup: it waits for that one, and goes on.",
            details={"activityId": activity_id, "tearingDown": True},
        )
    if registry.get(call.host, activity_id).is_live:
        control.stop(call.host, activity_id)
        call.wait(lambda: not registry.get(call.host, activity_id).is_live, stopping.STOP_SECONDS, "Stopping")
    return registry.get(call.host, activity_id)


def _failure(call: Call, activity: Activity) -> MoorageError:
    tail = registry.log(call.host, activity.id).tail(20, 2000).text.rstrip()
    return MoorageError(
        "INVALID_STATE",
        f"Nothing was removed. The teardown, {activity.id}, {verdicts.of(activity).how}.\n{tail}".strip(),
        advice("Mend that, and clean up again. Or a person can go without the teardown: {}.", _SKIP),
        side_effects=["The teardown may have done a part of its work."],
        details={"activityId": activity.id},
    )
