"""The recorded fork points of each worktree: the commits that its branch was cut from, or took in by a sync.

A point's *source* says whose the commit is. No branch can have a colon in its name.

- `BRANCH`: that branch had it.
- Empty: it was named by its id or by a tag.
- `:delivered`: a parent had it, and has been landed or merged into the default branch. That holds unless the default
  branch is reset to undo it.
- `:delivered:BRANCH`: a parent had it, and has been landed or merged into BRANCH, another than the default. If BRANCH
  is then deleted unmerged, the commit becomes the worktree's own.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcp_server.base.database import Database
from mcp_server.vcs import objects, refs
from mcp_server.workspaces.store import WorktreeRecord

DELIVERED = ":delivered"


class ForkPoint(NamedTuple):
    source: str
    commit: str

    @property
    def holder(self) -> str:
        """The branch whose fate the commit shares: its source, or the one that it was delivered to."""
        return self.source.removeprefix(delivered_to(""))


def delivered_to(branch: str) -> str:
    """In place of DELIVERED, where the branch that took the commit may itself still be deleted unmerged."""
    return f"{DELIVERED}:{branch}"


def of(db: Database, root: Path, record: WorktreeRecord) -> list[ForkPoint]:
    """Oldest first. `root` is any checkout of the repository."""
    sql = "SELECT source, commit_id FROM fork_points WHERE workspace_id = ? ORDER BY rowid"
    if rows := db.all(sql, (record.id,)):
        return [ForkPoint(row["source"], row["commit_id"]) for row in rows]
    return _from_base_commit(root, record)


def _from_base_commit(root: Path, record: WorktreeRecord) -> list[ForkPoint]:
    """For a worktree made by a release up to 0.2.0, which recorded only where its branch began."""
    if not (record.base_ref and record.base_commit):
        return []
    past_tips = refs.past_commits(root, record.base_ref)
    if past_tips and objects.commit_ids(root, [record.base_commit], past_tips):
        return []  # It began at another worktree's HEAD, whose commits are its own too.
    return [ForkPoint(refs.local_name(record.base_ref), record.base_commit)]


def add(db: Database, workspace_id: str, points: Iterable[ForkPoint]) -> None:
    for point in points:
        db.run("INSERT OR IGNORE INTO fork_points VALUES (?, ?, ?)", (workspace_id, *point))


def drop(db: Database, workspace_id: str, source: str) -> None:
    db.run("DELETE FROM fork_points WHERE workspace_id = ? AND source = ?", (workspace_id, source))
