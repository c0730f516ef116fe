"""`agent.delete` leaves no copy of a conversation's words."""

import pytest

from examples.scripted_model import use
from tests.agents.hosting import Hosted
from tests.support.clients import Direct

WORDS = "the merger with Initech"


def files_that_hold_the_words(folder):
    return [path for path in folder.rglob("*") if path.is_file() and WORDS.encode() in path.read_bytes()]


@pytest.fixture(autouse=True)
def only_the_conversation(configure):
    configure("[knowledge]\nauto_extract = false\n[agents]\ntitles = false\n")


def wait(caller, started):
    caller.call("activity.wait", activityId=started["activity"]["id"], waitSeconds=45)


def test_nothing_of_an_approved_prompt_or_a_later_message_is_left(host, repo, home, model, person):
    model.script = lambda request: "Done."
    careful = Direct(host, host.client(repo, key="careful", allow="low"))
    request_id = careful.refused("agent.start", prompt=f"Plan {WORDS}.").details["requestId"]
    person.call("approval.answer", requestId=request_id, approve=True)
    started = careful.call("agent.start", prompt=f"Plan {WORDS}.")
    wait(person, started)
    wait(person, person.call("agent.send", sessionId=started["sessionId"], message=f"Cost {WORDS}."))
    person.call("agent.delete", sessionId=started["sessionId"])
    assert files_that_hold_the_words(home) == []


def test_the_agent_s_own_calls_are_erased_from_the_journal(host, hosted, model, person):
    replies = [use("files_write", path="plan.md", content=WORDS), "Done."]
    model.script = lambda request: replies.pop(0)
    agent = hosted(allow="medium")
    agent.run()
    journalled = "SELECT count(*) FROM operations WHERE session_id = ? AND arguments != '{}'"
    assert host.db.value(journalled, (agent.id,)) == 1
    person.call("agent.delete", sessionId=agent.id)
    assert host.db.value(journalled, (agent.id,)) == 0


def test_a_repeat_of_the_start_says_that_it_was_erased(me, model, person):
    model.script = lambda request: "Done."
    started = me.call("agent.start", prompt=WORDS, operationId="first")
    wait(me, started)
    person.call("agent.delete", sessionId=started["sessionId"])
    assert "erased" in me.refused("agent.start", prompt=WORDS, operationId="first").message


def test_only_this_conversation_goes_from_claude_code_s_folder(me, person, tmp_path):
    project = tmp_path / "user/.claude/projects/-repo"
    own, other = (f"{digit * 8}-87b4-496b-a25f-aab0d5d3163c" for digit in "12")
    (project / own / "subagents").mkdir(parents=True)
    for path in (project / f"{own}.jsonl", project / own / "subagents/a.jsonl", project / f"{other}.jsonl"):
        path.write_text(WORDS)
    agent = Hosted(me, runner="claude-code", resume_id=own)
    person.call("agent.delete", sessionId=agent.id)
    assert files_that_hold_the_words(project) == [project / f"{other}.jsonl"]


def test_a_transcript_that_could_not_be_erased_is_named(me, person, tmp_path, monkeypatch):
    (tmp_path / "user/.codex").mkdir()
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    agent = Hosted(me, runner="codex", resume_id="01a2cc4f-65a3-72a0-b684-658c174cbc14")
    assert "01a2cc4f-65a3-72a0-b684-658c174cbc14" in person.call("agent.delete", sessionId=agent.id)["note"]
