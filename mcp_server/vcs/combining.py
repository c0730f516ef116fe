"""Putting a branch on top of another by rebase, squash or merge. Only objects are written: no ref, index or file."""

from collections.abc import Sequence
from typing import Literal

from mcp_server.vcs import merged_away, objects
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where

Strategy = Literal["rebase", "squash", "merge"]


class Conflict(Exception):
    def __init__(self, paths: list[str], *, only_rebasing: bool = False) -> None:
        self.paths = paths
        self.only_rebasing = only_rebasing
        """A merge of the same two branches would be clean."""


def knowing(folder: Where, tip: str, fork_points: Sequence[str]) -> str:
    """A stand-in for `tip` that git takes to contain these commits, so that it merges only what came after them."""
    if not fork_points:
        return tip
    return objects.trial_commit(folder, f"{tip}^{{tree}}", tip, *fork_points)


def merged_tree(folder: Where, ours: str, theirs: str) -> str:
    tree, conflicts = objects.merge(folder, ours, theirs)
    if conflicts:
        raise Conflict(conflicts)
    return tree


def carry(folder: Where, base: str, changed_tree: str, onto_tree: str) -> str:
    """`onto_tree`, with the changes that lead from the commit `base` to `changed_tree`."""
    return merged_tree(
        folder,
        objects.trial_commit(folder, onto_tree, base),
        objects.trial_commit(folder, changed_tree, base),
    )


def holds_a_merge(commits: list[Commit]) -> bool:
    return any(len(commit.parents) > 1 for commit in commits)


def combine(
    folder: Where,
    strategy: Strategy,
    onto: str,
    head: str,
    fork_points: Sequence[str],
    message: str | None,
    name: str,
) -> str:
    """The commit that has the work of `head` on top of `onto`; `onto` itself if that has it all. Raises Conflict.

    The work is what comes after `fork_points`. `name` is the branch's, for a merge's message.
    """
    known_tip = knowing(folder, onto, fork_points)
    own = objects.commits(folder, head, known_tip)
    if not own:
        return onto
    in_its_files = merged_away.remaining(folder, fork_points, own)
    if len(in_its_files) != len(fork_points):
        known_tip = knowing(folder, onto, in_its_files)
    if strategy == "rebase":
        return _rebase_losing_nothing(folder, onto, known_tip, own)
    tree = merged_tree(folder, known_tip, head)
    if strategy == "merge":
        return objects.commit(folder, tree, (onto, head), message or f"Merge branch '{name}'\n")
    if tree == objects.tree_of(folder, onto):
        return onto
    return objects.commit(folder, tree, [onto], _squash_message(own, message), own[0].author)


def _rebase_losing_nothing(folder: Where, onto: str, known_tip: str, own: list[Commit]) -> str:
    head = own[-1].id
    with_one_parent = [commit for commit in own if len(commit.parents) == 1]
    try:
        tip, rebased_tree = _rebase(folder, onto, with_one_parent)
    except Conflict as conflict:
        merged_tree(folder, known_tip, head)  # If a merge conflicts too, that is the conflict to report.
        raise Conflict(conflict.paths, only_rebasing=True) from None
    # A rebase drops merge commits, and with them any change that was made in one.
    if len(with_one_parent) != len(own):
        tree = merged_tree(folder, known_tip, head)
        if tree != rebased_tree:
            raise Conflict(list(objects.changes(folder, rebased_tree, tree)), only_rebasing=True)
    return tip


def _rebase(folder: Where, onto: str, commits: list[Commit]) -> tuple[str, str]:
    """The new tip and its tree. As in `git rebase`, a commit whose changes are there already is dropped."""
    tip = onto
    tree = objects.tree_of(folder, onto)
    for commit in commits:
        (parent,) = commit.parents
        if parent == tip:
            tip = commit.id
            tree = commit.tree
            continue
        picked = _pick(folder, commit, tree, onto)
        if picked != tree or _was_made_empty(folder, commit):
            tip = objects.commit(folder, picked, [tip], commit.message, commit.author)
            tree = picked
    return tip, tree


def _pick(folder: Where, commit: Commit, tree: str, onto: str) -> str:
    """`tree`, with the changes of `commit`."""
    try:
        return merged_tree(folder, objects.trial_commit(folder, tree, commit.parents[0]), commit.id)
    except Conflict:
        # The same patch is on the target under another id, and those lines have changed there since.
        if commit.id in objects.repeated_in(folder, commit.id, onto):
            return tree
        raise


def _was_made_empty(folder: Where, commit: Commit) -> bool:
    return commit.tree == objects.tree_of(folder, commit.parents[0])


def _squash_message(commits: list[Commit], given: str | None) -> str:
    without_merges = [commit for commit in commits if len(commit.parents) < 2] or commits
    text = given or "\n\n".join(commit.message.strip() for commit in without_merges)
    authors = dict.fromkeys(f"{commit.author_name} <{commit.author_email}>" for commit in commits)
    trailers = [f"Co-authored-by: {author}" for author in list(authors)[1:]]
    paragraphs = [text.strip()]
    if trailers:
        paragraphs.append("\n".join(trailers))
    return "\n\n".join(paragraphs) + "\n"
