"""What a keeper's record, or a finished activity's row, says of the activity. Nothing here looks at the machine.

`fields` are those of a keeper's record (keeper/record.py). An `ending` holds the columns that a row gets at its end.
"""

import signal
from typing import Any, cast

from mcp_server.activities.keeper.record import Record
from mcp_server.activities.models import HELD_EXIT_CODE, CommandExit, Exit, Readiness, State
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock

ASKED_TO_STOP = ("stopped", "timeout", "detached")

Status = dict[str, Any]
"""The fields of an `Activity` that change in the course of its life."""


def live_state(fields: Record) -> State:
    if fields.get("state") in ("running", "stopping"):
        return cast(State, fields["state"])
    return "starting"


def unfinished(
    row: ActivityRow, state: State, fields: Record, ports: list[int], note: str | None = None
) -> Status:
    readiness = _live_readiness(row, state, fields, ports)
    command_exit = _command_exit(fields)
    has_failed = command_exit is not None and command_exit.code != 0 and not command_exit.after_stop
    has_crashed = state == "running" and has_failed
    if has_crashed and row.has_probe:
        readiness = "failed"
    # The allocated port comes first, even before it is open. After a crash it never will be.
    if row.port and not has_crashed:
        ports = [row.port, *(port for port in ports if port != row.port)]
    takes_input = state == "running" and fields.get("input") in ("open", "full")
    return {
        "state": state,
        "readiness": readiness,
        "tracking_coverage": fields.get("coverage", "unknown"),
        "pid": _number(fields, "pid"),
        "ports": ports,
        "command_exit": command_exit,
        "note": note,
        # An answer has these two only when they are true.
        "crashed": has_crashed or None,
        "takes_input": takes_input or None,
    }


def unknown(row: ActivityRow, why: str) -> Status:
    return unfinished(row, "unknown", {}, [], why)


def _live_readiness(row: ActivityRow, state: State, fields: Record, ports: list[int]) -> Readiness:
    if not row.has_probe or state == "stopping":
        return "not-applicable"
    if state == "unknown":
        return "unknown"
    readiness = cast(Readiness, fields.get("readiness", "pending"))
    port_is_open = row.probed_port is None or row.probed_port in ports
    if readiness == "ready" and not port_is_open:
        return "pending"
    return readiness


def finished(ending: dict[str, Any]) -> Status:
    tree_exit = Exit(
        code=ending["exit_code"],
        signal=ending["exit_signal"],
        reason=ending["exit_reason"],
        observed_at=ending["ended_at"],
    )
    command_exit = None
    if ending["command_exit"]:
        command_exit = CommandExit.model_validate_json(ending["command_exit"])
    elif tree_exit.reason == "exit":  # Release 0.1.0 kept only the end of the whole tree.
        command_exit = CommandExit(
            code=tree_exit.code, signal=tree_exit.signal, observed_at=tree_exit.observed_at
        )
    has_passed = command_exit is not None and command_exit.code == 0 and not command_exit.after_stop
    return {
        "state": ending["state"],
        "readiness": ending["readiness"],
        "tracking_coverage": ending["coverage"],
        "ports": [],
        "exit": tree_exit,
        "command_exit": command_exit,
        # A runner that reports only `completed` has given no exit code to judge by.
        "succeeded": None if tree_exit.reason == "completed" else has_passed,
    }


def ending_of(row: ActivityRow, fields: Record, reason: str | None = None) -> dict[str, Any]:
    """From an ended record, or for `reason` when no keeper saw the end."""
    witnessed = fields if reason is None else {}
    reason = reason or fields["reason"]
    code = _number(witnessed, "code")
    was_never_ready = row.has_probe and fields.get("readiness") != "ready"
    if "ended" in witnessed:
        ended_at = clock.iso(float(witnessed["ended"]))
    else:
        ended_at = clock.now()
    ending = {
        "state": _final_state(row, reason, code),
        "readiness": "failed" if was_never_ready else "not-applicable",
        "coverage": witnessed.get("coverage", "unknown"),
        "exit_code": code,
        "exit_signal": _signal_name(witnessed),
        "exit_reason": reason,
        "command_exit": None,
        "ended_at": ended_at,
    }
    if command_exit := _command_exit(fields):
        ending["command_exit"] = command_exit.model_dump_json(exclude_none=True)
    return ending


def _final_state(row: ActivityRow, reason: str, code: int | None) -> State:
    if reason in ASKED_TO_STOP:
        return "stopped"
    if reason == "completed" or (reason == "exit" and code == 0):
        return "exited"
    if reason == "exit" and row.kind in ("landing", "task") and code == HELD_EXIT_CODE:
        return "exited"
    return "failed"


def _command_exit(fields: Record) -> CommandExit | None:
    if "command_ended" not in fields:
        return None
    return CommandExit(
        code=_number(fields, "code"),
        signal=_signal_name(fields),
        after_stop=fields["after_stop"] == "1" or None,
        observed_at=clock.iso(float(fields["command_ended"])),
    )


def _number(fields: Record, name: str) -> int | None:
    return int(fields[name]) if name in fields else None


def _signal_name(fields: Record) -> str | None:
    number = _number(fields, "signal")
    if number is None:
        return None
    if number in list(signal.Signals):
        return signal.Signals(number).name
    return f"SIG{number}"
