"""What a person is asked by an agent at `low`, and how they let it go on."""

from examples.scripted_model import Reply, use
from tests.support.clients import eventually, moorage
from tests.support.repos import commit


def request_of(agent, person):
    running = agent.start()
    (request,) = eventually(lambda: person.call("approval.list")["approvals"], 60)
    return request, running


def test_an_edit_is_shown_as_a_diff(hosted, model, person, repo):
    (repo / "a.py").write_text('one\nsay("two")\nthree\n')
    model.script = [use("files_edit", path="a.py", old='"two"', new='"2"'), "Done."]
    request, _ = request_of(hosted(), person)
    assert request["summary"].splitlines() == [
        f'files.edit {{"path":"a.py"}} in {repo}',
        *("--- a/a.py", "+++ b/a.py", "@@ -1,3 +1,3 @@", " one", '-say("two")', '+say("2")', " three"),
    ]


def test_a_new_file_is_shown_as_a_diff(hosted, model, person):
    model.script = [use("files_write", path="a", content="one\n"), "Done."]
    request, _ = request_of(hosted(), person)
    assert request["summary"].endswith("--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+one")


def test_a_request_quotes_nothing_of_a_secret_file(hosted, model, person, repo):
    (repo / ".env").write_text("HOST=inner.example\n")
    model.script = [use("files_write", path=".env", content="A=1\n"), "Done."]
    request, _ = request_of(hosted(), person)
    assert "HOST" not in request["summary"]


def test_nobody_is_asked_about_an_edit_that_cannot_be_made(hosted, model, repo):
    (repo / "a").write_text("one\n")
    model.script = [use("files_edit", path="a", old="two", new="2"), "Done."]
    agent = hosted()
    agent.start().result(60)
    assert agent.outcomes() == ["INVALID_ARGUMENT"]


def test_a_person_allows_the_agent_medium_from_its_request(hosted, model, person, repo):
    writes = [("files_write", {"path": name, "content": "x"}) for name in "ab"]
    model.script = [Reply(calls=writes), use("files_write", path="c", content="x"), "Done."]
    agent = hosted()
    request, running = request_of(agent, person)
    assert f"moorage approve {request['id']} --allow medium" in moorage("approvals", own_process=True).stdout
    moorage("approve", request["id"], "--allow", "medium", own_process=True)
    running.result(60)
    assert agent.outcomes() == ["ok", "ok", "ok"]
    assert agent.transcript()["agent"]["allow"] == "medium"


def test_a_high_risk_request_allows_nothing(hosted, model, person, repo):
    (repo / ".env").write_text("A=1\n")
    model.script = [use("files_read", path=".env"), "Done."]
    request, _ = request_of(hosted(), person)
    assert person.refused("agent.allow", requestId=request["id"]).code == "INVALID_ARGUMENT"
    assert person.call("approval.list")["approvals"] == [request]


def test_nobody_is_asked_about_a_landing_whose_check_is_not_trusted(hosted, model, me, repo):
    commit(repo, {".moorage.toml": 'check = "true"'})
    side = me.call("workspace.createWorktree", branch="side")["workspace"]
    commit(repo / side["root"], {"a": "a"})
    model.script = [use("workspace_land", workspaceId=side["id"]), "Done."]
    agent = hosted(workspace=side["id"])
    agent.start().result(60)
    assert "moorage init" in agent.texts("tool")[0]
