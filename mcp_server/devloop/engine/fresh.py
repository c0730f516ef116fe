"""L2's fresh checkout, so that what ships is tested without any file that a clone would lack."""

from mcp_server.devloop.engine import checkouts, review, session
from mcp_server.devloop.judge import trees
from mcp_server.devloop.state import Checkout
from mcp_server.devloop.store.loops import Loop


def under_test(loop: Loop) -> Checkout:
    """Where L2 runs. The loop's own worktree serves only while it holds nothing but its commit."""
    return loop.state.fresh or loop.state.root


def extras(loop: Loop) -> list[str]:
    """What the loop's own worktree holds beyond its commit."""
    files = review.worktree(loop, loop.state.root)
    files.index.parent.mkdir(parents=True, exist_ok=True)
    return files.extras(loop.state.root.tree)


def prepare(loop: Loop) -> bool | None:
    """Take the checkout a stage nearer to ready, and say whether that got anywhere. None once it is ready."""
    state, root = loop.state, loop.state.root
    if state.fresh and (
        state.fresh.stage == "kept"
        or not trees.is_ancestor(session.repository(loop), root.head, state.fresh.head)
    ):
        remove(loop)
    if state.fresh is None:
        if not extras(loop):
            return None
        state.fresh = checkouts.planned(checkouts.free_branch(loop, "fresh"), root.head, root.tree)
    if not checkouts.is_there(loop, state.fresh) or state.fresh.stage == "new":
        return checkouts.create(loop, state.fresh, root.head)
    return None if state.fresh.stage == "ready" else checkouts.set_up(loop, state.fresh)


def remove(loop: Loop) -> None:
    """No role works there, so all that it holds was written by the loop's commands."""
    checkout = loop.state.fresh
    if checkout is None:
        return
    checkout.stage = "kept"
    if not checkout.check_version and checkouts.is_there(loop, checkout) and checkout.root:
        loop.save()
        folder = review.worktree(loop, checkout).root
        trees.git(folder, "reset", "--quiet", "--hard", loop.state.root.head)
        trees.git(folder, "clean", "-ffdxq", check=False)
    if checkouts.clean_up(loop, checkout):
        checkouts.drop_merged_branch(loop, checkout.branch)
    loop.state.fresh = None
