"""A new activity's record: its name, its port and the session's limit."""

import hashlib

from mcp_server.activities import ports, processes, registry, store
from mcp_server.activities.keeper import record
from mcp_server.activities.plans import Launch, probe_of
from mcp_server.base import clock
from mcp_server.base.database import Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.call import Call
from mcp_server.host.sessions import Session
from mcp_server.host.wire import excerpt

MAX_LIVE_PER_SESSION = 256


def _owner(call: Call, launch: Launch) -> Session:
    return launch.worker if launch.worker and call.opened is None else call.session


def count(call: Call) -> int:
    return store.count_unfinished(call.db, call.opened.id) if call.opened else 0


def _hash(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()


def namesake(call: Call, launch: Launch, secrets: Secrets) -> Row | None:
    if not launch.name or launch.worker:
        return None
    same = {"owner_session_id": call.session.id, "workspace_id": launch.workspace.id, "named": True}
    for row in store.unfinished(call.db, **same, name=secrets.mask_command(launch.name)):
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


def insert(call: Call, launch: Launch, secrets: Secrets) -> Row:
    if count(call) >= MAX_LIVE_PER_SESSION:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"This session has {MAX_LIVE_PER_SESSION} live activities.",
            "Stop some of them first.",
        )
    owner, command = _owner(call, launch), secrets.mask_command(launch.command)
    name = secrets.mask_command(launch.name) if launch.name else excerpt(" ".join(command[:400].split()), 40)
    port = ports.allocate(call.db, launch.workspace.id, name) if launch.allocate_port else None
    parent = call.caller.activity_id and store.find(call.db, call.caller.activity_id)
    probe = probe_of(launch, port)
    run_id, revision = (call.run.id, call.run.revision) if call.opened else (owner.run_id, owner.revision)
    call.db.insert(
        "activities",
        id=launch.id,
        kind=launch.kind,
        name=name,
        named=bool(launch.name),
        command=command,
        command_hash=_hash(launch.command),
        stop_command=launch.stop_command and secrets.mask_command(launch.stop_command),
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
