"""The journalled move: whole or reversed, beside a person who saves."""

import os
from itertools import count

import pytest

from mcp_server.base import renaming
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import move_plans, moving_files
from tests.support.repos import git
from tests.workspaces.faults import Killed
from tests.workspaces.worktrees import gits_view, picture, sh

EVERY_KIND = """git checkout -qb next; echo new > README.md; chmod +x package.json; git rm -qr src; echo file > src
    git rm -q .gitignore; mkdir -p .gitignore.d/deep; ln -s nowhere .gitignore.d/deep/link
    git add -A; git commit -qm Next; git checkout -q main"""


@pytest.fixture(autouse=True, params=["in one step", "as on NFS", "across mounts"])
def renames(request, monkeypatch, repo):
    sh(repo, EVERY_KIND)
    if request.param == "as on NFS":
        monkeypatch.setattr(renaming, "_rename_with_flag", lambda *_: False)
    if request.param == "across mounts":
        monkeypatch.setattr(renaming, "can_rename_between", lambda *_: False)


def move_to_next(repo, then=lambda: None):
    new_head = git(repo, "rev-parse", "next")
    with moving_files.moving(repo, repo / ".git") as move:
        move_plans.plan_checkout(move, "main", new_head)
        move.carry_out(new_head)
        then()
        git(repo, "update-ref", "HEAD", new_head)
    return move


def die():
    raise Killed


def test_it_gives_what_git_checkout_gives(repo):
    git(repo, "checkout", "-q", "next")
    expected = picture(repo)
    git(repo, "checkout", "-q", "main")
    move_to_next(repo)
    assert picture(repo) == expected
    assert git(repo, "status", "--short") == ""


def test_a_kill_before_any_rename_is_reversed(repo):
    before = picture(repo), gits_view(repo)
    for fatal in count(1):
        calls = count(1)

        def mortal(rename, calls=calls, fatal=fatal):
            return lambda *given: die() if next(calls) == fatal else rename(*given)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, "rename", mortal(os.rename))
            patch.setattr(renaming, "_rename_with_flag", mortal(renaming._rename_with_flag))
            move_to_next(repo, then=die)
        with moving_files.moving(repo, repo / ".git"):
            pass
        assert (picture(repo), gits_view(repo)) == before
        if next(calls) <= fatal:
            break


def test_a_kill_after_head_has_moved_leaves_the_new_files(repo):
    def commit_and_die():
        git(repo, "update-ref", "HEAD", "next")
        die()

    with pytest.raises(Killed):
        move_to_next(repo, then=commit_and_die)
    moving_files.settle(repo, repo / ".git")
    assert sh(repo, "git status --short --ignored; cat README.md") == "new"


def test_an_edit_after_a_kill_stays_and_is_named(repo):
    with pytest.raises(Killed):
        move_to_next(repo, then=die)
    (repo / "README.md").write_text("mine\n")
    assert moving_files.settle(repo, repo / ".git") == ["README.md"]
    assert sh(repo, "cat README.md; git status --short") == "mine\n M README.md"


def test_a_save_just_before_the_rename_stays_and_the_rest_goes_back(repo, monkeypatch):
    exchange = renaming.exchange
    saves = ["mine\n"]

    def save_and_exchange(spare, file):
        if file.name == "README.md" and saves:
            file.write_text(saves.pop())
        exchange(spare, file)

    monkeypatch.setattr(renaming, "exchange", save_and_exchange)
    with pytest.raises(moving_files.Edited):
        move_to_next(repo)
    assert sh(repo, "cat README.md; git status --short") == "mine\n M README.md"


def test_a_write_through_a_file_that_was_open_is_kept_beside_it(repo):
    with open(repo / "README.md", "ab", buffering=0) as editor:
        move = move_to_next(repo, then=lambda: editor.write(b"late\n"))
    assert [(repo / path).read_text() for path in move.saved_beside] == ["# Sample\nlate\n"]


def test_a_newer_journal_is_refused_untouched(repo):
    journal = repo / ".git/moorage-move.json"
    journal.write_text('{"format": 2}')
    with pytest.raises(MoorageError, match="newer Moorage"):
        move_to_next(repo)
    assert journal.read_text() == '{"format": 2}'


def test_a_look_leaves_a_move_alone_while_it_is_being_made(repo):
    move_to_next(repo, then=lambda: moving_files.settle_unless_busy(repo, repo / ".git"))
    assert sh(repo, "git status --short; cat README.md") == "new"


def test_a_look_reverses_a_move_that_was_killed(repo):
    with pytest.raises(Killed):
        move_to_next(repo, then=die)
    moving_files.settle_unless_busy(repo, repo / ".git")
    assert sh(repo, "git status --short; cat README.md") == "# Sample"
