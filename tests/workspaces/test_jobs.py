"""Services that end: jobs, and servers that crash."""

import sys

import pytest

from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

SERVE = f"{sys.executable} -m http.server --bind 127.0.0.1 $PORT"
API = """
[services.api]
command = "echo api >> ../ran; echo listening; sleep 600"
port = false
ready_pattern = "listening"
needs = ["migrate"]
"""
JOB = '[services.migrate]\ncommand = "sleep 0.3; echo migrate >> ../ran"\nonce = true\n'


@pytest.fixture
def declare(repo, person):
    def write(text):
        (repo / ".git/info").mkdir(exist_ok=True)
        (repo / ".git/info/exclude").write_text(".moorage.toml\n")
        (repo / ".moorage.toml").write_text(text)
        person.call("workspace.trust")

    return write


def up(tree, **options):
    services = tree.caller.call("activity.up", workspaceId=tree.id, **options)["services"]
    return {service["name"]: service for service in services}


def ran(tree):
    path = tree.root.parent / "ran"
    return path.read_text().split() if path.exists() else []


def test_what_needs_a_job_that_fails_late_never_starts(tree, declare):
    declare('[services.migrate]\ncommand = "sleep 0.5; exit 3"\nport = false\nonce = true\n' + API)
    services = up(tree)
    assert services["migrate"]["problem"] == "exited with code 3."
    assert "not started" in services["api"]["problem"]
    assert ran(tree) == []


def test_what_needs_a_job_starts_once_it_has_exited(tree, declare):
    declare(JOB + API)
    services = up(tree)
    assert ran(tree) == ["migrate", "api"]
    assert services["migrate"]["finished"]
    assert "problem" not in services["api"]


def test_a_jobs_ready_pattern_does_not_stand_for_its_end(tree, declare):
    job = '[services.migrate]\ncommand = "echo ok; sleep 1.5; exit 1"\nonce = true\nready_pattern = "ok"\n'
    declare(job + API)
    up(tree)
    assert ran(tree) == []


def test_a_job_is_done_whatever_it_leaves_running(tree, declare):
    declare('[services.migrate]\ncommand = "sleep 600 & echo migrate >> ../ran"\nonce = true\n' + API)
    up(tree, waitSeconds=20)
    up(tree, services=["api"], restart=True, waitSeconds=20)
    assert ran(tree) == ["migrate", "api", "migrate", "api"]


def test_a_job_that_exits_0_when_stopped_has_not_finished(tree, declare):
    command = "trap 'exit 0' TERM; echo begun; sleep 600 & wait"
    declare(f'[services.migrate]\ncommand = "{command}"\nonce = true\n' + API)
    services = up(tree, waitSeconds=0)
    assert services["migrate"]["problem"] == "has not finished yet."
    job_id = services["migrate"]["activity"]["id"]
    tree.caller.call("activity.wait", activityId=job_id, pattern="begun")
    tree.caller.call("activity.stop", activityId=job_id)
    api = tree.caller.call("activity.wait", activityId=services["api"]["activity"]["id"])["activity"]
    assert api["exit"]["reason"] == "needs-failed"


@pytest.mark.parametrize("probe", ['ready_pattern = "migrated"', 'ready_command = "test -e migrated"'])
def test_a_service_that_is_ready_and_exits_0_lets_the_next_start(tree, declare, probe):
    declare(f'[services.migrate]\ncommand = "echo migrated | tee migrated"\nport = false\n{probe}\n' + API)
    up(tree)
    assert ran(tree) == ["api"]


def test_a_job_runs_again_only_when_there_is_something_to_start(tree, declare):
    declare(JOB + API)
    up(tree)
    commit(tree.root, {"work": "1"})
    assert up(tree)["migrate"]["finished"]
    assert ran(tree) == ["migrate", "api"]
    tree.caller.call("activity.down", workspaceId=tree.id)
    up(tree)
    assert ran(tree) == ["migrate", "api", "migrate", "api"]


def test_a_job_that_is_asked_for_by_name_runs(tree, declare):
    declare(JOB + API)
    up(tree)
    up(tree, services=["migrate"])
    assert ran(tree) == ["migrate", "api", "migrate"]


@pytest.mark.parametrize("way", ["sync", "git"])
def test_a_job_runs_at_the_first_up_after_the_target_is_taken_in(tree, repo, declare, way):
    declare(JOB + API)
    commit(tree.root, {"work": "1"})
    up(tree)
    commit(repo, {"migration": "2"})
    if way == "sync":
        tree.caller.call("workspace.sync", workspaceId=tree.id)
    else:
        git(tree.root, "merge", "-q", "--no-edit", "main")
    up(tree)
    up(tree)
    assert ran(tree) == ["migrate", "api", "migrate"]


UNDECIDED = '[services.migrate]\ncommand = "sleep 600"\nport = false\n'


def test_what_needs_a_service_that_may_be_a_job_is_refused(tree, agent, declare):
    declare(UNDECIDED + API)
    error = agent.refused("activity.up", workspaceId=tree.id, services=["api"])
    assert "once = true" in error.recovery
    assert agent.call("activity.list")["activities"] == []


def test_the_rest_starts_beside_what_is_refused(tree, agent, declare):
    declare(UNDECIDED + API + '[services.worker]\ncommand = "sleep 600"\nport = false\n')
    agent.refused("activity.up", workspaceId=tree.id)
    assert {each["name"] for each in agent.call("activity.list")["activities"]} == {"migrate", "worker"}


def test_following_the_refusals_advice_works(tree, declare):
    declare(UNDECIDED + "once = false\n" + API)
    up(tree)
    assert ran(tree) == ["api"]


@pytest.fixture
def crashed(agent, declare):
    """A worktree whose server was ready and then failed, while a helper that it started lives."""
    command = f"sleep 600 & {SERVE} & until test -e crash; do sleep 0.02; done; rm crash; kill $!; exit 7"
    declare(f'[services.web]\ncommand = "{command}"\n')
    tree = Worktree.create(agent, "work", continueHere=True)
    activity_id = up(tree)["web"]["activity"]["id"]
    (tree.root / "crash").touch()
    eventually(lambda: "commandExit" in agent.call("activity.status", activityId=activity_id)["activity"])
    return tree


def test_a_crashed_server_has_no_address(agent, crashed):
    (service,) = agent.call("session.status")["services"]
    assert service["state"] == "failed"
    assert service["crashed"]
    assert "url" not in service
    assert agent.call("workspace.list", work=True)["workspaces"][1]["work"]["urls"] == []


@pytest.mark.parametrize("command", ["ps", "status"])
def test_a_command_says_that_a_server_crashed(crashed, command):
    shown = moorage(command, cwd=crashed.root).stdout
    assert "crashed" in shown.replace(str(crashed.root.parent.parent), "")
    assert "http://" not in shown


def test_up_replaces_a_crashed_server(crashed):
    assert up(crashed)["web"]["activity"]["readiness"] == "ready"


def test_up_says_that_a_server_crashed_beside_its_helper(tree, declare):
    declare('[services.web]\ncommand = "sleep 600 & exit 7"\n')
    web = up(tree)["web"]
    assert web["problem"].startswith("crashed")
    assert "url" not in web


def test_a_job_runs_again_when_a_services_data_has_gone(tree, declare):
    declare('[services.migrate]\ncommand = "touch app.db"\nonce = true\n' + API + 'data = ["app.db"]\n')
    up(tree)
    tree.sh("rm app.db")
    up(tree)
    assert (tree.root / "app.db").exists()


def test_a_service_whose_ready_url_has_begun_to_fail_is_not_up(tree, declare):
    declare(f'[services.web]\ncommand = "{SERVE}"\nready_url = "http://127.0.0.1:$PORT/README.md"\n')
    up(tree)
    assert "problem" not in up(tree)["web"]
    tree.sh("rm README.md")
    assert "no longer answers" in up(tree)["web"]["problem"]


def test_up_says_that_a_service_was_started_before_the_last_sync(repo, tree, declare):
    declare(f'[services.web]\ncommand = "{SERVE}"\n')
    up(tree)
    commit(repo, {"theirs": "t\n"})
    tree.caller.call("workspace.sync", workspaceId=tree.id)
    assert up(tree)["web"]["predatesSync"]
