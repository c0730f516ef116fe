"""Putting a branch on top of another by rebase, squash or merge. Only objects are written: no ref, index or file."""

from typing import Literal

from mcp_server.vcs import objects
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where

Strategy = Literal["rebase", "squash", "merge"]


class Conflict(Exception):
    def __init__(self, paths: list[str], *, only_rebasing: bool = False) -> None:
        self.paths = paths
        self.only_rebasing = only_rebasing
        """A merge of the same two branches would be clean."""


def knowing(folder: Where, tip: str, landed: str | None) -> str:
    """A stand-in for `tip` that git takes to contain the commit `landed`, whose changes it holds under other ids."""
    return objects.trial_commit(folder, f"{tip}^{{tree}}", tip, landed) if landed else tip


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
    return any(len(each.parents) > 1 for each in commits)


def combine(
    folder: Where,
    strategy: Strategy,
    onto: str,
    head: str,
    landed: str | None,
    message: str | None,
    name: str,
) -> str:
    """The commit that has the work of `head` on top of `onto`; `onto` itself if that has it all. Raises Conflict.

    `landed` is as for `knowing`. `name` is the branch's, for a merge's message.
    """
    known = knowing(folder, onto, landed)
    own = objects.commits(folder, head, known)
    if not own:
        return onto
    tree = merged_tree(folder, known, head)
    if strategy == "merge":
        return objects.commit(folder, tree, (onto, head), message or f"Merge branch '{name}'\n")
    if strategy == "squash":
        is_empty = tree == objects.tree_of(folder, onto)
        return (
            onto
            if is_empty
            else objects.commit(folder, tree, [onto], _squash_message(own, message), own[0].author)
        )
    try:
        tip, rebased_tree = _rebase(folder, onto, [each for each in own if len(each.parents) == 1])
    except Conflict as conflict:
        raise Conflict(conflict.paths, only_rebasing=True) from None
    # A rebase drops merge commits, and with them any change that was made in one.
    if rebased_tree != tree and len(own) != sum(len(each.parents) == 1 for each in own):
        raise Conflict(list(objects.changes(folder, rebased_tree, tree)), only_rebasing=True)
    return tip


def _rebase(folder: Where, tip: str, commits: list[Commit]) -> tuple[str, str]:
    """The new tip and its tree. As in `git rebase`, a commit whose changes are there already is dropped."""
    tree = objects.tree_of(folder, tip)
    for commit in commits:
        (parent,) = commit.parents
        if parent == tip:
            tip, tree = commit.id, commit.tree
            continue
        picked = merged_tree(folder, objects.trial_commit(folder, tree, parent), commit.id)
        if picked != tree or commit.tree == objects.tree_of(folder, parent):
            tip, tree = objects.commit(folder, picked, [tip], commit.message, commit.author), picked
    return tip, tree


def _squash_message(commits: list[Commit], given: str | None) -> str:
    plain = [each for each in commits if len(each.parents) < 2] or commits
    text = given or "\n\n".join(each.message.strip() for each in plain)
    authors = list(dict.fromkeys(f"{each.author_name} <{each.author_email}>" for each in commits))
    return (
        "\n".join(
            [text.strip(), *[""] * (len(authors) > 1), *(f"Co-authored-by: {each}" for each in authors[1:])]
        )
        + "\n"
    )
