"""From a launch to what a driver is given: its stored plan, and the variables that are never stored."""

import hashlib
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp_server.activities import keeper
from mcp_server.activities.environments import engine, settings
from mcp_server.activities.environments.engine import in_best_shell
from mcp_server.activities.environments.settings import Environment
from mcp_server.activities.starting.arguments import Launch, probe_of
from mcp_server.base.errors import MoorageError
from mcp_server.base.masking import is_secret_name
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs.snapshots import selection

_CHOOSES_AN_ENGINE = re.compile(r"(?:PATH|HOME|KUBECONFIG|XDG_\w+|DOCKER_\w+|CONTAINERS?_\w+)$")


def label_of(home: Path) -> str:
    """It marks the containers and Jobs of one state directory."""
    return hashlib.sha256(os.fsencode(home)).hexdigest()[:12]


def program_of(environment: Environment) -> str:
    return "kubectl" if environment.engine == "kubernetes" else environment.engine


def refuse_what_cannot_run(call: Call, launch: Launch) -> None:
    chosen = settings.declared(call.host.config)[launch.environment or ""]
    is_remote, has_ports = (
        chosen.engine == "kubernetes",
        "ports" in probe_of(launch, int(launch.allocate_port)),
    )
    unsupported = {
        "a stop command, since nothing outlives its container": launch.stop_command,
        "a terminal or input": is_remote and (launch.kind == "shell" or launch.stdin),
        "a folder that is no git checkout": is_remote and launch.workspace.git_dir is None,
        "a port, since its network is off": has_ports and not chosen.network,
        "a variable whose name a shell cannot hold": not all(
            re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in launch.env
        ),
    }
    for what in (what for what, applies in unsupported.items() if applies):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The environment {launch.environment} cannot take {what}.",
            "Leave that out, or use another environment.",
        )
    if not shutil.which(program_of(chosen), path=call.host.environment.get("PATH")):
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"The environment {launch.environment} needs {program_of(chosen)}, which is not on PATH.",
            "Install it.",
        )


def prepare(
    call: Call, launch: Launch, folder: str, spec: dict[str, Any], has_own_secrets: bool
) -> dict[str, Any]:
    """Store the plan, and return the keeper's `spec` with a driver in place of the command."""
    host, workspace = call.host, launch.workspace
    chosen = settings.declared(host.config)[launch.environment or ""]
    is_remote, ports = chosen.engine == "kubernetes", sorted(set(spec["probe"].get("ports", ())))
    passed = {
        name: call.caller.environment[name] for name in chosen.pass_env if name in call.caller.environment
    }
    own = {
        name: value
        for name, value in spec["env"].items()
        if name.startswith(
            ("MOORAGE_PORT_", "MOORAGE_ACTIVITY_", "MOORAGE_WORKSPACE", "COMPOSE_PROJECT_NAME")
        )
    }
    inside = {
        "HOME": "/tmp",
        "PYTHONUNBUFFERED": "1",
        "PAGER": "cat",
        "GIT_TERMINAL_PROMPT": "0",
        **({"HOST": "0.0.0.0"} if ports else {}),
        **({"PORT": spec["env"]["PORT"]} if launch.allocate_port else {}),
        **own,
        **passed,
        **launch.env,
    }
    command = f"exec {shlex.join(launch.argv)}" if launch.argv else in_best_shell(launch.command)
    if is_remote and not launch.setup and (setup := host.trusted_setup(workspace)):
        command = f"(cd {shlex.quote(str(workspace.root))} && {in_best_shell(setup)}) || exit\n{command}"
    listed_at = time.time() - 0.01  # A file's time comes from a clock that may be a tick behind.
    files = selection.to_send(workspace.root) if is_remote else []
    ready_command = spec["probe"].pop("argv", None)
    plan = {
        **chosen.model_dump(
            include={"engine", "image", "cpus", "memory", "network", "context", "namespace", "start_seconds"}
        ),
        "format": engine.FORMAT,
        "name": f"moorage-{launch.id}",
        "home": label_of(host.home),
        "root": str(workspace.root),
        "cwd": spec["cwd"],
        "scratch": call.channel.scratch and str(call.channel.scratch),
        "mounts": [] if is_remote else _mounts(workspace, call.channel.scratch),
        "files": files,
        "listed_at": listed_at,
        "absent": [path for name in files if not os.path.lexists(path := f"{workspace.root}/{name}")],
        "collect": list(launch.collect),
        "ports": ports,
        "terminal": spec["terminal"],
        "has_input": spec["terminal"] or spec["stdin"] or bool(spec["foreground"]),
        "timeout": spec["timeout"],
        # The rest is for a later keeper.
        "deadline": spec["timeout"] and time.time() + spec["timeout"],
        "has_own_secrets": has_own_secrets or any(map(is_secret_name, passed)),
        "variables": {
            name: value
            for name, value in host.environment.items()
            if _CHOOSES_AN_ENGINE.match(name) and not is_secret_name(name)
        },
        "keeper": {name: spec[name] for name in ("log_cap", "attachment")},
        "probe": {}
        if has_own_secrets
        else {**spec["probe"], **({"inside": launch.ready_command} if ready_command else {})},
    }
    if is_remote and chosen.memory:
        plan["memory"] = f"{chosen.memory[:-1]}{chosen.memory[-1].upper()}i"
    engine.write(folder, engine.PLAN, plan)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in inside.items())
    variables = {**host.environment, **own, engine.EXPORTS: exports, engine.COMMAND: command}
    probe = {**spec["probe"], **({"inside": launch.ready_command} if ready_command else {})}
    return {**spec, **driving(folder, variables), "probe": probe}


def driving(folder: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """The part of a keeper's spec that makes it keep a driver. Podman's own helpers must not count as its tree."""
    argv = keeper.command_line(sys.executable, "environments.driver", folder, "moorage-driver")
    return {
        "argv": argv,
        "env": dict(variables),
        "cwd": "/",
        "is_driver": True,
        "is_worker": False,
        "own_tree": False,
    }


def _mounts(workspace: Workspace, scratch: Path | None) -> list[tuple[str, bool]]:
    """Each folder, at its own path, and whether it is writable.

    Git can commit, but cannot prune the records of worktrees that it does not see, or edit the hooks and settings
    that exist. That guards against accidents, and is no security boundary.
    """
    mounts: dict[Path | None, bool] = {workspace.root: True, scratch: True}
    common, own = workspace.common_dir, workspace.git_dir
    if common and own:
        mounts[common] = own == common
        mounts |= {
            common / name: True for name in ("objects", "refs", "reftable", "logs", "lfs") if own != common
        }
        mounts[own] = True
        fixed = [own / "commondir", own / "config.worktree"]
        fixed += (
            [common / name for name in ("config", "hooks", "worktrees")]
            if own == common
            else [workspace.root / ".git"]
        )
        mounts |= dict.fromkeys(fixed, False)
    return [(str(path), is_writable) for path, is_writable in mounts.items() if path and path.exists()]
