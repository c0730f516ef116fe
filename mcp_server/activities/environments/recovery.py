"""Taking an activity up again after its keeper or its driver has died, and finding what engines still hold."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from mcp_server.activities import processes
from mcp_server.activities.environments import engine, planning
from mcp_server.activities.environments.settings import Environment
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.starting import keeper_process
from mcp_server.activities.store import ActivityRow
from mcp_server.base import locks
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces


def take_up(host: Host, row: ActivityRow, folder: str) -> None:
    """Start another keeper, whose driver only looks: it never creates the work again."""
    if (lock := locks.acquire(Path(folder, "lock"), seconds=0.2)) is None:
        return
    plan, seen = engine.read(folder, engine.PLAN), record.read(folder)
    control = os.open(f"{folder}/control", os.O_RDWR)
    try:
        if engine.read(folder, engine.REPORT).get("is_done") and seen.get("state") == "ended":
            return
        _end_earlier_driver(row, seen, folder)
        was_stopped = seen.get("state") == "stopping" or seen.get("reason", "exit") != "exit"
        engine.write(
            folder,
            engine.REPORT,
            {**engine.read(folder, engine.REPORT), "state": "unknown", "note": "", "is_creating": False},
        )
        record.amend(folder, keep=("lock", "readiness"), state="starting")
        secrets = host.secrets(workspaces.get(host.db, row.workspace_id))
        spec = {
            **plan["keeper"],
            **planning.driving(folder, {**host.environment, **plan["variables"], processes.MARKER: row.id}),
            "stop_argv": None,
            "terminal": False,
            "stdin": False,
            "after": [],
            "needs": [],
            "foreground": [],
            "secrets": keeper_process.spellings(secrets),
            "timeout": plan["deadline"] and max(plan["deadline"] - time.time(), 0.5),
            "probe": {} if seen.get("readiness") == "ready" else plan["probe"],
            "sys_path": sys.path,
        }
        with keeper_process.starting(folder, {**spec, "lock": lock, "control": control}, host.environment):
            pass
    finally:
        os.close(lock)  # Not unlocked: the keeper shares it.
        os.close(control)
    deadline = time.monotonic() + 3
    while orders.has_keeper(folder) and time.monotonic() < deadline:
        report = engine.read(folder, engine.REPORT)
        if "code" not in report and (report["state"] != "unknown" or report["note"]):
            break
        time.sleep(0.01)
    if was_stopped:
        orders.order(folder, f"stop 0 {seen.get('reason', 'stopped')}")


def _end_earlier_driver(row: ActivityRow, seen: record.Record, folder: str) -> None:
    """With its clients of the engine. Podman's monitors carry the activity's marker too, in sessions of their own."""
    import psutil

    for process in processes.survivors(row.id, seen, os.path.dirname(folder)):
        with suppress(psutil.Error, OSError):
            if str(os.getsid(process.pid)) == seen.get("pid"):
                process.kill()


def held_by(environment: Environment, home: Path, variables: dict[str, str]) -> tuple[list[str], str]:
    """The ids of this state directory's activities that the engine holds, and the command that removes one.

    Raises engine.Refused if it does not answer.
    """
    label = f"{engine.HOME_LABEL}={planning.label_of(home)}"
    named = {"context": environment.context, "namespace": environment.namespace}
    program = [
        planning.program_of(environment),
        *(f"--{name}={value}" for name, value in named.items() if value),
    ]
    listing, removal = ["ps", "--all", f"--filter=label={label}", "--format={{.Names}}"], "rm --force"
    if environment.engine == "kubernetes":
        listing, removal = (
            ["get", "jobs", f"--selector={label}", "--output=jsonpath={.items[*].metadata.name}"],
            "delete job",
        )
    done = engine.ask([*program, *listing], variables)
    if done.returncode:
        raise engine.Refused(engine.complaint(done))
    return [
        name.removeprefix("moorage-") for name in done.stdout.decode().split()
    ], f"{' '.join(program)} {removal}"
