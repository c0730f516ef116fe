"""What passes is what was committed, and a worktree's oddities neither lose work nor hold the loop for ever."""

import shutil
from pathlib import Path

import pytest

from tests.devloop.playing import RUNNER, unit, write
from tests.support.repos import commit, git, make_repo


def test_code_that_the_commit_would_lack_is_refused_and_ignored_tests_are_committed(start, repo):
    commit(repo, {".gitignore": "lib/\ndist/\ntests/\n"})
    loop = start(setupCommand="mkdir -p lib && touch lib/installed.py")
    loop.design()
    step = loop.step("coder", "one-be")
    write(step, {"app/lib/util.py": "good", "dist/bundle.js": ""})
    make_repo(Path(step["root"], "web"), {"index.js": "good"})
    ignored, nested = loop.refused("finishStep", stepId=step["id"]).details["missing"][:2]
    assert "ignores app/lib/util.py, so" in ignored
    assert nested.startswith("web/ is a repository")
    shutil.rmtree(Path(step["root"], "web/.git"))
    loop.finish(step, {".gitignore": "/lib/\ndist/\ntests/\n"})
    loop.test(script="grep -q good app/lib/util.py && grep -q good web/index.js")
    assert "tests/one-be/says.sh" in loop.ship()["diffstat"]


def test_an_edit_made_while_the_tests_run_is_not_what_passes(start, tmp_path):
    loop = start()
    loop.design()
    step = loop.code(word="bad")
    loop.test(script=f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; grep -q good one-be.json")
    write(step, {"one-be.json": "good"})
    (tmp_path / "go").touch()
    loop.step("coder", "one-be")
    assert (loop.result()["ok"], loop.units("retries")) == (False, {"one-be": 1})


def test_what_an_honest_run_writes_does_not_fail_it(start, repo):
    commit(repo, {".gitignore": "target/\n*.db\n", "stamp": ""})
    litter = "mkdir -p target; touch target/testng.xml; echo x >> tests/one-be/a.db; echo x >> stamp"
    loop = start(testCommand=f"{litter}; {RUNNER}")
    loop.design()
    loop.code()
    tests = {"tests/one-be/a.sh": "test -f one-be.json", "tests/one-be/a.db": ""}
    loop.finish(loop.step("tester", "one-be"), tests)
    assert "stamp" not in loop.ship()["diffstat"]


def test_another_branch_in_the_loops_worktree_is_not_committed_over_its_work(start, repo, resolve):
    commit(repo, {"a/x": "", "b/y": ""})
    git(repo, "sparse-checkout", "set", "a")
    loop = start()
    loop.design()
    loop.build()
    branch, root = loop.ship()["branch"], loop.status()["root"]
    assert Path(root, "b/y").exists()
    assert not (repo / "b").exists()
    head = git(repo, "rev-parse", branch)
    git(root, "switch", "-c", "mine", "main")
    loop.call("feedback", text="More.")
    assert f"git switch {branch}" in loop.question()["reason"]
    git(root, "switch", branch)
    resolve(loop, "retry")
    loop.step("architect")
    assert git(repo, "rev-parse", branch) == head


def test_files_that_a_new_worktree_lacks_are_not_committed_as_deleted(start, repo):
    hook = repo / ".git/hooks/post-checkout"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\nrm README.md")
    hook.chmod(0o755)
    loop = start()
    assert Path(loop.step("architect")["root"], "README.md").exists()
    assert git(repo, "diff", "main", loop.status()["branch"]) == ""


@pytest.mark.slow
def test_tests_that_a_person_removes_have_not_vanished(start, repo, configure, resolve):
    configure("[devloop]\nl2_budget = 0")
    commit(repo, {"tests/old/kept.sh": "true", "tests/old/obsolete.sh": "true"})
    loop = start(regressionCommand=RUNNER.replace("{tests}", "tests/old"), serveCommand="false")
    loop.design(
        cases=[{"id": "a", "steps": [{"unit": "one-be", "call": "GET /", "expect": {"status": 200}}]}]
    )
    loop.code()
    tests = {"tests/one-be/a.sh": "test -f one-be.json", "tests/one-be/b.sh": "true"}
    loop.finish(loop.step("tester", "one-be"), tests)
    assert loop.question()["kind"] == "l2_budget"
    for name in ("tests/one-be/b.sh", "tests/old/obsolete.sh"):
        Path(loop.status()["root"], name).unlink()
    resolve(loop, "adopt", serveCommand="")
    loop.ship()
    resolve(loop, "setCommands", testCommand=RUNNER.replace("name='$t'", "name='new-$t'"))
    loop.ship()


@pytest.mark.slow
def test_a_renamed_test_is_not_missed_by_another_unit_that_ran_it(start):
    loop = start(testCommand=RUNNER.replace("{tests}", "tests"))
    loop.design(unit("one-be"), unit("two-be", "one-be"))
    loop.build("one-be", "two-be")
    loop.ship()
    loop.design(unit("one-be", contract="It changes."), unit("two-be", "one-be"))
    loop.code()
    step = loop.step("tester", "one-be")
    Path(step["root"], "tests/one-be/says.sh").rename(Path(step["root"], "tests/one-be/tells.sh"))
    loop.finish(step)
    loop.ship()


def test_a_command_that_is_always_cut_short_goes_to_a_person(start):
    loop = start(setupCommand="sleep 600")
    loop.design()
    while (turn := loop.call("next", waitSeconds=0))["state"] == "waiting":
        for job in turn["jobs"]:
            loop.client.call("activity.stop", activityId=job["activityId"], waitSeconds=30)
    assert "cut short 3 times" in turn["escalation"]["reason"]
