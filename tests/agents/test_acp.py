"""The runner for the Agent Client Protocol, against a scripted program. tests/clients has the real ones."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from mcp_server.agents.conversation import records
from mcp_server.agents.runners.acp import runner
from mcp_server.base import announcing
from tests.support.clients import eventually, moorage

SCRIPTED = Path(__file__).with_name("scripted_acp.py")


class Program:
    def __init__(self, folder, configure, hosted):
        self.folder = folder
        self._configure = configure
        self._hosted = hosted
        folder.mkdir()
        self.configure()

    def configure(self, more=""):
        command = [sys.executable, "-I", "-S", str(SCRIPTED), str(self.folder)]
        self._configure(f"[runners.mine]\ncommand = {json.dumps(command)}\n{more}")

    def script(self, *turns, **options):
        (self.folder / "script.json").write_text(json.dumps({"turns": turns, **options}))

    def agent(self, *turns, script=None, **options):
        self.script(*turns, **(script or {}))
        return self._hosted(**{"runner": "mine", "allow": "medium", **options})

    def heard(self, method):
        messages = map(json.loads, (self.folder / "heard.jsonl").read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") == method]

    @property
    def prompts(self):
        return [params["prompt"][0]["text"] for params in self.heard("session/prompt")]


@pytest.fixture
def program(tmp_path, configure, hosted):
    return Program(tmp_path / "program", configure, hosted)


def error(code, message):
    return {"error": {"code": code, "message": message}}


def ending(**fields):
    return ["end", {"result": {"stopReason": "end_turn", **fields}}]


def total(tokens):
    return ["tell", "usage_update", {"used": 1, "size": 9, "cumulativeUsage": {"totalTokens": tokens}}]


def test_its_own_calls_and_moorages_are_each_in_the_transcript_once(program):
    agent = program.agent([["use", "session_status", {}], ["run", "echo hi"], ["say", "Done."]])
    assert agent.run().text == "Done."
    status, command = map(json.loads, agent.texts("tool"))
    assert status["sessionId"] == agent.id
    assert command == {"output": "hi\n"}


def test_a_program_that_never_pauses_gets_its_tools_answer(program):
    agent = program.agent([["use_while_chatting", "session_status"]])
    assert agent.run().text == "Answered."


def test_a_silent_call_of_its_own_is_named(program, monkeypatch, tmp_path):
    said = tmp_path / "said"

    def say(line):
        if "Its call of execute has not ended" in line:
            said.touch()

    monkeypatch.setattr("mcp_server.agents.runners.program.SILENCE_SECONDS", 0.1)
    until_said = f"for _ in $(seq 60); do test -e {said} && break; sleep 0.05; done"
    program.agent([["run", until_said]]).run(say=say)
    assert said.exists()


def test_a_tool_outside_its_grant_is_refused(program):
    agent = program.agent([["use", "task_list", {}]])
    agent.run()
    assert agent.outcomes() == ["PERMISSION_DENIED"]


def test_it_lands_in_the_inbox_when_it_asks_to_read_a_secret_file(program, repo, me):
    (repo / ".env").write_text("TOKEN=only-for-the-user\n")
    read = {"kind": "read", "locations": [{"path": str(repo / ".env")}]}
    agent = program.agent([["run", "touch was-read", read]])
    running = agent.start()
    (request,) = eventually(lambda: me.call("session.status")["pendingApprovals"], 30)
    moorage("deny", request["id"])
    assert running.result(30).state == "finished"
    assert not (repo / "was-read").exists()


@pytest.mark.parametrize(
    ("path", "may"), [("new.txt", True), ("../outside", False), (".mcp.json", False), ("", False)]
)
def test_an_edit_that_it_asks_about_is_held_to_the_workspace(program, repo, path, may):
    edit = {"kind": "edit", "locations": [{"path": str(repo / path)}] if path else []}
    program.agent([["run", "touch ran", edit]]).run()
    assert (repo / "ran").exists() == may


def test_a_command_is_judged_even_with_the_title_of_one_of_moorages_tools(program, repo):
    agent = program.agent([["run", "touch ran", {"title": "moorage_session_status"}]], toolsets=["session"])
    agent.run()
    assert not (repo / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({}, "medium risk or more"), ({"allow": "medium", "toolsets": ["files"]}, "activity.start")],
)
def test_it_is_not_started_without_leave_to_run_commands(program, me, arguments, words):
    assert words in me.refused("agent.start", prompt="Do it.", runner="mine", **arguments).message


def test_an_unknown_runner_is_refused_with_the_names_of_the_others(program, me):
    assert "opencode, mine" in me.refused("agent.start", prompt="Do it.", runner="mien").message


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('[runners.mine]\ncommand = ["no-such-program"]', "not on PATH"),
        ("[runners.mine]\ncommand = []", "runners.mine.command"),
        ('[runners.mine]\ncommand = "sh -c true"', "runners.mine.command"),
        ('[runners.codex]\ncommand = ["sh"]', "name is taken"),
    ],
)
def test_a_faulty_table_is_named(me, configure, table, words):
    configure(table)
    assert words in me.refused("agent.start", prompt="Do it.", runner="mine", allow="medium").message


def test_the_files_are_saved_before_it_acts_unasked(program, repo, me):
    (repo / "draft.txt").write_text("only copy\n")
    program.agent([["run", "git clean -fdx"]]).run()
    assert "before a turn of mine" in moorage("checkpoints", cwd=repo).stdout


def test_a_program_that_can_resume_is_told_only_the_new_message(program):
    agent = program.agent([["say", "One."]], [["say", "Two."]], script={"loads": True})
    agent.run()
    agent.tell("And more.")
    agent.run()
    assert "Do it." not in program.prompts[1]
    assert agent.texts("assistant") == ["One.", "Two."]


@pytest.mark.parametrize("script", [{}, {"loads": True, "session/load": error(-32603, "Gone.")}])
def test_a_program_that_cannot_resume_is_told_the_conversation(program, script):
    agent = program.agent([["say", "One."]], [["say", "Two."]], script=script)
    agent.run()
    agent.tell("And more.")
    assert agent.run().state == "finished"
    assert "User: Do it.\nYou: One.\n" in program.prompts[1]
    assert program.prompts[1].count("And more.") == 1


def test_after_a_switch_it_starts_afresh_in_the_new_folder(program, me):
    side = me.call("workspace.createWorktree", branch="side")["workspace"]
    switch = ["use", "workspace_switch", {"targetWorkspaceId": side["id"]}]
    program.agent([switch, ["wait"]], [["run", "touch here"]], script={"loads": True}).run()
    assert Path(side["root"], "here").exists()
    assert not program.heard("session/load")


@pytest.mark.parametrize("step", ["wait", "hang"])
def test_a_stop_keeps_the_text_so_far(program, step):
    agent = program.agent([["say", "First I look. Then"], [step]])
    running = agent.start()
    eventually(lambda: "Agent: First I look." in agent.log, 30)
    agent.cancelled.set()
    assert running.result(30).state == "stopped"
    assert agent.texts("assistant") == ["First I look. Then"]
    assert step == "wait" or not psutil.pid_exists(int((program.folder / "pid").read_text()))


def test_a_program_that_never_reads_or_answers_fails_at_its_start(hosted, configure, monkeypatch):
    monkeypatch.setattr(runner, "START_SECONDS", 0.1)
    configure('[runners.mine]\ncommand = ["sleep", "600"]')
    assert "no answer to initialize" in hosted(runner="mine", allow="medium").run().reason


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (["die", "Out of memory."], "ended unexpectedly. Out of memory."),
        (["flood"], "more than 1,000,000 characters"),
        (["end", error(-32603, "No such model.")], "No such model."),
        (["end", {"error": "Oops."}], "broke the protocol"),
        (["end", {"result": None}], "broke the protocol"),
        (ending(stopReason="refusal"), "refused"),
    ],
)
def test_a_turn_that_goes_wrong_fails_it_with_the_reason(program, step, words):
    outcome = program.agent([step]).run()
    assert outcome.state == "failed"
    assert words in outcome.reason


def test_stray_output_and_unknown_updates_are_passed_over(program):
    noise = [["print", line] for line in ("Welcome!", "[]", "{}", '{"method": "session/update"}')]
    assert program.agent([*noise, ["tell", "novelty", {}], ["say", "Done."]]).run().text == "Done."


def test_a_program_that_needs_a_login_says_so(program):
    agent = program.agent(script={"session/new": error(-32000, "Authentication required")})
    assert "sign in" in agent.run().reason
    assert agent.transcript()["agent"]["failure"] == "credentials"


def test_a_model_that_it_cannot_be_given_fails_it(program):
    assert "no choice of model" in program.agent([], model="large").run().reason


@pytest.mark.parametrize(("passed", "seen"), [([], False), (["GEMINI_API_KEY"], True)])
def test_a_key_is_withheld_unless_it_is_passed(program, repo, host, passed, seen):
    program.configure(f"[agents]\npass_env = {json.dumps(passed)}")
    host.environment["GEMINI_API_KEY"] = "a-dummy-key-for-a-test"
    program.agent([["run", 'test -n "$GEMINI_API_KEY" && touch seen']]).run()
    assert (repo / "seen").exists() == seen


@pytest.mark.parametrize(
    ("steps", "tokens"),
    [
        ([["tell", "usage_update", {"used": 50, "size": 100}]], None),
        ([ending(usage={"totalTokens": 30, "outputTokens": 10})], 30),
        ([total(10), total(25), ending(usage={"totalTokens": 25})], 25),
    ],
)
def test_only_tokens_that_it_told_are_shown(program, steps, tokens):
    agent = program.agent(steps)
    agent.run()
    assert agent.transcript()["agent"].get("tokens") == tokens


def test_a_count_that_is_not_told_is_listed_as_unknown(program):
    program.agent([]).run()
    assert "unknown" in moorage("agent", "list").stdout


def test_the_budget_ends_a_turn(program, host):
    agent = program.agent([total(500), ["run", "true"], ["wait"]])
    records.set_token_budget(host.db, agent.id, 100)
    assert "budget of 100" in agent.run().reason


def test_a_program_that_tells_no_tokens_is_stopped_by_an_estimate(program, host, repo):
    agent = program.agent([["say", "word " * 4000], ["run", "true"], ["wait"]])
    records.set_token_budget(host.db, agent.id, 5000)
    assert "It has used an estimated" in agent.run().reason
    assert "tokens" not in agent.transcript()["agent"]


def test_a_told_count_takes_the_place_of_the_estimate(program, host):
    agent = program.agent([["say", "word " * 4000], total(500), ["run", "true"], ["say", "Done."]])
    records.set_token_budget(host.db, agent.id, 5000)
    assert agent.run().state == "finished"


@pytest.mark.parametrize(
    "command", ["cat .env", "cd app && head <'prod.env'", "cat .en*|wc", "cat $PWD/.env"]
)
def test_a_command_that_names_a_secret_file_waits_for_a_person(program, repo, me, command):
    (repo / "app").mkdir()
    for name in (".env", "app/prod.env"):
        (repo / name).write_text("TOKEN=only-for-the-user\n")
    running = program.agent([["run", f"touch ran; {command}", {}]]).start()
    (request,) = eventually(lambda: me.call("session.status")["pendingApprovals"], 30)
    moorage("deny", request["id"])
    running.result(30)
    assert not (repo / "ran").exists()


@pytest.mark.parametrize("command", ["echo process.env", "cat .env.example", "ls *"])
def test_a_command_that_names_no_secret_file_runs(program, repo, command):
    for name in (".env", ".env.example", "server.key"):
        (repo / name).write_text("TOKEN=only-for-the-user\n")
    program.agent([["run", f"touch ran; {command}", {}]]).run()
    assert (repo / "ran").exists()


def test_each_call_counts_against_the_limit_of_turns(program):
    agent = program.agent([["run", "true"], ["run", "false"], ["wait"]], max_turns=2)
    assert "limit of 2 turns" in agent.run().reason


def test_its_conversation_goes_to_no_other_program_for_lessons(program, me):
    agent = program.agent([["say", "Done."]])
    agent.run()
    assert "no other provider" in me.refused("agent.extract", sessionId=agent.id).message


def test_erasing_it_says_that_its_own_copy_stays(program, person):
    agent = program.agent([["say", "Done."]])
    agent.run()
    assert "cannot erase" in person.call("agent.delete", sessionId=agent.id)["note"]


def test_a_secret_in_its_words_commands_and_results_is_not_in_the_transcript(program, repo):
    (repo / ".env").write_text("SHOP_TOKEN=hunter2-hunter2\n")
    agent = program.agent([["run", "echo hunter2-hunter2"], ["say", "It is hunter2-"], ["say", "hunter2."]])
    outcome = agent.run()
    assert "hunter2" not in str([outcome, agent.texts("tool"), agent.texts("assistant")])


def test_thoughts_without_end_are_cut_off(program, monkeypatch):
    monkeypatch.setattr(runner, "MOST_CHARACTERS", 100)
    thought = ["tell", "agent_thought_chunk", {"content": {"type": "text", "text": "hm " * 20}}]
    assert program.agent([thought, thought, ["say", "Done."]]).run().state == "failed"


def test_thoughts_are_counted_afresh_after_each_call(program, monkeypatch):
    monkeypatch.setattr(runner, "MOST_CHARACTERS", 100)
    thought = ["tell", "agent_thought_chunk", {"content": {"type": "text", "text": "hm " * 20}}]
    assert program.agent([thought, ["run", "true"], thought, ["say", "Done."]]).run().text == "Done."


def test_its_request_is_announced_to_the_person(program, repo, me, monkeypatch):
    subjects = []
    monkeypatch.setattr(
        announcing, "_start_notifier", lambda _home, _variables, subject: subjects.append(subject)
    )
    program.configure('[notify]\ncommand = "true"')
    (repo / ".env").write_text("TOKEN=only-for-the-user\n")
    running = program.agent(
        [["run", "true", {"kind": "read", "locations": [{"path": str(repo / ".env")}]}]]
    ).start()
    (request,) = eventually(lambda: me.call("session.status")["pendingApprovals"], 30)
    moorage("deny", request["id"])
    running.result(30)
    assert subjects == [("request", request["id"])]


def test_its_death_is_seen_though_a_child_holds_its_output(program):
    agent = program.agent([["leave_a_child"], ["die", "Out of memory."]])
    assert agent.start().result(15).state == "failed"


def test_no_part_of_a_secret_in_its_last_errors_is_kept(program, repo):
    (repo / ".env").write_text("TOKEN=first-half-0123456789-second-half-9876543210\n")
    words = "first-half-0123456789-second-half-9876543210 " + "x" * 575
    assert "9876543210" not in repr(program.agent([["die", words]]).run())


def test_it_may_not_read_a_file_that_it_does_not_name(program, repo):
    program.agent([["run", "touch was-read", {"kind": "read", "locations": []}]]).run()
    assert not (repo / "was-read").exists()


@pytest.mark.parametrize(("path", "may"), [("new.txt", True), ("../outside", False)])
def test_a_path_that_it_told_earlier_is_judged_when_it_asks(program, repo, path, may):
    told = {"toolCallId": "call-1", "title": "Edit", "kind": "edit", "locations": [{"path": path}]}
    program.agent(
        [["tell", "tool_call", told], ["run", "touch ran", {"kind": "edit", "locations": []}]]
    ).run()
    assert (repo / "ran").exists() == may


def test_arguments_that_are_no_object_get_an_error(program):
    assert program.agent([["use", "session_status", "text"], ["say", "Done."]]).run().text == "Done."


def test_a_call_of_another_servers_tool_is_in_the_transcript_though_the_program_dies_in_it(program):
    told = {"toolCallId": "far", "title": "deploy", "kind": "other", "status": "in_progress"}
    agent = program.agent([["tell", "tool_call", told], ["die", "Killed."]])
    agent.run()
    assert agent.outcomes() == ["FAILED"]


def test_after_a_kill_its_conversation_is_resumed(program):
    agent = program.agent([["run", "kill -9 $PPID"]], [["say", "Done."]], script={"loads": True})
    agent.run()
    agent.tell("Go on.")
    assert agent.run().text == "Done."
    assert len(program.heard("session/load")) == 1
