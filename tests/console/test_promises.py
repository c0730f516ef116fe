"""What the console shows and offers keeps secrets, stays true, and destroys only what it listed."""

from dataclasses import replace

import pytest

from tests.console.test_send_back import pending_id, send_back, tree  # noqa: F401
from tests.support.clients import Direct
from tests.support.repos import commit

SECRET = "Zq81xKp02LmW77rTa"


@pytest.fixture
def guarded(host, person):
    return Direct(host, replace(host.person(), guard="in an agent's shell"))


def test_a_guarded_console_reads_no_secret_in_a_requests_diff(guarded, agent, person, tree):  # noqa: F811
    commit(tree.root, {"one.txt": f"use {SECRET}\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    request_id = pending_id(person)
    (tree.root / ".env").write_text(f"API_TOKEN={SECRET}\n")
    shown = str(guarded.call("review.lines", requestId=request_id, path="one.txt"))
    assert "use" in shown
    assert SECRET not in shown


def test_only_a_person_reads_the_diff_of_a_file_of_secrets(guarded, person, tree):  # noqa: F811
    commit(tree.root, {".env": "PIN=7391\n"})
    assert "7391" in str(person.call("review.lines", workspaceId=tree.id, path=".env"))
    assert "7391" not in str(guarded.call("review.lines", workspaceId=tree.id, path=".env"))


def test_a_declared_command_shows_no_secret(agent, person, repo):
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    (repo / ".moorage.toml").write_text(f'[services.web]\ncommand = "serve {SECRET}"\n')
    workspace_id = agent.call("session.status")["binding"]["workspaceId"]
    (service,) = person.call("overview.services", workspaceId=workspace_id)["services"]
    assert SECRET not in service["command"]


def test_a_denial_goes_once_the_work_has_landed(agent, person, tree):  # noqa: F811
    send_back(person, "Not yet")
    commit(tree.root, {"one.txt": "more\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    assert person.call("workspace.land", workspaceId=tree.id)["landing"]["state"] == "landed"
    assert "denials" not in agent.call("session.status")
