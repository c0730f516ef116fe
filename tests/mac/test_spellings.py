"""Names that differ only by case or Unicode form, on a disk that takes them for one, as in `make test-mac`."""

import subprocess
from contextlib import suppress

import pytest

from mcp_server import open_host
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import move_plans, moving_files
from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo
from tests.workspaces.faults import Killed
from tests.workspaces.test_checkpoints import save, state, undo
from tests.workspaces.worktrees import Worktree, picture, sh

COMPOSED = "caf\u00e9.md"
DECOMPOSED = "cafe\u0301.md"
FILES = {
    "button.tsx": "button\n",
    "ui/deep/menu.tsx": "menu\n",
    COMPOSED: "coffee\n",
    ".gitignore": "*.local\n",
}
RENAMES = {
    "file": "git mv button.tsx Button.tsx",
    "edited file": "git mv button.tsx Button.tsx; echo more >> Button.tsx; git add Button.tsx",
    "folder": "git mv ui between; git mv between UI",
    "accent": f"git mv {COMPOSED} between; git mv between {DECOMPOSED}",
    "file to folder": "git rm -q button.tsx; mkdir Button.tsx; echo in > Button.tsx/index; git add -A",
}
every_rename = pytest.mark.parametrize("rename", RENAMES.values(), ids=RENAMES)


@pytest.fixture
def repo(tmp_path):
    if not (tmp_path / "USER").exists():
        pytest.skip("this disk tells names apart by case")
    return make_repo(tmp_path / "repo", FILES)


def land(person, tree):
    return person.call("workspace.land", workspaceId=tree.id)["landing"]


def commit_other_spellings(root, *names):
    """Commit files as somebody on Linux could, beside those that are there."""
    for name in names:
        sh(
            root,
            f"git update-index --add --cacheinfo 100644,$(echo {name} | git hash-object -w --stdin),{name}",
        )
    git(root, "commit", "-qm", "Add")


@every_rename
def test_a_rename_lands(repo, person, tree, rename):
    tree.sh(f"{rename}; git commit -qm Rename")
    renamed = picture(tree.root)
    land(person, tree)
    assert picture(repo) == renamed
    assert git(repo, "status", "--short") == ""


@every_rename
def test_a_rename_syncs(repo, tree, rename):
    sh(repo, f"{rename}; git commit -qm Rename")
    tree.caller.call("workspace.sync", workspaceId=tree.id)
    assert picture(tree.root) == picture(repo)
    assert tree.sh("git status --short") == ""


@every_rename
def test_an_uncommitted_rename_survives_a_sync(repo, tree, rename):
    commit(repo, {"other": "other\n"})
    tree.sh(rename)
    before = tree.sh("git status --short")
    files = picture(tree.root)
    tree.caller.call("workspace.sync", workspaceId=tree.id)
    assert tree.sh("git status --short") == before
    assert picture(tree.root, skip=(".git", "other")) == files


@every_rename
def test_a_rename_is_undone_and_redone(tree, rename):
    before = state(tree)
    checkpoint = save(tree)
    tree.sh(rename)
    after = state(tree)
    undone = undo(tree, checkpoint)
    assert state(tree) == before
    undo(tree, undone)
    assert state(tree) == after


@pytest.mark.parametrize(
    "rename",
    [
        RENAMES["edited file"],
        RENAMES["folder"],
        "mv button.tsx x; mv x Button.tsx; mv ui x; mv x UI; echo edit | tee -a Button.tsx UI/new",
    ],
    ids=["file", "folder", "without git"],
)
def test_a_rename_is_rescued_and_restored(tree, rename):
    tree.sh(rename)
    before = state(tree)
    tree.clean(preserve=True)
    tree.restore()
    assert state(tree) == before


@pytest.mark.parametrize("name", ["notes.local", "Notes.local", "new", "New"])
def test_a_renamed_file_is_undone_by_either_spelling(tree, name):
    old = name.lower()
    tree.sh(f"echo old > {old}")
    checkpoint = save(tree)
    tree.sh(f"rm {old}; echo edited > {old.capitalize()}")
    undo(tree, checkpoint, paths=[name])
    assert tree.sh(f"ls | grep -ix {old}; cat {old}") == f"{old}\nold"


def test_a_folder_is_undone_by_the_spelling_on_the_disk(tree):
    checkpoint = save(tree)
    tree.sh("mv ui x; mv x UI; echo edit >> UI/deep/menu.tsx")
    undo(tree, checkpoint, paths=["UI"])
    assert tree.sh("cat UI/deep/menu.tsx") == "menu"


def test_an_undo_does_not_promise_the_old_spelling_of_an_ignored_file_that_stays(tree):
    tree.sh("echo old > notes.local")
    checkpoint = save(tree)
    tree.sh("rm notes.local; echo edited > Notes.local")
    assert undo(tree, checkpoint)["kept"] == ["Notes.local"]


@pytest.mark.parametrize("use", ["cd {}", "exec 3>> {}/button.tsx"], ids=["working", "writing"])
def test_a_program_that_spells_the_worktree_in_another_case_keeps_it(tree, use):
    command = use.format(tree.root.with_name(tree.root.name.upper())) + "; echo; exec sleep 120"
    with subprocess.Popen(["sh", "-c", command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        try:
            blockers = tree.inspect()["blockers"]
        finally:
            job.kill()
    assert f"pid {job.pid}" in str(blockers)


def test_a_killed_move_gives_a_folder_its_old_spelling(repo):
    sh(repo, f"git checkout -qb next; {RENAMES['folder']}; git commit -qm Rename; git checkout -q main")
    before = picture(repo)
    with pytest.raises(Killed), moving_files.moving(repo, repo / ".git") as move:
        move_plans.plan_checkout(move, "main", "next")
        move.carry_out(git(repo, "rev-parse", "next"))
        raise Killed
    moving_files.settle(repo, repo / ".git")
    assert picture(repo) == before


@every_rename
@pytest.mark.parametrize("swaps", [1, 2])
def test_a_move_killed_between_two_files_is_reversed_beside_ignored_ones(repo, monkeypatch, rename, swaps):
    sh(repo, f"git checkout -qb next; {rename}; git commit -qm Rename; git checkout -qf main")
    sh(repo, "echo mine > ui/deep/notes.local; echo mine > ui/untracked")
    before = picture(repo)
    real_swap = moving_files._swap
    done = []

    def swap(*arguments, **options):
        real_swap(*arguments, **options)
        done.append(arguments)
        if len(done) == swaps:
            raise Killed

    monkeypatch.setattr(moving_files, "_swap", swap)
    with pytest.raises(Killed), moving_files.moving(repo, repo / ".git") as move:
        move_plans.plan_checkout(move, "main", "next")
        move.carry_out(git(repo, "rev-parse", "next"))
    moving_files.settle(repo, repo / ".git")
    assert picture(repo) == before


def test_an_ignored_file_in_another_case_is_not_overwritten(repo, tree):
    tree.sh("echo mine > notes.local")
    sh(repo, "echo theirs > NOTES.local; git add -f NOTES.local; git commit -qm Add")
    assert "in the way" in tree.caller.refused("workspace.sync", workspaceId=tree.id).message
    assert tree.sh("cat notes.local") == "mine"


def test_an_edit_follows_a_rename_that_a_sync_brings(repo, tree):
    sh(repo, f"{RENAMES['file']}; git commit -qm Rename")
    tree.sh("echo mine >> button.tsx")
    tree.caller.call("workspace.sync", workspaceId=tree.id)
    assert tree.sh("git status --short; cat Button.tsx") == "M Button.tsx\nbutton\nmine"


@pytest.mark.parametrize("names", [["Button.tsx"], ["NEW", "new"]])
def test_a_sync_names_two_files_that_would_be_one(repo, tree, names):
    commit_other_spellings(repo, *names)
    before = state(tree)
    assert "would be one file" in tree.caller.refused("workspace.sync", workspaceId=tree.id).message
    assert state(tree) == before


def test_a_landing_names_two_files_that_would_be_one(repo, person, tree):
    tree.sh("echo new > new; git add new")
    sh(tree.root, "git update-index --add --cacheinfo 100644,$(git hash-object new),NEW; git commit -qm Add")
    before = picture(repo)
    assert "NEW and new would be one file" in str(land(person, tree))
    assert picture(repo) == before


def test_a_landing_goes_through_once_one_of_the_two_is_removed(repo, person, tree):
    commit(repo, {"other": "other\n"})
    tree.sh("echo new > new; git add new")
    tree.sh("git update-index --add --cacheinfo 100644,$(git hash-object new),NEW; git commit -qm Add")
    tree.sh("git rm -q --cached NEW; git commit -qm Remove")
    land(person, tree)
    assert sh(repo, "git status --short; cat new") == "new"


def test_an_edit_of_a_file_with_two_tracked_names_is_undone(repo, agent):
    commit_other_spellings(repo, "Button.tsx")
    tree = Worktree.create(agent, "work")
    tree.sh("echo mine > button.tsx")
    checkpoint = save(tree)
    tree.sh("rm button.tsx")
    undo(tree, checkpoint)
    assert tree.sh("cat button.tsx") == "mine"


def test_a_target_in_another_case_does_not_move_under_its_checkout(repo, person, tree):
    commit(tree.root, {"new": "new\n"})
    with suppress(MoorageError):
        person.call("workspace.land", workspaceId=tree.id, target="Main")
    assert git(repo, "status", "--short") == ""


def test_a_checkout_that_was_switched_to_the_target_in_another_case_gets_the_files(repo, person, tree):
    git(repo, "switch", "-q", "Main")
    commit(tree.root, {"new": "new\n"})
    land(person, tree)
    assert sh(repo, "git status --short; cat new") == "new"


def test_a_state_directory_behind_a_link_in_another_case(repo, tmp_path, monkeypatch):
    (tmp_path / "state").mkdir(exist_ok=True)
    (tmp_path / "link").symlink_to(tmp_path)
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path / "link/STATE"))
    with open_host() as host:
        agent = Direct(host, host.client(repo, key="agent"))
        tree = Worktree.create(agent, "work")
        inside = Direct(host, host.client(tree.root, key="inside"))
        assert len(inside.call("workspace.list")["workspaces"]) == 2
        assert tree.listed()["root"] == str(tree.root)


def test_a_branch_in_another_case_is_refused(agent, tree):
    assert "cannot have both" in agent.refused("workspace.createWorktree", branch="Work").message


def test_branches_whose_folders_would_be_one_get_two(agent):
    first = Worktree.create(agent, "fix/login")
    second = Worktree.create(agent, "Fix-Login")
    assert not first.root.samefile(second.root)


def test_a_branch_in_a_folder_of_another_case_is_refused(agent):
    Worktree.create(agent, "fix/one")
    assert "fix/one" in agent.refused("workspace.createWorktree", branch="Fix/two").message


@pytest.mark.parametrize("spelling", ["REPO", "link/repo", "link/Repo/UI"])
def test_a_root_in_another_spelling_is_the_same_workspace(host, repo, agent, tmp_path, spelling):
    (tmp_path / "link").symlink_to(tmp_path)
    other = Direct(host, host.client(tmp_path / spelling, key="other"))
    assert [listed["root"] for listed in other.call("workspace.list")["workspaces"]] == [str(repo)]


@pytest.mark.parametrize("path", [".GIT/config", ".SSH/ID_RSA", "../STATE/config.toml"])
def test_what_is_closed_is_closed_in_another_case(repo, agent, configure, path):
    configure("# hidden\n")
    sh(repo, "mkdir .ssh; echo hidden > .ssh/id_rsa")
    assert agent.refused("files.read", path=path).code == agent.refused("files.read", path=path.lower()).code


def test_a_file_of_secrets_needs_approval_in_another_case(repo, agent):
    (repo / ".env").write_text("API_TOKEN=made-up-4f9a8b7c6d5e\n")
    assert agent.refused("files.read", path=".ENV").code == "APPROVAL_REQUIRED"
