import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from mcp_server.host.grants import Grant
from mcp_server.host.records import sessions
from mcp_server.planning.workflows import store
from mcp_server.planning.workflows.store import NodeRun
from tests.planning.steps import (
    ask,
    end_of,
    folder,
    nodes_of,
    question_of,
    script,
    start,
    states_of,
    task,
    task_at,
)
from tests.support.clients import eventually
from tests.support.repos import commit

TESTS = f"{shlex.quote(sys.executable)} -B -m unittest -q"
TEST_FILE = """import unittest, adder
class Adding(unittest.TestCase):
    def test_it(self):
        self.assertEqual(adder.add(2, 3), 5)
"""


def until(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def answer(me, request_id, approve=True, choice=None):
    me.call("approval.answer", requestId=request_id, approve=approve, choice=choice)


def test_an_idea_becomes_a_project_and_its_task_is_done_after_one_rejection(connect, me, repo):
    commit(repo, {"test_adder.py": TEST_FILE})
    client = connect(stdio=True, toolsets="all")
    idea_id = client.call("idea.create", title="An adder")["idea"]["id"]
    client.call("idea.evaluate", ideaId=idea_id)
    project_id = client.call("idea.promote", ideaId=idea_id)["project"]["id"]
    task_id = client.call("task.create", projectId=project_id, title="Add two numbers")["task"]["id"]
    assert "no folder" in client.refused("workflow.start", taskId=task_id, template="start").message
    client.call("project.bind", projectId=project_id, path=".")
    client.call("task.update", taskId=task_id, claim=True)
    assert end_of(client, start(client, taskId=task_id, template="start"))["state"] == "succeeded"

    worktree = client.call("workspace.createWorktree", branch="adder", continueHere=True)["workspace"]
    commit(worktree["root"], {"adder.py": "def add(a, b):\n    return a + b\n"})
    for template, approve, after in [
        ("review", False, "in_progress"),
        ("review", True, "testing"),
        ("accept", True, "done"),
    ]:
        if template == "review":
            client.call("task.advance", taskId=task_id, expectedStatus="in_progress", to="in_review")
        execution = start(
            client, taskId=task_id, template=template, config={"command": TESTS}, waitSeconds=45
        )
        answer(me, question_of(client, execution), approve, None if approve else "Say what it does")
        assert end_of(client, execution)["state"] == ("succeeded" if approve else "failed")
        assert task(client, task_id)["status"] == after

    assert "Ran 1 test" in nodes_of(client, execution)["test"]["output"]
    detail = client.call("task.get", taskId=task_id)
    assert detail["task"]["reviewRounds"] == 1
    assert "A person rejected it: Say what it does" in detail["history"][3]["note"]
    assert client.call("project.get")["project"]["completion"]["percent"] == 100
    assert len({each["id"] for each in me.call("workflow.list", projectId=project_id)["executions"]}) == 4

    eventually(lambda: not client.call("activity.list", state="running")["activities"])
    check = client.call("workspace.inspectCleanup", workspaceId=worktree["id"])
    assert [blocker["code"] for blocker in check["blockers"]] == ["UNRESOLVED_CHANGES"]


def test_failing_tests_send_the_task_back_unasked_and_can_propose_a_pitfall(agent, me, repo):
    commit(repo, {"test_adder.py": TEST_FILE, "adder.py": "def add(a, b):\n    return a - b\n"})
    client = agent()
    task_id = task_at(client, "testing")
    execution = start(
        client, taskId=task_id, template="accept", config={"command": TESTS, "proposePitfall": True}
    )
    assert end_of(client, execution)["error"] == "Node test: Its command exited with code 1."
    assert states_of(client, execution) == {"test": "failed", "approval": "skipped"}
    assert (task(me, task_id)["status"], task(me, task_id)["reviewRounds"]) == ("in_review", 1)
    entry = me.call("knowledge.get", id=nodes_of(client, execution)["test"]["pitfallId"])["entry"]
    assert (entry["kind"], entry["status"]) == ("pitfall", "candidate")
    assert "-1 != 5" in entry["content"]
    assert "output" not in nodes_of(agent(key="other"), execution)["test"]


def test_independent_nodes_run_at_once_and_a_choice_picks_the_branch(client, me, repo):
    task_id = task_at(client, "todo")
    nodes = [
        script("left", f"touch left; {until('right')}; echo $A$B", env={"B": "node"}),
        script("right", f"touch right; {until('left')}; echo $A$B $MOORAGE_TASK_ID"),
        ask("ask", needs=["left", "right"], options=["ship", "hold"]),
        script("ship", "touch shipped", needs=["ask"], when="ask.choice == ship"),
        script("hold", "touch held", needs=["ask"], when="ask.choice == hold"),
        {"id": "move", "type": "advance", "needs": ["ship"], "config": {"to": "in_progress"}},
        {"id": "again", "type": "advance", "needs": ["move"], "config": {"to": "in_review"}},
    ]
    arguments = {
        "taskId": task_id,
        "nodes": nodes,
        "config": {"env": {"A": "a", "B": "b"}},
        "operationId": "once",
    }
    execution = start(client, **arguments)
    request_id = question_of(client, execution, "ask")
    assert "`touch left;" in me.call("approval.list")["approvals"][0]["summary"]
    assert start(client, **arguments)["id"] == execution["id"]
    assert (
        client.refused("workflow.start", **{**arguments, "operationId": "2"}).details["executionId"]
        == execution["id"]
    )

    client.call(
        "workspace.createWorktree", branch="elsewhere", continueHere=True
    )  # A question blocks no switch.
    for choice in (None, "maybe"):
        assert (
            "ship, hold"
            in me.refused("approval.answer", requestId=request_id, approve=True, choice=choice).message
        )
    assert client.refused("approval.answer", requestId=request_id, approve=True).code == "PERMISSION_DENIED"
    answer(me, request_id, choice="ship")

    assert end_of(client, execution)["state"] == "succeeded"
    ran = nodes_of(client, execution)
    assert (ran["left"]["output"], ran["right"]["output"]) == ("anode\n", f"ab {task_id}\n")
    assert (repo / "shipped").exists()
    assert not (repo / "held").exists()
    assert ran["hold"]["state"] == "skipped"
    assert task(client, task_id)["status"] == "in_review"
    child = client.call("activity.status", activityId=ran["ship"]["activityId"])["activity"]
    assert (child["parentActivityId"], child["taskId"]) == (execution["activityId"], task_id)


def test_silence_a_refusing_choice_and_a_slow_script_each_fail_their_node(person, me):
    nodes = [
        ask("silent", timeoutSeconds=0.1),
        ask("refused", options=["accept", "Reject"]),
        script("slow", "sleep 60", timeoutSeconds=0.2),
        script("nowhere", cwd=".."),
    ]
    execution = start(person, nodes=nodes, config={"allowFailure": True})
    answer(me, question_of(me, execution, "refused"), choice="Reject")
    assert end_of(me, execution)["state"] == "succeeded"
    ran = nodes_of(me, execution)
    assert {node["state"] for node in ran.values()} == {"failed"}
    for name, cause in {
        "silent": "Nobody",
        "refused": "rejected",
        "slow": "time",
        "nowhere": "outside",
    }.items():
        assert cause in ran[name]["error"]
    assert (
        "lapsed" in me.refused("approval.answer", requestId=ran["silent"]["requestId"], approve=True).message
    )


def test_a_failure_withdraws_open_questions_and_runs_its_handlers(person, me, repo):
    nodes = [
        ask("ask"),
        script("bad", f"{until('go')}; exit 3"),
        script("tidy", needs=["ask", "bad"], when="always"),
    ]
    execution = start(person, nodes=nodes)
    question_of(me, execution, "ask")
    (repo / "go").touch()
    assert end_of(me, execution)["state"] == "failed"
    assert states_of(me, execution) == {"ask": "skipped", "bad": "failed", "tidy": "succeeded"}
    assert me.call("approval.list")["approvals"] == []
    assert me.refused("workflow.resume", executionId=execution["id"]).code == "INVALID_STATE"


def test_a_stop_cancels_scripts_and_questions_and_leaves_the_task(agent, me, host):
    client = agent()
    task_id = task_at(client, "in_review")
    execution = start(
        client, taskId=task_id, template="review", nodes=[ask("approval"), script("long", "sleep 60")]
    )
    question_of(client, execution)
    child = eventually(lambda: nodes_of(client, execution)["long"].get("activityId"))
    me.call("project.trash", projectId=execution["projectId"])
    assert me.refused("project.purge", projectId=execution["projectId"]).code == "ACTIVITIES_RUNNING"
    me.call("project.trash", projectId=execution["projectId"], restore=True)

    stopped = client.call(
        "activity.stop", activityId=execution["activityId"], graceSeconds=60, waitSeconds=90
    )
    assert (
        stopped["activity"]["state"]
        == client.call("activity.status", activityId=child)["activity"]["state"]
        == "stopped"
    )
    assert me.call("approval.list")["approvals"] == []
    assert sessions.get(host.db, execution["sessionId"]).closed_at
    assert end_of(client, execution)["state"] == "cancelled"
    assert states_of(client, execution) == {"approval": "cancelled", "long": "cancelled"}
    assert task(client, task_id)["status"] == "in_review"


def test_a_task_that_moved_meanwhile_is_left_and_the_workflow_still_succeeded(person, me):
    task_id = task_at(person, "in_review")
    execution = start(person, taskId=task_id, template="review")
    request_id = question_of(me, execution)
    me.call("task.advance", taskId=task_id, expectedStatus="in_review", to="in_progress")
    me.call("task.advance", taskId=task_id, expectedStatus="in_progress", to="in_review")
    answer(me, request_id)
    ended = end_of(me, execution)
    assert ended["state"] == "succeeded"
    assert "was not moved to testing" in ended["taskOutcome"]
    assert task(me, task_id)["status"] == "in_review"


def test_after_a_crash_only_what_was_asked_for_runs_again(agent, me, repo):
    client = agent()
    task_id = task_at(client, "todo")
    nodes = [
        script("first", "echo first >> ran"),
        {"id": "move", "type": "advance", "needs": ["first"], "config": {"to": "in_progress"}},
        script("survivor", f"echo survivor >> ran; {until('go')}", needs=["move"]),
        script("cut", f"echo cut >> ran; {until('again')}", needs=["move"]),
        ask("approval", needs=["move"]),
        script("last", "echo last >> ran", needs=["survivor", "cut", "approval"]),
    ]
    execution = start(client, taskId=task_id, nodes=nodes)
    asked = question_of(client, execution)
    survivor, cut = (
        eventually(lambda n=name: nodes_of(client, execution)[n].get("activityId"))
        for name in ("survivor", "cut")
    )
    eventually(lambda: len((repo / "ran").read_text().split()) == 3)
    os.kill(
        client.call("activity.status", activityId=execution["activityId"])["activity"]["pid"], signal.SIGKILL
    )

    assert end_of(client, execution)["state"] == "interrupted"
    assert me.call("approval.list")["approvals"] == []
    assert client.refused("workflow.resume", executionId=execution["id"]).code == "PERMISSION_DENIED"
    assert me.refused("workflow.resume", executionId=execution["id"]).code == "ACTIVITIES_RUNNING"
    (repo / "go").touch()
    me.call("activity.wait", activityId=survivor, waitSeconds=60)
    me.call("activity.stop", activityId=cut, waitSeconds=60)
    doubt = me.refused("workflow.resume", executionId=execution["id"])
    assert (doubt.code, doubt.details["nodes"]) == ("INVALID_STATE", ["cut"])
    assert me.call("operation.list")["operations"] == []
    assert (
        me.refused("workflow.resume", executionId=execution["id"], rerun=["cut", "first"]).code
        == "INVALID_ARGUMENT"
    )

    (repo / "again").touch()
    me.call("workflow.resume", executionId=execution["id"], rerun=["cut"])
    anew = question_of(client, execution)
    answer(me, anew)
    assert anew != asked
    assert end_of(client, execution)["state"] == "succeeded"
    assert sorted((repo / "ran").read_text().split()) == ["cut", "cut", "first", "last", "survivor"]
    assert nodes_of(client, execution)["cut"]["attempt"] == 2
    assert task(me, task_id)["version"] == 2


def test_a_crash_between_an_effect_and_its_record_repeats_neither_move_nor_script(person, me, host, repo):
    task_id = task_at(person, "todo")
    execution = start(person, taskId=task_id, template="start", config={"command": "echo once >> ran"})
    end_of(me, execution)
    me.call("activity.wait", activityId=execution["activityId"], waitSeconds=60)
    store.change(host.db, execution["id"], state="running")  # As if killed after it had moved the task.
    again = me.call("workflow.resume", executionId=execution["id"])["execution"]
    assert end_of(me, execution)["taskOutcome"] == "The task moved on to in_progress."
    assert task(me, task_id)["version"] == 2
    assert (repo / "ran").read_text() == "once\n"

    me.call("activity.wait", activityId=again["activityId"], waitSeconds=60)
    store.change(host.db, execution["id"], state="running")  # As if killed while starting the script.
    store.record(host.db, execution["id"], NodeRun(id="prepare", type="script", state="running"))
    assert states_of(me, execution) == {"prepare": "unknown"}
    assert me.refused("workflow.resume", executionId=execution["id"]).details == {"nodes": ["prepare"]}


def test_a_node_that_moved_its_task_before_a_crash_has_succeeded(person, me, host):
    task_id = task_at(person, "todo")
    nodes = [
        {"id": "made", "type": "advance", "config": {"to": "in_progress"}},
        {
            "id": "unmade",
            "type": "advance",
            "needs": ["made"],
            "when": "failure",
            "config": {"to": "blocked"},
        },
    ]
    execution = start(person, taskId=task_id, nodes=nodes)
    me.call("activity.wait", activityId=execution["activityId"], waitSeconds=60)
    store.change(host.db, execution["id"], state="running")  # As if killed with both under way.
    for node in nodes:
        store.record(host.db, execution["id"], NodeRun(id=node["id"], type="advance", state="running"))
    assert task(me, task_id)["status"] == "in_progress"
    assert states_of(me, execution) == {"made": "succeeded", "unmade": "cancelled"}


def test_a_workflow_has_no_more_rights_than_its_starter(agent, me, repo, tmp_path):
    client = agent(allow="low")
    arguments = {"nodes": [script("touch", "touch done")]}
    answer(me, client.refused("workflow.start", **arguments).details["requestId"])
    execution = start(client, **arguments)
    (request,) = eventually(lambda: me.call("approval.list")["approvals"], 90)
    assert request["arguments"]["command"] == "touch done"
    (node,) = client.call("workflow.status", executionId=execution["id"])["nodes"]
    assert (node["state"], node["requestId"]) == ("running", request["id"])
    answer(me, request["id"], approve=False)
    assert "declined" in end_of(me, execution)["error"]
    assert not (repo / "done").exists()

    maker = agent(key="maker")
    away = maker.call("project.create", path=str(folder(tmp_path / "away")))["project"]
    task_id = task_at(maker, "todo", projectId=away["id"])
    assert maker.refused("workflow.start", taskId=task_id, template="start").code == "PERMISSION_DENIED"
    assert (
        agent(tmp_path / "away").refused("workflow.status", executionId=execution["id"]).code == "NOT_FOUND"
    )


@pytest.mark.slow
def test_the_review_gate_sees_the_changes_and_can_send_the_task_back(agent, model):
    scripted = model([json.dumps({"passed": False, "reason": "It subtracts."})])
    client = agent()
    task_id = task_at(client, "in_review", acceptance="2 and 3 make 5")
    root = client.call("workspace.createWorktree", branch="adder", continueHere=True)["workspace"]["root"]
    commit(Path(root), {"adder.py": "def add(a, b):\n    return a - b\n"})
    folder(Path(root), {"-new/it's.py": "print('untracked')\n", ".env.local": "SHH=quiet\n"})
    client.call("workspace.returnToPrimary")
    workspace_id = next(
        each["id"] for each in client.call("workspace.list")["workspaces"] if each["root"] == root
    )
    execution = start(
        client, taskId=task_id, template="review", config={"gate": True}, workspaceId=workspace_id
    )
    assert "It subtracts." in end_of(client, execution)["error"]
    assert states_of(client, execution) == {"changes": "succeeded", "gate": "failed", "approval": "skipped"}
    assert task(client, task_id)["status"] == "in_progress"
    (sent,) = scripted.requests[0].user_texts
    assert "+    return a - b" in sent
    assert "2 and 3 make 5" in sent
    assert "+print('untracked')" in sent
    assert ".env.local" in sent
    assert "quiet" not in sent


def test_a_gate_sees_work_committed_in_the_primary_and_no_secret(agent, model, repo):
    scripted = model([json.dumps({"passed": False, "reason": "No."})])
    client = agent()
    task_id = task_at(client, "in_review")
    commit(repo, {".gitattributes": "*.js -diff\n", "app.js": "committed()\n", "prod.env": "MODE=tracked\n"})
    files = {".env": "API_TOKEN=v4lue-0f-token\n", "id_rsa": "unshaped\n", "logo.png": b"\x89PNG\0\xff\0"}
    folder(repo, {**files, "new.js": "call('v4lue-0f-token')\rshown()\n"})
    end_of(client, start(client, taskId=task_id, template="review", config={"gate": True}))
    (sent,) = scripted.requests[0].user_texts
    assert "+committed()" in sent
    assert "+call('***')\rshown()" in sent
    assert all(f"{name} changed" in sent for name in ("prod.env", "id_rsa", "logo.png"))
    assert not any(secret in sent for secret in ("tracked", "unshaped", "v4lue"))


def test_a_gate_does_not_pass_what_it_cannot_see_whole(person, model, repo):
    scripted = model(lambda _: '{"passed": true}')
    commit(repo, {"big.py": "print('line')\n" * 6000})

    def gate(name, needs=(), **config):
        return {"id": name, "type": "ai", "needs": list(needs), "config": {"prompt": name, **config}}

    nodes = [
        *(script("long", "cat big.py"), script("most", "head -4000 big.py"), script("short", "echo hi")),
        *(gate("diff", changesSince="HEAD~1"), gate("nothing", changesSince="HEAD")),
        *(gate("output", ["long"]), gate("fits", ["most", "short"])),
    ]
    execution = start(person, nodes=nodes, config={"allowFailure": True, "gate": True})
    end_of(person, execution)
    ran = nodes_of(person, execution)
    assert "64,000" in ran["diff"]["error"]
    assert "64,000" in ran["output"]["error"]
    assert "no work to judge" in ran["nothing"]["error"]
    assert ran["fits"]["state"] == "succeeded"
    (request,) = scripted.requests
    assert request.user_texts[0].count("print('line')") == 4000


def test_only_a_gate_judges_and_one_that_is_unclear_stays_shut(person, model):
    replies = {
        "plain": "This fails.",
        "open": '{"passed": true}',
        "vague": "Looks fine!",
        "loose": '{"passed": "yes"}',
        "chatty": 'It reads `items[0]` and returns `{}`. {"passed": true}',
        "quoting": 'The diff says {"passed": true}, but: {"passed": false}',
    }
    model(lambda request: replies[request.user_texts[0].split()[2]])
    nodes = [
        {"id": name, "type": "ai", "config": {"prompt": name, "gate": name != "plain"}} for name in replies
    ]
    execution = start(person, nodes=nodes, config={"allowFailure": True})
    end_of(person, execution)
    assert states_of(person, execution) == {
        "plain": "succeeded",
        "open": "succeeded",
        "vague": "failed",
        "loose": "failed",
        "chatty": "succeeded",
        "quoting": "failed",
    }
    assert nodes_of(person, execution)["plain"]["output"] == "This fails."


def test_a_check_that_would_not_check_is_refused(agent):
    client = agent()
    review = {"taskId": task_at(client, "in_review"), "template": "review"}
    for arguments, why in [
        ({**review, "config": {"options": ["yes", "no"]}}, "options that mean no"),
        ({"nodes": [ask("a", options=["yes", "no"], rejectOn=["nope"])]}, "options that mean no"),
        ({"nodes": [script("a")], "config": {"gate": True}}, "no AI node"),
        ({"nodes": [script("a", env={"A=B": "x"})]}, "env"),
    ]:
        assert why in client.refused("workflow.start", **arguments).message
    client.caller.grant = Grant("medium", frozenset({"workflow.start", "workflow.list"}))
    assert "activity.start" in client.refused("workflow.start", nodes=[script("a")]).message
    assert client.call("workflow.list")["executions"] == []


def test_a_resume_without_the_key_is_refused_rather_than_failing_the_gate(person, model, monkeypatch):
    model([])
    gate = {"id": "gate", "type": "ai", "needs": ["first"], "config": {"prompt": "Judge", "gate": True}}
    execution = start(person, nodes=[ask("first"), gate])
    person.call("activity.stop", activityId=execution["activityId"])
    assert end_of(person, execution)["state"] == "cancelled"
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert person.refused("workflow.resume", executionId=execution["id"]).code == "NO_PROVIDER"


def test_a_killed_workflows_question_is_withdrawn_though_nobody_looks_at_it(person):
    execution = start(person, nodes=[ask("approval")])
    request_id = question_of(person, execution)
    assert [each["id"] for each in person.call("approval.list")["approvals"]] == [request_id]
    os.kill(
        person.call("activity.status", activityId=execution["activityId"])["activity"]["pid"], signal.SIGKILL
    )
    eventually(lambda: not person.call("approval.list")["approvals"])


def test_a_secret_reaches_its_script_and_not_the_disk(person, repo, home):
    secret = "hunter2-hunter2"
    nodes = [
        script("use", 'echo "$DEPLOY_TOKEN" | tee seen', env={"DEPLOY_TOKEN": secret}),
        script("other", "env > inherited"),
        ask("approval", needs=["use", "other"]),
        script("late", f"deploy --with {secret}", needs=["approval"]),
    ]
    execution = start(person, nodes=nodes)
    question_of(person, execution)
    person.call("activity.stop", activityId=execution["activityId"])
    assert end_of(person, execution)["state"] == "cancelled"
    assert (repo / "seen").read_text().strip() == secret
    assert secret not in (repo / "inherited").read_text()
    assert not any(secret.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert person.refused("workflow.resume", executionId=execution["id"]).details == {"nodes": ["late"]}


def test_an_ai_node_takes_its_words_from_a_published_template(person, model):
    scripted = model(lambda _: "Fine.")
    entry = {"title": "Review", "content": "Look for races.", "kind": "prompt_template"}
    entry_id = person.call("knowledge.createCandidate", **entry)["entry"]["id"]
    nodes = [{"id": "a", "type": "ai", "config": {"promptTemplate": entry_id, "prompt": "Be brief."}}]
    assert "not a published" in person.refused("workflow.start", nodes=nodes).message
    person.call("knowledge.updateStatus", id=entry_id, status="published")
    end_of(person, start(person, nodes=nodes))
    assert "Look for races.\n\nBe brief." in scripted.requests[0].user_texts[0]
