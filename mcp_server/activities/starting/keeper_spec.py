"""What a new keeper is told: the command, its environment, and the secrets to mask."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp_server.activities import keeper_process, ports, processes, registry, store
from mcp_server.activities.keeper import reports
from mcp_server.activities.models import ActivitySettings
from mcp_server.activities.starting import environment
from mcp_server.activities.starting.arguments import Launch, probe_of, shell
from mcp_server.activities.store import ActivityRow
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets, is_secret_name
from mcp_server.host import checkpoint_settings
from mcp_server.host.call import Call
from mcp_server.host.host import Host


def secrets_of(host: Host, launch: Launch) -> Secrets:
    commands = (launch.command, launch.stop_command, launch.ready_command)
    known = host.secrets(launch.workspace, search_afresh=True)
    return known.including(launch.project_env).including(launch.env, commands)


def report_folder(host: Host, launch: Launch) -> str | None:
    """The activity's own `$MOORAGE_JUNIT`, unless it is a worker or brings one."""
    if launch.worker or reports.VARIABLE in launch.env:
        return None
    # What a pod sends back is never written through a link.
    return os.path.realpath(f"{registry.folder(host, launch.id)}/{reports.OPEN}")


def environment_of(call: Call, launch: Launch, settings: ActivitySettings) -> dict[str, str]:
    host = call.host
    if launch.worker:
        own = {
            "MOORAGE_HOME": str(host.home),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8:replace",
            processes.MARKER: launch.id,
        }
        callers = {name: value for name, value in call.caller.environment.items() if name != reports.VARIABLE}
        return {**callers, **launch.env, **own}
    inherited = environment.without_keys(
        call.caller.environment, host.config.key_variables(), settings.pass_env
    )
    env = environment.of_workspace(host, inherited, launch.project_env, launch.workspace)
    if launch.kind == "shell":
        env["TERM"] = "xterm"
    else:
        env |= environment.without_prompts(env)
    env = ports.with_service_ports(host.db, env, launch.workspace.id)
    if folder := report_folder(host, launch):
        env[reports.VARIABLE] = folder
    env |= {"PWD": launch.working_folder, **launch.env, processes.MARKER: launch.id}
    return environment.with_python_redirected(env, launch.workspace)


def spec_of(
    call: Call,
    launch: Launch,
    row: ActivityRow,
    env: dict[str, str],
    secrets: Secrets,
    settings: ActivitySettings,
) -> dict[str, Any]:
    """It goes through a pipe, so that no secret in it touches the disk."""
    host = call.host
    if row.parent_activity_id:
        _list_as_child(registry.folder(host, row.parent_activity_id), launch.id)
    setup_folders = _setups_to_await(host, launch, row)
    attachment = host.lock("attached", row.owner_session_id)
    attachment.parent.mkdir(exist_ok=True)
    stop_argv = None
    if launch.stop_command:
        stop_argv = shell(launch.stop_command)
    if row.port:
        env = {**env, "PORT": str(row.port)}
    return {
        "argv": list(launch.argv) or shell(launch.command),
        "stop_argv": stop_argv,
        "cwd": str(host.home) if launch.worker else row.cwd,
        "env": env,
        "terminal": launch.kind == "shell",
        "stdin": launch.stdin,
        "secrets": keeper_process.spellings(secrets),
        "seals_reports": True,
        "log_cap": launch.max_log_bytes or settings.max_log_bytes,
        "timeout": launch.timeout_seconds,
        "probe": probe_of(launch, row.port),
        "after": setup_folders,
        "needs": [(registry.folder(host, needed), awaited) for needed, awaited in launch.needs.items()],
        "attachment": str(attachment) if launch.stop_on_detach else None,
        "is_driver": False,
        "is_worker": bool(launch.worker),
        "own_tree": settings.tracking == "owned-tree",
        "foreground": list(call.channel.foreground),
        "sys_path": sys.path,
        "timer": timer_of(host, launch),
    }


def _list_as_child(parents_folder: str, activity_id: str) -> None:
    """So that the parent's keeper can stop it."""
    if os.path.isdir(parents_folder):
        children = Path(parents_folder, "children")
        children.mkdir(exist_ok=True)
        (children / activity_id).touch()


def _setups_to_await(host: Host, launch: Launch, row: ActivityRow) -> list[str]:
    """The folders of the workspace's unfinished set-ups. What a set-up itself starts does not wait for it."""
    if launch.setup or launch.worker:
        return []
    setups = store.unfinished(host.db, workspace_id=row.workspace_id, is_setup=True)
    return [registry.folder(host, setup.id) for setup in setups if setup.id != row.parent_activity_id]


def timer_of(host: Host, launch: Launch) -> dict[str, Any] | None:
    """What the keeper needs to keep the checkpoint timer going: see keeper/timer.py."""
    workspace = launch.workspace
    try:
        settings = checkpoint_settings.of(host)
    except MoorageError:  # `unprotected` names the fault, and the command may still run.
        return None
    if not settings.enabled or workspace.git_dir is None:
        return None
    # With the marker of an activity that this process runs in, a round would pass for a part of that.
    env = {name: value for name, value in host.environment.items() if name != processes.MARKER}
    return {
        "seconds": min(settings.interval_seconds, 10**8),  # `select` refuses a much longer wait.
        "lock": str(checkpoint_settings.timer_lock(host, workspace.project_id)),
        "argv": [sys.executable, "-P", "-m", "mcp_server", "timer", str(workspace.root)],
        "env": {**env, "MOORAGE_HOME": str(host.home)},
    }


def store_stop_command(folder: str, launch: Launch, spec: dict[str, Any], secrets: Secrets) -> None:
    """For when the keeper is lost. With another environment it could stop the wrong thing, so that is kept too."""

    def is_plain(name: str, value: str) -> bool:
        return not is_secret_name(name) and secrets.mask_command(value) == value

    if not launch.stop_command or secrets.mask_command(launch.stop_command) != launch.stop_command:
        return
    if not all(is_plain(name, value) for name, value in launch.env.items()):
        return
    env = {name: value for name, value in spec["env"].items() if is_plain(name, value)}
    secret_names = sorted(set(spec["env"]) - set(env))
    stored = {"args": spec["stop_argv"], "cwd": spec["cwd"], "env": env, "secret_names": secret_names}
    write_atomic(Path(folder, "stop.json"), json.dumps(stored), mode=0o600)
