"""What a model reads but a screen does not draw is spelled out wherever a person decides."""

import json

import pytest
from mcp import types

from mcp_server.base.invisible import made_visible, made_visible_in_json
from mcp_server.cli import knowledge_review
from mcp_server.cli.shared import Person

HIDDEN = "ls\U000e0072\U000e006d \u202e a\u200bb é\ufe01\U000e0100"
SPELLED = r"ls\U000e0072\U000e006d \u202e a\u200bb é\ufe01\U000e0100"


@pytest.mark.parametrize(
    "text", ["a\tb\n", "👩\u200d💻 ❤\ufe0f\u200d🔥", "\u0645\u06cc\u200c\u0631\u0648\u0645", "白屏"]
)
def test_emoji_and_joined_scripts_are_kept(text):
    assert made_visible(text) == text


def test_json_stays_the_same_data():
    printed = made_visible_in_json(json.dumps([HIDDEN, "\x7f"], ensure_ascii=False))
    assert json.loads(printed) == [HIDDEN, "\x7f"]
    assert made_visible(printed) == printed


def test_a_reviewer_sees_it_in_the_terminal_and_the_editor(client, host, repo, tmp_path, monkeypatch, capsys):
    entry = client.call("knowledge.createCandidate", title="Tip", content=HIDDEN, kind="convention")["entry"]
    me = Person(host, host.person(repo))
    knowledge_review.describe(me, entry)
    assert SPELLED in capsys.readouterr().out
    monkeypatch.setenv("VISUAL", f"sh -c 'cp \"$0\" {tmp_path}/seen'")
    knowledge_review.edit(me, entry)
    assert SPELLED in (tmp_path / "seen").read_text()
    assert me.call("knowledge.get", id=entry["id"])["entry"]["content"] == SPELLED


def test_an_approver_sees_every_character_that_will_run(connect):
    asked = []

    async def decline(_context, params):
        asked.append(params.message)
        return types.ElicitResult(action="decline")

    careful = connect(allow="low", client={"elicitation_callback": decline})
    command = f'echo "token=" ; rm a ; echo "done" # {HIDDEN}'
    assert careful.refused("activity.start", command=command).code == "PERMISSION_DENIED"
    assert rf"echo \"token=\" ; rm a ; echo \"done\" # {SPELLED}" in asked[0]
