"""Starting an activity: its record first, then its keeper."""

import marshal
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp_server.activities import admission, briefing, keeper, registry, store
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.models import Activity, Kind
from mcp_server.activities.plans import Launch as Launch
from mcp_server.activities.settings import ActivitySettings
from mcp_server.base import locks
from mcp_server.host import workspaces
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.sessions import Session


def start(call: Call, launch: Launch) -> Activity:
    """Start it for the caller's session. With an id that was started before, nothing starts again."""
    host = call.host
    if known := started(host, launch.id):
        return known
    host.db.run("DELETE FROM activities WHERE id = ?", (launch.id,))
    settings = host.config.table("activities", ActivitySettings)
    env = briefing.environment_of(host, launch, settings)
    secrets = briefing.secrets_of(host, launch)
    if launch.name or launch.allocate_port or admission.count(call) >= admission.MAX_LIVE_PER_SESSION:
        registry.live(host, project_id=launch.workspace.project_id)  # Free the names and ports of ended ones.
    folder = registry.folder(host, launch.id)
    with host.occupy(launch.workspace):
        lock, control = _make_folder(folder)
        try:
            with host.db.transaction():
                row = admission.namesake(call, launch, secrets) or admission.insert(call, launch, secrets)
            if row["id"] == launch.id:
                spec = briefing.spec_of(call, launch, row, env, secrets, settings)
                call.caller.leaves_work |= not launch.stop_on_detach
                briefing.store_stop_command(folder, launch, spec, secrets)
                _run_keeper(folder, {**spec, "lock": lock, "control": control})
        finally:
            os.close(lock)  # Not unlocked: the keeper shares it, so the activity is never seen without one.
            os.close(control)
            if not store.find(host.db, launch.id):
                shutil.rmtree(folder, ignore_errors=True)
    _await_start(registry.folder(host, row["id"]))
    return registry.get(host, row["id"])


def started(host: Host, activity_id: str) -> Activity | None:
    """The activity, if an earlier attempt got as far as its keeper."""
    known = registry.if_recorded(host, activity_id)
    return None if known and known.exit and known.exit.reason == "not-started" else known


def start_worker(
    call: Call,
    activity_id: str,
    kind: Kind,
    session: Session,
    *arguments: str,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Activity:
    """Run `moorage worker KIND ARGUMENTS` as an activity. `session` is the one that the worker acts for."""
    # `-P`: the folder that it runs from is not searched for modules.
    argv = (sys.executable, "-P", "-m", "mcp_server", "worker", kind, *arguments)
    launch = Launch(
        id=activity_id,
        workspace=workspaces.get(call.db, session.workspace_id),
        command=shlex.join(["moorage", *argv[4:]]),
        kind=kind,
        name=name,
        env=env or {},
        worker=session,
        worker_argv=argv,
    )
    return start(call, launch)


def _make_folder(folder: str) -> tuple[int, int]:
    """The activity's folder, its lock (held) and its control FIFO (open, so that orders can queue)."""
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(f"{folder}/log")
    state = os.open(f"{folder}/state", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        record.write(state, {"state": "allocated"})
    finally:
        os.close(state)
    os.mkfifo(f"{folder}/control", 0o600)
    lock = locks.acquire(Path(folder, "lock"), seconds=5)
    assert lock is not None, "nobody else knows this folder yet"
    return lock, os.open(f"{folder}/control", os.O_RDWR)


def _run_keeper(folder: str, spec: dict[str, Any]) -> None:
    subprocess.run(
        keeper.command_line(sys.executable, "keeper.main", folder),
        input=marshal.dumps(spec),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[spec["lock"], spec["control"], *spec["foreground"]],
        start_new_session=True,
        cwd="/",
        env={
            name: value
            for name, value in os.environ.items()
            if name.startswith(("LC_", "LANG", "LD_", "DYLD_"))
        },
    )


def _await_start(folder: str) -> None:
    deadline = time.monotonic() + 10
    while orders.has_keeper(folder) and time.monotonic() < deadline:
        seen = record.read(folder)
        if seen.get("state") not in ("allocated", "starting") or "after" in seen:
            return
        time.sleep(0.001)
