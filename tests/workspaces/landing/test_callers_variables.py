"""A verdict does not depend on whose shell asked for it, or on an earlier run that was cut short."""

import shlex
import sys

from tests.support.repos import commit
from tests.workspaces.landing.suite import end_of

PYTEST = f"{shlex.quote(sys.executable)} -B -m pytest -q --disable-plugin-autoload -p no:cacheprovider"
SECRET = "Zq8vLm2Xw9Rt4Yb7Nc1Kd5Hf3Jg6Ps0AeUo"
PYTHON_PROJECT = {
    "app.py": "ANSWER = 1\n",
    "test_app.py": "import app\ndef test_answer(): assert app.ANSWER == 1\ndef test_other(): pass\n",
}


def ask(agent, tree, **options):
    return agent.call("workspace.land", workspaceId=tree.id, **options)["landing"]


def test_a_variable_of_the_agents_shell_deselects_no_failing_test_unseen(checked_by, branch, agent, repo):
    commit(repo, PYTHON_PROJECT)
    checked_by(PYTEST)
    tree = branch("work", {"app.py": "ANSWER = 2\n"})
    agent.caller.environment = {**agent.caller.environment, "PYTEST_ADDOPTS": "-k 'not answer'"}
    assert ask(agent, tree)["state"] != "landed"


def test_a_baseline_under_other_variables_hides_no_skip(suite, branch, agent, repo):
    commit(repo, {"tests/db": '[ -n "$WITH_DB" ] || exit 77\n[ ! -e bad-sql ]\n'})
    ask(agent, branch("first"))
    agent.caller.environment = {**agent.caller.environment, "WITH_DB": "1"}
    assert ask(agent, branch("work", {"tests/db": "exit 77\n", "bad-sql": ""}))["state"] == "held"


def test_a_baseline_under_other_variables_raises_no_false_concern(suite, branch, agent, person, land, repo):
    commit(repo, {"tests/db": '[ -n "$WITH_DB" ] || exit 77\n'})
    person.caller.environment = {**person.caller.environment, "WITH_DB": "1"}
    land(branch("first"))
    concerns = ask(agent, branch("readme")).get("concerns", [])
    assert "A test is newly skipped: tests/db." not in concerns


def test_a_failure_that_a_variable_causes_marks_no_test_as_flaky(suite, branch, person, land, repo):
    commit(repo, {"tests/mode": '[ "$MODE" != strict ] || [ ! -e work ]\n'})
    tree = branch("work")
    land(tree, checkOnly=True)
    person.caller.environment = {**person.caller.environment, "MODE": "strict"}
    assert land(tree)["cause"] != "flaky"


def test_a_stopped_check_leaves_no_report_with_a_secret(checked_by, branch, person, land, repo, gate, home):
    commit(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    case = "<testsuite><testcase name='a'><failure message='$(cat .env)'/></testcase></testsuite>"
    checked_by(f'echo "{case}" > "$MOORAGE_JUNIT/a.xml"; {gate.command}', more='copy = [".env"]')
    landing = land(branch("work"), waitSeconds=0)
    gate.await_check()
    person.call("activity.stop", activityId=landing["id"])
    end_of(person, landing)
    assert [path for path in home.rglob("*.xml") if SECRET in path.read_text()] == []


def test_a_baseline_that_timed_out_lets_no_skip_through(suite, branch, agent, repo):
    settings = (repo / ".moorage.toml").read_text() + "timeout_seconds = 2\n"
    stalls_once = 'if mkdir "$OUTSIDE/stall" 2>/dev/null; then sleep 30; fi\n'
    (suite.outside / "stall").mkdir()
    commit(repo, {".moorage.toml": settings, "tests/stall": "[ -e first ] && exit 0\n" + stalls_once})
    suite.person.call("workspace.trust")
    (suite.outside / "stall").rmdir()
    ask(agent, branch("first"), checkOnly=True)
    assert ask(agent, branch("work", {"tests/app": "exit 77\n", "broken": ""}))["state"] == "held"
