"""From a launch to what a driver is given: its stored plan, and the variables that are never stored."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp_server.activities import keeper_process
from mcp_server.activities.environments import engine, settings
from mcp_server.activities.environments.engine import in_best_shell
from mcp_server.activities.environments.settings import Environment
from mcp_server.activities.keeper import reports
from mcp_server.activities.ports import VARIABLE_PREFIX
from mcp_server.activities.starting import keeper_spec
from mcp_server.activities.starting.arguments import Launch, probe_of
from mcp_server.base.errors import MoorageError
from mcp_server.base.masking import is_secret_name
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs.snapshots import selection

_CHOOSES_AN_ENGINE = re.compile(r"(?:PATH|HOME|KUBECONFIG|XDG_\w+|DOCKER_\w+|CONTAINERS?_\w+)$")
_MOORAGES_OWN = (
    VARIABLE_PREFIX,
    "MOORAGE_ACTIVITY_",
    "MOORAGE_WORKSPACE",
    reports.VARIABLE,
    "COMPOSE_PROJECT_NAME",
)
"""How the variables begin that Moorage sets for a command, and that hold in any environment."""
_SETTINGS_IN_PLAN = {"engine", "image", "cpus", "memory", "network", "context", "namespace", "start_seconds"}


def refuse_what_cannot_run(call: Call, launch: Launch) -> None:
    environment = settings.declared(call.host.config)[launch.environment or ""]
    if unsupported := _first_unsupported(environment, launch):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The environment {launch.environment} cannot take {unsupported}.",
            "Leave that out, or use another environment.",
        )
    if not shutil.which(environment.program, path=call.host.environment.get("PATH")):
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"The environment {launch.environment} needs {environment.program}, which is not on PATH.",
            "Install it.",
        )


def _first_unsupported(environment: Environment, launch: Launch) -> str | None:
    stand_in_port = 1 if launch.allocate_port else None  # The real one has not been allocated yet.
    has_ports = "ports" in probe_of(launch, stand_in_port)
    has_shell_names = all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in launch.env)
    unsupported = {
        "a stop command, since nothing outlives its container": bool(launch.stop_command),
        "a terminal or input": environment.is_remote and (launch.kind == "shell" or launch.stdin),
        "a folder that is no git checkout": environment.is_remote and launch.workspace.git_dir is None,
        "a port, since its network is off": has_ports and not environment.network,
        "a variable whose name a shell cannot hold": not has_shell_names,
    }
    return next((what for what, applies in unsupported.items() if applies), None)


def prepare(
    call: Call, launch: Launch, folder: str, spec: dict[str, Any], has_own_secrets: bool
) -> dict[str, Any]:
    """Store the plan, and return the keeper's `spec` with a driver in place of the command."""
    host = call.host
    environment = settings.declared(host.config)[launch.environment or ""]
    ports = sorted(set(spec["probe"].get("ports", ())))
    callers = call.caller.environment
    passed = {name: callers[name] for name in environment.pass_env if name in callers}
    own = {name: value for name, value in spec["env"].items() if name.startswith(_MOORAGES_OWN)}
    # Taken from the spec, where their paths lead to this checkout, and an allocated port has won.
    projects = {name: spec["env"][name] for name in launch.project_env if name in spec["env"]}
    inside = {**_basic_variables(launch, spec, ports), **own, **passed, **projects, **launch.env}
    command = _shell_text(call, launch, environment)
    probe = _probe_inside(launch, spec["probe"])
    report_folder = keeper_spec.report_folder(host, launch)
    plan = {
        **_engines_settings(environment),
        "format": engine.FORMAT,
        "name": f"moorage-{launch.id}",
        "home": settings.label_of(host.home),
        "cwd": spec["cwd"],
        **_files_to_share(environment, launch.workspace, call.channel.scratch, report_folder),
        "collect": list(launch.collect),
        "ports": ports,
        "terminal": spec["terminal"],
        "has_input": spec["terminal"] or spec["stdin"] or bool(spec["foreground"]),
        "timeout": spec["timeout"],
        # The rest is for a later keeper.
        "deadline": _deadline(spec["timeout"]),
        "has_own_secrets": has_own_secrets or any(map(is_secret_name, passed)),
        "variables": _that_choose_an_engine(host.environment),
        "keeper": {name: spec[name] for name in ("log_cap", "attachment")},
        "probe": {} if has_own_secrets else probe,
    }
    engine.write(folder, engine.PLAN, plan)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in inside.items())
    variables = {**host.environment, **own, engine.EXPORTS: exports, engine.COMMAND: command}
    return {**spec, **keeper_process.driver_spec(folder, variables), "probe": probe}


def _basic_variables(launch: Launch, spec: dict[str, Any], ports: list[int]) -> dict[str, str]:
    variables = {"HOME": "/tmp", "PYTHONUNBUFFERED": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
    if ports:
        variables["HOST"] = "0.0.0.0"  # A published port does not reach a container's loopback.
    if launch.allocate_port:
        variables["PORT"] = spec["env"]["PORT"]
    return variables


def _shell_text(call: Call, launch: Launch, environment: Environment) -> str:
    """What the other side runs. A remote command starts from a snapshot, so the project's set-up comes first."""
    if launch.argv:
        command = f"exec {shlex.join(launch.argv)}"
    else:
        command = in_best_shell(launch.command)
    if not environment.is_remote or launch.setup:
        return command
    setup = call.host.trusted_setup(launch.workspace)
    if not setup:
        return command
    root = shlex.quote(str(launch.workspace.root))
    return f"(cd {root} && {in_best_shell(setup)}) || exit\n{command}"


def _probe_inside(launch: Launch, local_probe: dict[str, Any]) -> dict[str, Any]:
    """The probe, with its ready command to be run beside the real one and not on this machine."""
    probe = dict(local_probe)
    if probe.pop("argv", None):
        probe["inside"] = launch.ready_command
    return probe


def _engines_settings(environment: Environment) -> engine.Json:
    chosen = environment.model_dump(include=_SETTINGS_IN_PLAN)
    if environment.is_remote and environment.memory:
        chosen["memory"] = f"{environment.memory.upper()}i"  # Kubernetes writes 2g as 2Gi.
    return chosen


def _files_to_share(
    environment: Environment, workspace: Workspace, scratch: Path | None, report_folder: str | None
) -> engine.Json:
    """A container has folders mounted, and a pod is sent files."""
    listed_at = time.time() - 0.01  # A file's time comes from a clock that may be a tick behind.
    files: list[str] = []
    mounts: list[tuple[str, bool]] = []
    if environment.is_remote:
        files = selection.to_send(workspace.root)
    else:
        mounts = _mounts(workspace, scratch)
        if report_folder:
            mounts.append((report_folder, True))
    paths = [f"{workspace.root}/{name}" for name in files]
    return {
        "root": str(workspace.root),
        "scratch": str(scratch) if scratch else None,
        "reports": report_folder,
        "mounts": mounts,
        "files": files,
        "listed_at": listed_at,
        "absent": [path for path in paths if not os.path.lexists(path)],
    }


def _deadline(timeout: float | None) -> float | None:
    if not timeout:
        return None
    return time.time() + timeout


def _that_choose_an_engine(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if _CHOOSES_AN_ENGINE.match(name) and not is_secret_name(name)
    }


def _mounts(workspace: Workspace, scratch: Path | None) -> list[tuple[str, bool]]:
    """Each folder, at its own path, and whether it is writable."""
    mounts = {workspace.root: True}
    if scratch:
        mounts[scratch] = True
    if workspace.common_dir and workspace.git_dir:
        mounts |= _git_mounts(workspace.root, workspace.git_dir, workspace.common_dir)
    return [(str(path), is_writable) for path, is_writable in mounts.items() if path.exists()]


def _git_mounts(root: Path, git_dir: Path, common: Path) -> dict[Path, bool]:
    """Git can commit, but cannot prune the records of worktrees that it does not see, or edit the hooks and
    settings that exist. That guards against accidents, and is no security boundary.
    """
    read_only = [git_dir / "commondir", git_dir / "config.worktree"]
    if git_dir == common:
        mounts = {common: True}
        read_only += [common / name for name in ("config", "hooks", "worktrees")]
    else:
        mounts = {common: False}
        for name in ("objects", "refs", "reftable", "logs", "lfs"):
            mounts[common / name] = True
        mounts[git_dir] = True
        read_only.append(root / ".git")
    return mounts | dict.fromkeys(read_only, False)
