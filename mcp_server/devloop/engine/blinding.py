"""Taking a unit's code out of its worktree: for its tester, who must not copy it, and to try the tests without it.

Only the files change. The unit's branch keeps the code, and `change_review.accept` puts it back.
"""

from mcp_server.devloop.engine import change_review
from mcp_server.devloop.judge import ownership, refactoring
from mcp_server.devloop.state import Checkout, Work
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects
from mcp_server.workspaces.checking import manifests


def hide(loop: Loop, checkout: Checkout, work: Work) -> None:
    """Make the unit's files as they were before its first coder. Manifests stay, so that the tests still load."""
    if checkout.hidden or not work.before_code:
        return
    files = change_review.files_of(loop, checkout)
    changed = objects.changes(files.place, work.before_code, checkout.tree)
    checkout.hidden = [path for path in work.code if path in changed and not _is_plumbing(path)]
    if checkout.hidden:
        files.drop_bytecode(checkout.tree)
        without_code = files.graft(checkout.tree, work.before_code, checkout.hidden)
        change_review.move(loop, checkout, checkout.head, without_code)


def _is_plumbing(path: str) -> bool:
    name = path.rpartition("/")[2]
    return (
        manifests.is_manifest(path)
        or ownership.is_lock_file(path)
        or name in (".gitignore", "go.mod")
        or name.startswith("requirements")
    )


def hides_a_refactoring(loop: Loop, checkout: Checkout) -> bool:
    """Whether the code that is hidden just now only reshapes what was there before it."""
    place = change_review.files_of(loop, checkout).place
    return refactoring.is_refactoring(
        refactoring.Edit(
            path,
            before=objects.content(place, checkout.tree, path),
            after=objects.content(place, checkout.head, path),
        )
        for path in checkout.hidden
    )


def reveal(loop: Loop, checkout: Checkout) -> None:
    """After a run without the code, whose leavings have been swept."""
    checkout.hidden = []
    with_code = objects.tree_of(change_review.files_of(loop, checkout).root, checkout.head)
    change_review.move(loop, checkout, checkout.head, with_code)
