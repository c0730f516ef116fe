"""Writing entries to a folder that a team keeps in git. Nothing that a person wrote there is overwritten."""

import re
from pathlib import Path

from pydantic import Field

from mcp_server.base.atomic import make_folder, write_atomic
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Model
from mcp_server.knowledge import duplicates, formats, store, terms
from mcp_server.knowledge.formats import Item
from mcp_server.knowledge.models import Entry, Status


class Exported(Model):
    path: str
    exported: int = 0
    """The entries that the folder now holds, whether or not they were there before."""
    written: int = 0
    left_out: int = 0
    """Entries that are not this project's."""
    changed: list[str] = Field(default_factory=list)
    """Files that differ from their entry and were left alone. Import them to take their changes."""
    outdated: list[str] = Field(default_factory=list)
    """Files whose entry is archived here."""


def run(db: Database, folder: Path, status: Status, *, project_id: str, everything: bool) -> Exported:
    """Export the project's entries, and those that the folder already holds; or `everything`."""
    if folder.exists() and not folder.is_dir():
        raise MoorageError(
            "INVALID_ARGUMENT", f"{folder} is a file.", "Name a folder: each entry gets a file there."
        )
    make_folder(folder)
    files = (file for file in formats.files_under(folder) if file.suffix.lower() in formats.MARKDOWN)
    there = [item for file in files for item in formats.read(file) if isinstance(item, Item)]
    digests = {duplicates.digest(item.draft) for item in there}
    by_id = {item.origin: item for item in there}
    report, rewritten = Exported(path=str(folder)), set()
    for entry in store.listing(db, statuses=[status]):
        origin = store.origin(db, entry.id)
        entry_id = origin if formats.ENTRY_ID.fullmatch(origin) else entry.id
        if duplicates.digest(entry) not in digests:
            old = by_id.get(entry_id)
            if not (everything or old or entry.source_project == project_id):
                report.left_out += 1
                continue
            file = old.file if old else folder / f"{_slug(entry)}-{entry_id}.md"
            if file.exists() and not (old and file not in rewritten and _is_superseded(db, old, entry)):
                report.changed.append(str(file))
                continue
            write_atomic(file, formats.as_markdown(entry, entry_id))
            rewritten.add(file)
            report.written += 1
        report.exported += 1
    if status != "archived":
        left = (item for item in there if item.file not in rewritten and _is_archived(db, item))
        report.outdated = sorted({str(item.file) for item in left})
    return report


def _slug(entry: Entry) -> str:
    return re.sub(r"[\W_]+", "-", terms.fold(entry.title).lower())[:50].strip("-") or "entry"


def _is_archived(db: Database, item: Item) -> bool:
    """Whether this very text is kept here as an archived entry."""
    digest = duplicates.digest(item.draft)
    twin = store.twin(db, duplicates.fingerprint(item.draft), digest)
    return twin is not None and twin.status == "archived" and duplicates.digest(twin) == digest


def _is_superseded(db: Database, item: Item, entry: Entry) -> bool:
    """Whether the file holds an earlier version of the entry, and nothing newer."""
    if item.ignored:
        return False
    return duplicates.digest(item.draft) == store.intake_digest(db, entry.id) or _is_archived(db, item)
