import json

import pytest

from tests.support.clients import Direct, moorage


def test_call_prints_json_and_exits_0_or_1(client, repo):
    status = json.loads(
        moorage("call", "session.status", "--root", repo, env={"MOORAGE_SESSION": "main"}).stdout
    )
    assert status["sessionId"] == client.call("session.status")["sessionId"]
    for arguments, cause in [
        ("{oops", "not valid JSON"),
        ("[]", "JSON object"),
        ('{"limit": NaN}', "not valid JSON"),
    ]:
        error = json.loads(moorage("call", "activity.list", arguments, cwd=repo, code=1).stdout)["error"]
        assert error["code"] == "INVALID_ARGUMENT"
        assert cause in error["message"]
    assert client.call("session.status")["otherSessions"] == []


def test_a_person_reads_and_answers_requests(connect):
    careful = connect(allow="low")
    command = f"echo \x1b[2J{'.' * 600}; echo the end"
    yes = careful.refused("activity.start", command=command).details["requestId"]
    no = careful.refused("activity.start", command="false").details["requestId"]
    listing = moorage("approvals").stdout
    assert yes in listing
    assert "echo the end" in listing
    assert "\x1b" not in listing
    assert "own terminal" in moorage("approve", yes, env={"CLAUDECODE": "1"}, code=1).stderr
    moorage("approve", yes)
    moorage("deny", no)
    assert careful.call("activity.start", command=command)["activity"]["id"]
    assert careful.refused("activity.start", command="false").code == "PERMISSION_DENIED"


@pytest.mark.parametrize("variable", ["CODEX_THREAD_ID", "CURSOR_AGENT", "GEMINI_CLI", "COPILOT_AGENT"])
def test_no_clients_agent_can_answer_from_its_shell(host, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    error = Direct(host, host.person()).refused("approval.answer", requestId="req-any", approve=True)
    assert error.code == "PERMISSION_DENIED"


def test_json_is_the_same_in_an_ascii_locale(person):
    person.call("knowledge.createCandidate", title="Café", content="Déjà vu", kind="pitfall")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert '"Café"' in moorage("call", "knowledge.inbox", env=ascii_only).stdout


def test_help_shows_plain_flags():
    assert "bool" not in moorage("--help").stdout + moorage("logs", "--help").stdout
