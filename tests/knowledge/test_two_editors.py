"""The later of two people who edit one entry is refused, and nobody publishes what they have not read."""
# ruff: noqa: F811 (the fixtures are imported)

import subprocess

import pytest

from mcp_server.cli import knowledge_review
from tests.knowledge.test_commands import editor, run  # noqa: F401


@pytest.fixture
def entry_id(propose):
    return propose("Pool size", "Size 10.")


@pytest.fixture
def stored(me, entry_id):
    return lambda: me.call("knowledge.get", id=entry_id)["entry"]


@pytest.fixture
def while_the_editor_is_open(me, entry_id, monkeypatch):
    """Have somebody else make a call while the command's editor is open for the first time."""

    def arrange(operation, **arguments):
        real_run = subprocess.run

        def interfere(*words, **options):
            monkeypatch.setattr(knowledge_review.subprocess, "run", real_run)
            me.call(operation, id=entry_id, **arguments)
            return real_run(*words, **options)

        monkeypatch.setattr(knowledge_review.subprocess, "run", interfere)

    return arrange


def test_the_later_edit_is_refused_with_the_earlier_one_s_text(me, entry_id):
    me.call("knowledge.update", id=entry_id, content="Size 20.", was={"content": "Size 10."})
    refusal = me.refused("knowledge.update", id=entry_id, content="Size 30.", was={"content": "Size 10."})
    assert refusal.message == "Somebody changed the content meanwhile, to: Size 20."


def test_a_field_that_was_empty_is_compared_too(me, entry_id):
    me.call("knowledge.update", id=entry_id, reasoning="Mine.", was={"reasoning": None})
    refusal = me.refused("knowledge.update", id=entry_id, reasoning="No, mine.", was={"reasoning": None})
    assert refusal.code == "STALE_CHECK"


def test_a_field_that_does_not_exist_is_named(me, entry_id):
    assert "'text'" in me.refused("knowledge.update", id=entry_id, title="A", was={"text": "B"}).message


def test_the_command_keeps_the_earlier_edit(run, editor, while_the_editor_is_open, stored):
    editor("s/Size 10/Size 30/")
    while_the_editor_is_open("knowledge.update", content="Size 20.")
    run("review", typed="e\nn\nq\n")
    assert stored()["content"] == "Size 20."


def test_the_command_saves_once_the_person_has_seen_the_other_edit(
    run, editor, while_the_editor_is_open, stored
):
    editor("s/Size 10/Size 30/")
    while_the_editor_is_open("knowledge.update", content="Size 20.")
    run("review", typed="e\ny\nq\n")
    assert stored()["content"] == "Size 30."


def test_the_command_leaves_a_field_that_only_the_other_changed(
    run, editor, while_the_editor_is_open, stored
):
    editor("s/Size 10/Size 30/")
    while_the_editor_is_open("knowledge.update", title="Redis pool size")
    run("review", typed="e\nq\n")
    assert (stored()["title"], stored()["content"]) == ("Redis pool size", "Size 30.")


def test_the_command_gives_back_what_it_could_not_save(run, editor, while_the_editor_is_open):
    editor("s/Size 10/Size 30/")
    while_the_editor_is_open("knowledge.updateStatus", status="published")
    assert "Size 30." in run("review", typed="e\nq\n")


def test_the_command_does_not_publish_a_text_that_it_has_not_shown(run, me, entry_id, stored, monkeypatch):
    answers = ["p", "q"]

    def answer_after_an_edit(_question):
        me.call("knowledge.update", id=entry_id, content="Size 20.")
        return answers.pop(0)

    monkeypatch.setattr("builtins.input", answer_after_an_edit)
    run("review")
    assert stored()["status"] == "candidate"
