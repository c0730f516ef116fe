"""Candidates: the commits that come of putting a landing's own commits on top of its target.

A rebase or a merge gives another commit each time, since a commit holds its date. So the same request gets the
candidate that it got before, and what a check has shown of that commit still holds.
"""

import hashlib
import json
from collections.abc import Sequence

from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import combining, objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.workspaces.changes import own_commits
from mcp_server.workspaces.changes.own_commits import LandedRange, OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.landing import terms
from mcp_server.workspaces.landing_records import Landing

SAME_FOR_SECONDS = 86_400


def own_commits_of(
    db: Database, primary: Workspace, landing: Landing, target: Target, stacked: Sequence[LandedRange] = ()
) -> OwnCommits:
    """`stacked` are the landings that come before it in its batch."""
    asked = terms.of(db, landing.id)
    shown_as_not_its_own = asked.fork_points if asked else ()
    return own_commits.of(
        db,
        primary.root,
        workspaces.get(db, landing.workspace_id),
        landing.head,
        target,
        besides=shown_as_not_its_own,
        landing_with_it=stacked,
    )


def on_top_of(db: Database, primary: Workspace, landing: Landing, own: OwnCommits, onto: str) -> str:
    """`onto`, with the landing's own commits. Raises Conflict."""
    commit = _combined(primary, landing, own, onto)
    if commit == onto:
        return commit
    tree = objects.tree_of(primary.root, commit)
    decisive = [tree, landing.strategy, landing.message, landing.branch, own.fork_points]
    key = {
        "project_id": landing.project_id,
        "head": landing.head,
        "onto": onto,
        "recipe": hashlib.sha256(json.dumps(decisive).encode()).hexdigest(),
    }
    alike = " AND ".join(f"{column} = :{column}" for column in key)
    earlier = db.one(f"SELECT * FROM candidates WHERE {alike} ORDER BY rowid DESC LIMIT 1", key)
    is_recent = earlier is not None and clock.seconds_since(earlier["made_at"]) < SAME_FOR_SECONDS
    if earlier and is_recent and _is_whole(primary, earlier["commit_id"], commit):
        return str(earlier["commit_id"])
    db.insert("candidates", **key, commit_id=commit, made_at=clock.now())
    return commit


def _is_whole(primary: Workspace, earlier: str, made_now: str) -> bool:
    """No ref leads to a candidate, so `git gc` may have pruned it."""
    return earlier == made_now or refs.commit_of(primary.root, earlier) is not None


def _combined(primary: Workspace, landing: Landing, own: OwnCommits, onto: str) -> str:
    root = primary.root
    head = landing.head
    fork_points = own.fork_points
    if landing.strategy == "merge" and fork_points:
        # A merge would put the commits under the fork points into the target's history, as if they were merged.
        try:
            head = combining.combine(root, "rebase", onto, head, fork_points, None, landing.branch)
            fork_points = ()
        except Conflict:
            if own.left_out:  # Those that have landed under other ids do no harm there.
                raise
    return combining.combine(root, landing.strategy, onto, head, fork_points, landing.message, landing.branch)


def earlier(db: Database, landing: Landing) -> list[tuple[str, str]]:
    """The latest candidates of its head, newest first, each with the commit that it was put on top of."""
    sql = "SELECT commit_id, onto FROM candidates WHERE head = ? AND project_id = ? ORDER BY rowid DESC LIMIT 20"
    return [(row["commit_id"], row["onto"]) for row in db.all(sql, (landing.head, landing.project_id))]
