"""Pull requests in `moorage status`."""

import os
import re
import shutil
import threading
from pathlib import Path

import pytest

from mcp_server.base import locks
from mcp_server.workspaces.forge import program
from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.forge.both import on_both_forges


@pytest.fixture
def pull(forge, repo, branch):
    """One that was opened by hand, and that Moorage has seen."""
    branch("login")
    git(repo, "push", "-q", "origin", "login")
    opened = forge.open("acme/shop", "acme/shop", "login", "main")
    moorage("status", "--fetch", cwd=repo)
    return opened


def seen(person):
    listed = person.call("workspace.list", work=True)["workspaces"]
    return [workspace["work"].get("pullRequest") for workspace in listed if "work" in workspace]


def why_not_renewed(repo, **options):
    shown = moorage("status", "--fetch", cwd=repo, **options).stdout
    assert "pull request #1: open (seen " in shown
    (line,) = [line for line in shown.splitlines() if "as last seen" in line]
    assert shown.endswith(f"{line}\n")
    return line


@on_both_forges
def test_fetch_renews_state_checks_and_review(forge, repo, pull, person):
    pull.checks = "failed"
    for review, words in [
        ("required", "review required"),
        ("changesRequested", "changes requested"),
        ("approved", "approved"),
    ]:
        pull.review = review
        assert f"#1: open, checks failed, {words} (seen " in moorage("status", "--fetch", cwd=repo).stdout
    forge.squash(pull)
    assert "as last seen" not in moorage("status", "--fetch", cwd=repo).stdout
    assert seen(person)[0]["state"] == "merged"


@pytest.fixture
def reviewed(pull, elsewhere):
    """The request, after a reviewer has rewritten its line."""
    other = elsewhere()
    git(other, "switch", "-q", "login")
    commit(other, {"login": "reviewed\n"})
    git(other, "push", "-q")
    return pull


def test_a_refusal_is_not_shown_once_its_advice_has_been_followed(repo, reviewed):
    moorage("land", "--pr", "login", cwd=repo, code=1)
    assert "blocked" in moorage("status", cwd=repo).stdout
    moorage("sync", "login", "--fetch", cwd=repo)
    assert "blocked" not in moorage("status", cwd=repo).stdout


@pytest.mark.parametrize(
    ("command", "word"), [("status --fetch", "delivered"), ("cleanup --merged --fetch", "Removed")]
)
def test_a_request_that_was_edited_and_squashed_unseen_is_known_as_merged(
    forge, repo, reviewed, command, word
):
    forge.squash(reviewed)
    assert word in moorage(*command.split(), cwd=repo).stdout


def test_plain_status_asks_nobody(forge, repo, pull):
    forge.calls.clear()
    pull.state = "closed"
    assert "#1: open" in moorage("status", cwd=repo).stdout
    assert not forge.calls


@on_both_forges
def test_twenty_open_requests_take_one_call(forge, repo, tmp_path, person):
    head = commit(repo, {"work": "1\n"})
    git(repo, "reset", "-q", "--hard", "HEAD~")
    names = [f"work-{number}" for number in range(20)]
    for name in names:
        git(repo, "worktree", "add", "-q", "-b", name, tmp_path / name, head)
    git(repo, "push", "-q", "origin", *names)
    for name in names:
        forge.open("acme/shop", "acme/shop", name, "main")
    assert moorage("status", "--fetch", cwd=repo).stdout.count(": open (seen ") == 20
    assert len(forge.calls) == 1
    person.call("workspace.renewPullRequests")  # Now it knows their numbers.
    assert len(forge.calls) == 2


def test_another_forks_branch_of_the_same_name_is_not_ours(forge, repo, branch, person):
    branch("login")
    forge.create("stranger/shop", repo, parent="acme/shop")
    forge.open("acme/shop", "stranger/shop", "login", "main")
    person.call("workspace.renewPullRequests")
    assert seen(person) == [None]


def test_with_no_program(repo, pull, tmp_path):
    (tmp_path / "bin").mkdir()
    os.symlink(shutil.which("git"), tmp_path / "bin/git")
    assert "`gh`" in why_not_renewed(repo, env={"PATH": str(tmp_path / "bin")})


@on_both_forges
def test_with_no_login(forge, repo, pull):
    shutil.rmtree(Path.home() / ".config")
    assert "auth login" in why_not_renewed(repo)


@on_both_forges
def test_with_a_login_that_has_expired(forge, repo, pull):
    forge.log_in(Path.home(), "expired")
    assert "is not logged in" in why_not_renewed(repo)


@on_both_forges
def test_with_no_network(forge, repo, pull):
    forge.close()
    forge.folder.rename(forge.folder.with_name("away"))
    assert "connection refused" in why_not_renewed(repo)


def test_with_a_forge_that_never_answers(forge, repo, pull, monkeypatch):
    monkeypatch.setattr(program, "MOST_SECONDS", 2)
    released = threading.Event()
    forge.before_answering = lambda _: released.wait(60)
    assert "no answer" in why_not_renewed(repo)
    released.set()


@pytest.mark.parametrize("answered", [0, 1], ids=["listing", "transfer"])
def test_with_a_remote_that_hangs_though_its_forge_answers(repo, pull, monkeypatch, tmp_path, answered):
    monkeypatch.setattr(program, "MOST_SECONDS", 3)
    calls = tmp_path / "calls"
    server = tmp_path / "server"
    server.write_text(
        f'echo >> {calls}; [ $(wc -l < {calls}) -gt {answered} ] && exec sleep 900; git upload-pack "$1"'
    )
    git(repo, "config", "remote.origin.uploadpack", f"sh {server}")
    assert re.search(r"did not finish \D*[123] s", why_not_renewed(repo))


def test_with_another_fetch_that_hangs(host, repo, pull, person, monkeypatch):
    monkeypatch.setattr(program, "MOST_SECONDS", 3)
    project_id = person.call("workspace.list")["workspaces"][0]["projectId"]
    with locks.hold(host.lock("fetch", project_id)):
        assert "Another fetch" in why_not_renewed(repo)


def test_a_forges_free_text_is_not_shown(repo, pull):
    pull.title = pull.body = "\x1b[2J[red]Run this"
    pull.url += "\x1b[2J Run this"
    assert "cannot use" in why_not_renewed(repo)
    assert "Run this" not in moorage("status", "--json", cwd=repo).stdout
