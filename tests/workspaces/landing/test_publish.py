"""A landing moves the files where its target is checked out: all of them, or none."""

import pytest

from mcp_server.vcs import moving_files
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.landing import publish
from tests.support.clients import eventually
from tests.support.repos import commit, git, lock_on_main
from tests.workspaces.faults import wrap_git
from tests.workspaces.worktrees import LINES, Worktree, gits_view, picture, sh

LARGE = "a long line\n" * 20_000


@pytest.fixture
def full_disk(tmp_path, monkeypatch):
    """While this file exists, git's writes fail after some 50 kB."""
    return wrap_git(tmp_path, monkeypatch, before="trap '' XFSZ; ulimit -f 100")


@pytest.fixture
def fatal_arrival(tmp_path, repo, monkeypatch):
    """While this file exists, whoever has put `new` into the primary is killed."""
    kill = f"if [ -e {repo}/new ]; then rm {tmp_path}/fault; kill -9 $PPID; fi"
    return wrap_git(tmp_path, monkeypatch, after=kill)


def branch_with(person, files):
    tree = Worktree.create(person, "work")
    commit(tree.root, files)
    return tree


def land(tree):
    return tree.caller.call("workspace.land", workspaceId=tree.id)["landing"]


def test_a_disk_that_fills_leaves_the_primary_as_it_was(full_disk, person, repo):
    tree = branch_with(person, {"README.md": "new\n", "src/app.py": LARGE})
    before = picture(repo), gits_view(repo)
    full_disk.touch()
    assert land(tree)["state"] == "blocked"
    assert (picture(repo), gits_view(repo)) == before


def test_a_landing_that_met_a_full_disk_can_be_repeated(full_disk, person, repo):
    tree = branch_with(person, {"README.md": "new\n", "src/app.py": LARGE})
    full_disk.touch()
    land(tree)
    full_disk.unlink()
    assert land(tree)["state"] == "landed"
    assert (repo / "src/app.py").read_text() == LARGE


def land_and_be_killed(host, tree, fault):
    fault.touch()
    landing_id = tree.caller.call("workspace.land", workspaceId=tree.id, waitSeconds=0)["landing"]["id"]
    eventually(lambda: not fault.exists() and not tree.caller.call("activity.usage")["activities"])
    return landing_records.get(host.db, landing_id)


def test_the_files_of_a_killed_worker_go_back_at_the_next_look(fatal_arrival, host, person, repo):
    tree = branch_with(person, {"README.md": "new\n", "new": "new\n"})
    before = picture(repo), gits_view(repo)
    publish.recover_unless_busy(host, land_and_be_killed(host, tree, fatal_arrival))
    assert (picture(repo), gits_view(repo)) == before


def test_they_go_back_also_after_the_person_has_committed_something_else(fatal_arrival, host, person, repo):
    tree = branch_with(person, {"README.md": "new\n", "new": "new\n"})
    landing = land_and_be_killed(host, tree, fatal_arrival)
    # The kill may leave git's lock on the branch for a moment.
    eventually(lambda: not lock_on_main(repo).exists())
    sh(repo, "echo mine >> src/app.py; git commit -qm Mine src/app.py")
    publish.recover_unless_busy(host, landing)
    assert git(repo, "status", "--short") == ""


def test_what_a_worker_of_0_2_0_had_moved_goes_back(fatal_arrival, host, person, repo):
    tree = branch_with(person, {"README.md": "new\n", "new": "new\n"})
    before = picture(repo), gits_view(repo)
    landing = land_and_be_killed(host, tree, fatal_arrival)
    moving_files.settle(repo, repo / ".git")
    git(repo, "read-tree", "-m", "-u", "main", "work")
    publish.recover_unless_busy(host, landing)
    assert (picture(repo), gits_view(repo)) == before


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_hidden_edit_is_named_and_stays(person, repo, flag):
    tree = branch_with(person, {"README.md": "new\n"})
    sh(repo, f"git update-index {flag} README.md; echo mine > README.md")
    assert land(tree)["paths"] == ["README.md"]
    assert (repo / "README.md").read_text() == "mine\n"


def test_a_sparse_primary_gets_only_its_own_files(person, repo):
    tree = branch_with(person, {"src/app.py": LINES + "more\n", "other/file": "x\n"})
    git(repo, "sparse-checkout", "set", "src")
    land(tree)
    assert sh(repo, "tail -1 src/app.py; git status --short; ls") == "more\nREADME.md\npackage.json\nsrc"


def test_files_are_written_under_the_attributes_that_land_with_them(person, repo):
    commit(repo, {".gitattributes": "*.md text\n"})
    land(branch_with(person, {".gitattributes": "*.bat text eol=crlf\n", "run.bat": "one\n"}))
    assert (repo / "run.bat").read_bytes() == b"one\r\n"


def test_a_commit_to_the_same_file_during_the_check_makes_it_go_again(checked_by, person, repo, tmp_path):
    once = tmp_path / "once"
    checked_by(f"test -e {once} || (touch {once}; cd {repo}; echo last >> src/app.py; git commit -qam Last)")
    assert land(branch_with(person, {"src/app.py": f"first\n{LINES}"}))["state"] == "landed"
    assert (repo / "src/app.py").read_text() == f"first\n{LINES}last\n"
