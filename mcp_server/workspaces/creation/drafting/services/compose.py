"""A project's Compose files, as Compose reads them. That needs no engine, and runs none of the project's code."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_server.activities.starting.workspace_names import COMPOSE_FILES, COMPOSE_VARIABLE
from mcp_server.base import dotenv_readings, secrets
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.creation.drafting.project import Folder, Project, table_at

SECONDS = 10
PROJECT_NAME = "moorage-draft"
"""A name in the answer that holds this one differs for each worktree."""
_FOLDERS = ("", "docker", ".docker", "dev")
_OFFLINE = {
    COMPOSE_VARIABLE: PROJECT_NAME,
    "COMPOSE_EXPERIMENTAL_GIT_REMOTE": "false",
    "COMPOSE_EXPERIMENTAL_OCI_REMOTE": "false",
    "GIT_ALLOW_PROTOCOL": "file",
    "DOCKER_HOST": "unix:///dev/null",
    "OTEL_SDK_DISABLED": "true",
}
_PROGRAMS = ("docker compose", "docker-compose")
_NOT_COMPOSE = re.compile(
    r"unknown command: docker compose|not a docker command|Usage: +docker \[|unknown flag: --format"
)


@dataclass(frozen=True)
class Compose:
    program: str
    folder: Folder
    file: str
    resolved: dict[str, Any]
    """With the values of `.env` filled in. No text of it may reach a draft, but names and paths."""
    written: dict[str, Any]
    """With its variables left as they are. Empty if Compose cannot give that."""

    def reads(self, variable: str) -> bool:
        if not self.written:
            return True
        return bool(re.search(rf'\$\{{?{variable}\b|"{variable}"(?!: ")', json.dumps(self.written)))


def read(project: Project, environment: Mapping[str, str]) -> Compose | None:
    """None if there is no Compose file, or with a note if it cannot be read."""
    folders = [Folder(project, path) for path in _FOLDERS]
    folder = next((folder for folder in folders if folder.first_of(*COMPOSE_FILES)), None)
    if folder is None:
        _note_other_files(project)
        return None
    file = folder.full(folder.first_of(*COMPOSE_FILES) or "")
    try:
        for program in _PROGRAMS:
            if answers := _ask(program, folder, environment):
                return Compose(program, folder, file, *answers)
    except subprocess.TimeoutExpired:
        project.note(f"Compose did not read {file} within {SECONDS} s, so nothing was drafted from it.")
    except (OSError, ValueError) as problem:
        why = _without_values(str(problem), folder, environment)
        project.note(f"Compose cannot read {file}, so nothing was drafted from it: {why}.")
    else:
        project.note(
            f"Nothing was drafted from {file}: neither `docker compose` nor `docker-compose` (2 or later) is installed."
        )
    return None


def _note_other_files(project: Project) -> None:
    pattern = re.compile(
        r"(?!tests?/|examples?/|\.devcontainer/)(?:[^/]+/)?(?:docker-)?compose[\w.-]*\.ya?ml"
    )
    if others := sorted(filter(pattern.fullmatch, project.paths)):
        project.note(f"Nothing was drafted from {others[0]}: Compose does not read it unless it is asked to.")


def _ask(
    program: str, folder: Folder, environment: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The resolved and the written project. None if this program is not there, or is no Compose of today."""
    name, *subcommand = program.split()
    # A relative folder on PATH would find a program of the project's own.
    search_path = os.pathsep.join(
        filter(os.path.isabs, environment.get("PATH", os.defpath).split(os.pathsep))
    )
    path = shutil.which(name, path=search_path)
    if path is None or Path(path).is_relative_to(folder.project.root):
        return None
    variables = {
        name: value
        for name, value in environment.items()
        if name not in ("PORT", "DOCKER_CONTEXT") and not name.startswith("OTEL_")
    }

    def config(*options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [path, *subcommand, "config", "--format", "json", *options],
            cwd=folder.project.root / folder.path,
            env=variables | _OFFLINE,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=SECONDS,
        )

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(config, "--no-interpolate")
        # With this option, an `env_file` that a fresh clone lacks does not stop the reading.
        resolved = config("--no-env-resolution")
        written = pending.result()
    is_version_one = "Usage: config [options]" in resolved.stderr
    if is_version_one or _NOT_COMPOSE.search(resolved.stderr):
        return None
    if "unknown flag" in resolved.stderr:
        resolved = config()
    if resolved.returncode != 0:
        raise ValueError(resolved.stderr.strip().rpartition("\n")[2])
    written_text = written.stdout if written.returncode == 0 else "{}"
    return table_at(json.loads(resolved.stdout)), table_at(json.loads(written_text))


def _without_values(message: str, folder: Folder, environment: Mapping[str, str]) -> str:
    """Compose quotes the line or the value that it could not read, which may be a secret."""
    if "remote resource is disabled" in message:
        return "it includes a remote file, and `init` does not use the network"
    readings = dotenv_readings.every_reading(folder.project.text(folder.full(".env")))
    values = [value for _, value in readings] + list(secrets.in_variables(environment))
    message = message.replace(f"{folder.project.root}/", "")
    message = re.sub(r"(failed to read .*?: line \d+).*", r"\1", message)
    return excerpt(secrets.Secrets.of(values).mask_command(message).partition('"')[0], 200).rstrip(". :")
