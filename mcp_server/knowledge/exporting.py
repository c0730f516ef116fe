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
    items = _items_in(folder)
    digests_in_folder = {duplicates.digest(item.draft) for item in items}
    items_by_origin = {item.origin: item for item in items}
    report = Exported(path=str(folder))
    written_files: set[Path] = set()
    for entry in store.listing(db, statuses=[status]):
        shared_id = _shared_id(db, entry)
        if duplicates.digest(entry) in digests_in_folder:
            report.exported += 1
            continue
        old_item = items_by_origin.get(shared_id)
        if not (everything or old_item or entry.source_project == project_id):
            report.left_out += 1
            continue
        if old_item:
            file = old_item.file
        else:
            file = folder / f"{_slug(entry)}-{shared_id}.md"
        if file.exists() and (file in written_files or not _is_superseded(db, old_item, entry)):
            report.changed.append(str(file))
            continue
        write_atomic(file, formats.as_markdown(entry, shared_id))
        written_files.add(file)
        report.written += 1
        report.exported += 1
    if status != "archived":
        untouched = [item for item in items if item.file not in written_files]
        report.outdated = sorted({str(item.file) for item in untouched if _is_archived(db, item)})
    return report


def _items_in(folder: Path) -> list[Item]:
    items: list[Item] = []
    for file in formats.files_under(folder):
        if file.suffix.lower() in formats.MARKDOWN:
            items.extend(item for item in formats.read(file) if isinstance(item, Item))
    return items


def _shared_id(db: Database, entry: Entry) -> str:
    """The id in the entry's file. It is that of the first version, so that a revision goes to the same file."""
    origin = store.origin(db, entry.id)
    if formats.ENTRY_ID.fullmatch(origin):
        return origin
    return entry.id


def _slug(entry: Entry) -> str:
    hyphenated = re.sub(r"[\W_]+", "-", terms.fold(entry.title).lower())
    return hyphenated[:50].strip("-") or "entry"


def _is_archived(db: Database, item: Item) -> bool:
    """Whether this very text is kept here as an archived entry."""
    digest = duplicates.digest(item.draft)
    twin = store.twin(db, duplicates.fingerprint(item.draft), digest)
    return twin is not None and twin.status == "archived" and duplicates.digest(twin) == digest


def _is_superseded(db: Database, item: Item | None, entry: Entry) -> bool:
    """Whether the file holds an earlier version of the entry, and nothing newer."""
    if item is None:
        return False
    if item.ignored:  # Writing the entry would drop the fields that a person added.
        return False
    return duplicates.digest(item.draft) == store.intake_digest(db, entry.id) or _is_archived(db, item)
