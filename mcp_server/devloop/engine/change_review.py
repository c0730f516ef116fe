"""Judging what has changed in a worktree. What may stay is committed by the host; the rest is undone."""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.engine.files import Files
from mcp_server.devloop.judge import leaks, ownership
from mcp_server.devloop.judge.ownership import Ownership, Rule
from mcp_server.devloop.state import Checkout
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects, refs
from mcp_server.vcs.refs import commit_of
from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import manifests


@dataclass
class Review:
    """Until it is accepted, its trees are only in `Files.place`, and only until the next look."""

    tree: str
    seal: str
    changed: dict[str, str]
    """Each path that differs from the last accepted seal, with git's letter for how: A is added, D deleted."""
    undone: list[str]
    patch: str | None = None
    """Where the undone changes are kept."""


def files_of(loop: Loop, checkout: Checkout) -> Files:
    assert checkout.root, "the worktree has not been made"
    return Files(Path(checkout.root), loop.folder / ".scratch" / checkout.creation)


def _look(loop: Loop, checkout: Checkout) -> Review:
    files = files_of(loop, checkout)
    tree, seal = files.look(checkout.tree, Ownership(loop.state).is_watched)
    try:
        changed = objects.changes(files.place, checkout.seal, seal)
    except MoorageError:
        # The seal went with an earlier worktree's folder, or was one of the repository's objects.
        checkout.seal = checkout.tree
        changed = objects.changes(files.place, checkout.tree, seal)
    return Review(tree, seal, changed, undone=[])


def _save_as_patch(loop: Loop, checkout: Checkout, reviewed: Review, paths: list[str], why: str) -> str:
    """Before anything is undone, all that has changed is saved as a patch."""
    place = files_of(loop, checkout).place
    name = f"undone/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{reviewed.seal[:8]}.patch"
    patch = objects.patch(place, checkout.seal, reviewed.seal)
    write_atomic(loop.folder / name, leaks.masked_patch(loop.secrets, patch))
    loop.log("changes_undone", f"{why} in {checkout.branch}: {', '.join(paths[:50])}", patch_ref=name)
    return name


def _steers_runner(loop: Loop, checkout: Checkout, reviewed: Review, path: str) -> bool:
    if not manifests.is_manifest(path):
        return False
    place = files_of(loop, checkout).place
    before = loop.state.root.head if path in checkout.conflicts else checkout.seal
    old = manifests.runner_section(path, objects.content(place, before, path))
    new = manifests.runner_section(path, objects.content(place, reviewed.seal, path))
    return bool(old != new)


def _forbidden_paths(
    loop: Loop, checkout: Checkout, reviewed: Review, rule: Rule, unit_id: str | None
) -> list[str]:
    root = files_of(loop, checkout).root
    owner = Ownership(loop.state)
    paths_at_start = cache(lambda: set(objects.paths(root, loop.state.base)))
    forbidden = []
    for path, how in reviewed.changed.items():
        is_allowed = owner.allows(rule, path, unit_id, lambda name: name in paths_at_start())
        is_runner_section_barred = rule == "code" or (rule == "setup" and how != "A")
        if not is_allowed or (is_runner_section_barred and _steers_runner(loop, checkout, reviewed, path)):
            forbidden.append(path)
    return forbidden


def review(loop: Loop, checkout: Checkout, rule: Rule, unit_id: str | None = None) -> Review:
    """Undo what the rule forbids, and tell what is left."""
    files = files_of(loop, checkout)
    reviewed = _look(loop, checkout)
    forbidden = _forbidden_paths(loop, checkout, reviewed, rule, unit_id)
    if forbidden:
        patch = _save_as_patch(loop, checkout, reviewed, forbidden, "Undid forbidden changes")
        files.restore(checkout.seal, forbidden)
        reviewed = _look(loop, checkout)
        reviewed.undone = forbidden
        reviewed.patch = patch
    if rule == "tests":  # A tester cannot change .gitignore, so its tests are committed whatever that says.
        ignored = objects.changes(files.place, reviewed.tree, reviewed.seal)
        ignored_tests = [path for path in reviewed.changed if path in ignored and test_files.is_source(path)]
        if ignored_tests:
            reviewed.tree = files.graft(reviewed.tree, reviewed.seal, ignored_tests)
    return reviewed


def uncommittable(loop: Loop, checkout: Checkout, reviewed: Review, since: float) -> list[str]:
    """New code that the tests would see and the commit would lack: it is ignored, or in a repository of its own."""
    files = files_of(loop, checkout)
    paths = []
    for path in files.left_out(reviewed.seal):
        is_nested_repository = path.endswith("/") and not test_files.is_output(path)
        is_code = test_files.is_source(path) or is_nested_repository
        if is_code and (files.root / path).lstat().st_mtime >= since:
            paths.append(path)
    return paths


def accept(loop: Loop, checkout: Checkout, reviewed: Review, message: str) -> None:
    """One commit on the host's own head, whatever an agent has committed meanwhile.

    Code that was hidden is part of it, and is then `unwritten`: the next advance writes it out.
    """
    files = files_of(loop, checkout)
    hidden = [path for path in checkout.hidden if path not in reviewed.changed]
    tree = reviewed.tree
    if hidden:
        tree = files.graft(tree, checkout.head, hidden)
    if reviewed.tree != checkout.tree or (checkout.merging and not checkout.conflicts):
        _commit(loop, checkout, tree, message)
    if reviewed.seal not in (tree, checkout.seal):
        files.keep(reviewed.seal, checkout.head)
    files.drop_draft()
    checkout.tree = tree
    checkout.seal = reviewed.seal
    checkout.hidden = []
    checkout.unwritten = bool(hidden)
    files.point(checkout.branch, checkout.head)


def _commit(loop: Loop, checkout: Checkout, tree: str, message: str) -> None:
    files = files_of(loop, checkout)
    parents = [checkout.head]
    if checkout.merging:
        parents.append(checkout.merging)
    try:
        leaks.refuse_in_commit(loop.secrets, files.place, parents, tree)
    except MoorageError:
        files.drop_draft()  # It holds the secret.
        raise
    files.publish(tree, checkout.head)
    checkout.head = objects.commit(files.root, tree, parents, message)
    checkout.merging = None


class Swept(NamedTuple):
    swaying: list[str]
    """Tests and runner's files that changed. The run then proves nothing."""
    edited: list[str]
    """Code that changed. Either the command does that itself, or it did not test the host's commit."""
    altered: list[str]
    """All the committed files that changed."""


def sweep(loop: Loop, checkout: Checkout) -> Swept:
    """Undo whatever changed while a command of the host's ran."""
    files = files_of(loop, checkout)
    reviewed = _look(loop, checkout)
    swept = _sort_changes(loop, checkout, reviewed)
    if swept.swaying or swept.edited:
        loop.save()  # The run is forgotten before the evidence goes, so after a crash it cannot pass.
    if reviewed.changed:
        _save_as_patch(loop, checkout, reviewed, list(reviewed.changed), "Undid what changed during a run")
        files.overwrite(checkout.seal)
    files.drop_draft()
    checkout.littered = False
    return swept


def _sort_changes(loop: Loop, checkout: Checkout, reviewed: Review) -> Swept:
    owner = Ownership(loop.state)
    tree_changes = objects.changes(files_of(loop, checkout).place, checkout.tree, reviewed.tree)
    committed = {path for path, how in tree_changes.items() if how != "A"}

    def sways(path: str, how: str) -> bool:
        if path not in committed and test_files.is_output(path) and not owner.is_unit_test(path):
            return False  # A build copies the runner's files.
        was_a_test = (
            how != "A" and owner.is_guarded(path) and (path in committed or test_files.is_source(path))
        )
        return was_a_test or test_files.is_steering(path) or _steers_runner(loop, checkout, reviewed, path)

    def is_code(path: str) -> bool:
        return test_files.is_source(path) or (path in committed and not ownership.is_lock_file(path))

    return Swept(
        swaying=[path for path, how in reviewed.changed.items() if sways(path, how)],
        edited=[path for path in reviewed.changed if is_code(path)],
        altered=sorted(committed),
    )


def must_repeat(loop: Loop, checkout: Checkout, swept: Swept, what: str) -> bool:
    """Once, on the restored files, so that an edit made just after a step is not what passes."""
    if not swept.edited or checkout.tally(f"code changed under {what}") > 1:
        return False
    loop.log("job_interrupted", f"Code changed under {what}, so it will run again, at no cost.")
    return True


def move(loop: Loop, checkout: Checkout, head: str, tree: str) -> None:
    """Give a worktree other contents. The loop is saved first, so a crash cannot pass for an edit."""
    if tree != checkout.tree:
        files = files_of(loop, checkout)
        files.keep(tree, head)
        # It is made of accepted commits. A worktree that has to be made again finds it only in the repository.
        files.publish(tree, head)
    checkout.head = head
    checkout.tree = tree
    checkout.unwritten = True
    loop.save()
    write_out(loop, checkout)


def write_out(loop: Loop, checkout: Checkout) -> None:
    files = files_of(loop, checkout)
    files.look("HEAD", lambda _: False)  # `overwrite` acts on the files that the last look saw.
    files.overwrite(checkout.tree)
    files.point(checkout.branch, checkout.head)
    _, checkout.seal = files.look(checkout.tree, Ownership(loop.state).is_watched)
    if checkout.seal != checkout.tree:
        files.keep(checkout.seal, checkout.head)
    files.drop_draft()
    checkout.unwritten = False
    loop.save()


def require_own_branch(loop: Loop, checkout: Checkout) -> None:
    """Another branch's files are nobody's edit of this one: committing them would delete the loop's work."""
    root = files_of(loop, checkout).root
    if refs.head(root) == f"refs/heads/{checkout.branch}":
        return
    if checkout.trusted or not objects.is_ancestor(root, checkout.head, "HEAD"):
        raise MoorageError(
            "INVALID_STATE",
            f"{root} is no longer on the branch {checkout.branch}.",
            f"Run `git switch {checkout.branch}` there, and try again.",
        )


def settle(loop: Loop, checkout: Checkout, unit_id: str | None = None) -> None:
    """Deal with whatever has happened here outside any step, so that the files are the host's head."""
    require_own_branch(loop, checkout)
    if checkout.unwritten:
        write_out(loop, checkout)
    if checkout.littered:
        sweep(loop, checkout)
    before = checkout.tree
    root = files_of(loop, checkout).root
    if checkout.trusted:
        _adopt_commits(checkout, root)
    reviewed = review(loop, checkout, _rule_outside_a_step(loop, checkout), unit_id)
    if unit_id and checkout.author == "coder" and not checkout.trusted:
        note_code(loop, checkout, unit_id, reviewed)
    accept(loop, checkout, reviewed, "Keep changes made outside a step")
    if checkout.trusted:
        _adopt_tests(loop, list(objects.changes(root, before, checkout.tree)))
    elif unit_id and checkout.author and reviewed.tree != before:  # It is the work of a withdrawn step.
        loop.state.work[unit_id].credit(checkout.author)
    checkout.trusted = False
    checkout.author = None
    if checkout.unwritten:
        loop.save()
        write_out(loop, checkout)


def _rule_outside_a_step(loop: Loop, checkout: Checkout) -> Rule:
    if checkout.trusted:
        return "anything"
    if checkout.author == "tester":
        return "tests"
    if checkout.author == "integrator" and loop.state.needs_scaffold:
        return "scaffold"
    return "code"


def _adopt_commits(checkout: Checkout, root: Path) -> None:
    """What a person has committed on the branch becomes the host's head."""
    tip = commit_of(root, f"refs/heads/{checkout.branch}")
    if tip and tip != checkout.head:
        checkout.head = tip
        checkout.merging = None
        checkout.tree = objects.tree_of(root, tip)
        checkout.seal = checkout.tree


def note_code(loop: Loop, checkout: Checkout, unit_id: str, reviewed: Review) -> None:
    """Before a coder's changes are accepted: remember which files are the unit's."""
    work = loop.state.work[unit_id]
    work.before_code = work.before_code or checkout.head
    work.code = sorted({*work.code, *reviewed.changed})


def _adopt_tests(loop: Loop, changed: list[str]) -> None:
    """A test that a person has deleted, renamed or turned off is not one that has vanished."""
    tests = list(filter(Ownership(loop.state).is_guarded, changed))
    if tests or any(map(manifests.is_manifest, changed)):
        test_records.forget_tests(loop, loop.state.work)
        loop.state.adopted_tests = sorted({*loop.state.adopted_tests, *filter(test_files.is_test, tests)})
