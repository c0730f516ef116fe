"""A task that waits for a person, for another task or for a provider, and what sets it going."""

import pytest

from examples.scripted_model import fail, use
from tests.planning.doing.crew import Says
from tests.support.clients import Direct, eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

OUT_OF_CREDIT = Says(fail(400, "Your credit balance is too low to access the Anthropic API."))


@pytest.fixture
def held(backlog, suite):
    suite.set(auto=False)
    return backlog.do(backlog.add("Add a page", "echo one > page", "echo two > page"))


def test_an_approval_finishes_the_task_and_starts_what_depends_on_it(backlog, suite):
    suite.set(auto=False)
    first = backlog.add("Add a page", "touch page")
    second = backlog.add("Copy the page", "cp page copy", dependsOn=[first])
    run = backlog.do(first, second)["run"]
    assert backlog.settled(first, second)["state"] == "awaits-person"
    moorage("approve", run["requestId"])
    backlog.await_stage(second, "held")
    assert backlog.worktree(backlog.await_stage(first, "done")) is None


def test_status_leads_with_a_held_task(backlog, held):
    assert moorage("status", cwd=backlog.repo).stdout.startswith("Waits for you: Add a page (held)\n")


@pytest.fixture
def status_while_asking(backlog, repo):
    """What `status` prints while a task's agent asks to read a secret file."""
    commit(repo, {".env": "TOKEN=only-for-the-user\n"})
    task_id = backlog.add("Add a page", Says(use("files_read", path=".env")))
    run_id = backlog.start(task_id)["activity"]["id"]
    eventually(lambda: backlog.get(task_id)["run"]["stage"] == "asking")
    yield moorage("status", cwd=repo).stdout
    moorage("stop", run_id)


def test_status_lists_a_task_and_its_agents_request_as_one_thing(status_while_asking):
    assert status_while_asking.count("Waits for you") == 1


def test_status_says_under_a_task_what_its_agent_asks(status_while_asking):
    _title, *lines = status_while_asking.split("\n\n")[0].splitlines()
    assert [line for line in lines if ".env" in line and line.startswith("  ")]


def test_status_says_why_a_done_tasks_worktree_stays_until_it_has_gone(backlog, held):
    branch = held["run"]["branch"]
    worktree = backlog.worktree(held)
    git(backlog.repo, "worktree", "lock", worktree)
    moorage("approve", held["run"]["requestId"])
    backlog.await_stage(held["id"], "done")
    assert f"`moorage cleanup {branch}`" in moorage("status", cwd=backlog.repo).stdout
    git(backlog.repo, "worktree", "unlock", worktree)
    moorage("cleanup", branch, "--yes", cwd=backlog.repo)
    assert "Add a page" not in moorage("status", cwd=backlog.repo).stdout


def test_an_agent_is_told_which_tasks_its_own_builds_on(backlog, held):
    second = backlog.add("Copy it", "cp page copy", dependsOn=[held["id"]])
    moorage("approve", held["run"]["requestId"])
    backlog.await_stage(held["id"], "done")
    backlog.do(second)
    assert '"Add a page"' in backlog.crew.heard["Copy it"][0]


def test_a_denial_with_a_reason_goes_back_to_the_agent(backlog, held):
    moorage("deny", held["run"]["requestId"], "--reason", "Say two.")
    again = backlog.settled(held["id"])["tasks"][0]
    assert "Say two." in backlog.crew.heard["Add a page"][1]
    assert (again["run"]["stage"], again["run"]["attempts"]) == ("held", 2)


def test_a_bare_denial_blocks_the_task(backlog, held):
    moorage("deny", held["run"]["requestId"])
    assert backlog.settled(held["id"])["tasks"][0]["run"]["reason"] == "You have declined to land it."


def test_a_review_comment_is_worked_in_and_checked(backlog, held):
    backlog.person.call(
        "review.comment", workspaceId=held["workspace"]["id"], path="page", line=1, text="Two."
    )
    again = backlog.settled(held["id"])["tasks"][0]
    moorage("approve", again["run"]["requestId"])
    backlog.await_stage(held["id"], "done")
    assert backlog.on_main("page") == "two"


def test_a_persons_own_landing_finishes_the_task(backlog, held):
    moorage("land", held["run"]["branch"], cwd=backlog.repo)
    assert backlog.await_stage(held["id"], "done")["status"] == "done"


def test_a_merge_by_hand_is_seen_by_status(backlog, held):
    git(backlog.repo, "merge", held["run"]["branch"])
    moorage("status", cwd=backlog.repo)
    assert "not by a landing" in backlog.await_stage(held["id"], "done")["run"]["reason"]


def test_cancelling_a_held_task_withdraws_its_request(backlog, held):
    backlog.person.call("task.advance", taskId=held["id"], expectedStatus="in_review", to="cancelled")
    assert backlog.await_stage(held["id"], "released")["status"] == "cancelled"
    assert backlog.person.call("approval.list")["approvals"] == []


def test_a_failure_that_the_target_has_blocks_and_spends_no_retry(backlog, repo):
    commit(repo, {"broken": ""})
    task = backlog.do(backlog.add("Add a page", "touch page"))
    assert "already fails so" in task["run"]["reason"]
    assert task["run"]["attempts"] == 1


def test_a_task_that_is_to_mend_the_target_gets_that_failure_back(backlog, repo):
    commit(repo, {"broken": ""})
    task = backlog.do(backlog.add("Fix the failing test", "touch page", "rm broken"))
    assert task["status"] == "done"


def test_a_blocked_task_goes_on_once_the_target_is_mended(backlog, repo):
    commit(repo, {"broken": ""})
    task_id = backlog.do(backlog.add("Add a page", "touch page"))["id"]
    git(repo, "revert", "--no-edit", "HEAD")
    assert backlog.do(task_id)["status"] == "done"


def test_an_outage_pauses_the_run_and_spends_no_retry(backlog, configure):
    configure("[planning]\npause_seconds = []\n")
    first = backlog.add("Add a page", OUT_OF_CREDIT, "touch page")
    second = backlog.add("Add another", "touch another")
    backlog.do(first, second, parallel=1, retries=0)
    assert [backlog.get(task)["run"]["stage"] for task in (first, second)] == ["paused", "paused"]
    backlog.person.call("task.run", ready=True)
    assert backlog.settled(first, second)["state"] == "finished"


def test_a_paused_run_tries_again_by_itself(backlog, configure):
    configure("[planning]\npause_seconds = [0]\n")
    task = backlog.do(backlog.add("Add a page", OUT_OF_CREDIT, "touch page"), retries=0)
    assert (task["status"], task["run"]["attempts"]) == ("done", 1)


def test_status_advises_going_on_with_a_paused_task_only_once_its_run_has_ended(backlog, configure):
    configure("[planning]\npause_seconds = [600]\n")
    task_id = backlog.add("Add a page", OUT_OF_CREDIT, "touch page")
    run_id = backlog.start(task_id)["activity"]["id"]
    eventually(lambda: backlog.get(task_id)["run"]["stage"] == "paused")
    while_alive = moorage("status", cwd=backlog.repo).stdout
    moorage("stop", run_id)
    backlog.settled(task_id)
    assert "Go on" not in while_alive
    assert f"Go on: moorage do --task {task_id}" in moorage("status", cwd=backlog.repo).stdout


def test_stopping_ends_every_agent_and_keeps_every_worktree(backlog, tmp_path):
    task_id = backlog.add("Add a page", f"touch page {tmp_path}/began; sleep 600", Says("Done."))
    started = backlog.start(task_id)
    eventually((tmp_path / "began").exists)
    moorage("stop", started["activity"]["id"])
    task = backlog.settled(task_id)["tasks"][0]
    assert task["run"]["stage"] == "stopped"
    assert backlog.person.call("activity.nearby", folder=str(backlog.repo))["activities"] == []
    assert backlog.do(task_id)["status"] == "done"
    assert "page" in git(backlog.repo, "ls-tree", "main")


def test_a_dependant_in_another_run_starts_once_its_dependency_has_landed(backlog, held):
    second = backlog.add("Copy the page", "cp page copy", dependsOn=[held["id"]])
    assert backlog.do(second)["run"]["reason"] == f"It waits for {held['id']}."
    moorage("approve", held["run"]["requestId"])
    assert (backlog.worktree(backlog.await_stage(second, "held")) / "copy").read_text() == "one\n"


def test_whoever_reviews_is_shown_what_the_agent_says(backlog, held):
    assert "Its agent says: It is done" in moorage("status", cwd=backlog.repo).stdout


def test_a_held_task_that_comes_to_conflict_goes_back_before_it_is_approved(backlog, held):
    commit(backlog.repo, {"page": "other\n"})
    moorage("status", cwd=backlog.repo)
    again = backlog.settled(held["id"])["tasks"][0]["run"]
    assert (again["stage"], again["attempts"]) == ("held", 2)
    assert [request["id"] for request in backlog.person.call("approval.list")["approvals"]] == [
        again["requestId"]
    ]


def test_a_denial_with_a_reason_says_that_the_work_goes_back(backlog, held):
    said = moorage("deny", held["run"]["requestId"], "--reason", "Say two.").stdout
    backlog.settled(held["id"])
    assert (
        f"goes back to its agent, with your reason. Follow it with `moorage do --task {held['id']}`" in said
    )


def test_send_back_has_the_tasks_agent_work_the_comments_in(backlog, held):
    place = {"workspaceId": held["workspace"]["id"], "path": "page", "line": 1}
    backlog.person.call("review.comment", **place, text="Two.", hold=True)
    backlog.person.call("review.sendBack", requestId=held["run"]["requestId"])
    again = backlog.settled(held["id"])["tasks"][0]
    moorage("approve", again["run"]["requestId"])
    backlog.await_stage(held["id"], "done")
    assert backlog.on_main("page") == "two"


def test_send_back_wakes_a_hosted_agent_that_has_no_task(backlog, suite, host):
    suite.set(auto=False)
    person = backlog.person
    tree = Worktree.create(person, "login")
    commit(tree.root, {"page": "one\n"})
    agent_id = person.call("agent.start", prompt="Say hello", workspaceId=tree.id)["sessionId"]
    eventually(lambda: person.call("agent.transcript", sessionId=agent_id)["agent"]["state"] == "finished")
    Direct(host, host.client(backlog.repo)).call("workspace.land", workspaceId=tree.id)
    (request,) = eventually(lambda: person.call("approval.list")["approvals"])
    person.call("review.sendBack", requestId=request["id"], reason="Not yet")
    assert "Not yet" in str(person.call("agent.transcript", sessionId=agent_id))
