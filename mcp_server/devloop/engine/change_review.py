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
from mcp_server.workspaces.checking import test_files


@dataclass
class Review:
    """Until it is accepted, its trees are only in `Files.place`, and only until the next look."""

    tree: str
    seal: str
    changed: dict[str, str]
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
        return Review(tree, seal, objects.changes(files.place, checkout.seal, seal), [])
    except (
        MoorageError
    ):  # The seal went with an earlier worktree's folder, or was one of the repository's objects.
        checkout.seal = checkout.tree
        return Review(tree, seal, objects.changes(files.place, checkout.tree, seal), [])


def _keep(loop: Loop, checkout: Checkout, seen: Review, paths: list[str], why: str) -> str:
    """Before anything is undone, all that has changed is saved as a patch."""
    place = files_of(loop, checkout).place
    name = f"undone/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{seen.seal[:8]}.patch"
    patch = objects.patch(place, checkout.seal, seen.seal)
    write_atomic(loop.folder / name, leaks.masked_patch(loop.secrets, patch))
    loop.log("changes_undone", f"{why} in {checkout.branch}: {', '.join(paths[:50])}", patch_ref=name)
    return name


def _steers_runner(loop: Loop, checkout: Checkout, seen: Review, path: str) -> bool:
    if not ownership.is_manifest(path):
        return False
    place = files_of(loop, checkout).place
    before = loop.state.root.head if path in checkout.conflicts else checkout.seal
    old, new = (
        ownership.runner_section(path, objects.content(place, tree, path)) for tree in (before, seen.seal)
    )
    return bool(old != new)


def review(loop: Loop, checkout: Checkout, rule: Rule, unit_id: str | None = None) -> Review:
    """Undo what the rule forbids, and tell what is left."""
    files, owner = files_of(loop, checkout), Ownership(loop.state)
    seen = _look(loop, checkout)
    at_start = cache(lambda: set(objects.paths(files.root, loop.state.base)))
    forbidden = [
        path
        for path, how in seen.changed.items()
        if not owner.allows(rule, path, unit_id, lambda name: name in at_start())
        or (
            (rule == "code" or (rule == "setup" and how != "A"))
            and _steers_runner(loop, checkout, seen, path)
        )
    ]
    if forbidden:
        patch = _keep(loop, checkout, seen, forbidden, "Undid forbidden changes")
        files.restore(checkout.seal, forbidden)
        seen = _look(loop, checkout)
        seen.undone, seen.patch = forbidden, patch
    if rule == "tests":  # A tester cannot change .gitignore, so its tests are committed whatever that says.
        ignored = objects.changes(files.place, seen.tree, seen.seal)
        if tests := [path for path in seen.changed if path in ignored and test_files.is_source(path)]:
            seen.tree = files.graft(seen.tree, seen.seal, tests)
    return seen


def uncommittable(loop: Loop, checkout: Checkout, seen: Review, since: float) -> list[str]:
    """New code that the tests would see and the commit would lack: it is ignored, or in a repository of its own."""
    files = files_of(loop, checkout)
    return [
        path
        for path in files.left_out(seen.seal)
        if (test_files.is_source(path) or (path.endswith("/") and not test_files.is_output(path)))
        and (files.root / path).lstat().st_mtime >= since
    ]


def accept(loop: Loop, checkout: Checkout, seen: Review, message: str) -> None:
    """One commit on the host's own head, whatever an agent has committed meanwhile.

    Code that was hidden is part of it, and is then `unwritten`: the next advance writes it out.
    """
    files = files_of(loop, checkout)
    hidden = [path for path in checkout.hidden if path not in seen.changed]
    tree = files.graft(seen.tree, checkout.head, hidden) if hidden else seen.tree
    if seen.tree != checkout.tree or (checkout.merging and not checkout.conflicts):
        parents = list(filter(None, (checkout.head, checkout.merging)))
        try:
            leaks.refuse_in_commit(loop.secrets, files.place, parents, tree)
        except MoorageError:
            files.drop_draft()
            raise
        files.publish(tree, checkout.head)
        checkout.head = objects.commit(files.root, tree, parents, message)
        checkout.merging = None
    if seen.seal not in (tree, checkout.seal):
        files.keep(seen.seal, checkout.head)
    files.drop_draft()
    checkout.tree, checkout.seal, checkout.hidden = tree, seen.seal, []
    checkout.unwritten = bool(hidden)
    files.point(checkout.branch, checkout.head)


class Swept(NamedTuple):
    swaying: list[str]
    """Tests and runner's files that changed. The run then proves nothing."""
    edited: list[str]
    """Code that changed. Either the command does that itself, or it did not test the host's commit."""
    altered: list[str]
    """All the committed files that changed."""


def sweep(loop: Loop, checkout: Checkout) -> Swept:
    """Undo whatever changed while a command of the host's ran."""
    files, owner, seen = files_of(loop, checkout), Ownership(loop.state), _look(loop, checkout)
    committed = {
        path for path, how in objects.changes(files.place, checkout.tree, seen.tree).items() if how != "A"
    }

    def sways(path: str, how: str) -> bool:
        if path not in committed and test_files.is_output(path) and not owner.is_unit_test(path):
            return False  # A build copies the runner's files.
        was_a_test = (
            how != "A" and owner.is_guarded(path) and (path in committed or test_files.is_source(path))
        )
        return was_a_test or test_files.is_steering(path) or _steers_runner(loop, checkout, seen, path)

    swept = Swept(
        [path for path, how in seen.changed.items() if sways(path, how)],
        [
            path
            for path in seen.changed
            if test_files.is_source(path) or (path in committed and not ownership.is_lock_file(path))
        ],
        sorted(committed),
    )
    if swept.swaying or swept.edited:
        loop.save()  # The run is forgotten before the evidence goes, so after a crash it cannot pass.
    if seen.changed:
        _keep(loop, checkout, seen, list(seen.changed), "Undid what changed during a run")
        files.overwrite(checkout.seal)
    files.drop_draft()
    checkout.littered = False
    return swept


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
    checkout.head, checkout.tree, checkout.unwritten = head, tree, True
    loop.save()
    write_out(loop, checkout)


def write_out(loop: Loop, checkout: Checkout) -> None:
    files = files_of(loop, checkout)
    files.look("HEAD", lambda _: False)
    files.overwrite(checkout.tree)
    files.point(checkout.branch, checkout.head)
    checkout.seal = files.look(checkout.tree, Ownership(loop.state).is_watched)[1]
    if checkout.seal != checkout.tree:
        files.keep(checkout.seal, checkout.head)
    files.drop_draft()
    checkout.unwritten = False
    loop.save()


def require_own_branch(loop: Loop, checkout: Checkout) -> None:
    """Another branch's files are nobody's edit of this one: committing them would delete the loop's work."""
    root = files_of(loop, checkout).root
    if refs.head(root) != f"refs/heads/{checkout.branch}" and (
        checkout.trusted or not objects.is_ancestor(root, checkout.head, "HEAD")
    ):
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
    rule: Rule = "tests" if checkout.author == "tester" else "code"
    if checkout.author == "integrator" and loop.state.needs_scaffold:
        rule = "scaffold"
    before, root = checkout.tree, files_of(loop, checkout).root
    if checkout.trusted:
        rule = "anything"
        if (tip := commit_of(root, f"refs/heads/{checkout.branch}")) and tip != checkout.head:
            checkout.head, checkout.merging = tip, None
            checkout.tree = checkout.seal = objects.tree_of(root, tip)
    seen = review(loop, checkout, rule, unit_id)
    if unit_id and checkout.author == "coder" and not checkout.trusted:
        note_code(loop, checkout, unit_id, seen)
    accept(loop, checkout, seen, "Keep changes made outside a step")
    if checkout.trusted:
        _adopt_tests(loop, list(objects.changes(root, before, checkout.tree)))
    elif unit_id and checkout.author and seen.tree != before:  # It is the work of a withdrawn step.
        loop.state.work[unit_id].credit(checkout.author)
    checkout.trusted, checkout.author = False, None
    if checkout.unwritten:
        loop.save()
        write_out(loop, checkout)


def note_code(loop: Loop, checkout: Checkout, unit_id: str, seen: Review) -> None:
    """Before a coder's changes are accepted: remember which files are the unit's."""
    work = loop.state.work[unit_id]
    work.before_code = work.before_code or checkout.head
    work.code = sorted({*work.code, *seen.changed})


def _adopt_tests(loop: Loop, changed: list[str]) -> None:
    """A test that a person has deleted, renamed or turned off is not one that has vanished."""
    tests = list(filter(Ownership(loop.state).is_guarded, changed))
    if tests or any(map(ownership.is_manifest, changed)):
        test_records.forget_tests(loop, loop.state.work)
        loop.state.adopted_tests = sorted({*loop.state.adopted_tests, *filter(test_files.is_test, tests)})
