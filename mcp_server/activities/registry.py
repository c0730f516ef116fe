"""Activities as they are now. Every answer is observed: the keeper's lock and record, then the processes."""

import os
import shutil
import signal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, cast

from mcp_server.activities import processes, reaper, store
from mcp_server.activities.keeper import logfile, orders, platforms, record
from mcp_server.activities.keeper.record import Record
from mcp_server.activities.logs.reading import Log
from mcp_server.activities.models import (
    FINAL_STATES,
    Activity,
    ActivitySettings,
    CommandExit,
    Exit,
    Readiness,
    Source,
    State,
)
from mcp_server.activities.processes import ProcessTable
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.host import Host
from mcp_server.host.records import bindings
from mcp_server.host.wire import excerpt

ASKED_TO_STOP = ("stopped", "timeout", "detached")
LISTED_COMMAND_LENGTH = 200


def live_state(record: Record) -> State:
    return cast(State, record["state"]) if record.get("state") in ("running", "stopping") else "starting"


def live_readiness(has_probe: bool, state: State, record: Record, port_is_open: bool) -> Readiness:
    if not has_probe or state == "stopping":
        return "not-applicable"
    if state == "unknown":
        return "unknown"
    seen = record.get("readiness", "pending")
    return cast(Readiness, "pending" if seen == "ready" and not port_is_open else seen)


def final_columns(has_probe: bool, record: Record, reason: str | None = None) -> dict[str, Any]:
    """The final columns: from an ended record, or for `reason` when no keeper saw the end."""
    seen = record if reason is None else {}
    reason = reason or record["reason"]
    code = int(seen["code"]) if "code" in seen else None
    went_well = (reason, code) == ("exit", 0) or reason == "completed"
    state = "stopped" if reason in ASKED_TO_STOP else "exited" if went_well else "failed"
    never_ready = has_probe and record.get("readiness") != "ready"
    return {
        "state": state,
        "readiness": "failed" if never_ready else "not-applicable",
        "coverage": seen.get("coverage", "unknown"),
        "exit_code": code,
        "exit_signal": _signal_name(int(seen["signal"])) if "signal" in seen else None,
        "exit_reason": reason,
        "command_exit": (own := command_exit(record)) and own.model_dump_json(exclude_none=True),
        "ended_at": clock.iso(float(seen["ended"])) if "ended" in seen else clock.now(),
    }


def command_exit(seen: Record) -> CommandExit | None:
    if "command_ended" not in seen:
        return None
    return CommandExit(
        code=int(seen["code"]) if "code" in seen else None,
        signal=_signal_name(int(seen["signal"])) if "signal" in seen else None,
        after_stop=seen["after_stop"] == "1" or None,
        observed_at=clock.iso(float(seen["command_ended"])),
    )


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"SIG{number}"


FOLDER_BYTES = 4096
"""What a finished activity's folder counts for under the cap, beside its log."""

_COPIED = (
    *("id", "kind", "name", "owner_session_id", "worker_session_id", "task_id", "workspace_id", "cwd"),
    *("run_id", "binding_revision", "parent_activity_id", "started_at"),
)


def root(host: Host) -> str:
    return f"{host.home}/activities"


def folder(host: Host, activity_id: str) -> str:
    return f"{root(host)}/{activity_id}"


def get(host: Host, activity_id: str) -> Activity:
    return observe(host, store.get(host.db, activity_id))


def if_recorded(host: Host, activity_id: str | None) -> Activity | None:
    """For an id that was noted ahead of its start, which may never have come."""
    row = activity_id and store.find(host.db, activity_id)
    return observe(host, row) if row else None


def check_visible(call: Call, activity_id: str) -> None:
    row = store.get(call.db, activity_id)
    own = call.is_person or row.owner_session_id == call.session.id
    if not own and not store.is_visible(call.db, activity_id, call.visible_sessions()):
        raise store.not_found(activity_id)


ActivityId = Annotated[str, Visible(check_visible)]


def may_read_project(call: Call) -> bool:
    """Whether the caller may read the status and the log of every run in its project."""
    shared = call.host.config.general().share_within_project
    return call.is_person or bool(shared) or store.is_project_reader(call.db, call.session.id)


def check_readable(call: Call, activity_id: str) -> None:
    try:
        check_visible(call, activity_id)
    except MoorageError:
        if store.get(call.db, activity_id).project_id != call.session.project_id or not may_read_project(
            call
        ):
            raise


ReadableActivityId = Annotated[str, Visible(check_readable)]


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
    return (observe(host, row, table, command_length=LISTED_COMMAND_LENGTH) for row in rows)


def state_of(host: Host, row: ActivityRow) -> State:
    """The state alone, which under a live keeper takes no look at the processes."""
    where = folder(host, row.id)
    if (
        row.state is None
        and orders.has_keeper(where)
        and (seen := record.read(where)).get("state") != "ended"
    ):
        return live_state(seen)
    return observe(host, row).state


def log(host: Host, activity_id: str) -> Log:
    row = store.get(host.db, activity_id)
    where = folder(host, activity_id)
    if row.state is None:
        is_live = state_of(host, row) not in FINAL_STATES
        return Log(where, None if is_live else int(record.read(where).get("log_end", 0)))
    return Log(where, row.log_end)


def observe(
    host: Host, row: ActivityRow, table: ProcessTable | None = None, *, command_length: int = 4000
) -> Activity:
    facts = _finished(row._asdict()) if row.state else _look(host, row, table or ProcessTable(root(host)))
    return Activity(
        **{column: getattr(row, column) for column in _COPIED},
        **facts,
        environment_id=row.environment or "local",
        command=excerpt(row.command, command_length),
        source=Source(head=row.head, branch=row.branch, dirty=row.dirty) if row.head else None,
        observed_at=clock.now(),
        log_uri=f"moorage://activities/{row.id}/log",
    )


def _finished(ending: dict[str, Any]) -> dict[str, Any]:
    outcome = Exit(
        code=ending["exit_code"],
        signal=ending["exit_signal"],
        reason=ending["exit_reason"],
        observed_at=ending["ended_at"],
    )
    kept = {
        "state": ending["state"],
        "readiness": ending["readiness"],
        "tracking_coverage": ending["coverage"],
    }
    own = ending["command_exit"] and CommandExit.model_validate_json(ending["command_exit"])
    if not own and outcome.reason == "exit":  # Release 0.1.0 kept only the end of the whole tree.
        own = CommandExit(code=outcome.code, signal=outcome.signal, observed_at=outcome.observed_at)
    succeeded = None if outcome.reason == "completed" else bool(own and own.code == 0 and not own.after_stop)
    return {**kept, "ports": [], "exit": outcome, "command_exit": own, "succeeded": succeeded}


def _look(host: Host, row: ActivityRow, table: ProcessTable) -> dict[str, Any]:
    where = folder(host, row.id)
    # The lock first: once it is free, the record that is read next is the keeper's last.
    kept = orders.has_keeper(where)
    seen = record.read(where)
    if seen.get("version", record.VERSION) != record.VERSION:
        return _unfinished(row, "unknown", {}, [], "Its keeper belongs to a newer Moorage.")
    ended = seen.get("state") == "ended"
    if row.environment and not is_copy(where, seen):
        return _in_an_environment(host, row, kept, seen)
    if kept and not ended:
        return _under_its_keeper(row, seen, table)
    if not ended and row.boot == processes.boot() and is_copy(where, seen):
        note = "This state directory is a copy, and only the original knows the activity's state, or can stop it."
        return _unfinished(row, "unknown", {}, [], note)
    if seen.get("state") == "allocated" and row.boot == processes.boot():
        return _finish(host, row, final_columns(row.has_probe, seen, "not-started"), seen)
    asked = ended and seen["reason"] in ASKED_TO_STOP
    needs_evidence = (not ended or seen["coverage"] == "process-group") and not is_copy(where, seen)
    if needs_evidence and (left := processes.survivors(row.id, seen, root(host))):
        if asked:  # They left the process group, and the stop is not done until they have gone too.
            reaper.start(where, 0, seen["reason"])
            return _unfinished(row, "stopping", seen, [])
        pids = [process.pid for process in left]
        note = (
            f"No keeper watches it, and these processes of it live on: {pids[:20]}. activity.stop ends them."
        )
        return _unfinished(row, "unknown", {}, processes.ports_of(pids), note)
    # A keeper that died with no pid on record may still have started the command.
    if not ended and row.stop_command and seen.get("state") != "allocated":
        way_out = "activity.stop runs that."
        if not os.path.exists(f"{where}/stop.json"):
            by_hand = excerpt(row.stop_command, 300)
            way_out = (
                f"That needs a secret, which was not stored: a person runs `{by_hand}`, then activity.settle."
            )
        note = f"Its keeper died before its stopCommand had run. {way_out}"
        return _unfinished(row, "unknown", {}, [], note)
    if asked and _stop_orphaned_children(host, row.id):
        return _unfinished(row, "stopping", seen, [], "A child activity has not been seen to end.")
    return _finish(host, row, final_columns(row.has_probe, seen, None if ended else "lost"), seen)


def _in_an_environment(
    host: Host, row: ActivityRow, kept: bool, seen: Record, *, may_take_up: bool = True
) -> dict[str, Any]:
    """The keeper's record tells of the driver. Of the command, only the driver's report does."""
    from mcp_server.activities.environments import engine, recovery

    where, ended = folder(host, row.id), seen.get("state") == "ended"
    plan, report = engine.read(where, engine.PLAN), engine.read(where, engine.REPORT)
    seen = {**seen, "coverage": "container"}
    about_the_keeper = {
        name: value for name, value in seen.items() if name not in ("code", "signal", "command_ended")
    }
    if plan.get("format", engine.FORMAT) != engine.FORMAT:
        return _unfinished(row, "unknown", {}, [], "Its driver belongs to a newer Moorage.")
    if kept and not ended:
        state = {"running": live_state(seen), "unknown": "unknown"}.get(report.get("state", ""), "starting")
        state = "stopping" if state == "starting" and seen["state"] == "stopping" else state
        note = report.get("note") or (
            "It waits for the set-up, or for what it needs." if "after" in seen and not report else None
        )
        if "readiness" not in seen and os.path.exists(hint := f"{where}/{engine.HINT}"):
            note = Path(hint).read_text()
        return {
            **_unfinished(row, state, about_the_keeper, plan.get("ports", []), note),
            "pid": None,
        }
    if not report:  # No driver began, so nothing was created.
        reason = seen["reason"] if seen.get("reason", "exit") != "exit" else "lost"
        return _finish(
            host,
            row,
            {**final_columns(row.has_probe, about_the_keeper, reason), "coverage": "container"},
            seen,
        )
    if ended and report.get("is_done"):
        reason = report["reason"] if seen["reason"] == "exit" and report["reason"] else seen["reason"]
        how = (
            {"code": str(report["code"]), "command_ended": seen["ended"]}
            if report["code"] is not None
            else {}
        )
        return _finish(
            host, row, final_columns(row.has_probe, {**about_the_keeper, **how, "reason": reason}), seen
        )
    if not may_take_up:
        return _unfinished(
            row, "unknown", {"coverage": "container"}, [], "No driver could look at it. See its log."
        )
    recovery.take_up(host, row, where)
    return _in_an_environment(host, row, orders.has_keeper(where), record.read(where), may_take_up=False)


def _under_its_keeper(row: ActivityRow, seen: Record, table: ProcessTable) -> dict[str, Any]:
    if "keeper" in seen and platforms.is_frozen(int(seen["keeper"])):
        return _unfinished(
            row, "unknown", {}, [], "Its keeper is frozen. activity.stop wakes it and ends the tree."
        )
    state, note = live_state(seen), None
    is_tracked = "pid" in seen and seen["coverage"] != "unknown"
    if state == "running" and "keeper" not in seen:
        note = "Its agent's runner reports this state. Its processes are part of the parent activity."
    elif state == "starting" and "after" in seen:
        note = "It waits for " + ("what it needs." if seen["after"] == "needs" else "the workspace's set-up.")
    elif state == "running" and "command_ended" in seen and is_tracked:
        left = processes.describe(table.members(seen)) or "what its stopCommand ends"
        note = f"Its command has ended, and left this running: {left}."
    return _unfinished(row, state, seen, table.ports(seen) if is_tracked else [], note)


def is_copy(folder: str, seen: Record) -> bool:
    """Whether the activity's folder was copied here. Its processes are then the original's."""
    return (
        "lock" in seen
        and os.path.exists(f"{folder}/lock")
        and seen["lock"] != str(os.stat(f"{folder}/lock").st_ino)
    )


def _stop_orphaned_children(host: Host, parent_id: str) -> bool:
    """A parent's keeper can stop only the children that still have a keeper of their own."""
    children = observe_all(host, store.unfinished(host.db, parent_activity_id=parent_id))
    left = [child.id for child in children if child.is_live]
    for child_id in left:
        if not orders.order(folder(host, child_id), "stop 0"):
            owed = store.get(host.db, child_id).stop_command
            reaper.start(folder(host, child_id), 0, None if owed else "stopped")
    return bool(left)


def _unfinished(
    row: ActivityRow, state: State, seen: record.Record, ports: list[int], note: str | None = None
) -> dict[str, Any]:
    port_is_open = row.probed_port is None or row.probed_port in ports
    readiness = live_readiness(row.has_probe, state, seen, port_is_open)
    own = command_exit(seen)
    has_crashed = state == "running" and own is not None and own.code != 0 and not own.after_stop
    if has_crashed and row.has_probe:
        readiness = "failed"
    # The allocated port comes first, even before it is open. After a crash it never will be.
    if row.port and not has_crashed:
        ports = [row.port, *(port for port in ports if port != row.port)]
    return {
        "state": state,
        "readiness": readiness,
        "crashed": has_crashed or None,
        "tracking_coverage": seen.get("coverage", "unknown"),
        "pid": int(seen["pid"]) if "pid" in seen else None,
        "ports": ports,
        "command_exit": own,
        "takes_input": (state == "running" and seen.get("input") in ("open", "full")) or None,
        "note": note,
    }


def _finish(host: Host, row: ActivityRow, ending: dict[str, Any], seen: record.Record) -> dict[str, Any]:
    # On a full or read-only disk the end is still reported; it is recorded by a later look.
    with suppress(sqlite3.Error, OSError, MoorageError):
        record_end(host, row.id, ending, int(seen.get("log_end", 0)))
        ending = store.get(host.db, row.id)._asdict()
        _prune(host)
    return _finished(ending)


def record_end(host: Host, activity_id: str, ending: dict[str, Any], log_end: int = 0) -> None:
    pieces = logfile.segments(folder(host, activity_id))
    sizes = {
        "log_end": max([log_end, *(end for _, end in pieces)]),
        "log_bytes": FOLDER_BYTES + sum(end - start for start, end in pieces),
    }
    with host.db.transaction():
        store.finish(host.db, activity_id, {**ending, **sizes})
        # These sessions last for one worker. A killed one could not close its own, or withdraw its question.
        if (row := store.get(host.db, activity_id)).kind in ("workflow", "landing") and row.worker_session_id:
            bindings.close(host.db, row.worker_session_id)


def _prune(host: Host) -> None:
    """Drop the oldest finished activities' logs to fit the total cap. Their records stay."""
    cap = host.config.table("activities", ActivitySettings).total_log_bytes
    for activity_id in store.logs_over(host.db, cap):
        drop_log(host, activity_id)


def drop_log(host: Host, activity_id: str) -> None:
    shutil.rmtree(folder(host, activity_id), ignore_errors=True)
    store.change(host.db, activity_id, log_bytes=0)
