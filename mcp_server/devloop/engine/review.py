"""Judging what has changed in a worktree. What may stay is committed by the host; the rest is undone."""

import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.judge import ownership, trees
from mcp_server.devloop.judge.ownership import Ownership, Rule
from mcp_server.devloop.judge.trees import Worktree
from mcp_server.devloop.state import Checkout
from mcp_server.devloop.store.loops import Loop


@dataclass
class Review:
    tree: str
    seal: str
    changed: dict[str, str]
    undone: list[str]
    patch: str | None = None
    """Where the undone changes are kept."""


def worktree(loop: Loop, checkout: Checkout) -> Worktree:
    assert checkout.root, "the worktree has not been made"
    # One index for each process: a git that a killed one started may still be writing to its own.
    return Worktree(
        Path(checkout.root), loop.folder / ".scratch" / checkout.creation / f"index-{os.getpid()}"
    )


def _look(loop: Loop, checkout: Checkout) -> Review:
    files = worktree(loop, checkout)
    tree, seal = files.snapshot(checkout.tree, Ownership(loop.state).is_watched)
    try:
        return Review(tree, seal, trees.changes(files.root, checkout.seal, seal), [])
    except MoorageError:  # No ref holds a seal, so after some weeks git may have collected it.
        checkout.seal = checkout.tree
        return Review(tree, seal, trees.changes(files.root, checkout.tree, seal), [])


def _keep(loop: Loop, checkout: Checkout, seen: Review, paths: list[str], why: str) -> str:
    """Before anything is undone, all that has changed is saved as a patch."""
    root = worktree(loop, checkout).root
    name = f"undone/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{seen.seal[:8]}.patch"
    write_atomic(
        loop.folder / name, trees.git(root, "diff-tree", "-p", "--binary", checkout.seal, seen.seal).stdout
    )
    loop.log("changes_undone", f"{why} in {checkout.branch}: {', '.join(paths[:50])}", patch_ref=name)
    return name


def _steers_runner(loop: Loop, checkout: Checkout, seen: Review, path: str) -> bool:
    if not ownership.is_manifest(path):
        return False
    root = worktree(loop, checkout).root
    before = loop.state.root.head if path in checkout.conflicts else checkout.seal
    old, new = (
        ownership.runner_section(path, trees.content(root, tree, path)) for tree in (before, seen.seal)
    )
    return bool(old != new)


def review(loop: Loop, checkout: Checkout, rule: Rule, unit_id: str | None = None) -> Review:
    """Undo what the rule forbids, and tell what is left."""
    files, owner = worktree(loop, checkout), Ownership(loop.state)
    seen = _look(loop, checkout)
    at_start = cache(lambda: set(trees.paths(files.root, loop.state.base)))
    forbidden = [
        path
        for path, how in seen.changed.items()
        if not owner.allows(rule, path, unit_id, lambda name: name in at_start())
        or (
            (rule == "code" or (rule == "setup" and how != "A"))
            and _steers_runner(loop, checkout, seen, path)
        )
    ]
    if not forbidden:
        return seen
    patch = _keep(loop, checkout, seen, forbidden, "Undid forbidden changes")
    files.restore(checkout.seal, forbidden)
    left = _look(loop, checkout)
    left.undone, left.patch = forbidden, patch
    return left


def accept(loop: Loop, checkout: Checkout, seen: Review, message: str) -> None:
    """One commit on the host's own head, whatever an agent has committed meanwhile."""
    files = worktree(loop, checkout)
    if seen.tree != checkout.tree or (checkout.merging and not checkout.conflicts):
        parents = filter(None, (checkout.head, checkout.merging))
        checkout.head, checkout.merging = trees.commit(files.root, seen.tree, parents, message), None
    checkout.tree, checkout.seal = seen.tree, seen.seal
    files.point(checkout.branch, checkout.head)


def sweep(loop: Loop, checkout: Checkout) -> list[str]:
    """Undo what a command of the host's left. Gives the changes that could have swayed a test run."""
    owner, seen = Ownership(loop.state), _look(loop, checkout)
    swaying = [
        path
        for path, how in seen.changed.items()
        if (ownership.is_steering(path) if how == "A" else owner.is_guarded(path))
        or _steers_runner(loop, checkout, seen, path)
    ]
    if seen.changed:
        _keep(loop, checkout, seen, list(seen.changed), "Undid what changed during a run")
        worktree(loop, checkout).overwrite(checkout.seal)
    checkout.littered = False
    return swaying


def move(loop: Loop, checkout: Checkout, head: str, tree: str) -> None:
    """Give a worktree other contents. The loop is saved first, so a crash cannot pass for an edit."""
    checkout.head, checkout.tree, checkout.unwritten = head, tree, True
    loop.save()
    write_out(loop, checkout)


def write_out(loop: Loop, checkout: Checkout) -> None:
    files = worktree(loop, checkout)
    files.snapshot("HEAD", lambda _: False)
    files.overwrite(checkout.tree)
    files.point(checkout.branch, checkout.head)
    checkout.seal = files.snapshot(checkout.tree, Ownership(loop.state).is_watched)[1]
    checkout.unwritten = False
    loop.save()


def settle(loop: Loop, checkout: Checkout, unit_id: str | None = None) -> None:
    """Deal with whatever has happened here outside any step, so that the files are the host's head."""
    if checkout.littered:
        sweep(loop, checkout)
    rule: Rule = "tests" if checkout.author == "tester" else "code"
    if checkout.author == "integrator" and loop.state.needs_scaffold:
        rule = "scaffold"
    if checkout.trusted:
        rule, root = "anything", worktree(loop, checkout).root
        if (tip := trees.resolve(root, f"refs/heads/{checkout.branch}")) and tip != checkout.head:
            checkout.head, checkout.merging = tip, None
            checkout.tree = checkout.seal = trees.tree_of(root, tip)
    accept(loop, checkout, review(loop, checkout, rule, unit_id), "Keep changes made outside a step")
    checkout.trusted, checkout.author = False, None
