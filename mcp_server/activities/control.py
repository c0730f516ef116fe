"""Telling a live activity to stop, and writing to it."""

import json
import time
from pathlib import Path
from typing import Any

from mcp_server.activities import processes, reaper, registry, states, store
from mcp_server.activities.environments.engine import ABANDONED
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.models import Activity
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces

CHUNK = 240
"""As hex, an order of this many bytes stays under the smallest PIPE_BUF."""


def stop(host: Host, activity_id: str, grace_seconds: float = 5) -> Activity:
    """Ask it and its children to stop. That is not its end: it is `stopping` until its whole tree has gone."""
    folder = registry.folder(host, activity_id)
    if registry.get(host, activity_id).is_live:
        if orders.order(folder, f"stop {grace_seconds}"):
            if not _await(folder, "state", ("stopping", "ended"), seconds=0.3):
                processes.wake_keeper(folder, record.read(folder))
                _await(folder, "state", ("stopping", "ended"))
        elif _has_only_survivors(host, activity_id):
            _stop_survivors(host, activity_id, grace_seconds)
    for child in store.unfinished(host.db, parent_activity_id=activity_id):
        stop(host, child.id, grace_seconds)
    return registry.get(host, activity_id)


def _has_only_survivors(host: Host, activity_id: str) -> bool:
    activity = registry.get(host, activity_id)
    folder = registry.folder(host, activity_id)
    is_local = activity.environment_id == "local"
    return activity.state == "unknown" and is_local and not registry.is_copy(folder, record.read(folder))


def _stop_survivors(host: Host, activity_id: str, grace_seconds: float) -> None:
    row = store.get(host.db, activity_id)
    folder = registry.folder(host, activity_id)
    if not row.stop_command or record.read(folder).get("state") == "ended":
        reaper.start(folder, grace_seconds, "stopped")
    elif stop_command := _stored_stop_command(host, folder):
        reaper.start(folder, grace_seconds, "stopped", stop_command)
    else:  # Without its stop command, ending its processes does not end it.
        reaper.start(folder, grace_seconds, reason=None)


def _stored_stop_command(host: Host, folder: str) -> dict[str, Any] | None:
    """The secret variables were stored by name alone, and get the values that the project or this process has."""
    path = Path(folder, "stop.json")
    if not path.exists():
        return None
    command: dict[str, Any] = json.loads(path.read_text())
    row = store.get(host.db, Path(folder).name)
    values = {**host.environment, **host.project_variables(workspaces.get(host.db, row.workspace_id))}
    for name in command.pop("secret_names"):
        if name in values:
            command["env"][name] = values[name]
    return command


def write(host: Host, activity_id: str, data: bytes, *, close: bool = False) -> None:
    folder = registry.folder(host, activity_id)
    activity = registry.get(host, activity_id)
    if activity.state not in ("starting", "running"):
        raise MoorageError(
            "INVALID_STATE", f"The activity is {activity.state}, so it takes no input.", "Start it again."
        )
    with locks.hold(Path(folder, "writing")):
        state = record.read(folder).get("input")
        if state == "closed":
            raise MoorageError(
                "INVALID_STATE",
                "The activity's input is closed.",
                'Start it with stdin: true, or as kind "shell".',
            )
        if state == "full" and data:
            raise MoorageError(
                "LIMIT_EXCEEDED", "Over 1 MiB of earlier input is still unread.", "Wait, then repeat."
            )
        lines = [f"data {data[start : start + CHUNK].hex()}" for start in range(0, len(data), CHUNK)]
        if close:
            lines.append("close")
        if not all(orders.order(folder, line) for line in lines):
            raise MoorageError(
                "INVALID_STATE", "The activity ended before it took the input.", "Read its log."
            )
        if close and activity.kind != "shell":
            _await(folder, "input", ("closed",))


def settle(host: Host, activity_id: str) -> Activity:
    """A person's word that an activity which the host cannot verify is over. No process is touched."""
    activity = registry.get(host, activity_id)
    folder = registry.folder(host, activity_id)
    if activity.state == "unknown" and activity.environment_id != "local":
        # Its driver leaves, and `moorage doctor` names what the engine still holds.
        Path(folder, ABANDONED).touch()
    elif activity.is_live and orders.has_keeper(folder):
        raise MoorageError(
            "INVALID_STATE", f"The activity is {activity.state}, under a keeper.", "Stop it instead."
        )
    if activity.is_live:
        row = store.get(host.db, activity_id)
        ending = states.ending_of(row, record.read(folder), "settled")
        registry.record_end(host, activity_id, ending)
    elif activity.tracking_coverage == "unknown":
        store.change(host.db, activity_id, exit_reason="settled")
    return registry.get(host, activity_id)


def _await(folder: str, field: str, values: tuple[str, ...], seconds: float = 3) -> bool:
    """Give the keeper a moment to take an order, so that the answer shows it. False if it has not."""
    deadline = time.monotonic() + seconds
    while record.read(folder).get(field) not in values and orders.has_keeper(folder):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True
