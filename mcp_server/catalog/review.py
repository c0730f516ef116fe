"""A person's review of a diff, for the console: its files, one file's highlighted lines, and comments on them."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import MASK, Secrets, is_secret_file
from mcp_server.catalog import diff_lines, request_evidence, since_review
from mcp_server.catalog.console_reads import read
from mcp_server.catalog.diff_lines import Line
from mcp_server.devloop import shipping
from mcp_server.devloop.arguments import OptionalLoopId
from mcp_server.devloop.engine import session
from mcp_server.devloop.store import loops
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.operations import Answered
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, Arguments, Model, RelativePath, at_most, offset
from mcp_server.vcs import objects, status
from mcp_server.vcs.run import Where
from mcp_server.workspaces import notes
from mcp_server.workspaces.changes import diff
from mcp_server.workspaces.changes.diff import ChangedFile, CommitView, Comparison
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.models import OptionalWorkspaceId, WorkspaceId

ROWS_IN_A_PAGE = 2000


class Subject(Arguments):
    """What is compared: a workspace's work, two of its checkpoints, or a loop's code, unit or document."""

    workspace_id: OptionalWorkspaceId = None
    checkpoints: list[str] | None = Field(None, min_length=2, max_length=2)
    since: since_review.Mark | None = None
    """Only what is new in the workspace since this work was reviewed."""
    request_id: str | None = None
    """Exactly what this held landing asked about, whatever the workspace holds now."""
    loop_id: OptionalLoopId = None
    unit_id: str | None = None
    doc: Literal["prd", "sdd"] = "sdd"
    revs: list[int] | None = Field(None, min_length=2, max_length=2)


@dataclass(frozen=True)
class _Opened:
    files: list[ChangedFile]
    patch_of: Callable[[ChangedFile], str]
    version: object
    commits: Sequence[objects.Commit] = ()
    mark: since_review.Mark | None = None
    only_new: bool = False
    unshown: Callable[[], Sequence[str]] = tuple


@contextmanager
def _open(call: Call, subject: Subject) -> Iterator[_Opened]:
    if subject.request_id:
        asked = request_evidence.comparison(call, subject.request_id)
        yield _of_work(asked, subject.since, since_review.Mark(base=asked.before, head=asked.after))
        return
    if subject.loop_id:
        loop = loops.read(call.host, subject.loop_id)
        if subject.revs:
            yield _of_pages(shipping.document_changes(loop, subject.doc, *subject.revs).patch)
            return
        yield _of_trees(_code_of_loop(loop, subject.unit_id))
        return
    workspace = call.find_workspace(subject.workspace_id or "")
    if subject.checkpoints:
        yield _of_trees(diff.between_checkpoints(Checkpoints(call.host, workspace), *subject.checkpoints))
        return
    with diff.compare(call.host, workspace, "target") as compared:
        work = _of_work(compared, subject.since, since_review.mark_of(compared))
        yield replace(work, unshown=lambda: _uncommitted_outside(compared, workspace.root))


def _uncommitted_outside(whole: Comparison, root: Where) -> list[str]:
    """The paths that git calls changed and the diff lacks, such as a staged-only edit or a nested repository."""
    seen = status.read(root)
    shown = {path for file in whole.files() for path in (file.path, file.old_path)}
    return sorted({path for path in (*seen.changed, *seen.untracked) if path.rstrip("/") not in shown})


def _of_work(whole: Comparison, since: since_review.Mark | None, mark: since_review.Mark | None) -> _Opened:
    new = since_review.narrowed(whole, since) if since else None
    return replace(_of_trees(new or whole), mark=mark, only_new=new is not None)


def _code_of_loop(loop: loops.Loop, unit_id: str | None) -> Comparison:
    """What a unit has changed since it left the loop's code. Without a unit's checkout, all that the loop has."""
    repository = session.repository(loop)
    base = loop.state.base
    head = loop.state.root.head
    if unit_id:
        checkout = loop.state.work[loop.unit(unit_id).id].checkout
        if checkout:
            fork_point = objects.merge_base(repository, head, checkout.head) or base
            return Comparison(repository, fork_point, checkout.head)
    return Comparison(repository, base, head)


def _of_trees(compared: Comparison) -> _Opened:
    def patch_of(file: ChangedFile) -> str:
        paths = [file.path]
        if file.old_path:
            paths.append(file.old_path)
        # A path that has become a folder would bring the files in it.
        below = [other.path for other in files if other.path.startswith(tuple(f"{path}/" for path in paths))]
        return compared.patch(paths, [path for path in below if path not in paths and is_secret_file(path)])

    files = [diff.view_of(change) for change in compared.files()]
    return _Opened(
        files,
        patch_of,
        (compared.before, compared.after),
        compared.commits,
        unshown=lambda: sorted(compared.ignored),
    )


def _of_pages(patch: str) -> _Opened:
    """The patch of a loop's document, in which each page is a file."""
    # The split gives what precedes the first header, then each page's path and its hunks in turn.
    _, *parts = re.split(r"(?m)^diff --git a/(\S+) .*\n.*\n.*\n", patch)
    pages = dict(zip(parts[::2], parts[1::2], strict=True))
    files = [
        ChangedFile(path=path, status="modified", added=text.count("\n+"), removed=text.count("\n-"))
        for path, text in pages.items()
    ]
    return _Opened(files, lambda file: pages[file.path], patch)


class PlacedComment(notes.ReviewComment):
    about: notes.CommentedLine | None = None


class Changes(Model):
    files: list[ChangedFile]
    commits: list[CommitView]
    commit_count: int
    comments: list[PlacedComment]
    unshown: list[str]
    """The paths that have changed and are not among `files`."""
    version: str
    """It changes when any line does."""
    mark: since_review.Mark | None = None
    only_new: bool
    """Whether `since` was given, and could be worked out."""


@read("review.changes")
def changes(call: Call, args: Subject) -> Changes:
    """The files that differ, with the commits and the comments."""
    with _open(call, args) as opened:
        newest_commits = opened.commits[::-1][: diff.COMMITS_SHOWN]
        comments = []
        if args.workspace_id and not args.checkpoints:
            root = call.find_workspace(args.workspace_id).root
            for saved in notes.comments(call.db, args.workspace_id):
                moved = notes.at_present_line(call.db, root, saved)
                comments.append(PlacedComment(**dict(moved), about=notes.line_of(call.db, saved.id)))
        secrets = None
        if call.caller.guard:
            secrets = call.host.secrets(_workspace_of(call, args))
            comments = [_without_secrets(secrets, placed) for placed in comments]
        commits = [diff.view_of_commit(commit, secrets) for commit in newest_commits]
        return Changes(
            files=opened.files,
            commits=commits,
            commit_count=len(opened.commits),
            comments=comments,
            unshown=list(opened.unshown()),
            mark=opened.mark,
            only_new=opened.only_new,
            version=hashlib.sha256(repr(opened.version).encode()).hexdigest()[:12],
        )


def _without_secrets(secrets: Secrets, placed: PlacedComment) -> PlacedComment:
    about = placed.about
    if about:
        code = MASK if is_secret_file(placed.path) else secrets.hide_distinctive(about.code)
        about = about.model_copy(update={"code": code})
    return placed.model_copy(update={"text": secrets.mask(placed.text), "about": about})


class LinesArguments(Subject):
    path: str
    version: str | None = None
    """The page's own key for its copy."""
    cursor: str | None = None


class Lines(Model):
    rows: list[Line]
    next_cursor: str | None = None


@read("review.lines")
def lines(call: Call, args: LinesArguments) -> Lines:
    """One file's part of the diff. A person who may be an agent is shown no secret, as in `workspace.diff`."""
    with _open(call, args) as opened:
        patch = _patch_at(opened, args.path, withholds_secrets=bool(call.caller.guard))
    if call.caller.guard:
        patch = call.host.secrets(_workspace_of(call, args)).hide_distinctive(patch, keep_lines=True)
    all_rows = list(diff_lines.numbered(patch))
    start = offset(args.cursor)
    rows = all_rows[start : start + ROWS_IN_A_PAGE]
    diff_lines.highlight(args.path, rows)
    end = start + len(rows)
    next_cursor = str(end) if end < len(all_rows) else None
    return Lines(rows=rows, next_cursor=next_cursor)


def _workspace_of(call: Call, subject: Subject) -> Workspace:
    if subject.request_id:
        return workspaces.get(call.db, request_evidence.landing_of(call, subject.request_id).workspace_id)
    if subject.loop_id:
        return workspaces.primary(call.db, loops.read(call.host, subject.loop_id).state.project_id)
    return call.find_workspace(subject.workspace_id or "")


def _patch_at(opened: _Opened, path: str, *, withholds_secrets: bool) -> str:
    for file in opened.files:
        if file.path == path:
            if withholds_secrets and (is_secret_file(path) or is_secret_file(file.old_path or path)):
                return "@@ -0,0 +0,0 @@ A file of secrets is shown only in a console that a person started.\n"
            return opened.patch_of(file)
    return ""


class CommentArguments(Arguments):
    workspace_id: WorkspaceId
    path: RelativePath
    line: int = Field(ge=1, lt=2**31)
    text: Annotated[str, at_most(4000), NOT_BLANK]
    about: notes.CommentedLine | None = None
    hold: bool = False
    """Wake no agent: the comment waits for `review.sendBack`."""


class Commented(Model):
    comment: notes.ReviewComment


@operation("review.comment", effect="once", risk="person", prose=("text",))
def comment(call: Call, args: CommentArguments) -> Commented:
    """Comment on a line. It goes to the hosted agent in that workspace, or waits for the next session there."""
    text = args.text
    if args.about and args.about.is_removed:
        text = f"(On the removed line) {text}"
    saved = notes.add_comment(call.db, args.workspace_id, args.path, args.line, text)
    if args.about:
        secrets = call.host.secrets(call.find_workspace(args.workspace_id))
        notes.keep_line(call.db, saved.id, args.about, secrets)
    agent_id = _listening_agent_id(call, args.workspace_id)
    if agent_id and not args.hold:
        message = f"The person who reviews your work comments on {args.path}, line {args.line}:\n{text}"
        with suppress(MoorageError):  # If it cannot be woken, the comment waits.
            call.host.call(call.caller, "agent.send", {"sessionId": agent_id, "message": message})
            notes.mark_delivered(call.db, saved.id, agent_id)
            saved.delivered_to = agent_id
    return Commented(comment=saved)


class WithdrawArguments(Arguments):
    workspace_id: WorkspaceId
    comment_id: str


class Withdrawn(Model):
    comment_id: str


@operation("review.withdraw", effect="transaction", risk="person")
def withdraw(call: Call, args: WithdrawArguments) -> Withdrawn:
    """Take back a comment that no agent has been given yet."""
    notes.withdraw(call.db, args.workspace_id, args.comment_id)
    if any(kept.id == args.comment_id for kept in notes.comments(call.db, args.workspace_id)):
        raise MoorageError(
            "INVALID_STATE", "An agent has that comment already.", "Correct it in a new comment."
        )
    return Withdrawn(comment_id=args.comment_id)


def _listening_agent_id(call: Call, workspace_id: str) -> str | None:
    """The session of the newest hosted agent there that takes messages. One that is at work comes first."""
    agents = [
        views.agent(call.host, bound.id)
        for bound in sessions.bound_to(call.db, workspace_id)
        if records.find(call.db, bound.id)
    ]
    listening = [agent for agent in agents if agent.accepts_messages]
    if not listening:
        return None
    at_work = [agent for agent in listening if agent.state in ("running", "awaiting-approval")]
    newest = max(at_work or listening, key=lambda agent: agent.created_at)
    return newest.session_id


@operation("review.sendBack", effect="once", risk="person", prose=("reason",))
def send_back(call: Call, args: request_evidence.SendBackArguments) -> Answered:
    """Deny a held landing. The denial's reason also holds the comments on its lines that no agent has had."""
    landing = request_evidence.landing_of(call, args.request_id)
    return request_evidence.send_back(call, args, _listening_agent_id(call, landing.workspace_id))
