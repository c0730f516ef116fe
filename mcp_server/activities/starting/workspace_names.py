"""The names by which a workspace keeps its containers and databases apart from every other's on the machine."""

import re
from contextlib import suppress
from pathlib import Path
from string import Template

from mcp_server.base import limited_files
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace

COMPOSE_VARIABLE = "COMPOSE_PROJECT_NAME"
COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")


def short_name(workspace_id: str) -> str:
    """Lower-case letters, digits and `_`, which any database takes in a name."""
    return workspace_id.replace("-", "_")


def compose_project(db: Database, workspace_id: str) -> str:
    """The name of a worktree's Compose project. It is recorded, so that the volumes follow a worktree that moves."""
    row = db.one("SELECT is_older, name FROM compose_projects WHERE id = ?", (workspace_id,))
    if row and row["name"]:
        return str(row["name"])
    workspace = workspaces.get(db, workspace_id)
    _, _, id_suffix = workspace.id.partition("-")
    name = _normalised(f"{workspace.root.name[:40]}-{id_suffix}")
    if row:
        name = _former_name_unless_shared(db, workspace) or name
    with db.transaction():
        db.run("INSERT OR IGNORE INTO compose_projects (id, is_older) VALUES (?, 0)", (workspace_id,))
        db.run("UPDATE compose_projects SET name = ? WHERE id = ? AND name IS NULL", (name, workspace_id))
    return str(db.value("SELECT name FROM compose_projects WHERE id = ?", (workspace_id,)))


def _former_name_unless_shared(db: Database, workspace: Workspace) -> str | None:
    name = _composes_own_choice(workspace.root)
    named_by_compose = db.all(
        "SELECT id FROM workspaces WHERE state = 'active' AND id != ? AND"
        " (source != 'git-worktree' OR id IN (SELECT id FROM compose_projects WHERE is_older))",
        (workspace.id,),
    )
    for row in named_by_compose:
        other = workspaces.get(db, row["id"])
        is_available = availability.observe(other).availability == "available"
        if is_available and _composes_own_choice(other.root) == name:
            return None
    return name


def _composes_own_choice(root: Path) -> str:
    """In Compose's order: the variable in `.env`, the `name` in its files, the folder's name."""
    import yaml
    from dotenv import dotenv_values

    variables: dict[str, str | None] = {}
    with suppress(OSError, ValueError):
        variables = dotenv_values(root / ".env")
    name = root.name
    overrides = [file.replace(".y", ".override.y") for file in COMPOSE_FILES]
    for file in (*reversed(COMPOSE_FILES), *overrides):
        # A file that is absent, faulty or without a name leaves the name as it is.
        with suppress(OSError, ValueError, LookupError, TypeError, MoorageError, yaml.YAMLError):
            # This loader makes only strings, lists and dicts, and passes over Compose's own tags.
            written = yaml.load(limited_files.read_text(root / file), yaml.BaseLoader)["name"]
            name = Template(written).safe_substitute(variables)
    return _normalised(variables.get(COMPOSE_VARIABLE) or name)


def _normalised(name: str) -> str:
    """As Compose makes a project's name from a folder's."""
    return re.sub(r"[^a-z0-9_-]", "", name.lower()).lstrip("_-")
