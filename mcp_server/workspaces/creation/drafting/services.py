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
_PORT_OPTIONS = re.compile(r"\b(?:vite|astro|ng serve|webpack(?: serve|-dev-server)|parcel)\b")
"""Development servers that take `--port` and don't read $PORT."""


def services_of(root: Path) -> Draft:
    own = _from_procfile(root) or _from_scripts(root)
    containers = {name: each for name, each in _from_compose(root).items() if name not in own}
    for service in own.values() if containers else ():
        service["needs"] = list(containers)
    return {**containers, **own}


def _text(path: Path) -> str:
    try:
        return limited_files.read_text(path) if path.is_file() else ""
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8") from None


def _unreadable(path: Path, why: object) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"{path} cannot be read: {why}.",
        "Correct that file, or write .moorage.toml yourself.",
    )


def _from_procfile(root: Path) -> Draft:
    lines = re.findall(
        r"(?m)^[ \t]*([A-Za-z][\w-]*)[ \t]*:[ \t]*(\S.*)",
        (_text(root / "Procfile.dev") or _text(root / "Procfile")).replace("\r", "\n"),
    )
    return {
        name: {
            "command": command.strip(),
            **({} if name.lower() == "web" or "PORT" in command else {"port": False}),
        }
        for name, command in lines
        if name.lower() != "release"
    }


def scripts_of(root: Path) -> dict[str, str]:
    try:
        return {
            name: str(script)
            for name, script in json.loads(_text(root / "package.json") or "{}").get("scripts", {}).items()
        }
    except (ValueError, AttributeError, RecursionError) as problem:
        raise _unreadable(root / "package.json", problem) from None


def package_manager(root: Path) -> str:
    lock_files = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
    return next((program for name, program in lock_files.items() if (root / name).is_file()), "npm")


def _from_scripts(root: Path) -> Draft:
    scripts, program = scripts_of(root), package_manager(root)
    parts = {name[4:]: name for name in scripts if re.fullmatch(r"dev:[A-Za-z][\w-]*", name)}
    whole = dict([("web", name) for name in ("dev", "serve", "start") if name in scripts][:1])
    port = f"{' --' * (program == 'npm')} --port $PORT"
    return {
        name: {"command": f"{program} run {script}{port * bool(_PORT_OPTIONS.search(scripts[script]))}"}
        for name, script in (parts or whole).items()
    }


def _from_compose(root: Path) -> Draft:
    """Each worktree gets a Compose project of its own, and the first published port becomes the service's."""
    import yaml

    if (file := next((root / name for name in COMPOSE_FILES if (root / name).is_file()), None)) is None:
        return {}
    try:
        declared = {
            name: each or {} for name, each in (yaml.safe_load(_text(file)) or {}).get("services", {}).items()
        }
        usable = {
            name: each
            for name, each in declared.items()
            if re.fullmatch(r"[A-Za-z][\w-]*", name) and not each.get("profiles")
        }
        return {name: _compose_service(name, each, usable) for name, each in usable.items()}
    except (yaml.YAMLError, AttributeError, TypeError, LookupError, RecursionError) as problem:
        raise _unreadable(file, excerpt(" ".join(str(problem).split()))) from None


def _compose_service(name: str, declared: dict[str, Any], others: Draft) -> dict[str, Any]:
    first = next(iter(declared.get("ports") or ()), "")
    inner = re.search(r"(\d+)(?:/tcp)?$", str(first["target"] if isinstance(first, dict) else first))
    publish = f" --publish 127.0.0.1:$PORT:{inner[1]}" if inner else ""
    service: dict[str, Any] = {"command": f"docker compose run --rm --no-deps --use-aliases{publish} {name}"}
    if needs := [each for each in declared.get("depends_on") or () if each in others]:
        service["needs"] = needs
    if any(_awaits_completion(other, name) for other in others.values()):
        return {**service, "command": f"docker compose run --rm --no-deps {name}", "once": True}
    # The engine holds the port, outside the activity's own processes.
    stop = f"docker compose ps --all --quiet {name} | xargs -r docker stop"
    return {
        **service,
        **({"ready_command": ": >/dev/tcp/127.0.0.1/$PORT"} if inner else {"port": False, "once": False}),
        "stop_command": stop,
    }


def _awaits_completion(declared: dict[str, Any], name: str) -> bool:
    depends_on = declared.get("depends_on")
    if not isinstance(depends_on, dict):
        return False
    return bool((depends_on.get(name) or {}).get("condition") == "service_completed_successfully")
