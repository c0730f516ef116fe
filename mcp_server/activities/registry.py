"""Activities as they are now. Every answer is observed: the keeper's lock and record, then the processes."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from mcp_server.activities import processes, reaper, report_intake, states, store, test_results
from mcp_server.activities.keeper import logfile, orders, platforms, record
from mcp_server.activities.keeper.record import Record
from mcp_server.activities.logs.reading import Log
from mcp_server.activities.models import (
    FINAL_STATES,
    Activity,
    ActivitySettings,
    Counts,
    Source,
    State,
    Tests,
)
from mcp_server.activities.processes import ProcessTable
from mcp_server.activities.states import Status
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.host import names
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.host import Host
from mcp_server.host.records import bindings, workspaces
from mcp_server.host.wire import excerpt

COMMAND_LENGTH = 4000
LISTED_COMMAND_LENGTH = 200

FOLDER_BYTES = 4096
"""What a finished activity's folder counts for under the cap, beside its log."""

_COPIED = (
    *("id", "kind", "name", "owner_session_id", "worker_session_id", "task_id", "workspace_id", "cwd"),
    *("run_id", "binding_revision", "parent_activity_id", "started_at"),
)
"""The columns that an `Activity` has under the same names."""
_ABOUT_THE_DRIVERS_EXIT = ("code", "signal", "command_ended")


def root(host: Host) -> str:
    return f"{host.home}/activities"


def folder(host: Host, activity_id: str) -> str:
    return f"{root(host)}/{activity_id}"


def get(host: Host, activity_id: str) -> Activity:
    return observe(host, store.get(host.db, activity_id))


def if_recorded(host: Host, activity_id: str | None) -> Activity | None:
    """For an id that was noted ahead of its start, which may never have come."""
    if not activity_id:
        return None
    row = store.find(host.db, activity_id)
    if row is None:
        return None
    return observe(host, row)


def check_visible(call: Call, activity_id: str) -> None:
    row = store.get(call.db, activity_id)
    if call.is_person or row.owner_session_id == call.session.id:
        return
    if not store.is_visible(call.db, activity_id, call.visible_sessions()):
        raise store.not_found(activity_id)


def identify(call: Call, name: str) -> str:
    """The id of the one activity that the caller sees by this name: a live one, or else its workspace's latest."""
    sessions = call.visible_sessions()
    project_id = call.session.project_id
    unfinished = store.visible_unfinished(call.db, sessions)
    named = [row for row in unfinished if row.name == name and row.project_id == project_id]
    candidates = [activity for activity in observe_all(call.host, named) if activity.is_live]
    with_a_live_one = {activity.workspace_id for activity in candidates}
    for workspace in workspaces.of_project(call.db, project_id, removed=False):
        if workspace.id not in with_a_live_one:
            wanted = store.Filter(name=name, workspace_id=workspace.id)
            candidates += observe_all(call.host, store.visible_finished(call.db, sessions, wanted, 1))
    if not candidates:
        raise store.not_found(name)
    # From the primary a name may reach any worktree. From a worktree it must not stop a neighbour's server.
    is_in_reach = (
        call.workspace.source != "git-worktree"
        or candidates[0].workspace_id == call.workspace.id
        or candidates[0].kind == "landing"  # Its name holds its branch, so it is never taken for one's own.
    )
    if len(candidates) == 1 and is_in_reach:
        return candidates[0].id
    choices = names.listed([f"{each.id} ({each.state}, in {each.cwd})" for each in candidates])
    fits = "several activities" if len(candidates) > 1 else "only another workspace's activity"
    raise MoorageError("INVALID_ARGUMENT", f"{name[:80]!r} fits {fits}.", f"Give one id: {choices}.")


ActivityId = Annotated[str, Visible(check_visible, identify), Field(description="Id or name.")]


def may_read_project(call: Call) -> bool:
    """Whether the caller may read the status and the log of every run in its project."""
    shared = call.host.config.general().share_within_project
    return call.is_person or bool(shared) or store.is_project_reader(call.db, call.session.id)


def check_readable(call: Call, activity_id: str) -> None:
    try:
        check_visible(call, activity_id)
    except MoorageError:
        is_in_project = store.get(call.db, activity_id).project_id == call.session.project_id
        if not (is_in_project and may_read_project(call)):
            raise


ReadableActivityId = Annotated[str, Visible(check_readable, identify), Field(description="Id or name.")]


def find(call: Call, activity_id: str) -> Activity:
    check_visible(call, activity_id)
    return get(call.host, activity_id)


def live(
    host: Host,
    *,
    session_id: str | None = None,
    project_id: str | None = None,
    workspace_id: str | None = None,
) -> list[Activity]:
    """Newest first. It includes those whose state is `unknown`."""
    rows = store.unfinished(
        host.db, owner_session_id=session_id, project_id=project_id, workspace_id=workspace_id
    )
    return [activity for activity in observe_all(host, rows) if activity.is_live]


def observe_all(host: Host, rows: Iterable[ActivityRow]) -> Iterator[Activity]:
    """For lists: one look at the machine serves them all, and commands are shortened."""
    table = ProcessTable(root(host))
    return (observe(host, row, table, in_list=True) for row in rows)


def state_of(host: Host, row: ActivityRow) -> State:
    """The state alone, which under a live keeper takes no look at the processes."""
    where = folder(host, row.id)
    if row.state is None and orders.has_keeper(where):
        fields = record.read(where)
        if fields.get("state") != "ended":
            return states.live_state(fields)
    return observe(host, row).state


def log(host: Host, activity_id: str) -> Log:
    row = store.get(host.db, activity_id)
    where = folder(host, activity_id)
    if row.state is not None:
        return Log(where, row.log_end)
    if state_of(host, row) not in FINAL_STATES:
        return Log(where, None)
    return Log(where, int(record.read(where).get("log_end", 0)))


def observe(
    host: Host, row: ActivityRow, table: ProcessTable | None = None, *, in_list: bool = False
) -> Activity:
    if row.state:
        status = states.finished(row._asdict())
    else:
        status = _look(host, row, table or ProcessTable(root(host)))
    if status.get("command_exit") or status.get("exit"):
        status = _with_tests(host, row, status, in_list=in_list)
    command_length = LISTED_COMMAND_LENGTH if in_list else COMMAND_LENGTH
    source = None
    if row.head:
        source = Source(head=row.head, branch=row.branch, dirty=row.dirty)
    return Activity(
        **{column: getattr(row, column) for column in _COPIED},
        **status,
        environment_id=row.environment or "local",
        command=excerpt(row.command, command_length),
        source=source,
        observed_at=clock.now(),
        log_uri=f"moorage://activities/{row.id}/log",
    )


def _with_tests(host: Host, row: ActivityRow, status: Status, *, in_list: bool) -> Status:
    """The status of an activity whose command has ended, with what its report says, or why it has none."""
    problem = None
    if row.state is None:
        try:
            report_intake.take_in(host, row, folder(host, row.id))
        except (sqlite3.Error, OSError, MoorageError):
            problem = "it could not be stored yet, and a later look tries again"
    reported = test_results.summary_or_problem(host.db, row.id) or problem
    if reported is None:
        return status
    if not isinstance(reported, Tests):
        notes = [status.get("note"), f"Its test report was not used: {reported}."]
        return {**status, "note": " ".join(filter(None, notes))}
    if in_list:
        return {**status, "tests": Counts(**vars(reported))}
    return {**status, "tests": reported}


def _look(host: Host, row: ActivityRow, table: ProcessTable) -> Status:
    """The status of an activity whose end is not recorded yet. An end that this finds is recorded."""
    where = folder(host, row.id)
    # The lock first: once it is free, the record that is read next is the keeper's last.
    is_kept = orders.has_keeper(where)
    fields = record.read(where)
    if fields.get("version", record.VERSION) != record.VERSION:
        return states.unknown(row, "Its keeper belongs to a newer Moorage.")
    if row.environment and not is_copy(where, fields):
        return _in_an_environment(host, row, is_kept, fields)
    if fields.get("state") == "ended":
        return _after_its_keeper_ended(host, row, fields)
    if is_kept:
        return _under_its_keeper(row, fields, table)
    return _after_its_keeper_died(host, row, fields)


def _after_its_keeper_ended(host: Host, row: ActivityRow, fields: Record) -> Status:
    where = folder(host, row.id)
    was_asked_to_stop = fields["reason"] in states.ASKED_TO_STOP
    # Such a keeper cannot see the processes that have left its groups.
    if fields["coverage"] == "process-group" and not is_copy(where, fields):
        pids = _surviving_pids(host, row, fields)
        if pids and was_asked_to_stop:  # The stop is not done until they have gone too.
            reaper.start(where, 0, fields["reason"])
            return states.unfinished(row, "stopping", fields, [])
        if pids:
            return _unwatched(row, pids)
    if was_asked_to_stop and fields["coverage"] != "owned-tree" and not is_copy(where, fields):
        pids = _suspected_pids(host, row, fields)
        if pids:
            note = (
                f"Every process known to be its own has ended. {processes.describe(pids)} began in its workspace "
                "since it started, and nothing shows who started that. End it if it is this activity's. "
                "If not, a person runs activity.settle."
            )
            return states.unknown(row, note)
    if was_asked_to_stop and _stop_orphaned_children(host, row.id):
        return states.unfinished(row, "stopping", fields, [], "A child activity has not been seen to end.")
    return _finish(host, row, states.ending_of(row, fields), fields)


def _after_its_keeper_died(host: Host, row: ActivityRow, fields: Record) -> Status:
    where = folder(host, row.id)
    is_of_this_boot = processes.is_this_boot(row.boot)
    had_no_keeper = fields.get("state") == "allocated"
    was_copied = is_copy(where, fields)
    if is_of_this_boot and was_copied:
        note = "This state directory is a copy, and only the original knows the activity's state, or can stop it."
        return states.unknown(row, note)
    if is_of_this_boot and had_no_keeper:
        return _finish(host, row, states.ending_of(row, fields, "not-started"), fields)
    if not was_copied:
        pids = _surviving_pids(host, row, fields)
        if pids:
            return _unwatched(row, pids)
    # A keeper that died with no pid on record may still have started the command.
    if row.stop_command and not had_no_keeper:
        way_out = _how_to_run_stop_command(where, row.stop_command)
        return states.unknown(row, f"Its keeper died before its stopCommand had run. {way_out}")
    return _finish(host, row, states.ending_of(row, fields, "lost"), fields)


def _surviving_pids(host: Host, row: ActivityRow, fields: Record) -> list[int]:
    return [process.pid for process in processes.survivors(row.id, fields, root(host))]


def _suspected_pids(host: Host, row: ActivityRow, fields: Record) -> list[int]:
    """Processes that may be this stopped activity's, with no proof either way. They are never signalled."""
    if "pid" not in fields or not processes.is_this_boot(row.boot):
        return []
    workspace = workspaces.get(host.db, row.workspace_id)
    since = datetime.fromisoformat(row.started_at).timestamp()
    pids = list(filter(processes.is_untraceable, processes.working_in(str(workspace.root), since)))
    if not pids:
        return []
    of_others = processes.of_activities({folder(host, other.id) for other in store.unfinished(host.db)})
    return [pid for pid in pids if pid not in of_others]


def _unwatched(row: ActivityRow, pids: list[int]) -> Status:
    note = f"No keeper watches it, and these processes of it live on: {pids[:20]}. activity.stop ends them."
    return states.unfinished(row, "unknown", {}, processes.ports_of(pids), note)


def _how_to_run_stop_command(where: str, stop_command: str) -> str:
    if os.path.exists(f"{where}/stop.json"):
        return "activity.stop runs that."
    by_hand = excerpt(stop_command, 300)
    return f"That needs a secret, which was not stored: a person runs `{by_hand}`, then activity.settle."


def _in_an_environment(
    host: Host, row: ActivityRow, is_kept: bool, fields: Record, *, may_take_up: bool = True
) -> Status:
    """The keeper's record tells of the driver. Of the command, only the driver's report does."""
    from mcp_server.activities.environments import engine, recovery

    where = folder(host, row.id)
    has_ended = fields.get("state") == "ended"
    plan = engine.read(where, engine.PLAN)
    report = engine.read(where, engine.REPORT)
    fields = {name: value for name, value in fields.items() if name not in _ABOUT_THE_DRIVERS_EXIT}
    fields["coverage"] = "container"
    if plan.get("format", engine.FORMAT) != engine.FORMAT:
        return states.unknown(row, "Its driver belongs to a newer Moorage.")
    if is_kept and not has_ended:
        note = _note_under_driver(fields, report, Path(where, engine.HINT))
        state = _state_under_driver(fields, report)
        return {**states.unfinished(row, state, fields, plan.get("ports", []), note), "pid": None}
    if not report:  # No driver began, so nothing was created.
        reason = fields.get("reason", "exit")
        if reason == "exit":
            reason = "lost"
        return _finish(host, row, {**states.ending_of(row, fields, reason), "coverage": "container"}, fields)
    if has_ended and report.get("is_done"):
        return _finish(host, row, states.ending_of(row, _with_reported_result(fields, report)), fields)
    if not may_take_up:
        note = "No driver could look at it. See its log."
        return states.unfinished(row, "unknown", {"coverage": "container"}, [], note)
    recovery.take_up(host, row, where)
    return _in_an_environment(host, row, orders.has_keeper(where), record.read(where), may_take_up=False)


def _state_under_driver(fields: Record, report: dict[str, Any]) -> State:
    if report.get("state") == "running":
        return states.live_state(fields)
    if report.get("state") == "unknown":
        return "unknown"
    if fields["state"] == "stopping":
        return "stopping"
    return "starting"


def _note_under_driver(fields: Record, report: dict[str, Any], probes_hint: Path) -> str | None:
    if "readiness" not in fields and os.path.exists(probes_hint):
        return probes_hint.read_text()
    if "after" in fields and not report:
        return "It waits for the set-up, or for what it needs."
    return report.get("note") or None


def _with_reported_result(fields: Record, report: dict[str, Any]) -> Record:
    """An ended keeper's record, as it would be if the command had run on this machine."""
    fields = dict(fields)
    if fields["reason"] == "exit" and report["reason"]:
        fields["reason"] = report["reason"]
    if report["code"] is not None:
        fields["code"] = str(report["code"])
        fields["command_ended"] = fields["ended"]
    return fields


def _under_its_keeper(row: ActivityRow, fields: Record, table: ProcessTable) -> Status:
    if "keeper" in fields and platforms.is_frozen(int(fields["keeper"])):
        return states.unknown(row, "Its keeper is frozen. activity.stop wakes it and ends the tree.")
    state = states.live_state(fields)
    is_tracked = "pid" in fields and fields["coverage"] != "unknown"
    note = None
    if state == "running" and "keeper" not in fields:
        note = "Its agent's runner reports this state. Its processes are part of the parent activity."
    elif state == "starting" and fields.get("after") == "needs":
        note = "It waits for what it needs."
    elif state == "starting" and "after" in fields:
        note = "It waits for the workspace's set-up."
    elif state == "running" and "command_ended" in fields and is_tracked:
        left = processes.describe(table.members(fields)) or "what its stopCommand ends"
        note = f"Its command has ended, and left this running: {left}."
    ports = table.ports(fields) if is_tracked else []
    return states.unfinished(row, state, fields, ports, note)


def is_copy(folder: str, fields: Record) -> bool:
    """Whether the activity's folder was copied here. Its processes are then the original's."""
    lock = f"{folder}/lock"
    if "lock" not in fields or not os.path.exists(lock):
        return False
    return fields["lock"] != str(os.stat(lock).st_ino)


def _stop_orphaned_children(host: Host, parent_id: str) -> bool:
    """Whether any child is still live. A parent's keeper can stop only those that have a keeper of their own."""
    children = observe_all(host, store.unfinished(host.db, parent_activity_id=parent_id))
    live_ids = [child.id for child in children if child.is_live]
    for child_id in live_ids:
        if orders.order(folder(host, child_id), "stop 0"):
            continue
        # Without its stop command, ending its processes does not end it.
        reason = None if store.get(host.db, child_id).stop_command else "stopped"
        reaper.start(folder(host, child_id), 0, reason)
    return bool(live_ids)


def _finish(host: Host, row: ActivityRow, ending: dict[str, Any], fields: Record) -> Status:
    # On a full or read-only disk the end is still reported; it is recorded by a later look.
    with suppress(sqlite3.Error, OSError, MoorageError):
        record_end(host, row.id, ending, int(fields.get("log_end", 0)))
        ending = store.get(host.db, row.id)._asdict()
        _prune(host)
    return states.finished(ending)


def record_end(host: Host, activity_id: str, ending: dict[str, Any], log_end: int = 0) -> None:
    # First, since nobody looks into the folder of an activity whose end is recorded.
    report_intake.take_in_and_clear(host, store.get(host.db, activity_id), folder(host, activity_id))
    pieces = logfile.segments(folder(host, activity_id))
    sizes = {
        "log_end": max([log_end, *(end for _, end in pieces)]),
        "log_bytes": FOLDER_BYTES + sum(end - start for start, end in pieces),
    }
    with host.db.transaction():
        store.finish(host.db, activity_id, {**ending, **sizes})
        row = store.get(host.db, activity_id)
        # These sessions last for one worker. A killed one could not close its own, or withdraw its question.
        if row.kind in ("workflow", "landing", "task") and row.worker_session_id:
            bindings.close(host.db, row.worker_session_id)


def _prune(host: Host) -> None:
    """Drop the oldest finished activities' logs to fit the total cap. Their records stay."""
    cap = host.config.table("activities", ActivitySettings).total_log_bytes
    for activity_id in store.logs_over(host.db, cap):
        drop_log(host, activity_id)


def drop_log(host: Host, activity_id: str) -> None:
    shutil.rmtree(folder(host, activity_id), ignore_errors=True)
    store.change(host.db, activity_id, log_bytes=0)
