"""A new activity's record: its name, what it was started with, and the session's limit."""

import hashlib
import json

from pydantic.alias_generators import to_camel

from mcp_server.activities import ports, registry, store
from mcp_server.activities.keeper import platforms, record
from mcp_server.activities.starting.arguments import Launch, probe_of
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.call import Call
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import excerpt

MAX_LIVE_PER_SESSION = 256
_COMPARED_IF_GIVEN = (
    *("stdin", "ready_port", "ready_url", "ready_pattern", "ready_command", "allocate_port"),
    *("stop_command", "timeout_seconds", "stop_on_detach", "max_log_bytes"),
)


def _owner(call: Call, launch: Launch) -> Session:
    if launch.owner:
        return launch.owner
    if launch.worker and call.opened is None:
        return launch.worker
    return call.session


def count_live(call: Call) -> int:
    if call.opened is None:
        return 0
    return store.count_unfinished(call.db, call.opened.id)


def hash_of(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()


def find_live_name(call: Call, launch: Launch, secrets: Secrets) -> ActivityRow | None:
    """The session's live activity of this name in this workspace. One that is not what was asked for is refused."""
    if not launch.name or launch.worker:
        return None
    name = secrets.mask_command(launch.name)
    namesakes = store.unfinished(call.db, workspace_id=launch.workspace.id, named=True, name=name)
    for row in namesakes:
        if row.owner_session_id == _owner(call, launch).id:
            _require_reusable(call, launch, row)
            return row
    commands = [row for row in namesakes if not row.worker_session_id]
    # These names are Moorage's own: two runs of one workflow template have the same.
    is_generated = launch.setup or (call.opened is not None and call.opened.kind in ("loop", "workflow"))
    if commands and not (launch.allow_duplicate or is_generated):
        raise _started_by_another_session(call, commands[0])
    return None


def _require_reusable(call: Call, launch: Launch, row: ActivityRow) -> None:
    is_stopping = record.read(registry.folder(call.host, row.id)).get("state") == "stopping"
    differences = _differences(call, row, launch)
    if is_stopping:
        message = f"{row.name!r} is still stopping."
    elif differences:
        message = f"{row.name!r} is running here with another {', '.join(differences)}."
    else:
        return
    raise MoorageError(
        "INVALID_STATE",
        message,
        f"Stop {row.id} and wait for its end, or choose another name.",
        details={"activityId": row.id, "differs": differences},
    )


def _started_by_another_session(call: Call, row: ActivityRow) -> MoorageError:
    held_ports = sorted({port for port in (row.port, row.probed_port) if port})
    details = {"sessionId": row.owner_session_id, "ports": held_ports}
    if call.sees(row.owner_session_id):
        details["activityId"] = row.id
    on_ports = "".join(f", on port {port}" for port in held_ports)
    if call.is_person:
        recovery = f"Use that one, stop it with `moorage stop {row.id}`, or choose another name."
    else:
        recovery = (
            "Use that one. If a second can safely run on the same files, repeat with allowDuplicate: true."
        )
    return MoorageError(
        "INVALID_STATE",
        f"Another session already has {row.name!r} running in this workspace{on_ports}. Nothing was started.",
        recovery,
        details=details,
    )


def _option_hashes(activity_id: str, launch: Launch) -> dict[str, str]:
    """`env` and the options that were given, by argument name. They may hold secrets, so only hashes are kept."""
    given: dict[str, object] = {"env": dict(launch.env)}
    for name in _COMPARED_IF_GIVEN:
        if value := getattr(launch, name):
            given[to_camel(name)] = value
    return {name: hash_of(json.dumps([activity_id, value], sort_keys=True)) for name, value in given.items()}


def _differences(call: Call, row: ActivityRow, launch: Launch) -> list[str]:
    """The arguments of `launch` that the live activity in `row` was not started with."""
    matches = {
        "command": row.command_hash == hash_of(launch.command),
        "cwd": row.cwd == launch.working_folder,
        "kind": row.kind == launch.kind,
        "environment": row.environment == launch.environment,
    }
    if text := call.db.value("SELECT hashes FROM activity_options WHERE activity_id = ?", (row.id,)):
        stored = json.loads(text)
        for name, digest in _option_hashes(row.id, launch).items():
            matches[name] = stored.get(name) == digest
    else:  # Release 0.1.0 started it, and kept no record of its variables.
        matches["env"] = not launch.env
    return [name for name, same in matches.items() if not same]


def insert(call: Call, launch: Launch, secrets: Secrets) -> ActivityRow:
    if count_live(call) >= MAX_LIVE_PER_SESSION:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"This session has {MAX_LIVE_PER_SESSION} live activities.",
            "Stop some of them first.",
        )
    owner = _owner(call, launch)
    worker = launch.worker
    command = secrets.mask_command(launch.command)
    if launch.name:
        name = secrets.mask_command(launch.name)
    else:
        name = excerpt(" ".join(command[:400].split()), 40)
    port = None
    if launch.allocate_port:
        port = ports.allocate(call.db, launch.workspace.id, name)
    parent_id = _parent_id(call, launch)
    probe = probe_of(launch, port)
    probed_port = probe["ports"][0] if "ports" in probe else None
    run_id, revision = _run_and_revision(call, owner)
    worker_session_id = worker.id if worker else None
    task_id = owner.task_id
    if worker and worker.task_id:
        task_id = worker.task_id
    stop_command = launch.stop_command
    if stop_command:
        stop_command = secrets.mask_command(stop_command)
    store.insert(
        call.db,
        id=launch.id,
        kind=launch.kind,
        name=name,
        named=bool(launch.name),
        command=command,
        command_hash=hash_of(launch.command),
        stop_command=stop_command,
        project_id=launch.workspace.project_id,
        owner_session_id=owner.id,
        worker_session_id=worker_session_id,
        task_id=task_id,
        workspace_id=launch.workspace.id,
        cwd=launch.working_folder,
        run_id=run_id,
        binding_revision=revision,
        parent_activity_id=parent_id,
        is_setup=launch.setup,
        has_probe=bool(probe),
        port=port,
        probed_port=probed_port,
        boot=platforms.boot_id(),
        started_at=clock.now(),
    )
    if launch.environment:
        store.set_details(call.db, launch.id, environment=launch.environment)
    if launch.name:
        hashes = json.dumps(_option_hashes(launch.id, launch))
        call.db.run("INSERT OR REPLACE INTO activity_options VALUES (?, ?)", (launch.id, hashes))
    if worker:
        store.adopt(call.db, launch.id, worker.id)
    return store.get(call.db, launch.id)


def _parent_id(call: Call, launch: Launch) -> str | None:
    """The activity that the caller runs in, if this state directory has it."""
    activity_id = call.caller.activity_id
    if launch.owner or not activity_id or store.find(call.db, activity_id) is None:
        return None
    return activity_id


def _run_and_revision(call: Call, owner: Session) -> tuple[str, int]:
    if call.opened:
        return call.run.id, call.run.revision
    return owner.run_id, owner.revision
