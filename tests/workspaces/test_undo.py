"""What an undo leaves alone, what it cannot bring back, and an undo that fails."""

import errno
from pathlib import Path

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.faults import killed_once
from tests.workspaces.test_checkpoints import save, state, undo
from tests.workspaces.worktrees import Worktree

SERVICE = '[services.db]\ncommand = "sleep 600"\nport = false\nonce = false\n'
FLAGS = ["--assume-unchanged", "--skip-worktree"]


@pytest.fixture
def small_files(configure):
    configure("[checkpoints]\nmax_file_bytes = 1000\n")


def fail_on_a_full_disk(tree, checkpoint):
    write_bytes = Path.write_bytes

    def fill(path, content):
        if content == b"{}\n":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        return tree.caller.refused("workspace.undo", workspaceId=tree.id, checkpointId=checkpoint["id"])


def test_an_undo_that_fails_on_a_full_disk_changes_nothing(tree):
    first = save(tree)
    tree.sh("echo later | tee README.md package.json new")
    later = state(tree)
    assert "disk is full" in fail_on_a_full_disk(tree, first).message
    assert state(tree) == later


def test_the_repeat_of_a_failed_undo_can_be_redone(tree):
    first = save(tree)
    tree.sh("echo later | tee README.md package.json new")
    later = state(tree)
    fail_on_a_full_disk(tree, first)
    undo(tree, undo(tree, first))
    assert state(tree) == later


def test_the_repeat_of_a_killed_undo_can_be_redone(tree):
    first = save(tree)
    tree.sh("echo later | tee README.md package.json new")
    later = state(tree)
    with killed_once(lambda: not (tree.root / "new").exists()):
        undo(tree, first)
    undo(tree, undo(tree, first))
    assert state(tree) == later


@pytest.mark.parametrize(
    "edit", ["true", "echo 'check = \"true\"' > .moorage.toml", "echo '[' > .moorage.toml"]
)
@pytest.mark.parametrize("wreck", ["echo new > db/rows", "rm db/rows; echo new > db/more"])
def test_a_services_data_is_left_alone_though_an_older_checkpoint_holds_it(person, repo, edit, wreck):
    tree = Worktree.create(person, "work")
    primary = Worktree.at(person, repo)
    tree.sh("mkdir db; echo old > db/rows")
    first = save(tree)
    commit(repo, {".moorage.toml": f'{SERVICE}data = ["db"]\n'})
    person.call("workspace.trust")
    person.call("activity.up", workspaceId=tree.id)
    primary.sh(edit)
    tree.sh(wreck)
    undo(tree, first)
    assert tree.sh("cat db/*") == "new"


@pytest.mark.parametrize("flag", FLAGS)
def test_a_hidden_edit_stays_hidden_and_is_not_reverted(tree, flag):
    first = save(tree)
    tree.sh(f"git update-index {flag} README.md; echo hidden > README.md; echo new > new")
    undo(tree, first)
    assert tree.sh("cat README.md; git status --short") == "hidden"


def test_a_hidden_edit_that_is_named_is_undone(tree):
    first = save(tree)
    tree.sh("git update-index --assume-unchanged README.md; echo hidden > README.md")
    assert undo(tree, first, paths=["README.md"])["restored"] == ["README.md"]


@pytest.mark.parametrize("widen", ["add q", "disable"])
def test_files_that_a_sparse_checkout_has_gained_stay(tree, widen):
    commit(tree.root, {"q/f": "committed\n"})
    tree.sh("git sparse-checkout set src")
    first = save(tree)
    tree.sh(f"git sparse-checkout {widen}")
    undo(tree, first)
    assert tree.sh("cat q/f; git status --short") == "committed"


def test_files_that_a_sparse_checkout_has_dropped_stay_away(tree):
    commit(tree.root, {"q/f": "committed\n"})
    first = save(tree)
    tree.sh("git sparse-checkout set src")
    assert undo(tree, first)["restored"] == []
    assert tree.sh("git status --short") == ""


@pytest.mark.parametrize(
    "ignore",
    [
        "echo key > 'a [key]*'; echo 'a *' >> .gitignore",
        "mkdir keys; echo key > keys/a; echo keys/ >> .gitignore",
        "echo key > src/a.key; echo a.key > src/.gitignore",
    ],
)
def test_a_file_that_stays_when_its_rule_is_taken_back_stays_ignored(tree, ignore):
    first = save(tree)
    tree.sh(ignore)
    undo(tree, first)
    assert git(tree.root, "add", "-A", "--dry-run") == ""


def test_the_rules_stay_if_the_old_ones_would_show_the_file_in_any_case(tree):
    commit(tree.root, {".gitignore": "!*.key\n"})
    first = save(tree)
    tree.sh("echo key > a.key; echo a.key >> .gitignore")
    assert ".gitignore" in undo(tree, first)["kept"]
    assert git(tree.root, "check-ignore", "a.key") == "a.key"


def test_an_ignored_file_that_comes_back_without_its_rule_is_ignored(tree):
    tree.sh("echo key > .env")
    first = save(tree)
    tree.sh("rm .env .gitignore")
    undo(tree, first, paths=[".env"])
    assert git(tree.root, "check-ignore", ".env") == ".env"


@pytest.mark.parametrize("paths", [None, ["src"], ["src/large"]])
def test_a_skipped_file_comes_back_from_git(small_files, tree, paths):
    commit(tree.root, {"src/large": "x" * 2000})
    first = save(tree)
    tree.sh("rm -rf src")
    assert "missing" not in undo(tree, first, paths=paths)
    assert (tree.root / "src/large").read_text() == "x" * 2000


@pytest.mark.parametrize(
    ("make", "missing"),
    [
        ("seq 1000 > src/large", "src/large"),
        ("mkdir src/scratch; touch src/scratch/{1..1001}", "src/scratch/"),
        ("git init -q src/inner; touch src/inner/file", "src/inner/"),
    ],
)
def test_what_nobody_holds_is_named(small_files, tree, make, missing):
    tree.sh(make)
    first = save(tree)
    tree.sh("rm -rf src")
    assert undo(tree, first)["missing"] == [missing]


@pytest.mark.parametrize("wreck", ["rm -rf src", "git reset -q --hard"])
def test_a_skipped_edit_is_named_though_gits_version_is_there(small_files, tree, wreck):
    commit(tree.root, {"src/large": "x" * 2000})
    tree.sh("echo edit >> src/large")
    first = save(tree)
    tree.sh(wreck)
    assert undo(tree, first)["missing"] == ["src/large"]


def test_the_command_fails_when_something_is_missing(small_files, tree):
    tree.sh("seq 1000 > src/large")
    first = save(tree)
    tree.sh("rm -rf src")
    assert "Done" not in moorage("undo", "--yes", "--to", first["id"], cwd=tree.root, code=1).stdout
