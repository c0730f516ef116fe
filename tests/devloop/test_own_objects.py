"""What a loop reads reaches the repository only in a commit that has been checked for secrets."""

import shutil
from pathlib import Path

import pytest

from tests.devloop.playing import write
from tests.support.repos import commit, git
from tests.workspaces.worktrees import collect_garbage

SECRET = "s3cr3t-Value-0f-the-key"
LEAK = {"one-be.json": f"good {SECRET}"}


def all_objects(repo):
    return git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()


def holds_secret(repo):
    blobs = (name for name in all_objects(repo) if git(repo, "cat-file", "-t", name) == "blob")
    return any(SECRET in git(repo, "cat-file", "blob", name) for name in blobs)


@pytest.fixture
def loop(start, repo):
    commit(repo, {".gitignore": ".env\nconftest.py\nlib/\n"})
    (repo / ".env").write_text(f"API_KEY={SECRET}\n")
    loop = start()
    loop.design()
    return loop


@pytest.mark.parametrize(
    "files",
    [LEAK, {**LEAK, "lib/ignored.py": ""}, {"one-be.json": "good", "tests/one-be/forbidden.sh": SECRET}],
    ids=["for the secret", "for a gap", "for a forbidden change"],
)
def test_a_secret_in_a_refused_step_is_nowhere_but_in_its_file(loop, repo, files):
    step = loop.step("coder", "one-be")
    write(step, files)
    loop.refused("finishStep", stepId=step["id"])
    assert not holds_secret(repo)
    assert not any(SECRET.encode() in content for content in loop.files().values())


def test_an_ignored_file_that_is_watched_stays_out_of_the_repository(start, repo):
    commit(repo, {".gitignore": ".env\nconftest.py\n"})
    (repo / ".env").write_text(f"API_KEY={SECRET}\n")
    loop = start(setupCommand=f"cp {repo}/.env conftest.py")
    loop.design()
    loop.build()
    loop.ship()
    assert not holds_secret(repo)


def test_a_watched_file_is_put_back_after_git_has_collected_its_garbage(start, repo):
    commit(repo, {".gitignore": "conftest.py\n"})
    loop = start(setupCommand="echo installed > conftest.py")
    loop.design()
    step = loop.step("coder", "one-be")
    collect_garbage(repo)
    write(step, {"one-be.json": "good", "conftest.py": "cheat"})
    loop.refused("finishStep", stepId=step["id"])
    assert Path(step["root"], "conftest.py").read_text() == "installed\n"


def test_a_loop_goes_on_after_git_has_collected_its_garbage_under_a_blind_tester(loop, repo):
    loop.code()
    loop.test(script="grep -q better one-be.json")
    step = loop.step("coder", "one-be")
    loop.finish(step, {"requirements.txt": "not hidden"}, disputeTests="The contract says good.")
    step = loop.step("tester", "one-be")
    collect_garbage(repo)
    loop.finish(step, {"tests/one-be/says.sh": "grep -q good one-be.json"})
    loop.ship()
    assert git(repo, "fsck", "--no-dangling") == ""


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_an_accepted_lfs_file_has_its_content_in_the_repository(start, repo):
    git(repo, "lfs", "install", "--local", "--skip-repo")
    commit(repo, {".gitattributes": "*.json filter=lfs -text\n"})
    loop = start()
    loop.design()
    loop.build()
    git(repo, "merge", "-q", loop.ship()["branch"])
    assert "good" in (repo / "one-be.json").read_text()
