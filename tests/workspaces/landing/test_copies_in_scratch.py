"""A scratch checkout holds copies of secret files only while a check needs them."""

import os

import pytest

from mcp_server.activities import workers
from mcp_server.workspaces.checking import scratch
from tests.support.clients import eventually


@pytest.fixture
def copies(repo, home):
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text(".env\nprivate/\n")
    (repo / ".env").write_text("TOKEN=only-for-the-user\n")
    return lambda: list((home / "landing").rglob(".env"))


@pytest.mark.parametrize(("ending", "state"), [("true", "landed"), ("false", "failed")])
def test_a_copy_is_gone_when_the_check_ends(copies, settings, branch, land, ending, state):
    tree = branch("work")
    settings(f'copy = [".env"]\ncheck = "test -e .env && {ending}"')
    assert land(tree)["state"] == state
    assert copies() == []


def test_a_copy_in_an_ignored_folder_goes_and_the_setup_is_reused(
    copies, repo, settings, branch, land, tmp_path
):
    (repo / "private").mkdir()
    (repo / ".env").rename(repo / "private/.env")
    trees = [branch("one"), branch("two")]
    settings(f"""
        copy = [".env"]
        setup = "echo run >> {tmp_path}/setups"
        check = "test -e private/.env"
        land.setup_when = ["*.lock"]
    """)
    assert [land(tree)["state"] for tree in trees] == ["landed", "landed"]
    assert (tmp_path / "setups").read_text() == "run\n"
    assert copies() == []


def test_nothing_is_removed_through_a_link(copies, repo, settings, branch, land):
    (repo / "private").mkdir()
    (repo / ".env").rename(repo / "private/.env")
    tree = branch("work")
    settings(f'copy = [".env"]\ncheck = "rm -r private && ln -s {repo}/private private"')
    land(tree)
    assert (repo / "private/.env").exists()


def test_the_teardown_still_has_the_copy(copies, settings, branch, land, tmp_path):
    tree = branch("work")
    settings(f'copy = [".env"]\ncheck = "true"\nteardown = "cp .env {tmp_path}/seen # $MOORAGE_WORKSPACE"')
    land(tree)
    assert (tmp_path / "seen").exists()
    assert copies() == []


def test_a_running_check_keeps_its_copy_and_a_killed_one_loses_it(
    copies, host, checked_by, branch, agent, gate
):
    tree = branch("work")
    checked_by(gate.command, 'copy = [".env"]')
    started = agent.call("workspace.land", workspaceId=tree.id, waitSeconds=0)
    gate.await_check()
    scratch.remove_abandoned_copies(host)
    assert len(copies()) == 1
    os.kill(started["activity"]["pid"], 9)
    eventually(lambda: workers.observe(host, started["activity"]["id"]) != "alive")
    scratch.stop_orphans(host)
    scratch.remove_abandoned_copies(host)
    assert copies() == []
