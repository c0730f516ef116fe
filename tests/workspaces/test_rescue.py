import errno
import json
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, collect_garbage, picture


def test_secrets_stay_out_of_git_and_caches_out_of_the_rescue(tree, repo):
    tree.sh("echo KEY=hunter2 > .env; mkdir node_modules; echo 1 > node_modules/x; echo 1 > new; git add new")
    rescue = tree.clean(preserve=True)["rescue"]
    objects = subprocess.check_output(["git", "-C", repo, "cat-file", "--batch", "--batch-all-objects"])
    assert b"hunter2" not in objects
    assert list(picture(Path(rescue["path"], "files"), skip=())) == [".env"]
    assert Path(rescue["path"]).stat().st_mode & 0o077 == 0
    assert git(repo, "rev-parse", rescue["ref"]) == rescue["head"]


@pytest.mark.parametrize("fate", ["deleted", "moved on", "checked out"])
def test_restore_whatever_became_of_the_branch(tree, repo, fate):
    head = commit(tree.root, {"a": "1"})
    tree.sh("echo 2 > a")
    tree.clean(preserve=True)
    words = {
        "deleted": "branch -D work",
        "moved on": "branch -f work main",
        "checked out": "checkout -q work",
    }
    git(repo, *words[fate].split())
    collect_garbage(repo)
    restored = tree.restore()
    assert restored["workspace"].get("branch") == ("work" if fate == "deleted" else None)
    assert tree.sh("git rev-parse HEAD; git status -s") == f"{head}\n M a"
    assert git(repo, "rev-parse", "work") == (git(repo, "rev-parse", "main") if fate == "moved on" else head)


def test_a_rescued_rebase_can_be_finished(tree, repo):
    commit(tree.root, {"a": "1"})
    commit(tree.root, {"b": "1\n"})
    tree.sh("echo kept >> README.md; git rebase -q --autostash -x false main || true")
    tree.clean(preserve=True)
    collect_garbage(repo)
    tree.restore()
    tree.sh("git rebase --continue || git rebase --continue")
    assert tree.sh("git branch --show-current; cat b; tail -1 README.md") == "work\n1\nkept"


def test_restore_never_overwrites(tree, agent, tmp_path):
    assert agent.refused("workspace.restore", workspaceId=tree.id).code == "INVALID_STATE"
    tree.sh("echo 1 > new")
    tree.clean(preserve=True)
    Worktree.create(agent, "other", path=str(tree.root))
    assert agent.refused("workspace.restore", workspaceId=tree.id).code == "INVALID_ARGUMENT"
    assert tree.restore(path=str(tmp_path / "back"))["workspace"]["id"] == tree.id
    assert (tmp_path / "back/new").exists() and not (tree.root / "new").exists()


def test_an_earlier_rescue_can_be_chosen(tree, agent):
    tree.sh("echo 1 > new")
    rescue = tree.clean(preserve=True)["rescue"]
    tree.restore()
    tree.sh("rm new; git checkout -qb other")
    tree.clean()
    assert agent.refused("workspace.restore", workspaceId=tree.id, rescueId="rsc-0").code == "NOT_FOUND"
    assert tree.restore(rescueId=rescue["id"])["workspace"]["branch"] == "work"
    assert (tree.root / "new").exists()


def test_without_a_rescue_the_branch_is_checked_out_afresh(tree):
    before = picture(tree.root)
    tree.clean()
    assert tree.restore()["workspace"]["branch"] == "work"
    assert picture(tree.root) == before and tree.inspect()["canCleanup"]


@pytest.mark.parametrize("fault", ["full disk", "bad copy"])
def test_what_is_not_saved_for_sure_is_not_removed(tree, home, monkeypatch, fault):
    def copy(source, target):
        if fault == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        Path(target).write_text("garbled")

    tree.sh("echo 1 > new")
    monkeypatch.setattr("shutil.copyfile", copy)
    assert tree.refused(preserve=True).code == "UNRESOLVED_CHANGES"
    assert (tree.root / "new").exists() and not list(home.glob("rescues/*"))


def test_a_damaged_or_newer_rescue_is_refused(tree, agent):
    tree.sh("echo 1 > new")
    folder = Path(tree.clean(preserve=True)["rescue"]["path"])
    (folder / "files/new").write_text("2")
    assert "copy of new" in agent.refused("workspace.restore", workspaceId=tree.id).message
    record = json.loads((folder / "rescue.json").read_text())
    (folder / "rescue.json").write_text(json.dumps({**record, "format": 2}))
    assert "newer Moorage" in agent.refused("workspace.restore", workspaceId=tree.id).message
    assert not tree.root.exists()


def test_only_people_list_and_delete_rescues(tree, agent, person, repo, home):
    rescue = tree.clean(preserve=True)["rescue"]
    assert person.call("rescue.list")["rescues"] == [rescue]
    assert agent.refused("rescue.delete", rescueId=rescue["id"]).code == "PERMISSION_DENIED"
    assert person.refused("rescue.delete", rescueId=f"../rescues/{rescue['id']}").code == "NOT_FOUND"
    person.call("rescue.delete", rescueId=rescue["id"])
    assert not list(home.glob("rescues/*")) and not git(repo, "for-each-ref", "refs/moorage")


def test_a_rescued_merge_keeps_its_autostash(tree, repo):
    commit(repo, {"a": "1"})
    commit(tree.root, {"a": "2"})
    tree.sh("echo kept >> README.md; git merge -q --autostash main || true")
    tree.clean(preserve=True)
    collect_garbage(repo)
    tree.restore()
    assert tree.sh("git merge --abort >&2; tail -1 README.md") == "kept"


def test_a_rescue_follows_its_repository_and_no_other(agent, host, repo, tmp_path):
    tree = Worktree.create(agent, "work", path="trees/work")
    tree.sh("echo 1 > new")
    rescue = tree.clean(preserve=True)["rescue"]
    moved = repo.rename(tmp_path / "moved")
    stranger, owner = (Direct(host, host.person(at)) for at in (make_repo(tmp_path / "other"), moved))
    assert stranger.refused("workspace.restore", workspaceId=tree.id).code == "TARGET_UNAVAILABLE"
    assert owner.call("workspace.restore", workspaceId=tree.id)["workspace"]["branch"] == "work"
    assert git(moved / "trees/work", "status", "-s") == "?? new" and not repo.exists()
    owner.call("rescue.delete", rescueId=rescue["id"])
    assert not git(moved, "for-each-ref", "refs/moorage")


def test_a_branch_whose_name_is_not_text(tree, agent):
    tree.sh(r"git checkout -qb $'caf\xe9'; echo 1 > new")
    assert tree.listed()["branch"].startswith("caf")
    agent.call("workspace.switch", targetWorkspaceId=tree.id)
    Worktree.create(agent, "next")
    tree.clean(preserve=True)
    tree.restore()
    assert (tree.root / "new").exists()


def test_a_damaged_record_is_named_and_hides_no_other_rescue(agent, person):
    trees = [Worktree.create(agent, name) for name in ("damaged", "sound")]
    damaged, sound = (tree.clean(preserve=True)["rescue"] for tree in trees)
    for name in ("items.json", "rescue.json"):
        Path(damaged["path"], name).write_text("{")
        assert "are damaged" in agent.refused("workspace.restore", workspaceId=trees[0].id).message
    listed = person.call("rescue.list")
    assert listed["rescues"] == [sound] and damaged["path"] in listed["notes"][0]
