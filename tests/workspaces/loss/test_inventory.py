"""Whatever exists only in a worktree blocks its cleanup, and comes back from a rescue. Nothing else blocks."""

import json
import os
import socket

import pytest

from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, collect_garbage, gits_view, picture, sh

COMMIT = "echo $RANDOM$RANDOM >> README.md; git commit -qam work"
CONFLICT = f"git checkout -qb other; {COMMIT}; git checkout -q work; {COMMIT}"
NESTED = "git init -q --template= {0}; echo x > {0}/f; git -C {0} add f; git -C {0} commit -qm x"

UNIQUE = {
    # name: (what is done in the worktree, a path or words that the blockers must name)
    "modified": ("echo more >> README.md", "README.md"),
    "deleted": ("rm README.md", "README.md"),
    "mode": ("chmod +x README.md", "README.md"),
    "staged, then edited": ("echo 1 > new; git add new; echo 2 > new", "new"),
    "staged, then deleted": ("echo 1 > new; git add new; rm new", "new"),
    "intent to add": ("echo 1 > new; git add -N new", "new"),
    "untracked, and hidden from status": (
        "git config status.showUntrackedFiles no; mkdir d; echo 1 > d/new",
        "d/new",
    ),
    "odd names": (r"echo 1 > $'caf\xe9'; echo 2 > $'two\nlines'; echo 3 > ./-rf; echo 4 > ':(top)'", "-rf"),
    "links, pipes, modes and empty folders": (
        "ln -s nowhere link; ln -s src .env; ln -s src x.pyc;"
        "mkfifo pipe; mkdir -p empty/too; chmod 750 empty; chmod 600 src/app.py",
        "link",
    ),
    "ignored": ("echo KEY=1 > .env", ".env"),
    "in an ignored folder": ("mkdir -p scratch/build; echo 1 > scratch/build/notes", "scratch/build/notes"),
    "assume-unchanged": ("git update-index --assume-unchanged README.md; echo x >> README.md", "README.md"),
    "skip-worktree": ("git update-index --skip-worktree README.md; echo x >> README.md", "README.md"),
    "outside a sparse checkout": (
        "git sparse-checkout set docs; mkdir src; echo x > src/app.py",
        "src/app.py",
    ),
    "split index": ("git update-index --split-index; echo 1 > new; git add new", "new"),
    "a source folder named like a cache": (
        "mkdir src/build; echo 1 > src/build/old.py; git add -f src/build; git commit -qm b; echo 2 > src/build/new.py",
        "src/build/new.py",
    ),
    "new source that a rule for caches ignores": (
        "mkdir src/build; echo 1 > src/build/new.py",
        "src/build/new.py",
    ),
    "a secret in a folder named like a cache": ("mkdir dist; echo KEY=1 > dist/.env", "dist/.env"),
    "hand-written, where no tool of the project writes": (
        "mkdir target; echo target > $(git rev-parse --git-common-dir)/x; git config core.excludesFile"
        " $(git rev-parse --path-format=absolute --git-common-dir)/x; echo plan > target/notes.md",
        "target/notes.md",
    ),
    "hand-written, in a project that builds nothing": (
        "git rm -q package.json; mkdir build; echo 1 > build/release.sh",
        "build/release.sh",
    ),
    "unpushed commit": (COMMIT, "is not in main"),
    "detached commit": (f"git checkout -q --detach; {COMMIT}", "is not in main"),
    "detached commit, left": (f"git checkout -q --detach; {COMMIT}; git checkout -q work", "No branch holds"),
    "detached commit, reset away": (
        f"git checkout -q --detach; {COMMIT}; git reset -q --hard HEAD~",
        "No branch holds",
    ),
    "detached commit, left by a rebase": (
        f"{COMMIT}; git checkout -q --detach main; {COMMIT}; git rebase -qf main work",
        "No branch holds",
    ),
    "detached commit, left by symbolic-ref": (
        f"git checkout -q --detach; {COMMIT}; git symbolic-ref HEAD refs/heads/work; git reset -q --hard",
        "No branch holds",
    ),
    "detached commit, left for a new root": (
        f"git checkout -q --detach; {COMMIT}; git switch -q --orphan new; git commit -q --allow-empty -m new",
        "No branch holds",
    ),
    "private ref": (
        f"{COMMIT}; git update-ref refs/worktree/keep HEAD; git reset -q --hard HEAD~",
        "No branch holds",
    ),
    "orphan branch": ("git checkout -q --orphan fresh", "README.md"),
    "rebase stopped at edit": (
        f"{COMMIT}; echo dirty >> src/app.py;"
        "GIT_SEQUENCE_EDITOR='sed -i.bak s/pick/edit/' git rebase -qi --autostash main",
        "a rebase",
    ),
    "conflict": (f"{CONFLICT}; git merge other || git branch -D other", "a merge"),
    "cherry-pick that came out empty": (f"{COMMIT}; git cherry-pick HEAD || true", "a cherry-pick"),
    "bisect": ("git bisect start; git bisect bad", "a bisect"),
    "repository in an ignored folder": (NESTED.format("scratch/lib"), "scratch/lib"),
    "repository in a cache": (NESTED.format("build/deep/lib"), "build/deep/lib"),
    "bare repository in a cache": ("git init -q --template= --bare build/x.git", "build/x.git"),
    "repository in a tracked folder": ("git init -q --template= src", "src"),
}


@pytest.mark.parametrize("case", UNIQUE)
def test_what_exists_only_there_blocks_and_is_rescued(case, tree, repo):
    script, named = UNIQUE[case]
    tree.sh(script)
    before = picture(tree.root), gits_view(tree.root)

    found = tree.inspect()
    assert not found["canCleanup"]
    assert any(named in b.get("paths", ()) or named in b["detail"] for b in found["blockers"]), found
    assert tree.refused(checkVersion=found["checkVersion"]).code == "UNRESOLVED_CHANGES"

    tree.clean(checkVersion=found["checkVersion"], preserve=True)
    collect_garbage(repo)
    assert tree.restore()["workspace"]["availability"] == "available"
    assert (picture(tree.root), gits_view(tree.root)) == before
    assert tree.inspect()["blockers"] == found["blockers"]
    git(repo, "fsck", "--no-dangling")


CACHES = "node_modules .next .turbo .venv __pycache__ target build .gradle dist src/__pycache__"
HARMLESS = {
    "nothing": "true",
    "caches": f"""
        for name in {CACHES}; do mkdir -p $name/x; echo 1 > $name/x/f; echo $name >> $EXCLUDE; done
        mkdir target/debug
        for name in a.tsbuildinfo next-env.d.ts .coverage; do echo 1 > $name; echo $name >> $EXCLUDE; done""",
    "caches that ignore themselves": """
        for name in .husky/_ .venv .pytest_cache dist; do
            mkdir -p $name/x; echo 1 > $name/x/f; echo '*' > $name/.gitignore
        done""",
    "output beside its build file": """
        mkdir -p app/build; echo 1 > app/build/f; touch app/build.gradle.kts; git add -A; git commit -qm app
        git -C $MAIN merge -q work""",
    "a virtual environment by any name": "mkdir -p scratch/lib; touch scratch/pyvenv.cfg scratch/lib/f",
    "caches in an ignored folder": "mkdir -p scratch/__pycache__; echo 1 > scratch/__pycache__/f; echo 1 > a.pyc",
    "pipes and empty folders": "mkfifo pipe; mkdir -p empty scratch/empty",
    "a touched file": "touch README.md",
    "flags without edits": "git update-index --assume-unchanged README.md; git update-index --skip-worktree src/app.py",
    "sparse checkout": "git sparse-checkout set --sparse-index docs",
    "converted line endings": "git config core.autocrlf true; rm README.md; git checkout -q README.md",
    "a commit reset away on its branch": f"{COMMIT}; git reset -q --hard HEAD~",
    "a detached commit, amended, then merged": f"""
        git checkout -q --detach; {COMMIT}; echo 2 >> README.md; git commit -qa --amend -m again
        git -C $MAIN merge -q $(git rev-parse HEAD); git checkout -q work""",
    "a detached commit, rebased, then merged": f"""
        git checkout -q --detach; {COMMIT}; git -C $MAIN commit -q --allow-empty -m on; git rebase -q main
        git -C $MAIN merge -q $(git rev-parse HEAD); git checkout -q work""",
    "a detached commit that got a branch": f"git checkout -q --detach; {COMMIT}; git branch kept; git checkout -q work",
    "a detached commit that was picked": f"""
        git checkout -q --detach; {COMMIT}; git -C $MAIN cherry-pick -x $(git rev-parse HEAD); git checkout -q work""",
    "a commit that was only visited": "git checkout -q $(git commit-tree -m visited HEAD^{tree}); git checkout -q work",
}


@pytest.mark.parametrize("case", HARMLESS)
def test_it_does_not_cry_wolf(case, tree, repo):
    (repo / ".git/info").mkdir(exist_ok=True)
    tree.sh(f"MAIN='{repo}'; EXCLUDE=$MAIN/.git/info/exclude\n{HARMLESS[case]}")
    assert tree.inspect()["blockers"] == []
    assert tree.clean()["branch"] == "work"
    assert git(repo, "branch", "--list", "work")
    assert "work" not in git(repo, "worktree", "list").split("/")[-1]


@pytest.mark.parametrize("venv", ["scratch", "ignores-itself"])
def test_work_inside_a_virtual_environments_folder_blocks_and_is_rescued(tree, venv):
    tree.sh(
        f"mkdir -p {venv}/lib; cd {venv}; echo '*' > .gitignore; touch pyvenv.cfg CACHEDIR.TAG lib/x train.py"
    )
    assert [blocker["paths"] for blocker in tree.inspect()["blockers"]] == [[f"{venv}/train.py"]]
    assert tree.clean(preserve=True)["rescue"]["files"] == 1


def test_what_is_taken_for_build_output_is_named(tree):
    tree.sh("mkdir build node_modules; touch build/x node_modules/x")
    assert tree.inspect()["notes"] == ["Cleanup saves build output and services' data in a rescue: build."]


def test_a_detached_commit_left_for_an_unborn_branch_blocks(tree):
    tree.sh(f"git checkout -q --detach; {COMMIT}; git switch -q --orphan new")
    assert "No branch holds" in tree.refused().message


def test_long_paths_still_fit_in_a_result(tree):
    deep = "/".join(["d" * 200] * 4)
    tree.sh(f"for top in . scratch; do mkdir -p $top/{deep}; (cd $top/{deep}; touch $(seq 40)); done")
    found = tree.inspect()
    assert len(json.dumps(found)) < 10_000
    assert "40 in all" in found["blockers"][0]["detail"]


def test_an_ignored_link_goes_and_its_target_stays(tree, tmp_path):
    outside = make_repo(tmp_path / "outside")
    (tree.root / ".env").symlink_to(outside)
    tree.clean()
    assert (outside / "README.md").exists()


def test_a_socket_holds_nothing(tree, monkeypatch, tmp_path):
    monkeypatch.chdir(tree.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(".env")
    monkeypatch.chdir(tmp_path)
    assert tree.inspect()["canCleanup"]
    tree.clean(preserve=True)


def test_a_stash_is_mentioned_and_kept(tree, repo):
    tree.sh("echo 1 >> README.md; git stash -q")
    assert "stash" in tree.inspect()["notes"][0]
    tree.sh("echo 2 >> README.md")
    tree.clean(preserve=True)
    assert len(git(repo, "stash", "list").splitlines()) == 1


UNSEEN = {
    "same size and time": """
        git config core.trustctime false; touch -t 202001010000 README.md; git update-index -q --refresh
        echo '# Simple' > README.md; touch -t 202001010000 README.md""",
    "dropped by a filter": """
        git config filter.strip.clean 'grep -v output'; mkdir -p $MAIN/.git/info
        echo 'README.md filter=strip' > $MAIN/.git/info/attributes; echo output >> README.md; git add README.md""",
    "a name in another case": "git config core.ignoreCase true; echo 1 > readme.md",
    "a file called .git": "echo notes > src/.git",
}


@pytest.mark.parametrize("case", UNSEEN)
def test_the_last_check_reads_what_git_cannot_see(case, tree, repo):
    tree.sh(f"MAIN='{repo}'\n{UNSEEN[case]}")
    before = picture(tree.root)
    assert tree.refused().code == "UNRESOLVED_CHANGES"
    assert picture(tree.root) == before
    tree.clean(preserve=True)
    tree.restore()
    assert picture(tree.root) == before


def test_a_check_that_fails_blocks_and_cannot_be_preserved(tree, person):
    tree.sh("echo nonsense > $(git rev-parse --git-dir)/index")
    assert "check itself failed" in tree.refused().message
    assert "cannot be preserved" in tree.refused(preserve=True).recovery
    Worktree(person, tree.id, tree.root).clean(discard=True)


def test_an_unreadable_file_cannot_be_saved_and_a_read_only_cache_can_go(tree):
    tree.sh("echo 1 > .env; chmod 0 .env; mkdir -p build/x; touch build/x/f; chmod 555 build/x")
    if os.access(tree.root / ".env", os.R_OK):
        pytest.skip("this user reads and deletes whatever the modes say")
    assert "could not be saved" in tree.refused(preserve=True).message
    tree.sh("chmod 600 .env; mkdir -p scratch/x; chmod 0 scratch/x")
    assert "check itself failed" in tree.refused(preserve=True).message
    tree.sh("chmod 500 scratch/x")
    tree.clean(preserve=True)
    tree.restore()
    assert (tree.root / "scratch/x").stat().st_mode & 0o777 == 0o500


def test_a_check_that_times_out_blocks(tree, monkeypatch):
    monkeypatch.setattr("mcp_server.base.disk.SEARCH_SECONDS", 0)
    assert "took over" in tree.refused().message


def test_another_repositorys_worktree_inside_cannot_be_saved(tree, tmp_path):
    git(make_repo(tmp_path / "other"), "worktree", "add", tree.root / "node_modules/other")
    assert tree.refused(preserve=True).details["blockers"][0]["paths"] == ["node_modules/other"]


def test_an_ignored_file_that_the_primary_has_too_is_not_unique(tree, repo):
    (tree.root / ".env").write_text("KEY=1\n")
    (repo / ".env").symlink_to(tree.root / ".env")
    assert not tree.inspect()["canCleanup"]
    os.unlink(repo / ".env")
    (repo / ".env").write_text("KEY=1\n")
    tree.clean()


@pytest.fixture
def with_submodule(agent, repo, tmp_path):
    git(repo, "config", "--global", "protocol.file.allow", "always")
    git(repo, "submodule", "-q", "add", make_repo(tmp_path / "lib"), "lib")
    commit(repo, {})
    made = Worktree.create(agent, "work")
    made.sh("git submodule -q update --init")
    return made


def test_a_clean_submodule_does_not_block(with_submodule):
    with_submodule.clean()


def test_commits_that_a_submodule_only_fetched_do_not_block(with_submodule, tmp_path):
    sh(tmp_path / "lib", f"git checkout -q --detach; {COMMIT}; git tag release; git checkout -q main")
    with_submodule.sh("git -C lib fetch -q --tags")
    with_submodule.clean()


@pytest.mark.parametrize(
    "script",
    [
        f"cd lib; {COMMIT}; cd ..; git submodule -q update",
        f"cd lib; git checkout -qb mine; {COMMIT}; cd ..; git submodule -q deinit -f lib",
        f"cd lib; {COMMIT}; git tag mine; cd ..; git submodule -q update",
        "cd lib; echo 1 >> README.md; git stash -q",
        "git config submodule.lib.ignore all; echo 1 > lib/new",
        "git submodule -q deinit lib; echo 1 > lib/new",
    ],
)
def test_work_in_a_submodule_blocks(with_submodule, script):
    with_submodule.sh(script)
    assert with_submodule.refused().code == "UNRESOLVED_CHANGES"


def test_a_submodules_work_is_restored_even_elsewhere(with_submodule, tmp_path):
    head = with_submodule.sh(f"cd lib; {COMMIT}; echo 1 > new; git rev-parse HEAD")
    with_submodule.clean(preserve=True)
    with_submodule.restore(path=str(tmp_path / "some/where/else"))
    assert sh(tmp_path / "some/where/else/lib", "git rev-parse HEAD; git status -s") == f"{head}\n?? new"
