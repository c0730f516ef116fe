"""A workspace's note, which says where its work has got to, and a person's comments on its diff."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mcp_server.base import clock, disk
from mcp_server.base.database import Database, new_id
from mcp_server.base.secrets import Secrets
from mcp_server.host.call import Call
from mcp_server.host.wire import Model
from mcp_server.workspaces.models import Note

CODE_KEPT = 200
"""How many characters of a commented line are kept, to find it again."""
CODE_GIVEN = 20_000
"""How many may be given. A secret is recognised only when it is whole, so the line is masked before it is cut."""


def get(db: Database, workspace_id: str) -> Note | None:
    row = db.one("SELECT text, at, author FROM workspace_notes WHERE id = ?", (workspace_id,))
    if row is None:
        return None
    return Note(**row)


def put(db: Database, workspace_id: str, note: Note | None) -> None:
    db.run("DELETE FROM workspace_notes WHERE id = ?", (workspace_id,))
    if note:
        db.insert("workspace_notes", id=workspace_id, **dict(note))


def author_of(call: Call) -> str:
    """A client chooses its own name, so that is only ever shown after the word `agent`."""
    if call.is_unguarded_person:
        return "person"
    name = call.caller.client_name
    if not name and call.opened:
        name = call.opened.title
    plain_name = re.sub(r"[^A-Za-z0-9 ._-]", "", name or "")
    return f"agent {plain_name[:40]}".strip()


class ReviewComment(Model):
    id: str
    path: str
    line: int
    text: str
    at: str
    delivered_to: str | None = None


def add_comment(db: Database, workspace_id: str, path: str, line: int, text: str) -> ReviewComment:
    comment = ReviewComment(id=new_id("cmt"), path=path, line=line, text=text, at=clock.now())
    db.insert("review_comments", workspace_id=workspace_id, **dict(comment))
    return comment


def comments(db: Database, workspace_id: str) -> list[ReviewComment]:
    rows = db.all("SELECT * FROM review_comments WHERE workspace_id = ? ORDER BY rowid", (workspace_id,))
    return [ReviewComment(**row) for row in rows]


def mark_delivered(db: Database, comment_id: str, session_id: str) -> None:
    db.update("review_comments", comment_id, delivered_to=session_id)


def withdraw(db: Database, workspace_id: str, comment_id: str) -> None:
    """Delete a comment, unless an agent has been given it."""
    db.run(
        "DELETE FROM review_comments WHERE id = ? AND workspace_id = ? AND delivered_to IS NULL",
        (comment_id, workspace_id),
    )


class CommentedLine(Model):
    code: Annotated[str, Field(max_length=CODE_GIVEN)]
    """The start of the line's text."""
    is_removed: bool


def keep_line(db: Database, comment_id: str, line: CommentedLine, secrets: Secrets) -> None:
    code = secrets.mask(line.code)[:CODE_KEPT]
    db.insert("commented_lines", id=comment_id, code=code, is_removed=line.is_removed)


def line_of(db: Database, comment_id: str) -> CommentedLine | None:
    row = db.one("SELECT code, is_removed FROM commented_lines WHERE id = ?", (comment_id,))
    if row is None:
        return None
    return CommentedLine(code=row["code"], is_removed=bool(row["is_removed"]))


def at_present_line(db: Database, root: Path, comment: ReviewComment) -> ReviewComment:
    """The comment, with the number of the nearest line under `root` that still reads as its own line did.

    It keeps its number if that line was a removed one, or has been edited since.
    """
    about = line_of(db, comment.id)
    if about is None or about.is_removed:
        return comment
    code = about.code.removeprefix("\ufeff").removesuffix("\r")
    numbered = enumerate(_lines_in(root, comment.path), start=1)
    matching = [number for number, line in numbered if line[:CODE_KEPT] == code]
    nearest = min(matching, key=lambda number: abs(number - comment.line), default=comment.line)
    return comment.model_copy(update={"line": nearest})


def _lines_in(root: Path, path: str) -> list[str]:
    """A file's lines as git counts them. A link, or a file that cannot be read, has none."""
    file = root / path
    with suppress(OSError):
        if disk.is_storable(root, path) and not file.is_symlink():
            text = file.read_bytes().decode("utf-8-sig", errors="replace")
            return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
    return []
