"""A person's review of a diff, for the console: its files, one file's highlighted lines, and comments on them."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Literal

from pydantic import Field
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.base.errors import MoorageError
from mcp_server.catalog.overview import read
from mcp_server.devloop import shipping
from mcp_server.devloop.arguments import OptionalLoopId
from mcp_server.devloop.engine import session
from mcp_server.devloop.store import loops
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import sessions
from mcp_server.host.wire import NOT_BLANK, Arguments, Model, RelativePath, at_most, offset
from mcp_server.vcs import objects
from mcp_server.workspaces import notes
from mcp_server.workspaces.changes import diff
from mcp_server.workspaces.changes.diff import ChangedFile, CommitView, Comparison
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.models import OptionalWorkspaceId, WorkspaceId

ROWS_IN_A_PAGE = 2000
LONGEST_HIGHLIGHTED_LINE = 1000
_STYLES = (
    (Comment, "comment"),
    (String, "string"),
    (Keyword, "keyword"),
    (Number, "number"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Tag, "name"),
)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


class Subject(Arguments):
    """What is compared: a workspace's work, two of its checkpoints, or a loop's code, unit or document."""

    workspace_id: OptionalWorkspaceId = None
    checkpoints: list[str] | None = Field(None, min_length=2, max_length=2)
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


@contextmanager
def _open(call: Call, subject: Subject) -> Iterator[_Opened]:
    if subject.loop_id:
        loop = loops.read(call.host, subject.loop_id)
        if subject.revs:
            yield _of_pages(shipping.document_changes(loop, subject.doc, *subject.revs).patch)
            return
        repository, before, after = session.repository(loop), loop.state.base, loop.state.root.head
        if subject.unit_id and (checkout := loop.state.work[loop.unit(subject.unit_id).id].checkout):
            before, after = objects.merge_base(repository, after, checkout.head) or before, checkout.head
        yield _of_trees(Comparison(repository, before, after))
        return
    workspace = call.find_workspace(subject.workspace_id or "")
    if subject.checkpoints:
        yield _of_trees(diff.between_checkpoints(Checkpoints(call.host, workspace), *subject.checkpoints))
        return
    with diff.compare(call.host, workspace, "target") as compared:
        yield _of_trees(compared)


def _of_trees(compared: Comparison) -> _Opened:
    return _Opened(
        [diff.view_of(each) for each in compared.files()],
        lambda file: compared.patch(filter(None, (file.path, file.old_path))),
        (compared.before, compared.after),
        compared.commits,
    )


def _of_pages(patch: str) -> _Opened:
    _, *parts = re.split(r"(?m)^diff --git a/(\S+) .*\n.*\n.*\n", patch)
    pages = dict(zip(parts[::2], parts[1::2], strict=True))
    files = [
        ChangedFile(path=path, status="modified", added=text.count("\n+"), removed=text.count("\n-"))
        for path, text in pages.items()
    ]
    return _Opened(files, lambda file: pages[file.path], patch)


class Changes(Model):
    files: list[ChangedFile]
    commits: list[CommitView]
    commit_count: int
    comments: list[notes.ReviewComment]
    version: str
    """It changes when any line does."""


@read("review.changes")
def changes(call: Call, args: Subject) -> Changes:
    """The files that differ, with the commits and the comments."""
    with _open(call, args) as opened:
        return Changes(
            files=opened.files,
            commits=[diff.view_of_commit(each) for each in opened.commits[::-1][: diff.COMMITS_SHOWN]],
            commit_count=len(opened.commits),
            comments=notes.comments(call.db, args.workspace_id)
            if args.workspace_id and not args.checkpoints
            else [],
            version=hashlib.sha256(repr(opened.version).encode()).hexdigest()[:12],
        )


class LinesArguments(Subject):
    path: str
    version: str | None = None
    """The page's own key for its copy."""
    cursor: str | None = None


class Line(Model):
    kind: Literal["hunk", "same", "added", "removed"]
    old: int | None = None
    new: int | None = None
    tokens: list[tuple[str, str]]
    """Each is a style, which may be empty, and a piece of the text."""


class Lines(Model):
    rows: list[Line]
    next_cursor: str | None = None


@read("review.lines")
def lines(call: Call, args: LinesArguments) -> Lines:
    """One file's part of the diff."""
    with _open(call, args) as opened:
        file = next((each for each in opened.files if each.path == args.path), None)
        every = list(_numbered(opened.patch_of(file) if file else ""))
    start = offset(args.cursor)
    rows = every[start : start + ROWS_IN_A_PAGE]
    _highlight(args.path, rows)
    return Lines(rows=rows, next_cursor=str(start + len(rows)) if start + len(rows) < len(every) else None)


def _numbered(patch: str) -> Iterator[Line]:
    old = new = -1
    for line in patch.split("\n"):
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield Line(kind="hunk", tokens=[("", line)])
        elif line.startswith("diff "):
            old = -1
        elif old >= 0 and line[:1] in (" ", "+", "-"):
            was_there, is_there = line[0] != "+", line[0] != "-"
            kind: Literal["same", "added", "removed"] = (
                "same" if was_there and is_there else "added" if is_there else "removed"
            )
            yield Line(
                kind=kind,
                old=old if was_there else None,
                new=new if is_there else None,
                tokens=[("", line[1:].removesuffix("\r"))],
            )
            old, new = old + was_there, new + is_there


def _highlight(path: str, rows: list[Line]) -> None:
    """Each side of each hunk is read as one text, so that a string or a comment can span lines."""
    lexer = (find_lexer_class_for_filename(path) or TextLexer)()
    for is_hunk, group in groupby(rows, lambda row: row.kind == "hunk"):
        hunk = (
            []
            if is_hunk
            else [
                (row, row.tokens[0][1]) for row in group if len(row.tokens[0][1]) <= LONGEST_HIGHLIGHTED_LINE
            ]
        )
        for absent, shown in (("added", ("removed",)), ("removed", ("added", "same"))):
            side = [(row, text) for row, text in hunk if row.kind != absent]
            if not any(row.kind in shown for row, _ in side):
                continue
            found: list[list[tuple[str, str]]] = [[]]
            for _, token, text in lexer.get_tokens_unprocessed("".join(f"{text}\n" for _, text in side)):
                style = next((name for family, name in _STYLES if token in family), "")
                for number, piece in enumerate(text.split("\n")):
                    found += [[]] * bool(number)
                    if found[-1] and found[-1][-1][0] == style:
                        piece = found[-1].pop()[1] + piece
                    found[-1].append((style, piece))
            for (row, text), tokens in zip(side, found, strict=False):
                if (
                    row.kind in shown and "".join(piece for _, piece in tokens) == text
                ):  # A lexer must hide nothing.
                    row.tokens = tokens


class CommentArguments(Arguments):
    workspace_id: WorkspaceId
    path: RelativePath
    line: int = Field(ge=1, lt=2**31)
    text: Annotated[str, at_most(4000), NOT_BLANK]


class Commented(Model):
    comment: notes.ReviewComment


@operation("review.comment", effect="once", risk="person", prose=("text",))
def comment(call: Call, args: CommentArguments) -> Commented:
    """Comment on a line. It goes to the hosted agent in that workspace, or waits for the next session there."""
    made = notes.add_comment(call.db, args.workspace_id, args.path, args.line, args.text)
    agents = [
        views.agent(call.host, each.id)
        for each in sessions.bound_to(call.db, args.workspace_id)
        if records.find(call.db, each.id)
    ]
    listening = [each for each in agents if each.accepts_messages]
    if listening:
        agent = max(
            listening, key=lambda each: (each.state in ("running", "awaiting-approval"), each.created_at)
        )
        message = f"The person who reviews your work comments on {args.path}, line {args.line}:\n{args.text}"
        with suppress(MoorageError):  # If it cannot be woken, the comment waits.
            call.host.call(call.caller, "agent.send", {"sessionId": agent.session_id, "message": message})
            notes.mark_delivered(call.db, made.id, agent.session_id)
            made.delivered_to = agent.session_id
    return Commented(comment=made)
