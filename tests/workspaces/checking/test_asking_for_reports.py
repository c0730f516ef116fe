"""Real runners, under the variables that ask them for a report."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from mcp_server.activities.starting import environment
from mcp_server.workspaces.checking import reports
from tests.support.repos import make_repo

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q --disable-plugin-autoload"
UNREACHED = f"PYTHONPATH=. {PYTEST}"
"""Our `sitecustomize` is not loaded, as under tox or in a container."""
PASSES = "def test_a(): pass\n"
NODE_TEST = "const {test, describe, it} = require('node:test'); const assert = require('assert');\n"

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
both_ways = pytest.mark.parametrize("command", [PYTEST, UNREACHED], ids=["plugin", "options"])


class Ran(NamedTuple):
    code: int
    output: str
    root: Path
    folder: Path

    @property
    def report(self):
        return reports.read(self.folder, str)


@pytest.fixture
def check(tmp_path):
    def run(command, files, **more):
        root = make_repo(tmp_path / "a project", files)
        folder = tmp_path / "its reports"
        folder.mkdir()
        inherited = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "PYTHONPATH": environment._STARTUP,
            **more,
        }
        variables = inherited | reports.variables_that_ask(root, command, folder, inherited)
        ran = subprocess.run(command, shell=True, cwd=root, env=variables, capture_output=True, text=True)
        return Ran(ran.returncode, ran.stdout, root, folder)

    return run


KINDS = """import pytest
class TestX:
    @pytest.mark.parametrize("n", [1, "a.b"])
    def test_y(self, n): assert n == 1
@pytest.mark.xfail
def test_expected(): assert False
def test_property(record_property): record_property("a", 1)
"""


@both_ways
def test_pytest_gives_its_own_ids_and_says_where_a_test_failed(check, command):
    report = check(
        command, {"tests/test_a.py": KINDS, "pytest.ini": "[pytest]\nfilterwarnings = error\n"}
    ).report
    assert report.results == {
        "tests/test_a.py::TestX::test_y[1]": "passed",
        "tests/test_a.py::TestX::test_y[a.b]": "failed",
        "tests/test_a.py::test_expected": "skipped",
        "tests/test_a.py::test_property": "passed",
    }
    assert list(report.messages.values()) == ["tests/test_a.py:4: AssertionError: assert 'a.b' == 1"]


RAISES_IN_A_LIBRARY = """import json, unittest
class TestX(unittest.TestCase):
    def test_assertion(self): self.assertEqual(1, 2)
def test_call(): json.loads("")
"""


@both_ways
def test_a_failure_that_a_library_raises_is_placed_in_the_projects_code(check, command):
    messages = check(command, {"tests/test_a.py": RAISES_IN_A_LIBRARY}).report.messages
    places = [message.partition(": ")[0] for message in messages.values()]
    assert places == ["tests/test_a.py:3", "tests/test_a.py:4"]


@both_ways
def test_a_file_that_pytest_cannot_load_is_no_real_test(check, command):
    report = check(command, {"test_a.py": "import absent\n"}).report
    assert report.unloaded == {"test_a.py"}
    assert "No module named 'absent'" in report.messages["test_a.py"]


@both_ways
def test_an_interrupted_pytest_gives_no_report(check, command):
    ran = check(
        command, {"test_a.py": PASSES + "def test_b():\n    import pytest; pytest.exit('enough', 0)\n"}
    )
    with pytest.raises(reports.NoReport, match="interrupted"):
        reports.read(ran.folder, str)


@both_ways
def test_a_projects_own_report_is_still_written(check, command):
    ran = check(command, {"test_a.py": PASSES, "pytest.ini": "[pytest]\naddopts = --junitxml=own.xml\n"})
    report = reports.read(ran.folder, str, reports.Lying(ran.root, ["own.xml"], 0))
    assert report.results == {"test_a.py::test_a": "passed"}


@both_ways
def test_a_project_may_switch_junitxml_off(check, command):
    assert (
        check(command, {"test_a.py": PASSES, "pytest.ini": "[pytest]\naddopts = -p no:junitxml\n"}).code == 0
    )


@both_ways
def test_a_pytest_that_a_test_runs_does_not_count(check, command):
    outer = f"import os\ndef test_a(): assert os.system({PYTEST + ' sample.py'!r})\n"
    ran = check(command, {"test_a.py": outer, "sample.py": "def test_b(): assert False\n"})
    assert ran.report.results == {"test_a.py::test_a": "passed"}


def test_every_run_of_pytest_counts(check):
    ran = check(f"(cd a && {PYTEST}) && (cd b && {PYTEST})", {"a/test_a.py": PASSES, "b/test_a.py": PASSES})
    assert list(ran.report.results) == ["a/test_a.py::test_a", "b/test_a.py::test_a"]


def test_a_run_that_overwrote_another_is_no_report(check):
    ran = check(f"{UNREACHED} && {UNREACHED}", {"test_a.py": PASSES})
    with pytest.raises(reports.NoReport, match=r"^pytest's report holds only the last of several runs"):
        reports.read(ran.folder, str)


def test_a_killed_run_is_not_hidden_by_a_whole_one(check):
    files = {"test_a.py": PASSES, "test_b.py": "import os\ndef test_b(): os._exit(0)\n"}
    ran = check(f"{PYTEST} test_b.py && {PYTEST} test_a.py", files)
    with pytest.raises(reports.NoReport, match=r"^pytest's report is cut off$"):
        reports.read(ran.folder, str)


def test_xdists_workers_count_once_and_inherited_options_hold(check):
    files = {"test_a.py": PASSES + "def test_b(): pass\n"}
    ran = check(f"{PYTEST} -p xdist -n1", files, PYTEST_ADDOPTS="-k 'not test_b'")
    assert ran.report.results == {"test_a.py::test_a": "passed"}


@needs_node
def test_node_gives_a_report_and_still_prints(check):
    tests = "describe('s', () => { it('a', () => {}); it('a', () => assert.fail('no')); it.todo('b') })"
    ran = check(
        "node --test a.test.js && true; node --test b.test.js",
        {
            "a.test.js": NODE_TEST + tests,
            "b.test.js": "require('absent')",
        },
    )
    assert ran.report.results == {
        "a.test.js::s::a": "passed",
        "a.test.js::s::a #2": "failed",
        "a.test.js::s::b": "skipped",
        "b.test.js": "failed",
    }
    assert ran.report.messages["a.test.js::s::a #2"] == "a.test.js:2: no"
    assert "Cannot find module 'absent'" in ran.report.messages["b.test.js"]
    assert ran.report.unloaded == {"b.test.js"}
    assert "fail 1" in ran.output


@needs_node
def test_a_node_that_a_test_runs_does_not_count(check):
    outer = """test('a', () => { delete process.env.NODE_TEST_CONTEXT;
        assert.equal(require('child_process').spawnSync('node', ['--test', 'sample.js']).status, 1) })"""
    files = {"a.test.js": NODE_TEST + outer, "sample.js": NODE_TEST + "test('b', () => assert.fail())"}
    assert check("node --test a.test.js", files).report.results == {"a.test.js::a": "passed"}


@needs_node
def test_a_script_keeps_its_own_reporter(check):
    files = {"a.test.js": NODE_TEST + "test('a', () => {})", "t.sh": "node --test --test-reporter=dot"}
    assert check("sh t.sh", files).code == 0


def test_an_old_node_is_not_asked(check, tmp_path):
    node = tmp_path / "node"
    node.write_text('#!/bin/sh\necho "v18.2.0$NODE_OPTIONS"\n')
    node.chmod(0o755)
    assert check("node --test", {"a.test.js": NODE_TEST}, PATH=str(tmp_path)).output == "v18.2.0\n"


def test_a_containers_node_is_not_asked(tmp_path):
    root = make_repo(tmp_path / "repo", {"a.test.js": NODE_TEST})
    assert "NODE_OPTIONS" not in reports.variables_that_ask(root, "node --test", tmp_path, {})
