"""Taking an activity up again after its keeper or its driver has died, and finding what engines still hold."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from mcp_server.activities import keeper_process, processes
from mcp_server.activities.environments import engine
from mcp_server.activities.environments.settings import Environment, label_of
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.keeper.record import Record
from mcp_server.activities.store import ActivityRow
from mcp_server.base import locks, secrets
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces


def take_up(host: Host, row: ActivityRow, folder: str) -> None:
    """Start another keeper, whose driver only looks: it never creates the work again."""
    lock = locks.acquire(Path(folder, "lock"), seconds=0.2)
    if lock is None:
        return
    plan = engine.read(folder, engine.PLAN)
    last_record = record.read(folder)
    control = os.open(f"{folder}/control", os.O_RDWR)
    try:
        if engine.read(folder, engine.REPORT).get("is_done") and last_record.get("state") == "ended":
            return
        _end_earlier_driver(row, last_record, folder)
        report = engine.read(folder, engine.REPORT)
        engine.write(folder, engine.REPORT, {**report, "state": "unknown", "note": "", "is_creating": False})
        record.amend(folder, keep=("lock", "readiness"), state="starting")
        spec = _spec_of_next_keeper(host, row, folder, plan, last_record)
        with keeper_process.starting(folder, {**spec, "lock": lock, "control": control}, host.environment):
            pass
    finally:
        os.close(lock)  # Not unlocked: the keeper shares it.
        os.close(control)
    _await_first_look(folder)
    was_stopped = last_record.get("state") == "stopping" or last_record.get("reason", "exit") != "exit"
    if was_stopped:
        orders.order(folder, f"stop 0 {last_record.get('reason', 'stopped')}")


def _spec_of_next_keeper(
    host: Host, row: ActivityRow, folder: str, plan: engine.Json, last_record: Record
) -> engine.Json:
    secrets = host.secrets(workspaces.get(host.db, row.workspace_id))
    variables = {**host.environment, **plan["variables"], processes.MARKER: row.id}
    timeout = None
    if plan["deadline"]:
        timeout = max(plan["deadline"] - time.time(), 0.5)
    was_ready = last_record.get("readiness") == "ready"
    return {
        **plan["keeper"],
        **keeper_process.driver_spec(folder, variables),
        "stop_argv": None,
        "terminal": False,
        "stdin": False,
        "after": [],
        "needs": [],
        "foreground": [],
        "secrets": keeper_process.spellings(secrets),
        "seals_reports": not plan["has_own_secrets"],
        "timeout": timeout,
        "probe": {} if was_ready else plan["probe"],
        "sys_path": sys.path,
    }


def _await_first_look(folder: str) -> None:
    """Give the new driver a moment to report. If it has a result already, wait for its keeper to end instead."""
    deadline = time.monotonic() + 3
    while orders.has_keeper(folder) and time.monotonic() < deadline:
        report = engine.read(folder, engine.REPORT)
        if "code" not in report and (report["state"] != "unknown" or report["note"]):
            return
        time.sleep(0.01)


def _end_earlier_driver(row: ActivityRow, last_record: Record, folder: str) -> None:
    """With its clients of the engine. Podman's monitors carry the activity's marker too, in sessions of their own."""
    import psutil

    for process in processes.survivors(row.id, last_record, os.path.dirname(folder)):
        with suppress(psutil.Error, OSError):
            if str(os.getsid(process.pid)) == last_record.get("pid"):
                process.kill()


def held_by(environment: Environment, home: Path, variables: dict[str, str]) -> tuple[list[str], str]:
    """The ids of this state directory's activities that the engine holds, and the command that removes one.

    Raises engine.Refused if it does not answer.
    """
    label = f"{engine.HOME_LABEL}={label_of(home)}"
    options = engine.options({"context": environment.context, "namespace": environment.namespace})
    program = [environment.program, *options]
    if environment.engine == "kubernetes":
        listing = ["get", "jobs", f"--selector={label}", "--output=jsonpath={.items[*].metadata.name}"]
        removal = "delete job"
    else:
        listing = ["ps", "--all", f"--filter=label={label}", "--format={{.Names}}"]
        removal = "rm --force"
    listed = engine.ask([*program, *listing], variables)
    if listed.returncode:
        known = secrets.Secrets.of(secrets.in_variables(variables))
        raise engine.Refused(known.mask(engine.complaint(listed)))
    activity_ids = [name.removeprefix("moorage-") for name in listed.stdout.decode().split()]
    return activity_ids, " ".join([*program, removal])
