"""The `knowledge.*` operations."""

import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from mcp_server.base import clock
from mcp_server.host.call import Call
from mcp_server.host.concurrent_edits import Was, refuse_if_changed
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Arguments, Model, PageArguments, at_most, last_key, page_after, page_of_text
from mcp_server.knowledge import (
    access,
    exporting,
    importing,
    intake,
    lifecycle,
    models,
    search,
    store,
    team_folder,
    vectors,
)
from mcp_server.knowledge.models import (
    DRAFTS,
    MAX_QUERY_BYTES,
    Confidence,
    Content,
    Draft,
    Entry,
    Event,
    Found,
    Kind,
    Mode,
    Remark,
    Status,
    Tags,
    Title,
)
from mcp_server.vcs import checkouts

# How many characters of content each kind of result carries.
IN_A_LIST = 300
IN_A_RESULT = 4000
IN_A_PAGE = 14_000


class One(Arguments):
    id: Annotated[str, Visible(access.find)]


class Changed(Model):
    entry: Entry
    masked: list[str] | None = None
    """The fields in which a secret was replaced by `***`."""
    note: str | None = None


def _changed(call: Call, entry: Entry, masked: list[str] | None = None) -> Changed:
    return Changed(entry=access.shown(call, entry).shortened(IN_A_RESULT, 2000), masked=masked or None)


class Search(Arguments):
    query: Annotated[str, at_most(MAX_QUERY_BYTES)]
    kind: Kind | None = Field(default=None, description="The sort of lesson.")
    tags: Tags = Field(default_factory=list)


class Matches(Model):
    entries: list[Found]
    mode: Mode
    note: str | None = None


@operation("knowledge.search", effect="read")
def search_entries(call: Call, args: Search) -> Matches:
    """Search the reviewed lessons of all the user's projects. Use it before a task and on an unexpected error.
    The query is plain text: a question, keywords or the error line. Gives the best 3 at most, and none when
    nothing fits."""
    results = search.search(
        call.host, args.query, kind=args.kind, tags=args.tags, provider=call.caller.provider
    )
    entries = [
        Found(**dict(access.shown(call, entry).shortened(IN_A_RESULT)), why=why)
        for entry, why in results.hits
    ]
    return Matches(entries=entries, mode=results.mode, note=results.note)


class Listing(PageArguments):
    status: Status | None = Field(default=None, description="Only those with this status.")
    kind: Kind | None = Field(default=None, description="The sort of lesson.")
    tags: Tags = Field(default_factory=list)


class Entries(Model):
    entries: list[Entry]
    next_cursor: str | None = None


def _page(call: Call, args: PageArguments, **filters: Any) -> Entries:
    keyed = store.keyed_listing(call.db, access.scope(call), after=last_key(args.cursor, str, int), **filters)
    entries, cursor = page_after(keyed, args, lambda entry: access.shown(call, entry).shortened(IN_A_LIST))
    return Entries(entries=entries, next_cursor=cursor)


@operation("knowledge.list", effect="read")
def list_entries(call: Call, args: Listing) -> Entries:
    """Browse excerpts of published entries and of your own candidates, 50 a page by default. An entry must
    have all of `tags`."""
    if call.is_person and not args.cursor:
        team_folder.take_in_everywhere(call.host)
    statuses = [args.status] if args.status else []
    return _page(call, args, statuses=statuses, kind=args.kind, tags=args.tags)


@operation("knowledge.inbox", effect="read", listed=False)
def inbox(call: Call, args: PageArguments) -> Entries:
    """The entries that wait for review, most confident first, then oldest first."""
    if call.is_person and not args.cursor:
        team_folder.take_in_everywhere(call.host)
    return _page(call, args, statuses=DRAFTS)


@operation("knowledge.stale", effect="read", listed=False)
def stale(call: Call, args: PageArguments) -> Entries:
    """Published entries that are suggested for archiving, longest unused first."""
    days = models.load_settings(call.host.config).stale_after_days
    unused_since = clock.iso(max(0, time.time() - days * 86_400))
    return _page(call, args, statuses=["published"], unused_since=unused_since)


class Reading(One):
    cursor: str | None = None


class Detail(Model):
    entry: Entry
    events: list[Event]
    next_cursor: str | None = None


@operation("knowledge.get", effect="read")
def get(call: Call, args: Reading) -> Detail:
    """Read one entry, with its source and its latest events. Long content continues at `nextCursor`."""
    entry = access.shown(call, access.find(call, args.id))
    content, cursor = page_of_text(entry.content, args.cursor, IN_A_PAGE)
    truncated = True if cursor else None
    part = entry.model_copy(update={"content": content, "truncated": truncated})
    events = access.timeline(call, entry.id, uses=10)
    return Detail(entry=part.shortened(IN_A_PAGE, 3000), events=events, next_cursor=cursor)


@operation("knowledge.detail", effect="read", listed=False)
def detail(call: Call, args: One) -> Detail:
    """One entry with all of its text, for editing, and up to 200 of its latest uses."""
    entry = access.shown(call, access.find(call, args.id))
    return Detail(entry=entry, events=access.timeline(call, entry.id, uses=200))


class Proposed(Changed):
    created: bool
    """False when the same fact was there already, and `entry` is that one."""
    duplicate_of: str | None = None


@operation("knowledge.createCandidate", effect="transaction", risk="low")
def create_candidate(call: Call, args: Draft) -> Proposed:
    """Propose a lesson that would save a later session time: a pitfall and its fix (quote the error line), a
    convention, a diagnosis. One fact each; say where it applies. Nobody finds it until a person publishes it.
    Secrets are masked, and a repeat is not stored twice. Confidence defaults to medium."""
    draft, masked = intake.masked(args, call.secrets)
    proposal = intake.propose(call.db, draft, access.actor(call))
    duplicate_of = proposal.duplicate_of
    if duplicate_of and not store.find(call.db, duplicate_of, access.scope(call)):
        duplicate_of = None  # The caller may not see that entry.
    changed = _changed(call, proposal.entry, masked)
    return Proposed(**dict(changed), created=proposal.created, duplicate_of=duplicate_of)


@operation("knowledge.recordReuse", effect="transaction", risk="low")
def record_reuse(call: Call, args: One) -> Changed:
    """Say that a published entry that you looked up helped. Unused entries get suggested for archiving."""
    return _changed(call, lifecycle.reuse(call.db, access.find(call, args.id), access.actor(call)))


class Edit(One):
    title: Title | None = None
    content: Content | None = None
    kind: Kind | None = None
    tags: Tags | None = None
    confidence: Confidence | None = None
    source_ref: Remark | None = None
    reasoning: Remark | None = None
    was: Was = Field(default_factory=dict)


@operation("knowledge.update", effect="transaction", risk="person")
def update(call: Call, args: Edit) -> Changed:
    """Edit an entry under review. Fields that are left out stay as they are."""
    entry = access.find(call, args.id)
    refuse_if_changed(entry, args.was)
    safe, masked = intake.masked(args.model_copy(update={"was": {}}), call.secrets)
    changes = {name: value for name, value in safe if value is not None and name not in ("id", "was")}
    return _changed(call, lifecycle.edit(call.db, entry, changes, access.actor(call)), masked)


class Move(One):
    status: Status
    was: Was = Field(default_factory=dict)


def _embed(call: Call, args: Move, result: Changed) -> Changed:
    if args.status == "published":
        result.note = vectors.catch_up(call.host, most=vectors.BATCH)
    return result


@operation("knowledge.updateStatus", effect="transaction", risk="person", then=_embed)
def update_status(call: Call, args: Move) -> Changed:
    """Take an entry into review, publish it, or archive it. Rejecting a candidate is archiving it."""
    entry = access.find(call, args.id)
    refuse_if_changed(entry, args.was)
    return _changed(call, lifecycle.move(call.db, entry, args.status, access.actor(call)))


@operation("knowledge.revise", effect="transaction", risk="person")
def revise(call: Call, args: One) -> Changed:
    """Copy a published or archived entry into the inbox. Publishing the copy archives the original."""
    return _changed(call, intake.revise(call.db, access.find(call, args.id), access.actor(call)))


class Erasure(Arguments):
    id: str
    """Not checked by the gate, so that a repeat of the call is replayed although the entry has gone."""


class Erased(Model):
    id: str
    deleted: bool
    note: str | None = None


def _scrub(call: Call, args: Erasure, result: Erased) -> Erased:
    if obstacle := lifecycle.scrub(call.db):
        result.note = (
            f"It is deleted, but the database file could not be rewritten ({obstacle}), so its text may stay in "
            "unused space there until the next erasure."
        )
    return result


@operation("knowledge.delete", effect="transaction", risk="person", destructive=True, then=_scrub)
def delete(call: Call, args: Erasure) -> Erased:
    """Erase an entry for good, with its timeline and every copy of its text in the database."""
    lifecycle.erase(call.db, access.find(call, args.id))
    return Erased(id=args.id, deleted=True)


class Place(Arguments):
    path: str = Field(min_length=1, max_length=4096)

    def resolved(self, call: Call) -> Path:
        return ((call.caller.root or Path()) / Path(self.path).expanduser()).resolve()


class Import(Place):
    publish: bool = False


@operation("knowledge.import", effect="resumable", risk="person")
def import_entries(call: Call, args: Import) -> importing.Imported:
    """Read a Markdown or JSON Lines file, or a folder of them, into the inbox, or with `publish` straight into
    the published entries. What is there already is not added again; a bad file or line is named and skipped."""
    return importing.run(call, args.resolved(call), publish=args.publish)


class Export(Place):
    path: str = Field("", max_length=4096)
    status: Status = "published"
    all: bool = False


@operation("knowledge.export", effect="resumable", risk="person")
def export_entries(call: Call, args: Export) -> exporting.Exported:
    """Write entries to a folder (default: the project's .moorage/knowledge), one Markdown file each: the published
    ones, unless `status` says otherwise.
    A repository gets its own project's entries only, unless `all`. A file that someone has changed is left alone."""
    if args.path:
        folder = args.resolved(call)
    else:
        folder = workspaces.primary(call.db, call.session.project_id).root / team_folder.FOLDER
    nearest_existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    checkout = checkouts.locate(nearest_existing)
    project = workspaces.project_at(call.db, checkouts.primary_of(checkout))
    everything = args.all or checkout.git_dir is None
    project_id = project.id if project else ""
    return exporting.run(call.db, folder, args.status, project_id=project_id, everything=everything)


class Embedded(Model):
    embedded: int


@operation("knowledge.reindex", effect="resumable", risk="person")
def reindex(call: Call, args: Arguments) -> Embedded:
    """Fetch the embedding model if need be, and embed every published entry that has no vector from it."""
    return Embedded(embedded=vectors.embed_missing(call.host, progress=call.channel.progress))


class Switch(Arguments):
    on: bool


class Switched(Embedded):
    model: str


@operation("knowledge.vectors", effect="resumable", risk="person")
def switch_vectors(call: Call, args: Switch) -> Switched:
    """Switch vectors on or off in config.toml. Switching on picks a model that reads the entries, and embeds them."""
    model = vectors.switch(call.host, on=args.on)
    if not args.on:
        return Switched(model=model, embedded=0)
    return Switched(model=model, embedded=vectors.embed_missing(call.host, progress=call.channel.progress))
