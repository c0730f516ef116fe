import json
import shutil
import threading

import pytest

from examples.provider_rules import tokens_in
from examples.scripted_model import KEY, Reply, cut, fail, stall, use
from tests.support.clients import Direct, eventually


def write(path, content="x"):
    return "files_write", {"path": path, "content": content}


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
def test_calls_run_in_order_and_their_results_go_back(hosted, model, configure, repo, wire):
    configure(f'[providers.p]\ntype = "{wire}"\nbase_url = "{model.url}"\nmodel = "m"')
    calls = [write("a", "one"), ("files_read", {"path": "a"}), ("files_read", {"path": "b"}), ("no_such", {})]
    model.script = [Reply("Working.", calls), "Done."]
    agent = hosted(allow="medium", system="You are the coder.")
    spent = []
    outcome = agent.run(after_call=spent.append)
    assert (outcome.state, outcome.text, outcome.turns, outcome.usage.output_tokens) == (
        "finished",
        "Done.",
        2,
        40,
    )
    assert [usage.input_tokens for usage in spent] == [tokens_in(each.body) for each in model.requests]
    assert agent.outcomes() == ["ok", "ok", "NOT_FOUND", "NOT_FOUND"]
    last = model.requests[-1]
    assert last.tool_results == agent.texts("tool")
    assert json.loads(last.tool_results[1])["content"] == "one"
    assert all(
        part in last.system for part in ("a substitute is not success", "You are the coder.", str(repo))
    )
    assert "operationId" not in str(
        [tool.get("input_schema") or tool["function"]["parameters"] for tool in last.body["tools"]]
    )
    summary = agent.transcript()["agent"]
    assert (summary["state"], summary["usage"]["inputTokens"], summary["messageCount"]) == (
        "finished",
        sum(usage.input_tokens for usage in spent),
        7,
    )
    assert agent.log[:2] == ["Agent: Working.", '-> files.write {"path":"a","content":"one"}']


def test_it_fails_at_its_turn_limit_and_can_go_on(hosted, model):
    model.script = lambda request: (
        use("files_read", path=f"{request.turn}") if request.turn < 12 else "At last."
    )
    agent = hosted(max_turns=10)
    outcome = agent.run()
    assert (outcome.state, len(model.requests)) == ("failed", 10)
    assert "limit of 10 turns" in outcome.reason
    assert agent.transcript()["agent"]["state"] == "failed"
    assert agent.run().text == "At last."


def test_a_broken_stream_is_neither_stored_nor_run(hosted, model, repo):
    model.script = lambda _: Reply("Half a thought", [write("a")], cut=True, input_tokens=100)
    agent = hosted(allow="medium")
    outcome = agent.run()
    assert (outcome.state, len(model.requests), outcome.usage.input_tokens) == ("failed", 3, 300)
    assert "Half a thought" not in str(agent.transcript())
    assert not (repo / "a").exists()
    model.script = [fail(529), cut(), "Whole."]
    assert agent.run().state == "finished"
    assert agent.texts("assistant") == ["Whole."]


def test_a_call_that_is_cut_off_or_refused_never_runs(hosted, model, repo):
    model.script = [
        Reply(calls=[write("a"), ("files_write", '{"path": "b", "content": "hal')], stop_reason="max_tokens"),
        Reply(calls=[("files_write", '{"path": "d", "content": ""')]),
        Reply(calls=[write("e")], stop_reason="schema_enforcement_failed"),
        Reply(calls=[write("f")], stop_reason="refusal"),
    ]
    agent = hosted(allow="medium")
    assert agent.run().reason == "The model refused to go on."
    model.script = [Reply(calls=[write("c")], stop_reason="model_context_window_exceeded")]
    assert "is full" in agent.run().reason
    assert agent.outcomes() == [
        *["LIMIT_EXCEEDED"] * 2,
        "INVALID_ARGUMENT",
        "INVALID_STATE",
        "LIMIT_EXCEEDED",
    ]
    assert not list(repo.glob("?"))


def test_text_cut_off_by_the_limit_and_a_pause_are_continued(hosted, model):
    model.script = [
        Reply("One moment", stop_reason="pause_turn"),
        Reply("A long ans", stop_reason="max_tokens"),
        "wer.",
    ]
    agent = hosted()
    assert agent.run().state == "finished"
    assert agent.texts("assistant") == ["One moment", "A long ans", "wer."]
    assert "cut off" in model.requests[-1].user_texts[-1]


def test_signed_thinking_goes_back_unchanged_even_after_a_restart(hosted, model):
    model.script = [Reply("Looking.", [("files_list", {})], thinking="Hmm."), "Done."]
    agent = hosted(max_turns=1)
    assert [agent.run().state, agent.run().state] == ["failed", "finished"]
    thinking, said, call = model.requests[1].messages[1]["content"]
    assert thinking["thinking"] == "Hmm."
    assert not model.refusals
    assert (said, set(call)) == ({"type": "text", "text": "Looking."}, {"type", "id", "name", "input"})


def test_a_stop_ends_a_silent_stream_and_the_conversation_can_go_on(hosted, model):
    model.script = [stall(), "Done."]
    agent = hosted()
    running = agent.start()
    eventually(lambda: model.requests)
    assert agent.transcript()["agent"]["state"] == "running"
    agent.cancelled.set()
    assert running.result(30).state == "stopped"
    assert agent.messages("assistant")[0]["stopReason"] == "stopped"
    assert agent.run(cancelled=threading.Event()).text == "Done."
    assert model.requests[1].messages[-1]["role"] == "user"


def test_the_hook_before_a_call_can_stop_the_run(hosted, model):
    model.script = lambda _: use("files_list")
    outcome = hosted().run(before_call=lambda: "Over budget." if len(model.requests) == 2 else None)
    assert (outcome.state, outcome.reason, len(model.requests)) == ("stopped", "Over budget.", 2)


def test_a_call_over_the_ceiling_waits_for_a_person(hosted, model, me, person, repo):
    model.script = [Reply(calls=[("files_list", {}), write("yes"), write("no")]), "Done."]
    agent = hosted()
    running = agent.start()
    for name, approve in (("yes", True), ("no", False)):
        (request,) = eventually(lambda: person.call("approval.list")["approvals"])
        assert request["arguments"]["path"] == name
        assert not (repo / name).exists()
        assert request["id"] in str(me.call("session.status"))
        assert agent.transcript()["agent"]["state"] == "awaiting-approval"
        person.call("approval.answer", requestId=request["id"], approve=approve)
    assert running.result(30).state == "finished"
    assert agent.outcomes() == ["ok", "ok", "PERMISSION_DENIED"]
    assert (repo / "yes").exists()
    assert not (repo / "no").exists()


def test_a_stop_withdraws_a_request_and_runs_nothing_more(hosted, model, person, repo):
    model.script = [Reply(calls=[write("a"), ("files_list", {})])]
    agent = hosted()
    running = agent.start()
    eventually(lambda: person.call("approval.list")["approvals"])
    agent.cancelled.set()
    assert running.result(30).state == "stopped"
    assert agent.outcomes() == ["INVALID_STATE"] * 2
    assert person.call("approval.list")["approvals"] == []


def test_only_granted_tools_are_offered_or_run(hosted, model):
    model.script = [Reply(calls=[("workspace_list", {}), ("approval_list", {}), write("tests/a")]), "Done."]
    agent = hosted(allow="medium", toolsets=["files"], paths=["src/"])
    agent.run()
    assert agent.outcomes() == ["PERMISSION_DENIED"] * 3
    assert {name.partition("_")[0] for name in model.requests[0].tools} == {"files"}


class Crash(BaseException):
    pass


def crash_after_first_call(agent, monkeypatch):
    """The call has run, and its result is not yet in the transcript."""

    def call(*arguments, real=agent.host.call):
        real(*arguments)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(agent.host, "call", call)
        agent.run()


@pytest.mark.parametrize(("told", "second"), [(False, "ok"), (True, "INVALID_STATE")])
def test_after_a_crash_a_call_that_ran_is_not_run_again(hosted, model, repo, monkeypatch, told, second):
    (repo / "f").write_text("a")
    model.script = [
        Reply(calls=[("files_edit", {"path": "f", "old": "a", "new": "ab"}), write("g")]),
        "Done.",
    ]
    agent = hosted(allow="medium")
    crash_after_first_call(agent, monkeypatch)
    assert agent.transcript()["agent"]["state"] == "interrupted"
    if told:
        agent.tell("Leave g alone.")
    assert agent.run(queue_first=True).state == "finished"
    assert agent.outcomes() == ["ok", second]
    assert ((repo / "f").read_text(), (repo / "g").exists()) == ("ab", not told)


def test_two_drivers_do_not_both_run_it(hosted, model):
    model.script = lambda request: use("files_list") if request.turn < 3 else "Done."
    agent = hosted()
    both = [agent.start(), agent.start()]
    assert sorted(each.result(30).turns for each in both) == [0, 4]


def test_the_key_is_not_stored_even_when_the_agent_reads_it(hosted, model, repo, home):
    (repo / "notes").write_text(f"it is {KEY}")
    model.script = [use("files_read", path="notes"), f"It is {KEY}."]
    agent = hosted(f"Find {KEY}")
    agent.tell(f"Is it {KEY}?")
    agent.run()
    assert "it is ***" in agent.texts("tool")[0]
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_odd_text_from_a_model_is_survived(hosted, model, configure):
    configure(f'[providers.p]\ntype = "openai"\nbase_url = "{model.url}"\nmodel = "m"')
    paths = ('"\\u0000"', '"\\ud800"', "NaN", "[" * 5000)
    model.script = [Reply("\ud800", [("files_read", f'{{"path": {path}}}') for path in paths]), "a\0b"]
    agent = hosted()
    assert agent.run().state == "finished"
    assert agent.outcomes() == ["INVALID_ARGUMENT"] * 4
    assert agent.texts("assistant")[1] == "a\ufffdb"


def test_a_small_window_is_trimmed_and_the_transcript_stays_whole(hosted, model, configure, repo):
    configure(f'[providers.p]\nbase_url = "{model.url}"\nmodels = [{{name = "m", context_tokens = 30000}}]')
    (repo / "big").write_text("word " * 2000)
    model.script = [*(use("files_read", path="big", lineCount=count) for count in range(1, 10)), "Done."]
    agent = hosted("The task.", toolsets=["files"])
    assert agent.run().state == "finished"
    assert model.requests[-1].user_texts[0].startswith("The task.\n[Moorage] 10 messages are left out")
    assert 3 <= len(model.requests[-1].tool_results) < 6
    page, seen = {"nextCursor": "0"}, []
    while "nextCursor" in page:
        page = agent.transcript(cursor=page["nextCursor"])
        assert "truncated" not in page
        seen += page["messages"]
    assert [message["role"] for message in seen] == ["user", *["assistant", "tool"] * 9, "assistant"]
    assert seen[2]["truncated"]
    assert (
        json.loads(agent.transcript(messageId=seen[2]["id"])["messages"][0]["text"])["content"]
        == "word " * 2000
    )


@pytest.fixture
def worktree(me):
    return me.call("workspace.createWorktree", branch="side")["workspace"]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_switch_returns_once_and_the_rest_of_its_turn_runs_nowhere(
    hosted, model, repo, worktree, monkeypatch, crashes
):
    switch = ("workspace_switch", {"targetWorkspaceId": worktree["id"]})
    model.script = [Reply(calls=[switch, write("early")]), Reply(calls=[write("late")]), "Done."]
    agent = hosted(allow="medium")
    if crashes:
        crash_after_first_call(agent, monkeypatch)
    assert agent.run().state == "finished"
    assert agent.outcomes() == ["ok", "STALE_BINDING", "ok"]
    found = [str(path) for path in repo.parent.rglob("*") if path.name in ("early", "late")]
    assert found == [f"{worktree['root']}/late"]
    runs = [message["runId"] for message in agent.transcript()["messages"]]
    assert runs == [runs[0]] * 4 + [runs[-1]] * 4
    assert runs[0] != runs[-1]
    after = model.requests[1]
    assert after.system == model.requests[0].system
    assert worktree["root"] in after.user_texts[1]
    assert after.user_texts[0] == "Do it."
    assert len(after.user_texts) == 2


def test_calls_written_before_a_person_moved_the_agent_do_not_run(hosted, model, host, worktree):
    def move_while_thinking(request):
        if request.turn:
            return "Done."
        Direct(host, host.person(session_id=agent.id)).call(
            "workspace.switch", targetWorkspaceId=worktree["id"]
        )
        return Reply(calls=[write("a")])

    model.script = move_while_thinking
    agent = hosted(allow="medium")
    agent.run()
    assert agent.outcomes() == ["STALE_BINDING"]
    assert worktree["root"] in agent.texts("context")[0]


def test_an_agent_whose_worktree_is_deleted_is_told_and_writes_nothing_in_the_primary(
    hosted, model, repo, worktree
):
    model.script = [Reply(calls=[write("a"), write("b")]), "It has gone."]
    agent = hosted(allow="medium", workspace=worktree["id"])
    agent.tell("And then this.")
    shutil.rmtree(worktree["root"])
    agent.run()
    assert agent.outcomes() == ["STALE_BINDING"] * 2
    assert not list(repo.glob("?"))
    assert "Your workspace is gone" in agent.texts("context")[0]
    assert [item["state"] for item in agent.transcript()["queue"]] == ["blocked-workspace-change"]
