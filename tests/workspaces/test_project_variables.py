"""A project's `[env]`, its services' addresses and ports, and a set-up that fails."""

import json
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from mcp_server.activities.starting.environment import for_an_agents_program
from mcp_server.workspaces import settings
from mcp_server.workspaces.services import addresses
from tests.support.clients import eventually, moorage
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

SERVER = f"{sys.executable} -m http.server --bind 127.0.0.1"


def printed(caller, command, **options):
    return caller.call("activity.start", command=command, waitSeconds=30, **options)["tail"].strip()


def name_of(tree):
    return tree.id.replace("-", "_")


@pytest.fixture
def fixed_port():
    for port in range(12_000, 19_000, 7):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    pytest.fail("No port is free.")


def test_a_command_gets_the_port_on_which_the_service_later_listens(agent, declare):
    declare(f'[env]\nAPI = "${{api.url}}/$MOORAGE_WORKSPACE"\n[services.api]\ncommand = "{SERVER} $PORT"')
    tree = Worktree.create(agent, "work")
    before = printed(agent, "echo $API", workspaceId=tree.id)
    (api,) = agent.call("activity.up", workspaceId=tree.id)["services"]
    assert before == f"{api['url']}/{name_of(tree)}"


def test_the_set_up_gets_the_variables(agent, declare):
    declare('setup = "echo $A > made"\n[env]\nA = "a_${MOORAGE_WORKSPACE}"')
    tree = Worktree.create(agent, "work")
    assert printed(agent, "cat made", workspaceId=tree.id) == f"a_{name_of(tree)}"


def test_a_calls_own_variable_wins(agent, declare):
    declare('[env]\nA = "project"\nB = "project"')
    assert printed(agent, "echo $A $B", env={"A": "own"}) == "own project"


def test_a_services_own_variable_wins_and_names_the_workspace(agent, tree, declare):
    declare(
        '[env]\nA = "project"\nB = "project"\n[services.job]\nonce = true\n'
        'command = "echo $A $B > seen"\nenv = { A = "own_$MOORAGE_WORKSPACE" }'
    )
    agent.call("activity.up", workspaceId=tree.id)
    assert (tree.root / "seen").read_text() == f"own_{name_of(tree)} project\n"


@pytest.mark.parametrize("edit", ['[env]\nA = "untrusted"', "not toml ["])
def test_the_trusted_variables_hold_while_the_file_is_being_edited(agent, repo, declare, edit):
    declare('[env]\nA = "trusted"')
    (repo / ".moorage.toml").write_text(edit)
    assert printed(agent, "echo $A") == "trusted"


@pytest.mark.parametrize("line", ['A = "${nobody.port}"', 'A = "$PORT"', '"A B" = "c"'])
def test_a_variable_that_means_nothing_cannot_be_trusted(person, repo, line):
    (repo / ".moorage.toml").write_text(f"[env]\n{line}")
    assert "env" in str(person.refused("workspace.trust"))


def test_secret_values_are_masked(agent, declare):
    declare('[env]\nAPI_TOKEN = "tok-$MOORAGE_WORKSPACE-81"\nDB = "pg://me:hunter2-x9@localhost/app"')
    output = printed(agent, "echo $API_TOKEN $DB")
    assert output.endswith("@localhost/app")
    assert "tok-" not in output
    assert "hunter2" not in output


def test_an_agents_program_keeps_its_own_model():
    assert for_an_agents_program({"ANTHROPIC_BASE_URL": "mock", "DB": "own"}) == {"DB": "own"}


def test_a_check_keeps_the_variables_that_it_was_asked_under(agent, declare, tmp_path):
    steps = (
        f'setup = "[ -e asked ] || exit 0; touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done"\n'
        f'check = "echo $A > {tmp_path}/seen"\n'
    )
    declare(f'{steps}[env]\nA = "asked"')
    tree = Worktree.create(agent, "work")
    printed(agent, "true", workspaceId=tree.id)
    commit(tree.root, {"asked": ""})
    agent.call("workspace.land", workspaceId=tree.id, checkOnly=True, waitSeconds=0)
    eventually((tmp_path / "begun").exists)
    declare(f'{steps}[env]\nA = "later"')
    (tmp_path / "go").touch()
    assert eventually(lambda: (tmp_path / "seen").exists() and (tmp_path / "seen").read_text()) == "asked\n"


@pytest.mark.parametrize(
    ("text", "is_http"),
    [
        ('[services.x]\ncommand = "npm run dev"', True),
        ('[services.x]\ncommand = "until pg_isready; do sleep 1; done; uvicorn app"', True),
        ('[services.x]\ncommand = "mkdir -p d && exec /opt/bin/postgres -p $PORT"', False),
        ('[services.x]\ncommand = "docker compose up x"\nready_command = "redis-cli ping"', False),
        ('[env]\nA = "amqp://me@localhost:${x.port}"\n[services.x]\ncommand = "./run"', False),
        ('[services.test-db]\ncommand = "./run"', False),
        ('[services.db-admin]\ncommand = "./run"', True),
        ('[services.db]\ncommand = "couchdb"\nready_url = "http://localhost:$PORT"', True),
    ],
)
def test_only_a_web_servers_address_has_a_scheme(text, is_http, tmp_path):
    parsed = settings.parse(text, tmp_path)
    (name,) = parsed.services
    assert addresses.speaks_http(parsed, name) == is_http


def test_a_databases_address_has_no_scheme_anywhere(agent, repo, declare):
    declare(f'[env]\nDB = "${{db.url}}"\n[services.db]\ncommand = "{SERVER} $PORT"')
    said = moorage("up", cwd=repo).stdout
    address = printed(agent, "echo $DB")
    assert address.startswith("localhost:")
    assert said == f"db is up at {address}\n"
    assert f"db is running at {address}" in moorage("status", cwd=repo).stdout


def test_a_service_on_another_port_is_said_at_once(agent, declare, fixed_port):
    declare(
        f'[services.web]\ncommand = "{SERVER} {fixed_port}"\n[services.e2e]\ncommand = "true"\nneeds = ["web"]'
    )
    began = time.monotonic()
    web, _ = agent.call("activity.up")["services"]
    assert f"listens on port {fixed_port}" in web["problem"]
    assert time.monotonic() - began < 20


def test_a_check_waits_for_a_service_whose_own_port_opens_second(tree, repo, declare, fixed_port):
    declare(
        'check = "true"\n[land]\nservices = ["web"]\n[services.web]\nenv = { OWN = "$PORT" }\n'
        f'command = "{SERVER} {fixed_port} & sleep 4; {SERVER} $OWN"'
    )
    commit(tree.root, {"new": "file"})
    moorage("check", "work", cwd=repo)


def test_a_watcher_that_ends_with_its_input_keeps_running(agent, declare):
    declare('[services.css]\ncommand = "cat"\nport = false')
    (css,) = agent.call("activity.up")["services"]
    assert css["activity"]["state"] == "running"


@pytest.mark.parametrize(
    "keys",
    [
        'command = "sleep 2; SERVE"\nport = false',
        'command = "echo go; sleep 2; SERVE"\nport = false\nready_pattern = "go"',
        'command = "SERVE; sleep 600"\nport = false',
    ],
)
def test_a_second_server_that_finds_its_address_in_use_is_never_up(agent, tree, declare, fixed_port, keys):
    declare("[services.web]\n" + keys.replace("SERVE", f"{SERVER} {fixed_port}"))
    (first,) = agent.call("activity.up")["services"]
    eventually(lambda: agent.call("activity.status", activityId=first["activity"]["id"])["activity"]["ports"])
    (second,) = agent.call("activity.up", workspaceId=tree.id)["services"]
    assert "problem" in second
    assert "in use" in second["tail"]


FAILING = 'setup = "test -e mended || { echo no lock file; exit 3; }"'


def test_new_says_that_the_set_up_failed_and_still_prints_the_path(repo, declare):
    declare(FAILING)
    done = moorage("new", "work", cwd=repo, code=1)
    assert done.stdout == f"{repo}.worktrees/work\n"
    assert "exited with code 3" in done.stderr
    assert "  no lock file" in done.stderr


def test_new_need_not_wait(repo, declare):
    declare('setup = "sleep 600"')
    assert "Set-up is running" in moorage("new", "work", "--no-wait", cwd=repo).stderr


def test_a_failed_set_up_is_shown_until_the_advice_is_followed(repo, person, declare):
    declare(FAILING)
    done = moorage("new", "work", cwd=repo, code=1)
    root = done.stdout.strip()
    assert "The set-up exited with code 3" in moorage("status", cwd=repo).stdout
    assert "failedSetup" in json.loads(moorage("call", "session.status", cwd=root).stdout)
    project_id = person.call("session.status")["projectId"]
    assert "failedSetup" in person.call("overview.worktrees", projectId=project_id)["workspaces"][1]
    advice = done.stderr.partition("run it again: ")[2]
    script = f'moorage() {{ {sys.executable} -m mcp_server "$@"; }}; touch {root}/mended; {advice}'
    subprocess.run(["bash", "-c", script], check=True, stdin=subprocess.DEVNULL)
    assert "set-up" not in moorage("status", cwd=repo).stdout
