import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import get_args

from mcp_server.base.errors import MoorageError
from mcp_server.planning.tasks.models import CHAIN, Status
from tests.planning.steps import folder, task, task_at


def move(caller, task_id, here, there, **more):
    return caller.call("task.advance", taskId=task_id, expectedStatus=here, to=there, **more)["task"]


def test_a_task_sent_back_counts_a_round_and_keeps_the_reason(client):
    task_id = task_at(client, "in_review")
    assert move(client, task_id, "in_review", "in_progress", note="No tests")["reviewRounds"] == 1
    latest = client.call("task.get", taskId=task_id)["history"][0]
    assert (latest["fromStatus"], latest["actor"], latest["note"]) == ("in_review", "client", "No tests")
    assert move(client, task_id, "in_progress", "todo")["reviewRounds"] == 1


def test_an_illegal_move_names_the_legal_ones_and_changes_nothing(client):
    task_id = task_at(client, "todo")
    before = task(client, task_id)
    error = client.refused("task.advance", taskId=task_id, expectedStatus="todo", to="done")
    assert error.code == "INVALID_ARGUMENT"
    assert "in_progress, blocked, cancelled" in error.recovery
    assert client.refused("task.update", taskId=task_id, status="done").code == "INVALID_ARGUMENT"
    assert task(client, task_id) == before


def test_random_moves_never_skip_a_step(person):
    chance = random.Random(8)
    now = task(person, task_at(person, "todo"))
    reached, rounds, seen = 0, 0, set()
    for _ in range(600):
        to = chance.choice([*get_args(Status), now["next"][0], now["next"][0]])
        if to not in now["next"]:
            person.refused("task.advance", taskId=now["id"], expectedStatus=now["status"], to=to)
            assert task(person, now["id"]) == now
            continue
        if to in CHAIN:
            assert CHAIN.index(to) <= reached + 1
            rounds += now["status"] in ("in_review", "testing", "done") and CHAIN.index(to) < reached
            reached = CHAIN.index(to)
        before, now = now, move(person, now["id"], now["status"], to)
        assert (now["version"], now["reviewRounds"]) == (before["version"] + 1, rounds)
        seen.add(to)
    assert seen == set(get_args(Status))


def test_of_many_racing_to_advance_one_wins(agent):
    clients = [agent(key=str(number)) for number in range(8)]
    task_id = task_at(clients[0], "in_review")

    def attempt(client):
        try:
            return move(client, task_id, "in_review", "in_progress")["status"]
        except MoorageError as error:
            return error.code, error.details["status"]

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(attempt, clients))
    assert (outcomes.count("in_progress"), outcomes.count(("INVALID_STATE", "in_progress"))) == (1, 7)
    assert task(clients[0], task_id)["reviewRounds"] == 1


def test_a_version_catches_a_task_that_left_and_came_back(person):
    task_id = task_at(person, "in_review")
    move(person, task_id, "in_review", "in_progress")
    move(person, task_id, "in_progress", "in_review")
    error = person.refused(
        "task.advance", taskId=task_id, expectedStatus="in_review", expectedVersion=3, to="testing"
    )
    assert (error.code, error.details["version"]) == ("INVALID_STATE", 5)


def test_completion_counts_archived_tasks_but_not_cancelled_or_deleted_ones(person):
    done, blocked, cancelled, deleted, _ = (
        task_at(person, status) for status in ("done", *["todo"] * 3, "testing")
    )
    move(person, blocked, "todo", "blocked")
    move(person, cancelled, "todo", "cancelled")
    person.call("task.update", taskId=done, archived=True)
    person.call("task.update", taskId=deleted, deleted=True)
    completion = person.call("project.get")["project"]["completion"]
    assert completion == {"total": 3, "done": 1, "open": 1, "blocked": 1, "cancelled": 1, "percent": 33}
    for shelf, only in {"archived": done, "deleted": deleted}.items():
        assert [each["id"] for each in person.call("task.list", shelf=shelf)["tasks"]] == [only]
    assert (
        "deleted"
        in person.refused("task.advance", taskId=deleted, expectedStatus="todo", to="blocked").message
    )
    person.call("task.update", taskId=deleted, deleted=False)
    assert person.call("task.list")["completion"]["open"] == 2


def test_a_task_follows_its_session_and_archiving_stops_and_removes_nothing(client):
    task_id = task_at(client, "in_progress")
    worktree = client.call("workspace.createWorktree", branch="work", continueHere=True)["workspace"]
    activity = client.call("activity.start", command="sleep 60")["activity"]
    assert activity["taskId"] == task_id
    where = client.call("task.update", taskId=task_id, archived=True)["task"]["workspace"]
    assert where == {
        "id": worktree["id"],
        "root": worktree["root"],
        "branch": "work",
        "availability": "available",
    }
    assert client.call("activity.status", activityId=activity["id"])["activity"]["state"] == "running"
    client.call("workspace.returnToPrimary")
    assert task(client, task_id)["workspace"]["branch"] == "main"
    move(client, task_id, "in_progress", "cancelled")
    assert "taskId" not in client.call("activity.start", command="true")["activity"]


def test_a_task_has_one_main_session(agent, me, host, tmp_path):
    first, second = agent(key="first"), agent(key="second")
    task_id = first.call("task.create", title="Mine", claim=True)["task"]["id"]
    assert (
        "claimed"
        in second.refused("task.advance", taskId=task_id, expectedStatus="todo", to="in_progress").message
    )
    assert move(first, task_id, "todo", "in_progress")["sessionId"] == first.caller.session_id
    assert second.refused("task.update", taskId=task_id, claim=True).code == "APPROVAL_REQUIRED"
    host.detach(first.caller)
    assert (
        second.call("task.update", taskId=task_id, claim=True)["task"]["sessionId"]
        == second.caller.session_id
    )
    assert (
        host.db.value("SELECT group_concat(id) FROM sessions WHERE task_id = ?", (task_id,))
        == second.caller.session_id
    )
    stranger = agent(folder(tmp_path / "elsewhere"))
    stranger.call("project.get")
    assert (
        "another project"
        in me.refused("task.update", taskId=task_id, sessionId=stranger.caller.session_id).message
    )


def test_a_person_with_no_session_names_the_project(me):
    assert "projectId" in me.refused("task.list").recovery
    project_id = me.call("project.create", name="Plan")["project"]["id"]
    made = [
        task_at(me, "todo", projectId=project_id, priority=priority, description="长" * 1300)
        for priority in (3, 0, 2)
    ]
    first = me.call("task.list", projectId=project_id, limit=2)
    rest = me.call("task.list", projectId=project_id, cursor=first["nextCursor"])
    assert [each["id"] for each in first["tasks"] + rest["tasks"]] == [made[1], made[2], made[0]]
    assert len(first["tasks"][0]["description"]) == 200


def test_tasks_wait_for_one_another(client):
    first = client.call("task.create", title="First")["task"]["id"]
    second = client.call("task.create", title="Second", dependsOn=[first])["task"]["id"]
    assert client.refused("task.update", taskId=first, dependsOn=[second]).code == "INVALID_ARGUMENT"
    assert client.refused("task.update", taskId=first, dependsOn=[first]).code == "INVALID_ARGUMENT"
    assert [each["id"] for each in client.call("task.list", ready=True)["tasks"]] == [first]
    assert (
        first
        in client.refused("task.advance", taskId=second, expectedStatus="todo", to="in_progress").message
    )
    for now, to in pairwise(("todo", "in_progress", "in_review", "testing", "done")):
        client.call("task.advance", taskId=first, expectedStatus=now, to=to)
    assert [each["id"] for each in client.call("task.list", ready=True)["tasks"]] == [second]


def test_of_agents_that_claim_at_once_one_gets_the_task(client, connect):
    task_id = client.call("task.create", title="Only one")["task"]["id"]

    def claim(agent):
        try:
            return agent.call("task.update", taskId=task_id, claim=True)["task"]["sessionId"]
        except MoorageError:
            return None

    with ThreadPoolExecutor(4) as pool:
        won = list(
            filter(None, pool.map(claim, [connect(session=f"s{n}", toolsets="all") for n in range(4)]))
        )
    assert won == [client.call("task.get", taskId=task_id)["task"]["sessionId"]]


def test_a_deleted_dependency_can_be_kept_beside_a_new_one(client):
    old, new, task_id = (task_at(client, "todo") for _ in range(3))
    client.call("task.update", taskId=task_id, dependsOn=[old])
    client.call("task.update", taskId=old, deleted=True)
    client.call("task.update", taskId=task_id, dependsOn=[old, new])
    assert set(task(client, task_id)["dependsOn"]) == {old, new}
