"""A write that is cut short leaves nothing in a checkout that `git add -A` would take."""

import errno
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_server.base.atomic import write_atomic
from tests.support.repos import git, make_repo

SECRET = "STRIPE_KEY=only-in-ignored-files\n" * 100_000

KILLED_MIDWAY = """
import json, resource, signal, sys
from mcp_server import open_host

repo, operation, arguments = sys.argv[1:]
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The kernel kills a process that writes past the limit below.
resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with open_host() as host:
    host.call(host.client(repo, key="main"), operation, json.loads(arguments))
"""


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (repo / ".env").write_text(f"{SECRET}last\n")
    return repo


def kill_midway(repo, operation, **arguments):
    done = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, repo, operation, json.dumps(arguments)])
    assert done.returncode == -signal.SIGXFSZ


def names(folder):
    return {path.name for path in folder.iterdir()} - {".git", ".gitignore", ".worktreeinclude"}


def test_a_kill_during_a_copy_into_a_new_worktree(repo, client):
    kill_midway(repo, "workspace.createWorktree", branch="work", operationId="one")
    root = repo.with_name("repo.worktrees") / "work"
    assert git(root, "add", "-A", "--dry-run") == ""
    client.call("workspace.createWorktree", branch="work", operationId="one")
    assert names(root) == {".env"}
    assert (root / ".env").read_text() == f"{SECRET}last\n"


def test_a_kill_during_an_edit_of_an_ignored_file(repo, client):
    edit = {"path": ".env", "old": "last", "new": "changed", "operationId": "one"}
    kill_midway(repo, "files.edit", **edit)
    assert git(repo, "add", "-A", "--dry-run") == ""
    assert (repo / ".env").read_text() == f"{SECRET}last\n"
    client.call("files.edit", **edit)
    assert names(repo) == {".env"}
    assert (repo / ".env").read_text() == f"{SECRET}changed\n"


def test_a_disk_that_fills_during_a_copy_fails_the_call_and_a_repeat_finishes_it(repo, client, monkeypatch):
    def fill(source, target, **_):
        target.write_text(SECRET[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", fill)
        error = client.refused("workspace.createWorktree", branch="work")
    root = repo.with_name("repo.worktrees") / "work"
    assert "disk is full" in error.message
    assert str(root) in error.side_effects[0]
    assert names(root) == set()
    made = client.call("workspace.createWorktree", branch="work", operationId=error.details["operationId"])
    assert made["copied"] == [".env"]
    assert names(root) == {".env"}


def test_writers_of_one_file_take_turns(tmp_path):
    path = tmp_path / "folder/file"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: write_atomic(path, f"{number:03}" * 100, sync=False), range(200)))
    assert names(path.parent) == {"file"}
    assert path.read_text() == path.read_text()[:3] * 100
