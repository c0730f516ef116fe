"""A first `.moorage.toml`, from the lock files and `.env` files that a project has."""

import re
from pathlib import Path

from mcp_server.base import limited_files
from mcp_server.host.records.workspaces import Workspace
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.creation.drafting import services

INSTALLERS = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "bun.lockb": "bun install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
    },
    {
        "uv.lock": "uv sync --frozen",
        "poetry.lock": "poetry install",
        "pdm.lock": "pdm sync",
        "Pipfile.lock": "pipenv sync --dev",
    },
    {"Cargo.lock": "cargo fetch --locked"},
    {"go.sum": "go mod download"},
    {"Gemfile.lock": "bundle install"},
    {"composer.lock": "composer install"},
    {".gitmodules": "git submodule update --init --recursive"},
)
"""One table an ecosystem, in which the first file found decides."""

CHECKS = {"Cargo.toml": "cargo test", "go.mod": "go test ./..."}
"""For a project whose Makefile and `package.json` name no test."""


def draft(primary: Workspace) -> str:
    import tomlkit

    commands = _install_commands(primary.root)
    secrets = copied_files.ignored_matching(primary, [".env*", "!.env*/"])
    keys: dict[str, dict[str, object]] = {
        "Ignored files to copy into each new worktree, as gitignore patterns.": {
            "copy": [project_settings.literal(path) for path in secrets if path.isprintable()]
        },
        "Runs in each new worktree. Later commands there wait for it.": {"setup": " && ".join(commands)},
        "Ignored files that cleanup may delete unasked, besides the well-known caches.": {"caches": []},
    }
    keys['Must pass before a branch lands, such as "make test".'] = {"check": _usual_check(primary.root)}
    drafted_services = services.services_of(primary.root)
    if drafted_services:
        keys["`moorage up` starts these in a worktree, each on a port of its own."] = {
            "services": drafted_services
        }
    return "\n".join(f"# {comment}\n{tomlkit.dumps(key)}" for comment, key in keys.items())


def _command_for_first_file(root: Path, command_by_file: dict[str, str]) -> str:
    """Empty if the project has none of the files."""
    for name, command in command_by_file.items():
        if (root / name).is_file():
            return command
    return ""


def _install_commands(root: Path) -> list[str]:
    commands: list[str] = []
    for table in INSTALLERS:
        command = _command_for_first_file(root, table)
        if command.startswith("git "):  # The other installers may need the submodules.
            commands.insert(0, command)
        elif command:
            commands.append(command)
    return commands


def _usual_check(root: Path) -> str:
    makefile = root / "Makefile"
    if makefile.is_file() and re.search(rb"(?m)^test:", limited_files.read_bytes(makefile)):
        return "make test"
    test_script = services.scripts_of(root).get("test")
    # `npm init` writes a script that only says "no test specified".
    if test_script is not None and "no test specified" not in test_script:
        return f"{services.package_manager(root)} run test"
    return _command_for_first_file(root, CHECKS)
