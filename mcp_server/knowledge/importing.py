"""Bringing files in. It commits in batches, and running it again is always safe."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.call import Call
from mcp_server.host.wire import Model
from mcp_server.knowledge import access, duplicates, formats, intake, lifecycle, store, vectors
from mcp_server.knowledge.formats import Item, Problem
from mcp_server.knowledge.models import DRAFTS, Actor, Entry

BATCH = 250
PROBLEMS_NAMED = 100


class Imported(Model):
    imported: int = 0
    """New entries, new versions among them."""
    revised: int = 0
    """New versions of an entry whose file or section was edited. Publishing one archives the old."""
    duplicates: int = 0
    published: int = 0
    masked: int = 0
    """Entries in which a secret was replaced by `***`."""
    failed: int = 0
    errors: list[Problem] = Field(default_factory=list)
    ignored_fields: list[str] | None = None
    note: str | None = None


def run(call: Call, path: Path, *, publish: bool) -> Imported:
    if not path.exists():
        raise MoorageError("NOT_FOUND", f"There is no file or folder {path}.", "Check the path.")
    progress = call.channel.progress
    report = take_files(
        call.db,
        formats.files_under(path),
        access.actor(call),
        call.secrets,
        publish=publish,
        progress=progress,
    )
    if not (report.imported or report.duplicates or report.failed):
        report.note = f"{path} holds no entries in Markdown or JSON Lines."
    if publish:
        report.note = vectors.catch_up(call.host, progress=progress) or report.note
    return report


def take_files(
    db: Database,
    files: Iterable[Path],
    actor: Actor,
    secrets: Secrets,
    *,
    publish: bool,
    as_the_actors: bool = False,
    progress: vectors.Progress | None = None,
) -> Imported:
    """With `as_the_actors`, entries belong to the actor's project whatever a file says: clones have many names."""
    report = Imported()
    items = [replace(item, project=None) if as_the_actors else item for item in _read(files, report, secrets)]
    # A file that was copied to start another keeps its id. What is still there unchanged is not replaced.
    present = {twin.id for item in items if item.origin and (twin := _twin(db, item))}
    for start in range(0, len(items), BATCH):
        # The slow part is done unlocked, which also gives other processes their turn to write.
        batch = [(item, intake.prepare(item.draft)) for item in items[start : start + BATCH]]
        with db.transaction():
            for item, prepared in batch:
                _take(db, item, prepared, actor, publish, present, report)
        if progress:
            progress(min(start + BATCH, len(items)), len(items), "Importing")
    return report


def _read(files: Iterable[Path], report: Imported, secrets: Secrets) -> list[Item]:
    items = []
    for file in files:
        for found in formats.read(file, secrets):
            if isinstance(found, Problem):
                report.failed += 1
                if len(report.errors) < PROBLEMS_NAMED:
                    report.errors.append(found)
                continue
            draft, masked = intake.masked(found.draft, secrets)
            report.masked += bool(masked)
            items.append(replace(found, draft=draft))
    report.ignored_fields = sorted({name for item in items for name in item.ignored})[:20] or None
    return items


def _twin(db: Database, item: Item) -> Entry | None:
    return store.twin(db, duplicates.fingerprint(item.draft), duplicates.digest(item.draft))


def _take(
    db: Database,
    item: Item,
    prepared: intake.Prepared,
    actor: Actor,
    publish: bool,
    present: set[str],
    report: Imported,
) -> None:
    known = store.twin(db, prepared.fingerprint, prepared.digest)
    latest = store.from_origin(db, item.origin) if item.origin else None
    earlier = latest if latest and _is_edit_of(db, item, latest, known, present) else None
    if known and not earlier:
        report.duplicates += 1
        if publish and known.status in DRAFTS:
            lifecycle.move(db, known, "published", actor)
            report.published += 1
        return
    columns: dict[str, str | None] = {"origin": item.origin}
    if item.project and item.project != actor.project_name:
        columns |= {"source_project": None, "source_project_name": item.project}
    if earlier:
        columns["replaces"] = earlier.id if earlier.status == "published" else earlier.replaces
    elif item.origin and formats.ENTRY_ID.fullmatch(item.origin):
        columns |= {"origin": None} if latest else {"id": item.origin}
    detail = f"imported from {item.file}"
    entry_id = intake.add(db, prepared, actor, publish=publish and not earlier, detail=detail, **columns)
    present.add(entry_id)
    report.imported += 1
    report.published += publish
    if earlier:
        report.revised += 1
        if earlier.status in DRAFTS and duplicates.digest(earlier) == store.intake_digest(db, earlier.id):
            lifecycle.move(db, earlier, "archived", actor, f"replaced by {entry_id}")
        if publish:
            lifecycle.move(db, store.get(db, entry_id), "published", actor)


def _is_edit_of(db: Database, item: Item, earlier: Entry, twin: Entry | None, present: set[str]) -> bool:
    """Whether the file has changed since `earlier` came from it or went to it."""
    digest = duplicates.digest(item.draft)
    if digest in (duplicates.digest(earlier), store.intake_digest(db, earlier.id)):
        return False
    # With another twin, it is an old version or has moved from elsewhere. With this one, its words are the same
    # and something else has changed.
    return twin.id == earlier.id if twin else earlier.id not in present
