"""A project's lessons: its conventions, and the folder through which a team shares entries in git."""

import json
import sqlite3
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.host.wire import Model, excerpt

FOLDER = ".moorage/knowledge"
MOST_FILES = 2000
CONVENTIONS_LENGTH = 1300
"""With the words around them, the conventions take at most 1,500 characters."""


class Convention(Model):
    id: str
    title: str


def conventions(db: Database, project_id: str) -> tuple[list[Convention], int]:
    """As many of the project's published conventions as fit, most used first, and how many are left out."""
    rows = db.all(
        "SELECT id, title FROM knowledge INDEXED BY knowledge_conventions WHERE source_project = ?"
        " AND status = 'published' AND kind = 'convention' ORDER BY reuse_count DESC, seq DESC",
        (project_id,),
    )
    shown = []
    room = CONVENTIONS_LENGTH
    for row in rows:
        convention = Convention(id=row["id"], title=excerpt(row["title"], 160))
        room -= len(convention.model_dump_json()) + 4
        if room < 0:
            break
        shown.append(convention)
    return shown, len(rows) - len(shown)


def take_in(host: Host, project_id: str) -> None:
    """Put the folder's new and edited entries in the inbox. `moorage knowledge import` names any that it cannot
    read."""
    with suppress(MoorageError, OSError, sqlite3.OperationalError):
        primary = workspaces.primary(host.db, project_id)
        folder = primary.root / FOLDER
        if availability.observe(primary).availability != "available" or not folder.is_dir():
            return
        files = _markdown_files(folder)
        stamps = {str(file): list(disk.stamp(file.stat())) for file in files}
        record = host.home / "knowledge" / f"{project_id}.json"
        if stamps == _recorded_stamps(record):
            return
        from mcp_server.knowledge import importing
        from mcp_server.knowledge.models import Actor

        actor = Actor("host", None, project_id, workspaces.project(host.db, project_id).name)
        importing.take_files(host.db, files, actor, host.secrets(primary), publish=False, as_the_actors=True)
        write_atomic(record, json.dumps(stamps), sync=False)


def _markdown_files(folder: Path) -> list[Path]:
    from mcp_server.knowledge import formats

    # Whoever can commit there must not be able to name another file of this machine with a link.
    return [
        file
        for file in islice(formats.files_under(folder), MOST_FILES)
        if file.suffix.lower() in formats.MARKDOWN and file.resolve() == file
    ]


def _recorded_stamps(record: Path) -> object:
    """The files' stamps when the folder was last taken in."""
    if not record.exists():
        return {}
    return json.loads(record.read_bytes())


def take_in_everywhere(host: Host) -> None:
    for row in host.db.all("SELECT id FROM projects WHERE location IS NOT NULL"):
        take_in(host, row["id"])
