"""A first draft of a project's services, from its Procfile, its `package.json` scripts and its Compose file."""

import json
import re
from pathlib import Path
from typing import Any

from mcp_server.activities.starting.workspace_names import COMPOSE_FILES
from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import excerpt

Draft = dict[str, dict[str, Any]]
_SERVICE_NAME = r"[A-Za-z][\w-]*"
_PROCFILE_LINE = re.compile(rf"(?m)^[ \t]*({_SERVICE_NAME})[ \t]*:[ \t]*(\S.*)")
_PORT_OPTIONS = re.compile(r"\b(?:vite|astro|ng serve|webpack(?: serve|-dev-server)|parcel)\b")
"""Development servers that take `--port` and don't read $PORT."""


def services_of(root: Path) -> Draft:
    programs = _from_procfile(root) or _from_scripts(root)
    containers = {name: service for name, service in _from_compose(root).items() if name not in programs}
    if containers:
        for service in programs.values():
            service["needs"] = list(containers)
    return {**containers, **programs}


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    try:
        return limited_files.read_text(path)
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8") from None


def _unreadable(path: Path, why: object) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"{path} cannot be read: {why}.",
        "Correct that file, or write .moorage.toml yourself.",
    )


def _from_procfile(root: Path) -> Draft:
    text = _text(root / "Procfile.dev") or _text(root / "Procfile")
    services: Draft = {}
    for name, command in _PROCFILE_LINE.findall(text.replace("\r", "\n")):
        if name.lower() == "release":  # A step of deploying, which is no service.
            continue
        services[name] = {"command": command.strip()}
        listens = name.lower() == "web" or "PORT" in command
        if not listens:
            services[name]["port"] = False
    return services


def scripts_of(root: Path) -> dict[str, str]:
    try:
        package = json.loads(_text(root / "package.json") or "{}")
        return {name: str(script) for name, script in package.get("scripts", {}).items()}
    except (ValueError, AttributeError, RecursionError) as problem:
        raise _unreadable(root / "package.json", problem) from None


def package_manager(root: Path) -> str:
    lock_files = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
    for name, program in lock_files.items():
        if (root / name).is_file():
            return program
    return "npm"


def _from_scripts(root: Path) -> Draft:
    scripts = scripts_of(root)
    program = package_manager(root)
    services: Draft = {}
    for name, script_name in _scripts_that_serve(scripts).items():
        command = f"{program} run {script_name}"
        if _PORT_OPTIONS.search(scripts[script_name]):
            if program == "npm":  # It would take the option for its own.
                command += " --"
            command += " --port $PORT"
        services[name] = {"command": command}
    return services


def _scripts_that_serve(scripts: dict[str, str]) -> dict[str, str]:
    """By the service's name: each `dev:NAME` script, or else the usual one that serves the whole project."""
    parts = {
        name.removeprefix("dev:"): name for name in scripts if re.fullmatch(f"dev:{_SERVICE_NAME}", name)
    }
    if parts:
        return parts
    for name in ("dev", "serve", "start"):
        if name in scripts:
            return {"web": name}
    return {}


def _from_compose(root: Path) -> Draft:
    """Each worktree gets a Compose project of its own, and the first published port becomes the service's."""
    import yaml

    file = next((root / name for name in COMPOSE_FILES if (root / name).is_file()), None)
    if file is None:
        return {}
    try:
        document = yaml.safe_load(_text(file)) or {}
        usable: Draft = {}
        for name, written in document.get("services", {}).items():
            declared = written or {}
            # Compose starts a service that has a profile only when asked to.
            if re.fullmatch(_SERVICE_NAME, name) and not declared.get("profiles"):
                usable[name] = declared
        return {name: _compose_service(name, declared, usable) for name, declared in usable.items()}
    except (yaml.YAMLError, AttributeError, TypeError, LookupError, RecursionError) as problem:
        raise _unreadable(file, excerpt(" ".join(str(problem).split()))) from None


def _compose_service(name: str, declared: dict[str, Any], others: Draft) -> dict[str, Any]:
    inner_port = _first_inner_port(declared)
    options = "--rm --no-deps --use-aliases"
    if inner_port:
        options += f" --publish 127.0.0.1:$PORT:{inner_port}"
    service: dict[str, Any] = {"command": f"docker compose run {options} {name}"}
    needs = [needed for needed in declared.get("depends_on") or () if needed in others]
    if needs:
        service["needs"] = needs
    if any(_awaits_completion(other, name) for other in others.values()):
        service["command"] = f"docker compose run --rm --no-deps {name}"
        service["once"] = True
        return service
    if inner_port:
        # The engine holds the port, outside the activity's own processes.
        service["ready_command"] = ": >/dev/tcp/127.0.0.1/$PORT"
    else:
        service["port"] = False
        service["once"] = False
    service["stop_command"] = f"docker compose ps --all --quiet {name} | xargs -r docker stop"
    return service


def _first_inner_port(declared: dict[str, Any]) -> str | None:
    """The container's side of the first port that it publishes. None if that ends in `/udp`, or there is none."""
    first = next(iter(declared.get("ports") or ()), "")
    if isinstance(first, dict):  # Compose's long syntax.
        first = first["target"]
    match = re.search(r"(\d+)(?:/tcp)?$", str(first))
    if match is None:
        return None
    return match[1]


def _awaits_completion(declared: dict[str, Any], name: str) -> bool:
    depends_on = declared.get("depends_on")
    if not isinstance(depends_on, dict):
        return False
    return bool((depends_on.get(name) or {}).get("condition") == "service_completed_successfully")
