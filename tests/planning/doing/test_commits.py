"""What the host commits for an agent, and what it sends back."""

import subprocess
from pathlib import Path

import pytest

from tests.planning.doing.crew import FOR_EVER, Says
from tests.support.repos import commit, git

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c"


def files_on_main(backlog):
    return set(git(backlog.repo, "ls-tree", "-r", "--name-only", "main").split())


def test_secret_files_caches_and_what_setup_made_are_left_out(backlog, suite):
    suite.set(auto=True, more='setup = "echo 1 > package-lock.json"')
    before = files_on_main(backlog)
    work = "touch page; mkdir __pycache__; touch __pycache__/x.pyc; echo A=1 > .env; git add -A"
    task = backlog.do(backlog.add("Add a page", work))
    assert files_on_main(backlog) - before == {"page"}
    assert "Left out of its commit: .env." in task["run"]["reason"]
    assert (backlog.worktree(task) / ".env").exists()


def test_what_setup_made_does_not_keep_the_worktree(backlog, suite):
    suite.set(auto=True, more='setup = "echo 1 > package-lock.json"')
    task = backlog.do(backlog.add("Add a page", "touch page"))
    assert backlog.worktree(task) is None


@pytest.mark.parametrize(("name", "rescues"), [("package-lock.json", 1), ("notes.txt", 0)])
def test_only_an_ignored_lock_file_is_rescued_so_that_the_worktree_can_go(backlog, name, rescues):
    task = backlog.do(backlog.add("Add a page", f"echo {name} >> .gitignore; echo mine > {name}"))
    assert ("stays" not in task["run"]["reason"]) == bool(rescues)
    assert len(backlog.person.call("rescue.list")["rescues"]) == rescues


def test_a_rescued_lock_file_can_be_restored(backlog):
    task = backlog.do(backlog.add("Add a page", "echo uv.lock >> .gitignore; echo mine > uv.lock"))
    advised = task["run"]["reason"].split("`moorage restore ")[1].partition("`")[0]
    restored = backlog.person.call("workspace.restore", workspaceId=advised)
    assert Path(restored["workspace"]["root"], "uv.lock").read_text() == "mine\n"


def test_a_known_secret_goes_back_and_never_becomes_an_object(backlog, repo):
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    task = backlog.do(backlog.add("Call the API", f"cut -d= -f2 {repo}/.env > client", "echo token > client"))
    assert task["status"] == "done"
    assert "client" in backlog.crew.heard["Call the API"][1]
    every_object = subprocess.check_output(["git", "-C", repo, "cat-file", "--batch-all-objects", "--batch"])
    assert SECRET.encode() not in every_object


def test_a_secret_in_the_agents_own_commit_does_not_land_though_a_later_one_removes_it(backlog, repo):
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    work = f"cut -d= -f2 {repo}/.env > client; git add -A; git commit -m One; echo token > client"
    task = backlog.do(backlog.add("Call the API", work, "git reset main"))
    assert (task["status"], task["run"]["attempts"]) == ("done", 2)
    assert SECRET not in git(repo, "log", "-p", "main")


def test_conflict_markers_go_back(backlog):
    work = r"printf '<<<<<<< a\n1\n=======\n2\n>>>>>>> b\n' > page; git add -A; git commit -m Page"
    task = backlog.do(backlog.add("Add a page", work, Says("Done.")), retries=0)
    assert "Conflict markers are left in page" in task["run"]["reason"]


def test_an_agent_that_merges_its_own_work_is_not_called_done(backlog, repo):
    work = f"touch broken; git add -A; git commit -m Mine; git -C {repo} merge $(git rev-parse HEAD)"
    task = backlog.do(backlog.add("Go round", work, Says("Done.")), retries=0)
    assert task["status"] == "blocked"


def test_a_failed_setup_blocks_before_any_agent_starts(backlog, suite):
    suite.set(auto=True, more='setup = "exit 4"')
    task = backlog.do(backlog.add("Add a page", "touch page"))
    assert "set-up exited with code 4" in task["run"]["reason"]
    assert not backlog.crew.heard


def test_a_persons_mend_of_a_failed_setup_is_not_taken_for_the_setups_own_file(backlog, suite):
    suite.set(auto=True, more='setup = "echo 1 > package-lock.json; test -e $OUTSIDE/open"')
    before = files_on_main(backlog)
    task = backlog.do(backlog.add("Add a page", "touch page"))
    (backlog.worktree(task) / "requirements").write_text("mended\n")
    suite.open()
    backlog.do(task["id"])
    assert files_on_main(backlog) - before == {"page", "requirements"}


def test_an_agent_whose_worktree_is_deleted_never_goes_on_in_the_primary(backlog, repo):
    work = f'{FOR_EVER}if [ -d .git ]; then touch strayed; else rm -rf "$PWD"; fi'
    task = backlog.do(backlog.add("Add a page", work))
    assert task["status"] == "blocked"
    assert "Its worktree" in task["run"]["reason"]
    assert not (repo / "strayed").exists()


def test_a_file_that_the_agent_has_untracked_and_ignored_leaves_the_target(backlog, repo):
    commit(repo, {"local.cfg": "mine\n"})
    backlog.do(backlog.add("Untrack it", "git rm -q --cached local.cfg; echo local.cfg > .gitignore"))
    assert "local.cfg" not in files_on_main(backlog)


def test_a_renamed_file_lands_whatever_its_name(backlog, repo):
    commit(repo, {"old/root.pem": "a public certificate\n"})
    backlog.do(backlog.add("Rename the folder", "mv old new"))
    assert "new/root.pem" in files_on_main(backlog)


def test_a_repository_that_the_agent_has_staged_is_left_out(backlog):
    work = "touch page; git clone -q . reference; git add -A"
    task = backlog.do(backlog.add("Add a page", work), retries=0)
    assert "Left out of its commit: reference." in task["run"]["reason"]


def test_a_secret_in_a_files_name_never_becomes_an_object(backlog, repo):
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    backlog.do(backlog.add("Record it", f"touch answer-$(cut -d= -f2 {repo}/.env)"), retries=0)
    every_object = subprocess.check_output(["git", "-C", repo, "cat-file", "--batch-all-objects", "--batch"])
    assert SECRET.encode() not in every_object


def test_an_agent_that_merges_its_failed_work_is_not_called_done(backlog, repo):
    merge = f"git -C {repo} merge $(git rev-parse HEAD)"
    task = backlog.do(backlog.add("Go round", "touch broken", merge), retries=1)
    assert task["status"] == "blocked"


def test_a_persons_edit_that_the_setup_then_touches_is_still_work(backlog, suite):
    suite.set(auto=True, more='setup = "chmod +x bin/*"')
    task = backlog.do(backlog.add("Add a page", "touch page"))
    (backlog.worktree(task) / "bin").mkdir()
    (backlog.worktree(task) / "bin/tool").write_text("mended\n")
    backlog.do(task["id"])
    assert git(backlog.worktree(task), "show", "HEAD:bin/tool", check=False) == "mended"


@pytest.mark.parametrize("second", ["mv broken page", "mv broken page; git add -A; git commit -m Page"])
def test_a_later_attempt_keeps_the_targets_bump_of_a_submodule(backlog, repo, tmp_path, second):
    library = tmp_path / "library"
    git(tmp_path, "clone", "-q", str(repo), str(library))
    git(repo, "config", "--global", "protocol.file.allow", "always")
    git(repo, "submodule", "add", str(library), "library")
    git(repo, "commit", "-m", "Add the library")
    commit(library, {"newer": ""})
    git(repo / "library", "pull")
    newer = git(library, "rev-parse", "HEAD")
    first = f"git submodule update --init; touch broken; git -C {repo} commit -m Bump library"
    task = backlog.do(
        backlog.add("Add a page", first, second, "git reset main -- library; git commit -m Back")
    )
    assert (task["status"], git(repo, "rev-parse", "main:library")) == ("done", newer)


def test_a_secret_in_a_conflicts_resolution_goes_back_and_never_becomes_an_object(backlog, repo):
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    conflict = f"echo mine > client; cd {repo}; echo other > client; git add client; git commit -m Other"
    attempts = (conflict, f"cut -d= -f2 {repo}/.env > client", "echo token > client")
    backlog.do(backlog.add("Call the API", *attempts))
    every_object = subprocess.check_output(["git", "-C", repo, "cat-file", "--batch-all-objects", "--batch"])
    assert SECRET.encode() not in every_object
    assert backlog.on_main("client") == "token"


def test_a_secret_in_the_title_reaches_no_commit_and_no_branch_name(backlog, repo):
    secret = "q4f9a8b7c6d5e4f3a2b1c"
    task_id = backlog.add(f"Revoke {secret}", "touch page")
    backlog.crew.attempts["Revoke ***"] = ["touch page"]
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={secret}\n")
    task = backlog.do(task_id, retries=0)
    assert secret not in task["run"]["branch"]
    assert git(repo, "log", "-1", "--format=%s", "main") == "Revoke ***"
