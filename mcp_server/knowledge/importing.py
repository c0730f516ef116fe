"""Bringing files in. It commits in batches, and running it again is always safe."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class _Import:
    """One import, while it runs."""

    db: Database
    actor: Actor
    publish: bool
    report: Imported
    present_ids: set[str]
    """The stored entries that one of the files holds as they are."""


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
        embedding_problem = vectors.catch_up(call.host, progress=progress)
        if embedding_problem:
            report.note = embedding_problem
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
    items = _read(files, report, secrets)
    if as_the_actors:
        items = [replace(item, project=None) for item in items]
    # A file that was copied to start another keeps its id. What is still there unchanged is not replaced.
    job = _Import(db, actor, publish, report, present_ids=_ids_of_twins(db, items))
    for start in range(0, len(items), BATCH):
        # The slow part is done unlocked, which also gives other processes their turn to write.
        batch = [(item, intake.prepare(item.draft)) for item in items[start : start + BATCH]]
        with db.transaction():
            for item, prepared in batch:
                _take(job, item, prepared)
        if progress:
            progress(min(start + BATCH, len(items)), len(items), "Importing")
    return report


def _read(files: Iterable[Path], report: Imported, secrets: Secrets) -> list[Item]:
    """The files' entries, masked. What cannot be read goes in the report."""
    items = []
    for file in files:
        for item in formats.read(file, secrets):
            if isinstance(item, Problem):
                report.failed += 1
                if len(report.errors) < PROBLEMS_NAMED:
                    report.errors.append(item)
                continue
            draft, masked_fields = intake.masked(item.draft, secrets)
            if masked_fields:
                report.masked += 1
            items.append(replace(item, draft=draft))
    ignored_fields = {name for item in items for name in item.ignored}
    if ignored_fields:
        report.ignored_fields = sorted(ignored_fields)[:20]
    return items


def _ids_of_twins(db: Database, items: list[Item]) -> set[str]:
    twin_ids = set()
    for item in items:
        if not item.origin:
            continue
        twin = store.twin(db, duplicates.fingerprint(item.draft), duplicates.digest(item.draft))
        if twin:
            twin_ids.add(twin.id)
    return twin_ids


def _take(job: _Import, item: Item, prepared: intake.Prepared) -> None:
    """An item is a new version of the latest entry from its origin, a repeat of a stored one, or new."""
    twin = store.twin(job.db, prepared.fingerprint, prepared.digest)
    latest = None
    if item.origin:
        latest = store.from_origin(job.db, item.origin)
    if latest and _is_edit_of(job, item, latest, twin):
        _take_new_version(job, item, prepared, latest)
    elif twin:
        _take_repeat(job, twin)
    else:
        _take_new_entry(job, item, prepared, is_origin_taken=latest is not None)


def _take_new_version(job: _Import, item: Item, prepared: intake.Prepared, earlier: Entry) -> None:
    replaces = earlier.id if earlier.status == "published" else earlier.replaces
    # It starts as a candidate in any case, since it is `lifecycle.move` that archives what it replaces.
    entry_id = _add(job, item, prepared, publish=False, origin=item.origin, replaces=replaces)
    job.report.revised += 1
    # A draft that a person has edited here stays in the inbox, beside the new one.
    if earlier.status in DRAFTS and duplicates.digest(earlier) == store.intake_digest(job.db, earlier.id):
        lifecycle.move(job.db, earlier, "archived", job.actor, f"replaced by {entry_id}")
    if job.publish:
        lifecycle.move(job.db, store.get(job.db, entry_id), "published", job.actor)


def _take_repeat(job: _Import, twin: Entry) -> None:
    job.report.duplicates += 1
    if job.publish and twin.status in DRAFTS:
        lifecycle.move(job.db, twin, "published", job.actor)
        job.report.published += 1


def _take_new_entry(job: _Import, item: Item, prepared: intake.Prepared, *, is_origin_taken: bool) -> None:
    """It keeps the id that its file gives it, unless another entry has that."""
    columns = {"origin": item.origin}
    if item.origin and formats.ENTRY_ID.fullmatch(item.origin):
        if is_origin_taken:
            columns["origin"] = None
        else:
            columns["id"] = item.origin
    _add(job, item, prepared, publish=job.publish, **columns)


def _add(job: _Import, item: Item, prepared: intake.Prepared, *, publish: bool, **columns: str | None) -> str:
    if item.project and item.project != job.actor.project_name:
        columns |= {"source_project": None, "source_project_name": item.project}
    detail = f"imported from {item.file}"
    entry_id = intake.add(job.db, prepared, job.actor, publish=publish, detail=detail, **columns)
    job.present_ids.add(entry_id)
    job.report.imported += 1
    if job.publish:
        job.report.published += 1
    return entry_id


def _is_edit_of(job: _Import, item: Item, earlier: Entry, twin: Entry | None) -> bool:
    """Whether the file has changed since `earlier` came from it or went to it."""
    digest = duplicates.digest(item.draft)
    if digest in (duplicates.digest(earlier), store.intake_digest(job.db, earlier.id)):
        return False
    if twin:
        # With another twin, it is an old version or has moved from elsewhere. With this one, its words are
        # the same and something else has changed.
        return twin.id == earlier.id
    return earlier.id not in job.present_ids
