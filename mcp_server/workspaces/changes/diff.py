"""`workspace.diff`: a workspace's changed files and their patch, a page at a time."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets, is_secret_file
from mcp_server.host.brief_results import Abbreviated
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import PAGE_CHARACTERS, Arguments, Model, RelativePath, excerpt, fitting
from mcp_server.vcs import diffs, moving_files, objects
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where
from mcp_server.vcs.snapshots import trial
from mcp_server.workspaces import repository, sync_record
from mcp_server.workspaces.changes import targets, work
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.models import OptionalWorkspaceId, named_or_bound

COMMITS_SHOWN = 30


class DiffArguments(Arguments):
    workspace_id: OptionalWorkspaceId = None
    against: str = Field(default="target", description="target, head or a checkpoint id.")
    paths: list[RelativePath] = Field(default_factory=list, max_length=1000)
    patch: bool = Field(default=False, description="Add the diff text.")
    cursor: str | None = None


class ChangedFile(Model):
    path: str
    status: str
    added: int
    removed: int
    old_path: str | None = None
    binary: bool | None = None
    withheld: bool | None = None
    """A file of secrets, whose text only a person is shown."""


class CommitView(Model):
    id: Annotated[str, Abbreviated()]
    subject: str
    author: str
    at: str


class Diff(Model):
    target: str | None = None
    head: str | None = None
    """The commit that it is on, for workspace.land's `expectedHead`."""
    files: list[ChangedFile]
    file_count: int
    commits: list[CommitView]
    """The newest, first."""
    commit_count: int
    patch: str | None = None
    next_cursor: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Comparison:
    place: Where
    before: str
    after: str
    ignored: tuple[str, ...] = ()
    target: str | None = None
    commits: Sequence[Commit] = ()
    head: str | None = None

    def files(self, paths: Iterable[str] = ()) -> list[FileChange]:
        return diffs.files(self.place, self.before, self.after, paths, self.ignored)

    def patch(self, paths: Iterable[str] = (), withheld: Iterable[str] = ()) -> str:
        return diffs.patch(self.place, self.before, self.after, paths, (*self.ignored, *withheld))


@contextmanager
def compare(host: Host, workspace: Workspace, against: str) -> Iterator[Comparison]:
    """The workspace's present files, against `target`, `head` or a checkpoint's id."""
    if against.lower() not in ("target", "head"):
        saved = Checkpoints(host, workspace)
        saved.get(against)
        availability.require(workspace)
        with saved.in_use():
            now = take(saved, "before a diff")
        yield between_checkpoints(saved, against, now.id)
        return
    target = targets.of(host.db, workspace)
    workspace = repository.with_git(workspace)
    moving_files.settle_unless_busy(workspace.root, workspace.git_dir)
    triggers.looked_at(host, workspace, "when its diff was read")
    with trial.trial(workspace.root, workspace.common_dir) as place:
        measured = work.measure(host.db, place, workspace, target)
        own = measured.own
        place = trial.for_diffs(place, workspace.common_dir)
        if against.lower() == "head":
            yield Comparison(place, own.head, measured.tree, target=target.name, head=own.head)
        else:
            yield Comparison(
                place, measured.before, measured.after, target=target.name, commits=own.commits, head=own.head
            )


def between_checkpoints(saved: Checkpoints, earlier: str, later: str) -> Comparison:
    ignored = {*saved.details(earlier).ignored, *saved.details(later).ignored}
    changed = diffs.entries(saved.store.folder, saved.files(earlier), saved.files(later))
    touched = {path for change in changed for path in (change.path, *disk.parents(change.path))}
    in_question = ignored & touched
    return Comparison(saved.store.folder, saved.files(earlier), saved.files(later), tuple(in_question))


def is_secret(change: FileChange) -> bool:
    return any(is_secret_file(path) for path in (change.path, change.old_path) if path)


def view_of(change: FileChange, *, withheld: bool = False) -> ChangedFile:
    return ChangedFile(**change._asdict(), binary=change.is_binary or None, withheld=withheld or None)


def view_of_commit(commit: Commit, secrets: Secrets | None) -> CommitView:
    """`secrets` are masked before anything is cut, since a part of one would not be recognised."""
    if secrets is not None:
        commit = commit._replace(
            message=secrets.mask(commit.subject), author_name=secrets.mask(commit.author_name)
        )
    return CommitView(
        id=commit.id,
        subject=excerpt(commit.subject, 100),
        author=excerpt(commit.author_name, 60),
        at=commit.authored_at,
    )


_last_read: dict[str, tuple[list[FileChange], str]] = {}
"""The files and the patch of the diff that is being paged through, so that each page does not compute it all again."""


class _Position(NamedTuple):
    """Where a page begins: in the list of files, and in the patch."""

    file: int
    character: int


def diff(call: Call, args: DiffArguments) -> Diff:
    workspace = named_or_bound(call, args.workspace_id)
    if args.patch:
        call.require(["files.read"], "A patch")
    with compare(call.host, workspace, args.against) as compared:
        version = _version(call, workspace, compared, args)
        start = _position_of(args.cursor, version)
        remembered = _last_read.get(version)
        if args.cursor and remembered:
            changes, patch = remembered
        else:
            changes, patch = _read(call, workspace, compared, args)
    _last_read.clear()
    files, room = _page_of_files(call, args, changes[start.file :])
    result = Diff(
        target=compared.target,
        head=compared.head,
        files=files,
        file_count=len(changes),
        commits=[],
        commit_count=len(compared.commits),
    )
    if not args.cursor:
        newest_first = compared.commits[::-1]
        secrets = None if call.is_unguarded_person else call.host.secrets(workspace)
        result.commits = [view_of_commit(commit, secrets) for commit in newest_first[:COMMITS_SHOWN]]
    if args.patch:
        result.patch = _page_of_patch(patch, start.character, room)
    end = _Position(start.file + len(files), start.character + len(result.patch or ""))
    if end.file < len(changes) or end.character < len(patch):
        _last_read[version] = changes, patch
        result.next_cursor = f"{end.file}.{end.character}.{version}"
    result.note = sync_record.note_on(workspace)
    return result


def _version(call: Call, workspace: Workspace, compared: Comparison, args: DiffArguments) -> str:
    """A digest of all that decides the diff's pages. A cursor carries it."""
    trees = (
        objects.tree_of(compared.place, compared.before),
        objects.tree_of(compared.place, compared.after),
    )
    deciding = (workspace.id, trees, args.paths, args.patch, call.is_unguarded_person)
    return hashlib.sha256(repr(deciding).encode()).hexdigest()[:12]


def _position_of(cursor: str | None, version: str) -> _Position:
    if not cursor:
        return _Position(0, 0)
    message = "The cursor is not one of this diff as it now is."
    recovery = "Begin again, with no cursor."
    if not re.fullmatch(r"\d{1,12}\.\d{1,12}\.\w+", cursor):
        raise MoorageError("INVALID_ARGUMENT", message, recovery)
    file, character, cursors_version = cursor.split(".")
    if cursors_version != version:
        raise MoorageError("STALE_CHECK", message, recovery)
    return _Position(int(file), int(character))


def _page_of_files(
    call: Call, args: DiffArguments, changes: list[FileChange]
) -> tuple[list[ChangedFile], int]:
    """The first of these files, and how many characters they leave for the patch."""
    room = PAGE_CHARACTERS - 3000
    kept_for_patch = PAGE_CHARACTERS // 2 if args.patch else 0
    withholds_secrets = args.patch and not call.is_unguarded_person
    files = []
    for change in changes:
        file = view_of(change, withheld=withholds_secrets and is_secret(change))
        files.append(file)
        room -= len(file.model_dump_json(exclude_none=True))
        if room < kept_for_patch:
            break
    return files, room


def _page_of_patch(patch: str, start: int, room: int) -> str:
    """It ends at a line's end, unless one line fills it."""
    page = fitting(patch[start : start + room], room)
    is_last = start + len(page) >= len(patch)
    if is_last or "\n" not in page:
        return page
    return page[: page.rindex("\n") + 1]


def _read(
    call: Call, workspace: Workspace, compared: Comparison, args: DiffArguments
) -> tuple[list[FileChange], str]:
    changes = compared.files(args.paths)
    if not args.patch:
        return changes, ""
    if call.is_unguarded_person:
        return changes, compared.patch(args.paths)
    withheld = []
    for change in filter(is_secret, changes):
        withheld.append(change.path)
        if change.old_path:
            withheld.append(change.old_path)
    secrets = call.host.secrets(workspace)
    patch = compared.patch(args.paths, withheld)
    return changes, secrets.hide_distinctive(patch, keep_lines=True)
