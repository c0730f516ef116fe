"""Somebody else, who works in the primary checkout with plain git and an editor."""

from tests.promises.plain_git import succeeds
from tests.promises.situations import SUBMODULE
from tests.support.repos import git

_SUBJECT = "By the other writer"


def _switch_to(scene, name):
    if scene.checkout_of(name) != scene.repo:
        scene.commit(scene.repo, _SUBJECT)
        git(scene.repo, "switch", "-q", "--recurse-submodules", name)


def _pull_main(scene):
    """Pulling first keeps main from diverging from its remote."""
    _switch_to(scene, "main")
    if "a remote that is ahead" in scene.situations:
        git(scene.repo, "merge", "-q", "--ff-only", "refs/remotes/origin/main")


def commit_to_main(scene, change):
    _pull_main(scene)
    scene.change(scene.repo, change)
    scene.commit(scene.repo, _SUBJECT)


def save_a_file(scene, change):
    scene.change(scene.repo, change)


def switch_branch(scene, _change):
    if scene.checkout_of("main"):
        _pull_main(scene)
        _switch_to(scene, "old")
    else:
        _switch_to(scene, "main")


def drop_a_commit(scene, _change):
    """Rewrite main without the writer's own latest commit."""
    _pull_main(scene)
    scene.commit(scene.repo, _SUBJECT)
    dropped = git(scene.repo, "rev-list", "-1", "--first-parent", f"--grep=^{_SUBJECT}", "HEAD")
    if dropped and not succeeds(scene.repo, "rebase", "--no-update-refs", "--onto", f"{dropped}^", dropped):
        git(scene.repo, "rebase", "--abort")
    scene.update_submodule(scene.repo)


def move_the_submodule(scene, change):
    """Point it at the version before its present one, while there is one."""
    commit_to_main(scene, change)
    if "a submodule" in scene.situations and succeeds(scene.repo / SUBMODULE, "checkout", "-q", "HEAD^"):
        git(scene.repo, "commit", "-q", "-m", "Move the library", "--", SUBMODULE)


def collect_garbage(scene, _change):
    git(scene.repo, "gc", "-q", "--prune=now")
    scene.require_saved_work_is_still_there()


ACTS = {
    "commit to main": commit_to_main,
    "drop a commit": drop_a_commit,
    "save a file": save_a_file,
    "switch branch": switch_branch,
    "move the submodule": move_the_submodule,
    "collect garbage": collect_garbage,
}
