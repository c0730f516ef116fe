import errno
import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, collect_garbage, gits_view, picture, sh


def test_secrets_stay_out_of_git_and_caches_out_of_the_rescue(tree, repo):
    tree.sh("echo KEY=hunter2 > .env; mkdir node_modules; echo 1 > node_modules/x; echo 1 > new; git add new")
    rescue = tree.clean(preserve=True)["rescue"]
    objects = subprocess.check_output(["git", "-C", repo, "cat-file", "--batch", "--batch-all-objects"])
    assert b"hunter2" not in objects
    assert list(picture(Path(rescue["path"], "files"), skip=())) == [".env"]
    assert Path(rescue["path"]).stat().st_mode & 0o077 == 0
    assert not git(repo, "for-each-ref", "refs/moorage"), "`git push --mirror` would publish it"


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
    assert (tmp_path / "back/new").exists()
    assert not (tree.root / "new").exists()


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
    assert picture(tree.root) == before
    assert tree.inspect()["canCleanup"]


@pytest.mark.parametrize("fault", ["full disk", "bad copy"])
def test_what_is_not_saved_for_sure_is_not_removed(tree, home, monkeypatch, fault):
    def copy(source, target):
        if fault == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        Path(target).write_text("garbled")

    tree.sh("echo 1 > new")
    monkeypatch.setattr("shutil.copyfile", copy)
    assert tree.refused(preserve=True).code == "UNRESOLVED_CHANGES"
    assert (tree.root / "new").exists()
    assert not list(home.glob("rescues/*"))


def test_a_damaged_or_newer_rescue_is_refused(tree, agent):
    tree.sh("echo 1 > new")
    folder = Path(tree.clean(preserve=True)["rescue"]["path"])
    (folder / "files/new").write_text("2")
    assert "copy of new" in agent.refused("workspace.restore", workspaceId=tree.id).message
    record = json.loads((folder / "rescue.json").read_text())
    (folder / "rescue.json").write_text(json.dumps({**record, "format": 3}))
    assert "newer Moorage" in agent.refused("workspace.restore", workspaceId=tree.id).message
    assert not tree.root.exists()


def test_only_people_list_and_delete_rescues(tree, agent, person, repo, home):
    rescue = tree.clean(preserve=True)["rescue"]
    assert person.call("rescue.list")["rescues"] == [rescue]
    assert agent.refused("rescue.delete", rescueId=rescue["id"]).code == "PERMISSION_DENIED"
    assert person.refused("rescue.delete", rescueId=f"../rescues/{rescue['id']}").code == "NOT_FOUND"
    person.call("rescue.delete", rescueId=rescue["id"])
    assert not list(home.glob("rescues/*"))
    assert not git(repo, "for-each-ref", "refs/moorage")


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
    assert git(moved / "trees/work", "status", "-s") == "?? new"
    assert not repo.exists()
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
    assert listed["rescues"] == [sound]
    assert damaged["path"] in listed["notes"][0]


@pytest.mark.parametrize("clone_at", ["repo", "elsewhere"])
def test_a_rescue_restores_into_a_fresh_clone(tree, host, repo, tmp_path, clone_at):
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    sh(repo, "git remote add origin ../remote.git; git fetch -q")
    commit(repo, {"unpushed": "on the local main only"})
    tree.sh("git merge -q main")
    dropped = commit(tree.root, {"dropped": "in the reflog only"})
    tree.sh("git reset -q --hard HEAD~")
    commit(tree.root, {"committed": "1"})
    tree.sh("echo staged > only; git add only; rm only; echo 2 >> README.md; echo KEY=1 > .env")
    before = picture(tree.root), gits_view(tree.root)
    rescue = tree.clean(preserve=True)["rescue"]
    shutil.rmtree(repo)
    git(tmp_path, "clone", "-q", "--no-local", "remote.git", clone_at)

    owner = Direct(host, host.person(tmp_path / clone_at))
    owner.call("workspace.restore", workspaceId=tree.id, rescueId=rescue["id"])
    assert (picture(tree.root), gits_view(tree.root)) == before
    assert (
        tree.sh(f"git fsck --no-dangling; git show :only {dropped}:dropped") == "staged\nin the reflog only"
    )


@pytest.mark.parametrize("folder", ["build", "out", "dist"])
def test_a_file_among_build_output_is_saved_unasked(repo, agent, folder):
    commit(repo, {".gitignore": f"{folder}/\nnode_modules/\n", "tsconfig.json": "{}"})
    tree = Worktree.create(agent, "work")
    tree.sh(f"mkdir -p {folder}/node_modules; echo mine > {folder}/notes; echo 1 > {folder}/node_modules/x")
    found = tree.inspect()
    assert found["canCleanup"]
    assert folder in found["notes"][0]
    assert "expiresAt" not in tree.clean()["rescue"]
    tree.restore()
    assert tree.sh(f"ls {folder}; cat {folder}/notes") == "notes\nmine"
    assert "expiresAt" not in tree.clean(preserve=True)["rescue"]
    tree.restore()
    assert (tree.root / folder / "notes").exists()


def test_build_output_that_is_too_big_or_has_no_room_blocks(tree, monkeypatch):
    tree.sh("mkdir build; echo mine > build/notes")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        no_room = tree.refused()
    tree.sh("truncate -s 500000001 build/big")
    for error in (no_room, tree.refused()):
        assert error.code == "UNRESOLVED_CHANGES"
        assert "preserve" in error.message
        assert "discard" in error.message
    assert (tree.root / "build/notes").exists()


def test_an_expiring_rescue_is_listed_with_its_date_and_can_be_kept(agent, person, home, monkeypatch):
    trees = [Worktree.create(agent, name, ephemeral=True) for name in ("kept", "expiring")]
    for tree in trees:
        tree.sh("mkdir build; echo mine > build/notes")
    kept, expiring = (tree.clean()["rescue"] for tree in trees)
    assert expiring["expiresAt"][:10] in moorage("rescues").stdout
    assert agent.refused("rescue.keep", rescueId=kept["id"]).code == "PERMISSION_DENIED"
    moorage("rescues", "--keep", kept["id"])
    assert len(person.call("rescue.list")["rescues"]) == 2
    monkeypatch.setattr("mcp_server.base.clock.now", lambda: expiring["expiresAt"])
    (left,) = person.call("rescue.list")["rescues"]
    assert left["id"] == kept["id"]
    assert "expiresAt" not in left
    assert [folder.name for folder in home.glob("rescues/*")] == [kept["id"]]


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_rescue_from_an_incomplete_clone_restores_into_another(host, repo, tmp_path, option):
    commit(repo, {"README.md": "Second"})
    sh(repo, "git config uploadpack.allowFilter true")
    sh(tmp_path, f"git clone -q {option} file://{repo} first")
    tree = Worktree.create(Direct(host, host.person(tmp_path / "first")), "work")
    commit(tree.root, {"a": "1", "deep/er/file": "4"})
    tree.sh("echo 2 > a; git add a; echo 3 > a; ln a same")
    before = picture(tree.root), gits_view(tree.root)
    tree.clean(preserve=True)
    sh(tmp_path, f"rm -rf first; git clone -q {option} file://{repo} second")
    Direct(host, host.person(tmp_path / "second")).call("workspace.restore", workspaceId=tree.id)
    assert (picture(tree.root), gits_view(tree.root)) == before
    assert (tree.root / "a").samefile(tree.root / "same")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_staged_lfs_file_outlives_the_lfs_store(tree, repo):
    tree.sh("git lfs install; git lfs track '*.bin'; echo staged > a.bin; git add .; echo later > a.bin")
    tree.clean(preserve=True)
    shutil.rmtree(repo / ".git/lfs")
    collect_garbage(repo)
    tree.restore()
    assert tree.sh("cat a.bin; git checkout -q a.bin; cat a.bin") == "later\nstaged"


def test_a_rescue_outlives_the_database(tree, repo, tmp_path):
    tree.sh("echo 1 > new")
    rescue = tree.clean(preserve=True)["rescue"]
    shutil.copytree(rescue["path"], tmp_path / "new-state/rescues" / rescue["id"])
    moorage("restore", rescue["id"], cwd=repo, env={"MOORAGE_HOME": str(tmp_path / "new-state")})
    assert tree.sh("git status -sb") == "## work\n?? new"


@pytest.mark.parametrize("by", ["agent", "person", "command"])
@pytest.mark.parametrize("branch", ["feature", "ws-reconnect"])
def test_a_worktree_is_restored_by_the_name_of_its_deleted_branch(agent, person, repo, branch, by):
    tree = Worktree.create(agent, branch)
    tree.clean()
    git(repo, "branch", "-D", branch)
    if by == "command":
        moorage("restore", branch, cwd=repo)
    else:
        {"agent": agent, "person": person}[by].call("workspace.restore", workspaceId=branch)
    assert tree.sh("git branch --show-current") == branch
