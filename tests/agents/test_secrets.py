"""Secrets reach no provider and no record, and a conversation stays with the provider that was named."""

import json
import re
import threading

import pytest

from examples.scripted_model import KEY, Reply, ScriptedModel, use
from mcp_server.activities import workers
from mcp_server.agents.conversation import records, titles_and_lessons
from mcp_server.llm import routing
from tests.support.clients import Direct, eventually
from tests.support.repos import git

PEM = "-----BEGIN PRIVATE KEY-----\nMIIEplanted0000key0000material\n-----END PRIVATE KEY-----"
SETTINGS = f'NAME = "shop"\r\nKEY = """{PEM}"""\r\nstripe_password = "planted-literal-1"\r\nPORT = 1\r\n'


def stored(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def sent(*models):
    return json.dumps([each.body for model in models for each in model.requests + model.embedding_requests])


def test_a_secret_that_enters_in_any_way_is_in_no_record_log_commit_or_request(
    hosted, model, me, person, repo, home, configure, monkeypatch
):
    configure(f"[providers.anthropic]\nbase_url = '{model.url}'\napi_key_env = 'GATEWAY'")
    monkeypatch.setenv("GATEWAY", "planted-gateway-1")
    monkeypatch.setenv("SHOP_TOKEN", "planted-inherited-2")
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:planted-url-3@db/shop")
    (repo / ".gitignore").write_text(".env\n.npmrc\n*.txt\n")
    (repo / ".env").write_text("\ufeffSTRIPE_KEY='planted-dotenv-4'\r\n")
    (repo / "api").mkdir()
    (repo / "api/.env").write_text("export DB_PASSWORD=planted-nested-5\n")
    (repo / ".npmrc").write_text("//registry.example/:_authToken=planted-npmrc-6\n")
    shaped = f"ghp_planted{'7' * 30}\n{PEM}"
    values = "planted-gateway-1 planted-inherited-2 planted-url-3 planted-dotenv-4 planted-nested-5 planted-npmrc-6"
    everything = f"stripe {values} {shaped}"
    (repo / "notes.txt").write_text(everything)
    prose = f"{everything}\npassword: planted-prose-8\nX-Api-Key: planted-header-9\n"

    command = f"cat notes.txt .env; A_TOKEN=planted-inline-10 printenv A_TOKEN B_TOKEN # {values}"
    run = me.call("activity.start", command=command, env={"B_TOKEN": "planted-given-11"}, waitSeconds=30)
    assert run["activity"]["state"] == "exited"
    assert "stripe" in run["tail"]
    entry = me.call("knowledge.createCandidate", title=f"stripe {values}", content=prose, kind="pitfall")
    person.call("knowledge.updateStatus", id=entry["entry"]["id"], status="published")
    me.call("files.write", path="copy.txt", content=prose)
    me.call("workspace.createWorktree", branch="side")
    me.call("task.create", title=values, description=prose)
    me.call("idea.create", title=values, description=prose)

    calls = [
        ("files_search", {"pattern": "stripe|STRIPE|MIIE|PASSWORD|auth"}),
        ("files_read", {"path": "copy.txt"}),
        ("activity_start", {"command": "set -x; . api/.env; cat notes.txt .npmrc", "waitSeconds": 30}),
        ("knowledge_search", {"query": "stripe"}),
    ]
    model.script = lambda request: Reply(calls=calls) if request.turn == 0 and request.tools else "[]"
    agent = hosted(prose, allow="medium", recall=True)
    agent.tell(prose)
    assert agent.run().state == "finished"
    assert agent.outcomes() == ["ok"] * 4
    titles_and_lessons.write_title(agent.host, agent.id, threading.Event())
    titles_and_lessons.extract(
        agent.host, agent.id, titles_and_lessons.not_yet_extracted(agent.host, agent.id), threading.Event()
    )

    assert "stripe ***" in sent(model)
    assert re.findall(".{,60}planted.{,20}", sent(model)) == []
    assert "planted" not in "".join(agent.log) + git(repo, "log", "--all", "--patch")
    assert re.findall(rb"planted.{,20}", stored(home)) == []


def test_a_secret_file_is_searched_by_a_person_only_and_read_once_approved(
    hosted, model, me, person, repo, home
):
    (repo / ".env").write_text("STRIPE_KEY=planted-dotenv-1\nPIN=planted-unnamed-2\n")
    (repo / ".env.example").write_text("STRIPE_KEY=\n")
    (repo / "link").symlink_to(".env")

    def found(caller):
        return [match["path"] for match in caller.call("files.search", pattern="STRIPE")["matches"]]

    assert (found(me), found(person)) == ([".env.example"], [".env", ".env.example"])
    assert me.refused("files.search", pattern="STRIPE", path="link").code == "PERMISSION_DENIED"
    assert "planted" in person.call("files.read", path=".env")["content"]

    model.script = [use("files_read", path="link"), "Done."]
    agent = hosted(allow="medium")
    running = agent.start()
    (request,) = eventually(lambda: person.call("approval.list")["approvals"])
    assert request["risk"] == "high"
    assert "planted" not in sent(model)
    person.call("approval.answer", requestId=request["id"], approve=True)
    assert running.result(30).state == "finished"
    assert "planted-dotenv-1" in model.requests[-1].tool_results[0]
    assert b"planted" not in stored(home)
    assert "planted" not in "".join(agent.log)
    assert me.refused("files.read", path=".env").code == "APPROVAL_REQUIRED"


def test_an_agent_edits_around_a_hidden_secret_and_cannot_save_the_mask(hosted, host, repo):
    (repo / "settings.py").write_bytes(SETTINGS.encode())
    agent = Direct(host, host.worker(hosted(allow="medium").id))
    shown = agent.call("files.read", path="settings.py")["content"]
    assert "planted" not in shown
    assert shown.count("\n") == SETTINGS.count("\n")
    assert agent.call("files.read", path="settings.py", startLine=3, lineCount=1)["content"] == "***\n"
    assert [match["text"] for match in agent.call("files.search", pattern="MIIE")["matches"]] == ["***"]

    error = agent.refused("files.write", path="settings.py", content=shown.replace("PORT = 1", "PORT = 2"))
    assert "files.edit" in error.recovery
    assert (repo / "settings.py").read_bytes() == SETTINGS.encode()
    agent.call("files.edit", path="settings.py", old="PORT = 1", new="PORT = 2  # ***")
    assert (repo / "settings.py").read_bytes() == SETTINGS.replace("PORT = 1", "PORT = 2  # ***").encode()


@pytest.fixture
def local(model, configure, monkeypatch):
    """A second provider. Everything that is not told otherwise goes to `model`, the first."""
    monkeypatch.setenv("SOME_KEY", KEY)
    with ScriptedModel(lambda _: "[]") as second:
        configure(
            f"[providers.cloud]\ntype = 'openai'\nbase_url = '{model.url}'\napi_key_env = 'SOME_KEY'\nweight = 9\n"
            "models = [{name = 'big'}, {name = 'cheap', cost = 'economy'}]\n"
            f"[providers.local]\ntype = 'openai'\nbase_url = '{second.url}'\napi_key_env = 'SOME_KEY'\n"
            "models = [{name = 'coder'}, {name = 'tiny', cost = 'economy'}]\n"
            "[providers.keyless]\napi_key_env = 'UNSET_KEY'\nmodel = 'private'\n"
            "[routing]\ntitle = 'cheap'\n[knowledge]\nembedding_provider = 'cloud'\nembedding_model = 'any'"
        )
        yield second


def test_a_conversation_stays_with_the_provider_that_was_named(hosted, model, local, host, me, monkeypatch):
    monkeypatch.setattr(workers, "start", lambda *_, **__: 1 / 0)  # Only its brief is wanted.
    calls = [
        ("knowledge_search", {"query": "the plan"}),
        ("agent_start", {"prompt": "Help.", "model": "big"}),
        ("agent_start", {"prompt": "Help."}),
    ]
    local.script = lambda request: Reply(calls=calls) if request.turn == 0 and request.tools else "[]"
    agent = hosted(model="local:coder", recall=True, allow="medium", toolsets=["knowledge", "agents"])
    agent.run()
    titles_and_lessons.write_title(host, agent.id, threading.Event())
    titles_and_lessons.extract(
        host, agent.id, titles_and_lessons.not_yet_extracted(host, agent.id), threading.Event()
    )
    assert sent(model) == "[]"
    assert [request.model for request in local.requests] == ["coder", "coder", "tiny", "tiny"]
    assert agent.outcomes()[:2] == ["ok", "PERMISSION_DENIED"]
    child = host.db.value("SELECT id FROM conversations WHERE id != ?", (agent.id,))
    assert records.get(host.db, child).brief.model == "local:coder"

    assert routing.model_beside(host.config, None, "title") is None
    assert routing.model_beside(host.config, "big", "title") == "cloud:cheap"
    for name in ("keyless:private", "private"):
        assert "$UNSET_KEY" in me.refused("agent.start", prompt="Do it.", model=name).message
