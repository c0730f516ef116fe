"""A task is done only once all its work is on its target."""

import pytest

from tests.planning.doing.crew import FOR_EVER
from tests.support.clients import eventually, moorage
from tests.support.repos import git


def after_a_look(backlog, task_id):
    moorage("status", cwd=backlog.repo)
    return backlog.settled(task_id)["tasks"][0]


def test_a_backport_does_not_finish_the_task(backlog, suite, repo):
    suite.set(auto=False)
    git(repo, "branch", "release")
    task = backlog.do(backlog.add("Add a page", "touch page"))
    backlog.person.call(
        "workspace.land", workspaceId=task["workspace"]["id"], target="release", waitSeconds=60
    )
    assert "page" in git(repo, "ls-tree", "release")
    assert after_a_look(backlog, task["id"])["run"]["stage"] == "held"


@pytest.mark.parametrize("rest", ["touch rest", "touch rest; git add -A; git commit -m Rest"])
def test_a_part_that_has_landed_earlier_does_not_finish_a_blocked_task(backlog, tmp_path, rest):
    part = f"touch part; git add -A; git commit -m Part; touch {tmp_path}/began"
    pause = f"until [ -e {tmp_path}/landed ]; do sleep 0.02; done"
    task_id = backlog.add("Add a page", f"{FOR_EVER}[ -e part ] || {{ {part}; {pause}; {rest}; }}")
    backlog.start(task_id, tokenBudget=2500)
    eventually((tmp_path / "began").exists, 60)
    backlog.person.call("workspace.land", workspaceId=backlog.get(task_id)["workspace"]["id"], waitSeconds=60)
    assert "part" in git(backlog.repo, "ls-tree", "main")
    (tmp_path / "landed").touch()
    backlog.settled(task_id)
    assert after_a_look(backlog, task_id)["status"] == "blocked"


def test_a_persons_landing_of_all_its_work_finishes_a_blocked_task(backlog, suite):
    suite.set(auto=False)
    task = backlog.do(backlog.add("Add a page", "touch page"))
    moorage("deny", task["run"]["requestId"])
    backlog.settled(task["id"])
    moorage("land", task["run"]["branch"], cwd=backlog.repo)
    assert after_a_look(backlog, task["id"])["status"] == "done"
