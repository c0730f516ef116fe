"""A workspace's data outside its checkout stays its own through checks, resets, teardowns and restores."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.cli.clients.hooks import handle
from mcp_server.workspaces.cleanup import teardown
from mcp_server.workspaces.outside_data import only_installs_packages
from tests.support.clients import eventually, moorage
from tests.support.processes import kill_keeper
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree


def printed(caller, command, **options):
    return caller.call("activity.start", command=command, waitSeconds=30, **options)["tail"].strip()


@pytest.fixture
def server(tmp_path):
    """Stands for a database server or a container engine: it has a file for each database or volume."""
    folder = tmp_path / "server"
    folder.mkdir()
    return folder


@pytest.mark.parametrize("name", ["COMPOSE_PROJECT_NAME", "MOORAGE_WORKSPACE"])
def test_a_check_does_not_pass_on_a_table_that_an_earlier_candidate_made(agent, repo, declare, server, name):
    """Compose names its volumes without being told, and `database.yml` or a Makefile may name the database."""
    script = f"touch {server}/${name}; cat migrations >> {server}/${name}; grep -q users {server}/${name}"
    commit(repo, {"test.sh": script, "migrations": ""})
    declare('check = "sh test.sh"')
    complete, forgetful = Worktree.create(agent, "complete"), Worktree.create(agent, "forgetful")
    commit(complete.root, {"migrations": "users\n"})
    commit(forgetful.root, {"new": "code that needs the table"})
    moorage("check", "complete", cwd=repo)
    moorage("check", "forgetful", cwd=repo, code=1)


def test_a_workspaces_name_that_runs_into_a_suffix_is_refused(declare):
    with pytest.raises(MoorageError, match="before a letter"):
        declare('[env]\nTEST_DB = "app_$MOORAGE_WORKSPACE_test"')


def test_up_tells_of_a_failed_set_up(repo, declare):
    declare('setup = "exit 3"\n[services.job]\ncommand = "true"\nonce = true')
    root = moorage("new", "work", cwd=repo, code=1).stdout.strip()
    assert "The set-up exited with code 3" in moorage("up", cwd=root).stderr


def test_up_runs_the_jobs_again_after_a_teardown_and_a_restore(agent, tree, declare, server):
    database = f"{server}/$MOORAGE_WORKSPACE"
    declare(f'teardown = "rm -f {database}"\n[services.migrate]\ncommand = "touch {database}"\nonce = true')
    agent.call("activity.up", workspaceId=tree.id)
    tree.clean()
    assert not list(server.iterdir())
    tree.restore()
    said = moorage("up", cwd=tree.root).stdout
    assert list(server.iterdir()), said


def test_up_runs_the_jobs_again_after_a_reset_that_kept_a_tracked_file(repo, declare):
    commit(repo, {"storage/.keep": ""})
    declare('[services.migrate]\ncommand = "touch storage/dev.sqlite3"\nonce = true\ndata = ["storage"]')
    moorage("up", cwd=repo)
    moorage("down", "--reset", cwd=repo)
    assert not (repo / "storage/dev.sqlite3").exists()
    said = moorage("up", cwd=repo).stdout
    assert (repo / "storage/dev.sqlite3").exists(), said


@pytest.mark.parametrize("command", [["up"], ["down", "--reset"]])
def test_a_newer_record_of_a_reset_is_refused_untouched(repo, declare, home, command):
    declare('[services.migrate]\ncommand = "touch db"\nonce = true\ndata = ["db"]')
    moorage("up", cwd=repo)
    moorage("down", "--reset", cwd=repo)
    (record,) = (home / "renewed").iterdir()
    record.write_text('{"format": 2}')
    assert "newer Moorage" in moorage(*command, cwd=repo, code=1).stderr
    assert record.read_text() == '{"format": 2}'


def test_a_restored_worktrees_teardown_is_not_taken_for_done(tree, declare, server):
    declare(f'teardown = "rm -f {server}/$MOORAGE_WORKSPACE"')
    tree.clean()
    tree.restore()
    (server / tree.id.replace("-", "_")).touch()  # From the person's own shell.
    notes = tree.clean()["notes"]
    assert not list(server.iterdir()), notes


def test_a_restore_spares_the_database_of_a_project_that_has_no_teardown(agent, declare, server):
    declare(f'setup = "echo seeds > $DB"\n[env]\nDB = "{server}/app_$MOORAGE_WORKSPACE"')
    tree = Worktree.create(agent, "work")
    printed(agent, "echo typed-in > $DB", workspaceId=tree.id)
    tree.clean(preserve=True)
    tree.restore()
    assert printed(agent, "cat $DB", workspaceId=tree.id) == "typed-in"


def test_env_still_leads_to_a_server_that_was_started_by_hand_on_its_port(agent, declare):
    """As with `moorage run npm run dev` in one terminal, and the end-to-end tests in another."""
    serve = f"{sys.executable} -m http.server --bind 127.0.0.1 $WEB_PORT"
    declare(f'[env]\nWEB_PORT = "${{web.port}}"\n[services.web]\ncommand = "{serve}"')
    before = printed(agent, "echo $WEB_PORT")
    started = agent.call("activity.start", command=serve)["activity"]
    eventually(lambda: agent.call("activity.status", activityId=started["id"])["activity"]["ports"])
    assert printed(agent, "echo $WEB_PORT") == before


def test_a_password_in_env_does_not_cost_a_service_its_stop_command(agent, repo, declare, home):
    declare(
        '[env]\nDATABASE_URL = "postgresql://app:hunter2-x9@localhost/app"\n'
        '[services.db]\ncommand = "sleep 600"\nport = false\nstop_command = "touch stopped"'
    )
    (db,) = agent.call("activity.up")["services"]
    kill_keeper(home, db["activity"]["id"])
    ended = agent.call("activity.stop", activityId=db["activity"]["id"], waitSeconds=10)["activity"]
    assert (repo / "stopped").exists(), ended.get("note")


@pytest.fixture
def hook(repo):
    def fire(event, **fields):
        fields |= {"hook_event_name": event, "session_id": "main", "cwd": repo}
        return handle(json.dumps(fields, default=str).encode())

    return fire


def account_of_removal(hook, root):
    return hook("PostToolUse", tool_response={"action": "remove", "worktreePath": root})


def test_the_hook_names_the_teardown_that_it_left_out(hook, declare):
    declare('teardown = "true"')
    root = hook("WorktreeCreate", name="a")
    commit(Path(root), {"new": "file"})
    said = hook("WorktreeRemove", worktree_path=root)
    assert "teardown" in said + account_of_removal(hook, root)


def test_the_hook_says_that_a_failed_teardown_kept_the_worktree(hook, declare):
    declare('teardown = "exit 2"')
    root = hook("WorktreeCreate", name="a")
    with pytest.raises(MoorageError, match="teardown"):
        hook("WorktreeRemove", worktree_path=root)
    assert "teardown" in account_of_removal(hook, root)


def test_the_hook_waits_for_a_teardown_longer_than_a_tool_call_may(hook, declare, monkeypatch):
    """The plugin gives it 1,800 s, and nothing repeats it."""
    monkeypatch.setattr(teardown, "CLIENT_SECONDS", 1)
    declare('teardown = "sleep 3"')
    root = hook("WorktreeCreate", name="a")
    hook("WorktreeRemove", worktree_path=root)
    assert not Path(root).exists()


COMPOSE = "services:\n  db:\n    image: postgres\n    volumes: ['pg:/data']\nvolumes:\n  pg:\n"


def check_one_with_the_table_and_one_without(agent, repo):
    complete, forgetful = Worktree.create(agent, "complete"), Worktree.create(agent, "forgetful")
    commit(complete.root, {"migrations": "users\n"})
    commit(forgetful.root, {"new": "code that needs the table"})
    moorage("check", "complete", cwd=repo)
    moorage("check", "forgetful", cwd=repo, code=1)


@pytest.fixture
def compose(tmp_path, server):
    """Stands for Compose: runs a line of shell with the project's volume as $VOLUME."""
    program = tmp_path / "compose.sh"
    program.write_text(f'VOLUME={server}/$COMPOSE_PROJECT_NAME; touch $VOLUME; eval "$1"\n')
    return f"sh {program}"


def test_a_check_meets_no_earlier_volume_of_a_compose_file_for_tests(agent, repo, declare, compose):
    """As with `docker compose -f docker-compose.test.yml run tests`."""
    commit(repo, {"docker-compose.test.yml": COMPOSE, "migrations": ""})
    declare(f"check = \"{compose} 'cat migrations >> $VOLUME; grep -q users $VOLUME'\"")
    check_one_with_the_table_and_one_without(agent, repo)


def test_a_check_meets_no_earlier_database_that_the_copied_env_file_names(agent, repo, declare, server):
    """A URL with a password belongs in `.env`, where dotenv expands variables."""
    commit(repo, {"test.sh": ". ./.env; cat migrations >> $DB; grep -q users $DB", "migrations": ""})
    (repo / ".env").write_text(f"DB={server}/app_${{MOORAGE_WORKSPACE}}\n")
    declare('copy = [".env"]\ncheck = "sh test.sh"')
    check_one_with_the_table_and_one_without(agent, repo)


def test_a_restore_spares_the_compose_volume_of_a_project_with_no_teardown(agent, repo, declare, compose):
    """As with `setup = "docker compose run web rails db:reset"`."""
    commit(repo, {"compose.yaml": COMPOSE})
    declare(f"setup = \"{compose} 'echo seeds > $VOLUME'\"")
    tree = Worktree.create(agent, "work")
    printed(agent, f"{compose} 'echo typed-in > $VOLUME'", workspaceId=tree.id)
    tree.clean(preserve=True)
    tree.restore()
    assert printed(agent, f"{compose} 'cat $VOLUME'", workspaceId=tree.id) == "typed-in"


@pytest.mark.parametrize(
    ("setup", "is_harmless"),
    [
        ("python3 -m venv .venv && .venv/bin/python -m pip install -e '.[test]' && (cd web && npm ci)", True),
        ("npm ci && npm run seed", False),
        ("bin/setup", False),
    ],
)
def test_only_known_installers_are_run_over_spared_data(setup, is_harmless):
    assert only_installs_packages(setup) == is_harmless


def sync_a_new_manifest(repo, tree):
    commit(repo, {"package.json": '{"name": "x"}\n'})
    return tree.caller.call("workspace.sync", workspaceId=tree.id)


SEEDS = 'setup = "mkdir -p scratch; echo seeds > $DB"\n[env]\n'
IN_THE_CHECKOUT = 'DB = "scratch/app.db"\n'


@pytest.mark.parametrize("kind", ["outside", "a service's", "too large", "checkpoints are off"])
def test_a_sync_does_not_set_up_over_data_that_no_checkpoint_holds(agent, repo, declare, server, home, kind):
    if kind == "outside":
        declare(SEEDS + f'DB = "{server}/app_$MOORAGE_WORKSPACE"')
    elif kind == "a service's":
        declare(SEEDS + IN_THE_CHECKOUT + '[services.db]\ncommand = "true"\ndata = ["scratch"]')
    else:
        declare(SEEDS + IN_THE_CHECKOUT)
    if kind == "checkpoints are off":
        (home / "config.toml").write_text("[checkpoints]\nenabled = false\n")
    tree = Worktree.create(agent, "work")
    printed(agent, "echo typed-in > $DB", workspaceId=tree.id)
    if kind == "too large":
        os.truncate(tree.root / "scratch/app.db", 2_000_000_000)
    sync_a_new_manifest(repo, tree)
    assert printed(agent, "head -1 $DB", workspaceId=tree.id) == "typed-in"


def test_a_sync_sets_up_over_data_that_a_checkpoint_holds(agent, repo, declare):
    declare(SEEDS + IN_THE_CHECKOUT)
    tree = Worktree.create(agent, "work")
    printed(agent, "echo typed-in > $DB", workspaceId=tree.id)
    assert "setupActivityId" in sync_a_new_manifest(repo, tree)


def test_the_advised_command_runs_the_set_up_that_a_sync_left_out(agent, repo, declare, server):
    declare(SEEDS + f'DB = "{server}/app_$MOORAGE_WORKSPACE"')
    tree = Worktree.create(agent, "work")
    printed(agent, "echo typed-in > $DB", workspaceId=tree.id)
    advised = sync_a_new_manifest(repo, tree)["note"].split("`")[1]
    moorage(*shlex.split(advised)[1:], cwd=tree.root)
    assert printed(agent, "cat $DB", workspaceId=tree.id) == "seeds"


def test_an_undo_does_not_set_up_over_data_outside(agent, declare, server):
    setup = "mkdir -p node_modules; touch node_modules/x; echo seeds > $DB"
    declare(f'setup = "{setup}"\n[env]\nDB = "{server}/app_$MOORAGE_WORKSPACE"')
    tree = Worktree.create(agent, "work")
    printed(agent, "echo typed-in > $DB; touch draft", workspaceId=tree.id)
    moorage("checkpoint", cwd=tree.root)
    saved = agent.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"][0]
    tree.sh("git clean -qfdx")
    agent.call("workspace.undo", workspaceId=tree.id, checkpointId=saved["id"])
    assert printed(agent, "cat $DB", workspaceId=tree.id) == "typed-in"
