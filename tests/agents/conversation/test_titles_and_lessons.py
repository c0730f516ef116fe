import json
import threading

import pytest

from examples.scripted_model import fail, use
from mcp_server.agents import worker

LESSON = {"title": "Redis needs a longer timeout", "content": "Set it to 5 s on deploy.", "kind": "Pitfall"}


def publish(person, title, content):
    entry = person.call("knowledge.createCandidate", title=title, content=content, kind="pitfall")["entry"]
    return person.call("knowledge.updateStatus", id=entry["id"], status="published")["entry"]


def test_up_to_three_entries_are_injected_and_the_transcript_says_why(hosted, model, person, configure):
    for cause in ("the pool is small", "DNS is slow", "TLS renegotiates", "a snapshot blocks it"):
        publish(person, f"redis timeout when {cause}", f"A redis timeout happens when {cause}.")
    model.script = lambda _: "Done."
    agent = hosted("why redis timeout", recall=True)
    agent.tell("banana violin weather")
    agent.run()
    (context,) = agent.messages("context")
    assert len(context["knowledge"]) == 3
    assert all(each["why"] for each in context["knowledge"])
    assert model.requests[0].user_texts[0].count("A redis timeout happens") == 3
    assert person.call("knowledge.get", id=context["knowledge"][0]["id"])["entry"]["reuseCount"] == 1
    assert "Recalled: redis timeout" in agent.log[0]
    configure("[knowledge]\nauto_inject = false")
    quiet = hosted("why redis timeout", recall=True)
    quiet.run()
    assert quiet.messages("context") == []


def finished(hosted, model, **options):
    model.script = [use("files_list"), "Done."]
    agent = hosted(**options)
    agent.run()
    model.script = lambda _: (
        f"Here:\n```json\n{json.dumps([LESSON | {'status': 'published'}, {'title': 'x'}])}\n```"
    )
    return agent


@pytest.mark.parametrize(
    ("settings", "extracts"),
    [
        ("", True),
        ("auto_extract = false", False),
        ('trigger_mode = "manual_only"', False),
        ("min_messages = 5", False),
        ('trigger_mode = "on_idle"\nidle_timeout_ms = 50', True),
    ],
)
def test_extraction_follows_its_settings(hosted, model, person, configure, settings, extracts):
    configure(f"[knowledge]\n{settings}")
    agent = finished(hosted, model)
    for _ in range(2):
        worker.extract_if_due(agent.host, None, agent.id, threading.Event())
    assert len(model.requests) == 2 + extracts
    entries = person.call("knowledge.list")["entries"]
    assert [(entry["status"], entry["sourceSessionId"]) for entry in entries] == [
        ("candidate", agent.id)
    ] * extracts


def test_a_new_message_puts_off_an_idle_extraction(hosted, model, configure):
    configure('[knowledge]\ntrigger_mode = "on_idle"\nidle_timeout_ms = 600000')
    agent = finished(hosted, model)
    waiting = agent.threads.submit(worker.extract_if_due, agent.host, None, agent.id, agent.cancelled)
    agent.host.db.update("conversations", agent.id, activity_id="act-next")
    assert waiting.result(30) == ""
    assert len(model.requests) == 2


def test_a_person_can_extract_by_hand_and_a_failure_loses_nothing(hosted, model, person):
    agent = finished(hosted, model)
    good, model.script = model.script, [fail(400), "I would rather chat."]
    assert person.refused("agent.extract", sessionId=agent.id).code == "TARGET_UNAVAILABLE"
    assert person.call("agent.extract", sessionId=agent.id)["candidateIds"] == []
    model.script = good
    result = person.call("agent.extract", sessionId=agent.id)
    assert len(result["candidateIds"]) == 1
    assert "A proposal was dropped" in result["summary"]
    assert "haiku" in model.requests[-1].model
    assert "Nothing has been said" in person.call("agent.extract", sessionId=agent.id)["summary"]
