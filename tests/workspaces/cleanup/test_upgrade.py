"""The rescue in release 0.1.0's frozen state, which keeps its commits and its index under refs."""

import json
import shutil
from pathlib import Path

import pytest

from mcp_server import open_host
from tests.compatibility.freeze import RELEASES
from tests.compatibility.stored_state import unpack
from tests.support.clients import Direct
from tests.support.repos import git
from tests.workspaces.worktrees import collect_garbage, sh


@pytest.fixture
def place(monkeypatch):
    unpacked = unpack(RELEASES / "0.1.0/state.tar.xz")
    monkeypatch.setenv("MOORAGE_HOME", str(unpacked / "state"))
    yield unpacked
    shutil.rmtree(unpacked)


@pytest.fixture
def staged_blob(place):
    """The id of content that only the rescue's index ref leads to."""
    script = """
        ref=$(git for-each-ref --format='%(refname)' 'refs/moorage/rescues/*/index')
        blob=$(echo only staged | git hash-object -w --stdin)
        tree=$( (git ls-tree $ref; printf '100644 blob %s\\tstaged\\n' $blob) | git mktree)
        git update-ref $ref $(git commit-tree -m Staged -p $ref^ $tree)
        echo $blob
    """
    return sh(place / "repo", script)


def call(place, operation, **arguments):
    """As a new process would."""
    with open_host() as host:
        return Direct(host, host.person(place / "repo")).call(operation, **arguments)


def restore(place):
    (path,) = place.glob("state/rescues/*/rescue.json")
    workspace_id = json.loads(path.read_text())["workspaceId"]
    return Path(call(place, "workspace.restore", workspaceId=workspace_id)["workspace"]["root"])


def test_after_any_call_a_mirror_push_publishes_nothing_of_it(place, staged_blob):
    call(place, "session.status")
    sh(place, "git init -q --bare --object-format=sha1 mirror.git")
    sh(place, "git -C repo push -q --mirror ../mirror.git")
    assert staged_blob not in git(place / "mirror.git", "cat-file", "--batch-check", "--batch-all-objects")


def test_it_restores_whole_once_its_refs_and_their_objects_have_gone(place, staged_blob):
    call(place, "session.status")
    assert git(place / "repo", "for-each-ref", "refs/moorage") == ""
    sh(place / "repo", "git branch -D rescued; git update-ref -d refs/remotes/origin/rescued")
    collect_garbage(place / "repo")
    root = restore(place)
    assert sh(root, "git fsck --no-dangling; git show HEAD:committed.txt") == "Only on this branch."
    assert git(root, "cat-file", "-p", staged_blob) == "only staged"


@pytest.mark.parametrize("step", ["cleanup.rescued_objects.write_pack", "cleanup.rescue.refs.delete_under"])
def test_an_upgrade_that_fails_loses_nothing_and_is_finished_later(place, monkeypatch, step):
    def fail(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(f"mcp_server.workspaces.{step}", fail)
        assert (restore(place) / "committed.txt").exists()
    call(place, "session.status")
    assert git(place / "repo", "for-each-ref", "refs/moorage") == ""
