"""A workspace's note, which says where its work has got to, and a person's comments on its diff."""

import re
from typing import Annotated

from mcp_server.base import clock
from mcp_server.base.database import Database, new_id
from mcp_server.host.call import Call
from mcp_server.host.wire import Model, at_most
from mcp_server.workspaces.models import Note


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
    if call.is_person and not call.caller.guard:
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
    code: Annotated[str, at_most(200)]
    """The start of the line's text."""
    is_removed: bool


def keep_line(db: Database, comment_id: str, line: CommentedLine) -> None:
    db.insert("commented_lines", id=comment_id, **dict(line))


def line_of(db: Database, comment_id: str) -> CommentedLine | None:
    row = db.one("SELECT code, is_removed FROM commented_lines WHERE id = ?", (comment_id,))
    if row is None:
        return None
    return CommentedLine(code=row["code"], is_removed=bool(row["is_removed"]))
