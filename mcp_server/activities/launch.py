"""Starting an activity: its record first, then its keeper."""

import hashlib
import json
import marshal
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_server.activities import environment, keeper, ports, processes, registry, store
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.models import Activity, Kind
from mcp_server.activities.settings import ActivitySettings
from mcp_server.base import clock, locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.masking import SHORTEST_SECRET, is_secret_name, mask_text, secrets_in, secrets_written_in
from mcp_server.host import workspaces
from mcp_server.host.call import Call
from mcp_server.host.checkouts import linked_roots
from mcp_server.host.host import Host
from mcp_server.host.sessions import Session
from mcp_server.host.wire import excerpt
from mcp_server.host.workspaces import Workspace

MAX_LIVE_PER_SESSION = 256


@dataclass(frozen=True, kw_only=True)
class Launch:
    id: str
    workspace: Workspace
    command: str
    kind: Kind = "process"
    name: str | None = None
    """Starting a live name again, in the same session and workspace, gives that activity."""
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bool = False
    ready_port: int | None = None
    ready_url: str | None = None
    ready_pattern: str | None = None
    ready_command: str | None = None
    allocate_port: bool = False
    stop_command: str | None = None
    timeout_seconds: float | None = None
    stop_on_detach: bool = False
    max_log_bytes: int | None = None
    setup: bool = False
    """Commands that start later in this workspace wait until this one has ended."""
    worker: Session | None = None
    worker_argv: tuple[str, ...] = ()


def shell(command: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", "--", command]


def start(call: Call, launch: Launch) -> Activity:
    """Start it for the caller's session. With an id that was started before, nothing starts again."""
    host = call.host
    earlier = store.find(host.db, launch.id)
    if earlier:
        known = registry.observe(host, earlier)
        if not (known.exit and known.exit.reason == "not-started"):
            return known
        host.db.run("DELETE FROM activities WHERE id = ?", (launch.id,))
    settings = host.config.table("activities", ActivitySettings)
    env = _environment(host, launch, settings)
    provider_keys = (os.environ.get(name, "") for name in environment.provider_key_names(host.config))
    secrets = [*secrets_in(os.environ), *secrets_in(launch.env), *provider_keys]
    secrets += secrets_written_in(f"{launch.command}\n{launch.stop_command}\n{launch.ready_command}")
    secrets = sorted({secret for secret in secrets if len(secret) >= SHORTEST_SECRET}, key=len, reverse=True)
    if launch.name or launch.allocate_port or _count(call) >= MAX_LIVE_PER_SESSION:
        registry.live(host, project_id=launch.workspace.project_id)  # Free the names and ports of ended ones.
    folder = registry.folder(host, launch.id)
    with host.occupy(launch.workspace):
        lock, control = _make_folder(folder)
        try:
            with host.db.transaction():
                row = _namesake(call, launch, secrets) or _insert(call, launch, secrets)
            if row["id"] == launch.id:
                spec = _spec(call, launch, row, env, secrets, settings)
                call.caller.leaves_work |= not launch.stop_on_detach
                _store_stop_command(folder, launch, spec, secrets)
                _run_keeper(folder, {**spec, "lock": lock, "control": control})
        finally:
            os.close(lock)  # Not unlocked: the keeper shares it, so the activity is never seen without one.
            os.close(control)
            if not store.find(host.db, launch.id):
                shutil.rmtree(folder, ignore_errors=True)
    _await_start(registry.folder(host, row["id"]))
    return registry.get(host, row["id"])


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


def _environment(host: Host, launch: Launch, settings: ActivitySettings) -> dict[str, str]:
    if launch.worker:
        own = {
            "MOORAGE_HOME": str(host.home),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8:replace",
            processes.MARKER: launch.id,
        }
        return {**os.environ, **launch.env, **own}
    inherited = environment.without_keys(
        os.environ, environment.provider_key_names(host.config), settings.pass_env
    )
    roots = [
        workspaces.primary(host.db, launch.workspace.project_id).root,
        *linked_roots(launch.workspace.common_dir),
    ]
    env = environment.without_other_checkouts(
        inherited, launch.workspace.root, [r for r in roots if r != launch.workspace.root]
    )
    if launch.kind == "shell":
        env["TERM"] = "xterm"
    return {**env, "PWD": str(launch.cwd or launch.workspace.root), **launch.env, processes.MARKER: launch.id}


def _owner(call: Call, launch: Launch) -> Session:
    return launch.worker if launch.worker and call.opened is None else call.session


def _count(call: Call) -> int:
    return store.count_unfinished(call.db, call.opened.id) if call.opened else 0


def _hash(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()


def _namesake(call: Call, launch: Launch, secrets: list[str]) -> Row | None:
    if not launch.name or launch.worker:
        return None
    same = {"owner_session_id": call.session.id, "workspace_id": launch.workspace.id, "named": True}
    for row in store.unfinished(call.db, **same, name=mask_text(launch.name, secrets)):
        stopping = record.read(registry.folder(call.host, row["id"])).get("state") == "stopping"
        if row["command_hash"] == _hash(launch.command) and not stopping:
            return row
        raise MoorageError(
            "INVALID_STATE",
            f"{row['name']!r} is "
            + ("still stopping." if stopping else "running here with another command."),
            f"Stop {row['id']} and wait for its end, or choose another name.",
            details={"activityId": row["id"]},
        )
    return None


def _insert(call: Call, launch: Launch, secrets: list[str]) -> Row:
    if _count(call) >= MAX_LIVE_PER_SESSION:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"This session has {MAX_LIVE_PER_SESSION} live activities.",
            "Stop some of them first.",
        )
    owner, command = _owner(call, launch), mask_text(launch.command, secrets)
    name = mask_text(launch.name, secrets) if launch.name else excerpt(" ".join(command[:400].split()), 40)
    port = ports.allocate(call.db, launch.workspace.id, name) if launch.allocate_port else None
    parent = call.caller.activity_id and store.find(call.db, call.caller.activity_id)
    probe = _probe(launch, port)
    run_id, revision = (call.run.id, call.run.revision) if call.opened else (owner.run_id, owner.revision)
    call.db.insert(
        "activities",
        id=launch.id,
        kind=launch.kind,
        name=name,
        named=bool(launch.name),
        command=command,
        command_hash=_hash(launch.command),
        stop_command=launch.stop_command and mask_text(launch.stop_command, secrets),
        project_id=launch.workspace.project_id,
        owner_session_id=owner.id,
        worker_session_id=launch.worker and launch.worker.id,
        task_id=(launch.worker and launch.worker.task_id) or owner.task_id,
        workspace_id=launch.workspace.id,
        cwd=str(launch.cwd or launch.workspace.root),
        run_id=run_id,
        binding_revision=revision,
        parent_activity_id=parent["id"] if parent else None,
        is_setup=launch.setup,
        has_probe=bool(probe),
        port=port,
        probed_port=probe.get("ports", [None])[0],
        boot=processes.boot(),
        started_at=clock.now(),
    )
    if launch.worker:
        store.adopt(call.db, launch.id, launch.worker.id)
    return store.get(call.db, launch.id)


def with_port(url: str, port: int | None) -> str:
    return url.replace("${PORT}", str(port)).replace("$PORT", str(port)) if port else url


def _probe(launch: Launch, port: int | None) -> dict[str, Any]:
    """What must all hold for the activity to be ready."""
    url = launch.ready_url and with_port(launch.ready_url, port)
    url_port = url and (urlsplit(url).port or (443 if url.lower().startswith("https") else 80))
    # With a stop command, the allocated port may well be held outside the tree, by a container.
    outside = launch.stop_command and (launch.ready_command or launch.ready_pattern)
    probe = {
        "ports": [each for each in (None if outside else port, launch.ready_port, url_port) if each],
        "url": url,
        "pattern": launch.ready_pattern,
        "argv": launch.ready_command and shell(launch.ready_command),
    }
    return {name: value for name, value in probe.items() if value}


def _spec(
    call: Call, launch: Launch, row: Row, env: dict[str, str], secrets: list[str], settings: ActivitySettings
) -> dict[str, Any]:
    """What the keeper is told, through a pipe: the environment never touches the disk."""
    host, parent_id = call.host, row["parent_activity_id"]
    if parent_id and os.path.isdir(parent := registry.folder(host, parent_id)):
        Path(parent, "children").mkdir(exist_ok=True)
        Path(parent, "children", launch.id).touch()
    setups = (
        []
        if launch.setup or launch.worker
        else store.unfinished(host.db, workspace_id=row["workspace_id"], is_setup=True)
    )
    attachment = host.lock("attached", row["owner_session_id"])
    attachment.parent.mkdir(exist_ok=True)
    spellings = {spelling for secret in secrets for spelling in (secret, secret.replace("\n", "\r\n"))}
    return {
        "argv": list(launch.worker_argv) or shell(launch.command),
        "stop_argv": launch.stop_command and shell(launch.stop_command),
        "cwd": str(host.home) if launch.worker else row["cwd"],
        "env": {**env, "PORT": str(row["port"])} if row["port"] else env,
        "terminal": launch.kind == "shell",
        "stdin": launch.stdin,
        "secrets": [os.fsencode(spelling) for spelling in spellings],
        "log_cap": launch.max_log_bytes or settings.max_log_bytes,
        "timeout": launch.timeout_seconds,
        "probe": _probe(launch, row["port"]),
        "after": [registry.folder(host, setup["id"]) for setup in setups if setup["id"] != parent_id],
        "attachment": str(attachment) if launch.stop_on_detach else None,
        "own_tree": settings.tracking == "owned-tree",
        "foreground": list(call.line.foreground),
        "sys_path": sys.path,
    }


def _store_stop_command(folder: str, launch: Launch, spec: dict[str, Any], secrets: list[str]) -> None:
    """For when the keeper is lost. With another environment it could stop the wrong thing, so that is kept too."""

    def is_plain(name: str, value: str) -> bool:
        return not is_secret_name(name) and mask_text(value, secrets) == value

    if launch.stop_command and all(
        is_plain(*item) for item in (("", launch.stop_command), *launch.env.items())
    ):
        env = {name: value for name, value in spec["env"].items() if is_plain(name, value)}
        absent = sorted(set(spec["env"]) - set(env))
        plan = {"args": spec["stop_argv"], "cwd": spec["cwd"], "env": env, "secret_names": absent}
        write_atomic(Path(folder, "stop.json"), json.dumps(plan), mode=0o600)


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
