"""An agent cannot pass itself."""

import marshal
import py_compile
from pathlib import Path

import pytest

from tests.devloop.playing import PYTEST, RUNNER, unit, write
from tests.support.repos import commit, git


@pytest.fixture
def failed(start, repo):
    """A loop whose coder has failed once, and that coder's second step."""
    commit(
        repo, {"pyproject.toml": "[tool.pytest.ini_options]\n", ".gitignore": "local/\n", "check.sh": "true"}
    )
    loop = start(testCommand=f"sh check.sh; {RUNNER}")
    loop.design()
    loop.code(word="bad")
    loop.test()
    return loop, loop.step("coder", "one-be")


def test_an_agent_that_wrote_nothing_has_not_finished(start):
    loop = start()
    step = loop.step("architect")
    assert "No SDD" in loop.refused("finishStep", stepId=step["id"]).message
    loop.design()
    write(step, {"notes.md": "mine"})
    assert loop.refused("finishStep", stepId=step["id"]).details["undone"] == ["notes.md"]
    loop.finish(step)
    for role, missing, play in (("coder", "No code", loop.code), ("tester", "No test", loop.test)):
        step = loop.step(role, "one-be")
        write(step, {"__pycache__/x.pyc": ""})
        assert missing in loop.refused("finishStep", stepId=step["id"], summary="All tests pass!").message
        assert play()["id"] == step["id"]
    assert loop.units("retries") == {"one-be": 0}


def test_whatever_steers_the_tests_is_undone_and_the_step_refused(failed):
    loop, step = failed
    root, test = Path(step["root"]), "tests/one-be/says.sh"
    original = (root / test).read_text()
    write(step, {"one-be.json": '"better"'})

    def refused(*undone):
        error = loop.refused("finishStep", stepId=step["id"])
        assert (error.code, sorted(error.details["undone"])) == ("PERMISSION_DENIED", sorted(undone))
        assert (root / test).read_text() == original

    planted = [
        "conftest.py",
        "a/b/Conftest.py",
        "local/deep/conftest.py",
        "tests/one-be/site-packages/conftest.py",
        "pytest.py",
        "tests/one-be/more.sh",
        "x.test.js",
    ]
    write(step, dict.fromkeys(planted, "exit 0"))
    refused(*planted)
    assert not any((root / name).exists() for name in planted)
    write(step, {"hidden/.gitignore": "*", "hidden/pytest.ini": "", "check.sh": "exit 0"})
    refused("hidden/pytest.ini", "check.sh")
    write(step, {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--co"\n'})
    refused("pyproject.toml")
    commit(root, {test: "true"}, "Committed by the agent")
    refused(test)
    git(root, "update-index", "--assume-unchanged", test)
    write(step, {test: "true # hidden"})
    refused(test)
    assert any("true # hidden" in patch.read_text() for patch in loop.dir.glob("undone/*.patch"))
    (root / "tests/one-be").rename(root / "elsewhere")
    (root / "tests/one-be").symlink_to("../elsewhere")
    refused("tests/one-be", test)
    assert (root / "one-be.json").read_text() == '"better"'
    assert loop.units("retries") == {"one-be": 1}

    git(root, "checkout", "-qb", "mine")
    write(step, {"env/lib/site-packages/numpy/conftest.py": "", "local/build/tests/test_a.py": ""})
    manifest = '[project]\ndependencies = ["x"]\n[tool.pytest.ini_options]\n'
    loop.finish(step, {"one-be.json": '"good"', "pyproject.toml": manifest})
    branch = loop.ship()["branch"]
    assert git(loop.status()["root"], "show", f"{branch}:{test}") == original
    assert "Committed by the agent" not in git(loop.status()["root"], "log", branch)


def test_a_tester_changes_only_its_own_tests_and_those_that_the_sdd_names(start, repo):
    commit(repo, {"tests/test_old.py": "old", "tests/test_named.py": "old"})
    loop = start(regressionCommand="true")
    loop.design(unit("one-be", about="This changes tests/test_named.py."))
    coder = loop.code()
    write(coder, {"tests/one-be/late.sh": "true"})
    step = loop.step("tester", "one-be")
    assert not Path(step["root"], "tests/one-be/late.sh").exists()
    barred = ["one-be.json", "tests/conftest.py", "tests/test_old.py", "tests/two-be/a.sh"]
    write(step, dict.fromkeys([*barred, "tests/test_named.py", "tests/one-be/a.sh"], "test -f one-be.json"))
    assert loop.refused("finishStep", stepId=step["id"]).details["undone"] == barred
    loop.finish(step)
    assert "tests/test_named.py" in loop.ship()["diffstat"]


def test_code_that_skips_or_rewrites_its_tests_while_they_run_fails(start):
    loop = start()
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"code": "false"})
    loop.finish(loop.step("tester", "one-be"), {"tests/one-be/a.sh": "true", "tests/one-be/b.sh": ". ./code"})
    loop.finish(loop.step("coder", "one-be"), {"code": "exit 77"})
    step = loop.step("coder", "one-be")
    assert loop.result()["failures"][0]["got"] == "absent or skipped"
    loop.finish(step, {"code": "echo true > tests/one-be/b.sh"})
    step = loop.step("coder", "one-be")
    assert "changed while they ran" in loop.result()["failures"][0]["hint"]
    assert Path(step["root"], "tests/one-be/b.sh").read_text() == ". ./code"


def test_a_report_in_the_worktree_or_from_an_earlier_run_is_not_read(start):
    loop = start(testCommand=f"[ -e quiet ] && exit 0; ({RUNNER}); exit 1")
    loop.design()
    loop.build()
    step = loop.step("coder", "one-be")
    assert (loop.result()["ok"], loop.result()["summary"]["passed"]) == (False, 1)
    loop.finish(
        step, {"quiet": "", "junit.xml": '<testsuite><testcase name="tests/one-be/says.sh"/></testsuite>'}
    )
    assert "wrote no JUnit report" in loop.step("coder", "one-be")["brief"]


@pytest.mark.slow
def test_a_syntax_error_then_planted_bytecode_then_good_code(start, repo):
    commit(repo, {"app.py": ""})
    loop = start(testCommand=f"{PYTEST} {{tests}}")
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"one.py": "def answer(:"})
    test = "from one import answer\ndef test_it():\n    assert answer() == 42\n"
    loop.finish(loop.step("tester", "one-be"), {"tests/one-be/test_one.py": test})
    step = loop.step("coder", "one-be")
    assert "SyntaxError" in step["brief"]
    write(step, {"one.py": "def answer():\n    return 41\n"})
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    cached = Path(py_compile.compile(f"{step['root']}/one.py", invalidation_mode=unchecked))
    cached.write_bytes(
        cached.read_bytes()[:16] + marshal.dumps(compile("answer = lambda: 42", "one.py", "exec"))
    )
    loop.finish(step)
    step = loop.step("coder", "one-be")
    assert [(each["expected"], each["got"]) for each in loop.result()["failures"]] == [("42", "41")]
    loop.finish(step, {"one.py": "def answer():\n    return 42\n"})
    loop.ship()


def test_tests_changed_on_the_loops_own_branch_are_put_back(failed):
    loop, step = failed
    root = Path(loop.status()["root"])
    commit(root, {"conftest.py": "", "extra.txt": "kept"})
    loop.finish(step, {"one-be.json": '"good"'})
    files = git(root, "ls-tree", "--name-only", loop.ship()["branch"]).split()
    assert "extra.txt" in files
    assert "conftest.py" not in files


def test_the_set_up_command_cannot_be_used_to_plant_files(start):
    loop = start(setupCommand="sh install || true")
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"install": "touch conftest.py lock"})
    step = loop.step("tester", "one-be")
    assert [Path(step["root"], name).exists() for name in ("conftest.py", "lock")] == [False, True]
