"""One landing, and what must hold of it."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tests.promises import plain_git, project
from tests.promises.scene import WAIT_SECONDS


def land(scene, branch, strategy, meanwhile):
    """Land the branch, and return the landing's state. `meanwhile`, if any, is called while its check runs."""
    if scene.holds_a_merge(branch) and strategy == "rebase":
        strategy = None  # A rebase would drop the merge, so the default is then to merge.
    as_one_commit = strategy in ("merge", "squash") or scene.holds_a_merge(branch)
    before = _Before(scene, branch, as_one_commit)
    excuses = before.reasons_not_to_land()

    pause = Path.home() / "pause"
    if meanwhile:
        os.mkfifo(pause)
    try:
        result = scene.attempt(
            "workspace.land", workspaceId=branch.workspace_id, strategy=strategy, waitSeconds=0
        )
        if meanwhile and "landing" in result and (paused := _await_check(scene, result, pause)):
            with paused:
                pause.unlink()
                meanwhile()
                # The landing goes on when the pipe closes, so the scene is read before that.
                before = _Before(scene, branch, as_one_commit)
                excuses += before.reasons_not_to_land()
    finally:
        pause.unlink(missing_ok=True)
    if "landing" in result:
        result = _look(scene, result, WAIT_SECONDS)
    if result["state"] == "held":
        assert project.SETTINGS in before.expected.changed_paths, f"held with no cause: {result}"
        assert scene.tips() == before.tips, "a branch moved before a person had approved"
        scene.call("approval.answer", requestId=result["requestId"], approve=True)
        result = _look(scene, {"landing": result}, WAIT_SECONDS)

    scene.require_nothing_lost(before.contents)
    if result["state"] == "landed":
        _require_a_true_landing(scene, branch, before, result)
        _note_landing(scene, branch, before.tips[branch.name])
    else:
        assert scene.tips() == before.tips, f"a branch moved, although nothing landed: {result}"
        assert result["state"] in ("refused", "conflict", "failed", "blocked"), f"it never ended: {result}"
        if not excuses and strategy != "squash" and "land it by squash" in result.get("reason", ""):
            # A merge would bring a dropped commit into the target's history. The advice must work.
            return land(scene, branch, "squash", None)
        assert excuses, f"not landed, although plain git rebases it and the check passes: {result}"
    return result["state"]


class _Before:
    """The scene as the landing finds it, and what plain git would make of the branch."""

    def __init__(self, scene, branch, as_one_commit):
        self.scene = scene
        self.tips = scene.tips()
        self.contents = scene.contents()
        self.tip = scene.tip_to_build_on(branch.target, self.tips)
        self.expected = plain_git.Rebased(
            scene.repo,
            self.tip,
            branch.fork_point,
            self.tips[branch.name],
            as_one_commit=as_one_commit,
            with_check=scene.check,
        )
        self.checkout = scene.checkout_of(branch.target)
        self.uncommitted = set()
        if self.checkout:
            self.uncommitted = plain_git.uncommitted_paths(self.checkout)

    def reasons_not_to_land(self):
        settings = self.contents.get(self.scene.repo / project.SETTINGS, self.scene.trusted_settings)
        reasons = {
            "it conflicts": self.expected.tree is None,
            "it fails the check": not self.expected.passes,
            "it changes nothing": not self.expected.changed_paths,
            "an uncommitted edit is in the way": self.expected.changed_paths & self.uncommitted,
            "the settings are not the trusted ones": settings != self.scene.trusted_settings,
        }
        return [reason for reason, applies in reasons.items() if applies]


def _look(scene, started, seconds):
    return scene.call("workspace.landing", landingId=started["landing"]["id"], waitSeconds=seconds)["landing"]


def _await_check(scene, started, pause):
    """The pipe's writing end, once the check waits at it. None if the landing ends without a check."""
    deadline = time.monotonic() + WAIT_SECONDS
    while _look(scene, started, 0)["state"] in ("queued", "checking") and time.monotonic() < deadline:
        with suppress(OSError):  # Nobody reads it yet.
            return os.fdopen(os.open(pause, os.O_WRONLY | os.O_NONBLOCK), "wb")
        time.sleep(0.05)
    return None


def _require_a_true_landing(scene, branch, before, result):
    assert result["target"] == branch.target, f"landed on the wrong branch, not on {branch.target}: {result}"
    tips = scene.tips()
    landed = tips[branch.target]
    assert tips == {**before.tips, branch.target: landed}, "a branch other than the target moved"
    if landed != before.tips[branch.target]:
        passes = plain_git.passes_in_a_fresh_clone(scene.repo, branch.target, scene.check)
        assert passes, f"what landed fails the check in a fresh clone: {result}"
    keeps_history = plain_git.succeeds(scene.repo, "merge-base", "--is-ancestor", before.tip, landed)
    assert keeps_history, "the target lost commits"
    assert before.expected.tree, "landed, although plain git conflicts"
    tree = plain_git.tree_of(scene.repo, landed)
    assert tree == before.expected.tree, "the target gained other than the branch's own changes"
    if before.checkout:
        uncommitted = plain_git.uncommitted_paths(before.checkout)
        assert uncommitted == before.uncommitted, "the target's files did not move with it"
        scene.update_submodule(before.checkout)


def _note_landing(scene, branch, head):
    """Its commits so far are no longer its own, and its children take its target."""
    branch.fork_point = head
    for other in scene.branches:
        if other is branch or other.name == branch.target:
            other.earlier_fork_points.clear()  # No undo takes a landing back.
        if other.target == branch.name:
            other.target = branch.target
