"""What a keeper's record means. Pure functions."""

import signal
from typing import Any, cast

from mcp_server.activities.keeper.record import Record
from mcp_server.activities.models import Readiness, State
from mcp_server.base import clock

ASKED_TO_STOP = ("stopped", "timeout", "detached")


def live_state(record: Record) -> State:
    return cast(State, record["state"]) if record.get("state") in ("running", "stopping") else "starting"


def live_readiness(has_probe: bool, state: State, record: Record, port_is_open: bool) -> Readiness:
    if not has_probe or state == "stopping":
        return "not-applicable"
    if state == "unknown":
        return "unknown"
    seen = record.get("readiness", "pending")
    return cast(Readiness, "pending" if seen == "ready" and not port_is_open else seen)


def ending(has_probe: bool, record: Record, reason: str | None = None) -> dict[str, Any]:
    """The final columns: from an ended record, or for `reason` when no keeper saw the end."""
    seen = record if reason is None else {}
    reason = reason or record["reason"]
    code = int(seen["code"]) if "code" in seen else None
    state = "stopped" if reason in ASKED_TO_STOP else "exited" if (reason, code) == ("exit", 0) else "failed"
    never_ready = has_probe and record.get("readiness") != "ready"
    return {
        "state": state,
        "readiness": "failed" if never_ready else "not-applicable",
        "coverage": seen.get("coverage", "unknown"),
        "exit_code": code,
        "exit_signal": _signal_name(int(seen["signal"])) if "signal" in seen else None,
        "exit_reason": reason,
        "ended_at": clock.iso(float(seen["ended"])) if "ended" in seen else clock.now(),
    }


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"SIG{number}"
