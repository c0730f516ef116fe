"""What is new in a worktree since a person reviewed it.

A *mark* names the work that was reviewed: its last commit, and the commit that it was compared with. That work is put
on what the worktree is compared with now, so that whatever a sync has brought in is on both sides of the diff.
"""

from dataclasses import replace

from pydantic import Field

from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Arguments
from mcp_server.vcs import combining, objects
from mcp_server.workspaces.changes.diff import Comparison

_OBJECT_ID = r"^[0-9a-f]{40,64}$"


class Mark(Arguments):
    base: str = Field(pattern=_OBJECT_ID)
    head: str = Field(pattern=_OBJECT_ID)


def mark_of(whole: Comparison) -> Mark | None:
    """The mark of this work. Uncommitted work has none, since git would not keep it."""
    if not whole.head:
        return None
    if objects.tree_of(whole.place, whole.head) != objects.tree_of(whole.place, whole.after):
        return None
    return Mark(base=whole.before, head=whole.head)


def narrowed(whole: Comparison, mark: Mark) -> Comparison | None:
    """Only what is new. None if the reviewed work conflicts with the target's, or git no longer has it."""
    place = whole.place
    try:
        reviewed_tree = objects.tree_of(place, mark.head)
        old_base = objects.trial_commit(place, objects.tree_of(place, mark.base), mark.head)
        carried = combining.carry(place, old_base, reviewed_tree, objects.tree_of(place, whole.before))
    except (combining.Conflict, MoorageError):
        return None
    return replace(whole, before=carried)
