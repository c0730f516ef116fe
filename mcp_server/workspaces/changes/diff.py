"""`workspace.diff`: a workspace's changed files and their patch, a page at a time."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import Field

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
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
from mcp_server.workspaces import repository
from mcp_server.workspaces.changes import sync_record, targets, work
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.models import OptionalWorkspaceId

COMMITS_SHOWN = 30


class DiffArguments(Arguments):
    workspace_id: OptionalWorkspaceId = None
    against: str = "target"
    paths: list[RelativePath] = Field(default_factory=list, max_length=1000)
    patch: bool = False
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
    id: str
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
    if workspace.git_dir:
        moving_files.settle_unless_busy(workspace.root, workspace.git_dir)
    triggers.looked_at(host, workspace, "when its diff was read")
    with trial.trial(workspace.root, repository.common_dir(workspace)) as place:
        measured = work.measure(host.db, place, workspace, target)
        own = measured.own
        place = trial.for_diffs(place, repository.common_dir(workspace))
        if against.lower() == "head":
            yield Comparison(place, own.head, measured.tree, target=target.name, head=own.head)
        else:
            yield Comparison(
                place, measured.before, measured.after, target=target.name, commits=own.commits, head=own.head
            )


def between_checkpoints(saved: Checkpoints, earlier: str, later: str) -> Comparison:
    ignored = {*saved.details(earlier).ignored, *saved.details(later).ignored}
    changed = diffs.entries(saved.store.folder, saved.files(earlier), saved.files(later))
    in_question = ignored & {path for each in changed for path in (each.path, *disk.parents(each.path))}
    return Comparison(saved.store.folder, saved.files(earlier), saved.files(later), tuple(in_question))


def is_secret(change: FileChange) -> bool:
    return any(is_secret_file(path) for path in (change.path, change.old_path) if path)


def view_of(change: FileChange, *, withheld: bool = False) -> ChangedFile:
    return ChangedFile(**change._asdict(), binary=change.is_binary or None, withheld=withheld or None)


def view_of_commit(commit: Commit) -> CommitView:
    return CommitView(
        id=commit.id,
        subject=excerpt(commit.subject, 100),
        author=excerpt(commit.author_name, 60),
        at=commit.authored_at,
    )


_last_read: dict[str, tuple[list[FileChange], str]] = {}
"""The files and the patch of the diff that is being paged through, so that each page does not compute it all again."""


def diff(call: Call, args: DiffArguments) -> Diff:
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    if args.patch:
        call.require(["files.read"], "A patch")
    with compare(call.host, workspace, args.against) as compared:
        trees = (
            objects.tree_of(compared.place, compared.before),
            objects.tree_of(compared.place, compared.after),
        )
        version = hashlib.sha256(
            repr((workspace.id, trees, args.paths, args.patch, call.is_person)).encode()
        ).hexdigest()[:12]
        first_file, first_character, expected = (
            (args.cursor or f"0.0.{version}").split(".")
            if re.fullmatch(r"(\d{1,12}\.\d{1,12}\.\w+)?", args.cursor or "")
            else ("", "", "")
        )
        if expected != version:
            raise MoorageError(
                "STALE_CHECK" if expected else "INVALID_ARGUMENT",
                "The cursor is not one of this diff as it now is.",
                "Begin again, with no cursor.",
            )
        changes, patch = (args.cursor and _last_read.get(version)) or _read(call, workspace, compared, args)
    _last_read.clear()
    files, room = [], PAGE_CHARACTERS - 3000
    for change in changes[int(first_file) :]:
        files.append(view_of(change, withheld=args.patch and not call.is_person and is_secret(change)))
        if (room := room - len(files[-1].model_dump_json(exclude_none=True))) < (
            PAGE_CHARACTERS // 2 if args.patch else 0
        ):
            break
    part = fitting(patch[int(first_character) : int(first_character) + room], room) if args.patch else ""
    if int(first_character) + len(part) < len(patch) and "\n" in part:
        part = part[: part.rindex("\n") + 1]
    files_end, patch_end = int(first_file) + len(files), int(first_character) + len(part)
    if has_more := files_end < len(changes) or patch_end < len(patch):
        _last_read[version] = changes, patch
    return Diff(
        target=compared.target,
        head=compared.head,
        files=files,
        file_count=len(changes),
        commits=[]
        if args.cursor
        else [view_of_commit(each) for each in compared.commits[::-1][:COMMITS_SHOWN]],
        commit_count=len(compared.commits),
        patch=part if args.patch else None,
        next_cursor=f"{files_end}.{patch_end}.{version}" if has_more else None,
        note=sync_record.note_on(workspace),
    )


def _read(
    call: Call, workspace: Workspace, compared: Comparison, args: DiffArguments
) -> tuple[list[FileChange], str]:
    changes = compared.files(args.paths)
    if not args.patch or call.is_person:
        return changes, compared.patch(args.paths) if args.patch else ""
    withheld = [path for each in changes if is_secret(each) for path in (each.path, each.old_path) if path]
    return changes, call.host.secrets(workspace).hide_distinctive(
        compared.patch(args.paths, withheld), keep_lines=True
    )
