"""What a pass proves: the project's own tests and the cases have run, on what a clone would hold."""

import json
from pathlib import Path

import pytest

from mcp_server.devloop.judge import existing_tests, verdicts
from mcp_server.devloop.judge.verdicts import Run
from mcp_server.workspaces.checking.junit import Outcome
from tests.devloop.playing import PYTEST, SERVER, case, write
from tests.support.clients import moorage
from tests.support.repos import commit, git


def test_existing_tests_run_unasked_and_a_new_failure_blocks_beside_an_old_one(start, repo):
    commit(repo, {"old": "good", "tests/kept.sh": "grep -q good old", "tests/broken.sh": "false"})
    loop = start()
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"one-be.json": "good", "old": "bad"})
    loop.test()
    step = loop.step("coder", "one-be")
    assert [failure["test"] for failure in loop.result()["failures"]] == ["tests/kept.sh"]
    loop.finish(step, {"old": "good"})
    loop.ship()


def test_a_pytest_file_that_never_loaded_hides_no_new_failure(start, repo):
    commit(repo, {"lib/test_kept.py": "def test_kept(): pass", "lib/test_broken.py": "import absent"})
    loop = start(testCommand=f"{PYTEST} -x {{tests}}")
    loop.design()
    loop.step("coder", "one-be")
    assert loop.json("baseline.json")["passed"] == ["lib.test_kept::test_kept"]


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("npx vitest run '{tests}' -o {junit}", ["a.test.ts", "b.test.js"], "npx vitest run  -o {junit}"),
        ("mvn test", ["src/test/A.java"], "mvn test"),
        ("run {tests} {junit}", ["test/a.rb"], "run test/ {junit}"),
        ("gotestsum ./{tests}...", ["pkg/a_test.go"], None),
        ("pytest -k {unit}", ["tests/test_a.py"], None),
        ("pytest {tests}", ["tests/test_a.py", "web/a.test.ts"], None),
    ],
)
def test_the_regression_command_is_derived_only_where_that_is_safe(command, files, expected):
    assert existing_tests.derive_command(command, files) == expected


def test_a_loop_is_refused_until_it_is_told_how_to_run_the_existing_tests(start, repo, agent, resolve):
    commit(repo, {"src/lib.rs": "#[test]\nfn works() {}"})
    error = agent.refused("devloop.create", name="A", requirement="B", testCommand="run {unit} {junit}")
    assert "src/lib.rs" in error.message
    assert "regressionCommand" in error.recovery
    loop = start(regressionCommand="false")
    loop.design()
    assert "cannot show a new failure" in loop.question()["reason"]
    resolve(loop, "retry", regressionCommand="true")
    loop.step("coder", "one-be")


def test_a_baseline_hides_no_failure():
    passed, failed = Outcome("same", "passed"), Outcome("same", "failed")
    baseline = verdicts.baseline_of(Run("exit 1", [passed, failed]))
    assert not verdicts.of_regression(Run("exit 1", [passed, failed]), baseline, set(), ())
    assert verdicts.of_regression(Run("exit 1", [failed, failed]), baseline, set(), ())
    assert verdicts.of_regression(Run("exit 139", [passed, passed]), baseline, set(), ())
    assert verdicts.baseline_problem(Run("exit 1", [failed], log="! stopping after 1 failures !"), True)
    assert verdicts.baseline_problem(Run(None, []), True)
    assert not verdicts.baseline_problem(Run("exit 5", []), False)


def test_cases_that_nothing_would_run_are_refused_and_hold_a_stored_loop(start, resolve):
    loop = start()
    loop.design()
    assert "would never run" in loop.refused("writeIntegrationSpec", cases=[case()]).message
    resolve(loop, "setCommands", serveCommand=SERVER)
    loop.call("writeIntegrationSpec", cases=[case()])
    stored = loop.json("loop.json")
    del stored["commands"]["serve"]
    (loop.dir / "loop.json").write_text(json.dumps(stored))
    loop.build()
    assert "--serve" in loop.question()["reason"]
    assert "withdrawn" in str(resolve(loop, "retry", serveCommand=""))
    loop.ship()
    assert loop.json("integration/spec.json")["cases"] == []


def test_what_ships_is_tested_in_a_fresh_checkout(start, repo):
    commit(repo, {".gitignore": "*.csv\ninstalled\n"})
    loop = start(setupCommand="touch installed", serveCommand="sh serve")
    loop.design(cases=[case(says="good")])
    loop.build()
    serve = f"test -e installed && test -e rates.csv && {SERVER}"
    loop.finish(loop.step("integrator"), {"serve": serve, "rates.csv": "1"})
    step = loop.step("integrator")
    assert "not copied there: installed, rates.csv" in step["brief"]
    write(step, {"mine.csv": "kept"})
    loop.finish(step, {".gitignore": "mine.csv\ninstalled\n"})
    assert "rates.csv" in loop.ship()["diffstat"]
    assert Path(step["root"], "mine.csv").read_text() == "kept"
    assert "fresh" not in git(repo, "branch", "--list") + git(repo, "worktree", "list")


def test_a_loops_question_shows_among_what_waits_for_a_person(start, repo):
    commit(repo, {"tests/old.sh": "true"})
    loop = start(regressionCommand="false")
    loop.design()
    loop.question()
    assert f"moorage loop resolve {loop.id}" in moorage("approvals").stdout
    assert json.loads(moorage("approvals", "--json").stdout)["approvals"] == []
