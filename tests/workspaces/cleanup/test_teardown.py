"""What removes a worktree's database: a project's `teardown`, and `down --reset`."""

import sys
import threading

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Channel
from mcp_server.workspaces.checking import steps
from tests.support.clients import eventually, moorage
from tests.support.dying import dying
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

SERVE = f"{sys.executable} -m http.server --bind 127.0.0.1 $PORT"


@pytest.fixture
def runs(tmp_path, declare):
    """The workspaces' names, one for each teardown that has run."""
    log = tmp_path / "runs"
    log.touch()
    declare(f'teardown = "echo $MOORAGE_WORKSPACE >> {log}"')
    return lambda: log.read_text().split()


def test_it_runs_once_in_the_worktree_that_goes(tree, runs):
    tree.clean()
    assert runs() == [tree.id.replace("-", "_")]


def test_it_does_not_run_while_anything_blocks(tree, runs):
    (tree.root / "draft").write_text("work")
    tree.refused()
    assert runs() == []


def test_it_never_runs_for_the_primary(agent, repo, runs):
    Worktree.at(agent, repo).refused()
    assert runs() == []


def test_preserve_leaves_it_out_and_says_so(tree, runs):
    notes = tree.clean(preserve=True)["notes"]
    assert runs() == []
    assert "teardown was not run" in " ".join(notes)


@pytest.mark.parametrize("options", [{"preserve": True, "teardown": True}, {"teardown": False}])
def test_only_a_person_departs_from_the_default(tree, runs, options):
    assert "needs a person's approval" in str(tree.refused(**options))


def test_a_person_can_have_it_run_under_preserve(tree, repo, runs):
    moorage("cleanup", "work", "--preserve", "--teardown", cwd=repo)
    assert len(runs()) == 1


def test_a_failure_is_shown_and_keeps_the_worktree_until_a_person_says_otherwise(tree, repo, declare):
    declare('teardown = "echo server is away; exit 2"')
    said = moorage("cleanup", "work", cwd=repo, code=1).stdout
    assert "server is away" in said
    assert "--no-teardown" in said
    assert tree.root.exists()
    moorage("cleanup", "work", "--no-teardown", cwd=repo)
    assert not tree.root.exists()


def test_one_that_hangs_is_ended(tree, declare, monkeypatch):
    monkeypatch.setattr(steps, "TEARDOWN_SECONDS", 1)
    declare('teardown = "sleep 600"')
    assert "ran out of time" in str(tree.refused())


def test_an_edited_one_does_not_run(tree, repo, runs):
    (repo / ".moorage.toml").write_text('teardown = "true"')
    assert "moorage init" in moorage("cleanup", "work", cwd=repo, code=1).stdout


def test_work_that_appears_meanwhile_is_not_discarded(tree, repo, declare):
    declare('teardown = "echo late > saved-by-an-editor"')
    moorage("cleanup", "work", "--discard", cwd=repo, code=1)
    assert (tree.root / "saved-by-an-editor").exists()


@pytest.mark.parametrize("flags", [[], ["--discard"]])
def test_a_stopped_service_that_it_needs_is_started_for_it(tree, repo, declare, flags):
    declare(
        'teardown = "exec 3<>/dev/tcp/127.0.0.1/$DB_PORT"\n[env]\nDB_PORT = "${db.port}"\n'
        f'[services.db]\ncommand = "mkdir -p .data; date > .data/rows; {SERVE}"\ndata = [".data"]'
    )
    assert "The teardown has run" in moorage("cleanup", "work", *flags, cwd=repo).stdout


def test_a_repeat_waits_for_the_one_that_is_running(agent, tree, declare, tmp_path):
    declare(f'teardown = "echo ran >> {tmp_path}/runs; sleep 2"')
    cancelled = threading.Event()
    channel = Channel(cancelled=cancelled, progress=lambda *_: cancelled.set())
    request = tree.request()
    with pytest.raises(MoorageError, match="still running"):
        agent.host.call(agent.caller, "workspace.cleanup", request, channel)
    agent.call("workspace.cleanup", **request)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_repeat_after_a_kill_does_not_run_it_again(tree, connect, runs):
    doomed = connect(stdio=True, program=dying("moved"))
    with pytest.raises(Exception, match=r"(?i)closed"):
        doomed.call("workspace.cleanup", **tree.request())
    tree.clean()
    assert len(runs()) == 1


def test_land_with_cleanup_runs_it(tree, repo, runs):
    commit(tree.root, {"new": "file"})
    moorage("land", "work", "--cleanup", cwd=repo)
    assert len(runs()) == 1


@pytest.mark.parametrize(
    ("teardown", "left"), [("rmdir DB", 0), ("false", 2), ("", 2)], ids=["passes", "fails", "absent"]
)
def test_no_check_meets_an_earlier_ones_database(tree, repo, declare, tmp_path, teardown, left):
    (tmp_path / "databases").mkdir()
    text = f'check = "mkdir DB"\nteardown = "{teardown}"'
    declare(text.replace("DB", f"{tmp_path}/databases/$MOORAGE_WORKSPACE"))
    for name in ("one", "two"):
        commit(tree.root, {name: "file"})
        moorage("check", "work", cwd=repo)
    assert len(list((tmp_path / "databases").iterdir())) == left


def test_the_database_of_a_check_that_was_stopped_goes_before_the_next(agent, tree, repo, declare, tmp_path):
    database = f"{tmp_path}/db_$MOORAGE_WORKSPACE"
    declare(f'check = "mkdir {database} && {{ [ -e quick ] || sleep 600; }}"\nteardown = "rmdir {database}"')
    commit(tree.root, {"slow": ""})
    queued = agent.call("workspace.land", workspaceId=tree.id, checkOnly=True, waitSeconds=0)
    eventually(lambda: list(tmp_path.glob("db_*")))
    agent.call("activity.stop", activityId=queued["landing"]["id"], waitSeconds=30)
    commit(tree.root, {"quick": ""})
    moorage("check", "work", cwd=repo)
    assert list(tmp_path.glob("db_*")) == []


def with_data(*paths, command="sleep 600"):
    return f'[services.store]\ncommand = "{command}"\nport = false\ndata = {list(paths)}\n'


def test_reset_deletes_the_data_once_its_service_has_stopped(repo, declare):
    command = "trap 'sleep 1; mkdir -p .data; date > .data/last; exit' TERM; sleep 600 & wait"
    declare(with_data(".data", command=command))
    moorage("up", cwd=repo)
    assert "Deleted .data" in moorage("down", "--reset", cwd=repo).stdout
    assert not (repo / ".data").exists()


def test_reset_needs_a_person(agent, declare):
    declare(with_data(".data"))
    assert "needs a person's approval" in str(agent.refused("activity.down", reset=True))


def test_reset_keeps_tracked_files(repo, declare):
    declare(with_data("src", "README.md", "."))
    (repo / "src/rows").write_text("data")
    said = moorage("down", "--reset", cwd=repo).stdout
    assert [path.name for path in (repo / "src").iterdir()] == ["app.py"]
    assert (repo / "README.md").exists()
    assert "Not deleted: README.md" in said


def test_reset_follows_no_link(repo, declare, tmp_path):
    (tmp_path / "outside/db").mkdir(parents=True)
    (repo / "linked").symlink_to(tmp_path / "outside")
    (repo / ".data").mkdir()
    (repo / ".data/inner").symlink_to(tmp_path / "outside")
    declare(with_data("linked", "linked/db", ".data"))
    moorage("down", "--reset", cwd=repo)
    assert (tmp_path / "outside/db").is_dir()


def test_reset_refuses_data_that_a_running_service_shares(repo, declare):
    declare(with_data(".data") + with_data(".data/queue").replace("store", "worker"))
    (repo / ".data").mkdir()
    moorage("up", cwd=repo)
    assert "worker is running" in moorage("down", "store", "--reset", cwd=repo, code=1).stderr
    assert (repo / ".data").exists()
