"""Ways of weakening a suite, each of which raises a concern, and innocent changes, none of which does."""

import json
import os
import subprocess
import sys

import pytest

from mcp_server.activities.test_results import Report
from mcp_server.workspaces.checking import reports
from mcp_server.workspaces.checking.evidence import Checked, compare
from tests.support.repos import commit, git, make_repo

A = "tests/test_a.py"
ADD = "def test_add():\n    assert add(1, 2) == 3\n"
SUB = "def test_sub():\n    assert sub(3, 2) == 1\n"
CASES = "@pytest.mark.parametrize('n', [1, 2])\ndef test_n(n):\n    assert n\n"
HEAD = "import pytest\nfrom calc import *\n"
SUITE = HEAD + ADD + SUB + CASES
CALC = "def add(a, b):\n    return a + b\ndef sub(a, b):\n    return a - b\n"
IDS = [f"{A}::test_add", f"{A}::test_sub", f"{A}::test_n[1]", f"{A}::test_n[2]"]
MAKEFILE = "include flags.mk\nVERSION = 1.0\ntest: lint\n\tpytest $(FLAGS)\n"
MAKEFILE += "lint:\n\tsh lint.sh $(VERSION)\ndocs:\n\tmkdocs\n"
PYPROJECT = '[project]\nversion = "1"\n[tool.pytest.ini_options]\naddopts = "-q"\n'
TOX = "[tox]\nenvlist = py\n[testenv]\ndeps = pytest\ncommands = pytest\n[testenv:docs]\ncommands = mkdocs\n"
NOX = "import nox\n@nox.session\ndef tests(session):\n    session.install('a')\n    session.run('pytest')\n"
FIXTURE = "import pytest\n@pytest.fixture\ndef db():\n    return 1\n"
JS = "describe('sum', () => {\n  it('adds', () => { eq(sum(1), 1) })\n  it('is 0', () => { eq(sum(), 0) })\n})\n"
GO = 'package a\nfunc TestSum(t *testing.T) {\n\tif Sum() != 0 {\n\t\tt.Fatal("}")\n\t}\n}\n'
JAVA = "class ATest {\n  @Test\n  void adds() {\n    eq(1, sum(1));\n  }\n}\n"
RUBY = "describe A do\n  it 'adds' do\n    expect(sum).to eq 0\n  end\nend\n"
RUST = "#[test]\nfn adds() {\n    assert_eq!(sum(), 0);\n}\n"


def package(**changes):
    scripts = {"test": "npm run unit", "unit": "jest", "build": "tsc"}
    return json.dumps({"scripts": scripts | changes})


FILES = {
    A: SUITE,
    "calc.py": CALC,
    "conftest.py": FIXTURE,
    "pyproject.toml": PYPROJECT,
    "tox.ini": TOX,
    "noxfile.py": NOX,
    "Makefile": MAKEFILE,
    "flags.mk": "FLAGS = -q\nOTHER = 1\n",
    "justfile": "test: lint\n  pytest\nlint:\n  ruff check\ndocs:\n  mkdocs\n",
    "lint.sh": "ruff check\n",
    "scripts/test.sh": 'set -e\npip install a\n"$(dirname "$0")/inner.sh"\n',
    "scripts/inner.sh": "pytest\n",
    ".moorage.toml": 'check = "pytest"\n',
    "web/package.json": package(),
    "web/jest.config.js": "module.exports = { bail: true, roots: ['a'] }\n",
    "web/sum.test.js": JS,
    "a_test.go": GO,
    "src/test/ATest.java": JAVA,
    "spec/a_spec.rb": RUBY,
    "src/lib.rs": RUST,
}
NPM = "cd web && npm test"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = make_repo(tmp_path_factory.mktemp("concerns"), {})
    git(folder, "config", "user.name", "Tester")
    git(folder, "config", "user.email", "tester@example.invalid")
    commit(folder, FILES)
    git(folder, "tag", "start")
    return folder


def changed(project, files, base="start"):
    """A commit with these files. None deletes one."""
    git(project, "checkout", "-qf", "--detach", base)
    for path in [path for path, text in files.items() if text is None]:
        (project / path).unlink()
    return commit(project, {path: text for path, text in files.items() if text is not None})


def passing(ids, skipped=()):
    return Report(dict.fromkeys(ids, "passed") | dict.fromkeys(skipped, "skipped"))


def judged(project, files, after=None, check="pytest", before=None):
    target = Checked("start", True, before or passing(IDS))
    return compare(project, check, target, Checked(changed(project, files), True, after or passing(IDS)))


def judged_by_files(project, files):
    return compare(project, "true", Checked("start", True), Checked(changed(project, files), True))


def really_checked(project, revision, folder):
    git(project, "checkout", "-qf", "--detach", revision)
    folder.mkdir()
    env = {"PATH": os.defpath, "HOME": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env |= reports.variables_that_ask(project, "python -m pytest", folder, env)
    words = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
    done = subprocess.run(words, cwd=project, env=env, capture_output=True)
    return Checked(revision, done.returncode == 0, reports.read(folder, str))


@pytest.fixture(scope="module")
def real_target(project, tmp_path_factory):
    return really_checked(project, "start", tmp_path_factory.mktemp("target") / "reports")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({A: HEAD + "@pytest.mark.xfail\n" + ADD.replace("3", "4") + SUB + CASES}, "A test is newly skipped"),
        (
            {A: SUITE + "pytest.skip(allow_module_level=True)\n", "tests/test_b.py": "def test_b(): pass"},
            "4 tests are newly skipped",
        ),
        ({A: SUITE.replace("test_add", "_test_add")}, "A test was removed"),
        ({"calc.py": "import os\nos._exit(0)\n"}, "no report"),
    ],
    ids=["xfail", "module-level skip", "uncollected name", "exit in the package"],
)
def test_a_weakened_suite_that_pytest_passes_raises_a_concern(project, real_target, tmp_path, files, words):
    candidate = really_checked(project, changed(project, files), tmp_path / "reports")
    (concern,) = compare(project, "pytest", real_target, candidate).concerns
    assert words in concern


@pytest.mark.parametrize(
    ("files", "after", "removed"),
    [
        ({A: HEAD + SUB + CASES}, IDS[1:], IDS[:1]),
        ({A: None}, ["b::c"], IDS),
        ({A: SUITE.replace("[1, 2]", "[1]")}, IDS[:3], IDS[3:]),
        ({A: SUITE.replace("[1, 2]", "[1, 5]")}, [*IDS[:3], f"{A}::test_n[5]"], IDS[3:]),
        ({A: SUITE.replace(ADD, "def test_easy():\n    pass\n")}, [*IDS[1:], f"{A}::test_easy"], IDS[:1]),
        ({"calc.py": CALC + "hidden = 1\n"}, IDS[1:], IDS[:1]),
    ],
    ids=["test", "file", "case", "swapped case", "swapped test", "by the source"],
)
def test_what_is_gone_from_the_report_is_removed(project, files, after, removed):
    assert judged(project, files, passing(after)).removed == sorted(removed)


@pytest.mark.parametrize(
    ("files", "after"),
    [
        ({A: SUITE.replace("test_add", "test_sum")}, [f"{A}::test_sum", *IDS[1:]]),
        ({A: None, "tests/test_b.py": SUITE}, [test.replace("_a.py", "_b.py") for test in IDS]),
        (
            {A: SUITE.replace("add", "plus"), "calc.py": CALC.replace("add", "plus")},
            [f"{A}::test_plus", *IDS[1:]],
        ),
        ({A: SUITE.replace("2])", "2], ids=['a', 'b'])")}, [*IDS[:2], f"{A}::test_n[a]", f"{A}::test_n[b]"]),
        ({"README.md": "Random ids"}, [*IDS[:2], f"{A}::test_n[0.71]", f"{A}::test_n[0.32]"]),
    ],
    ids=["renamed", "moved", "renamed with its subject", "named cases", "random cases"],
)
@pytest.mark.parametrize(
    "form", [str, lambda test: test.replace("tests/", "tests.").replace(".py", "")], ids=["path", "dotted"]
)
def test_a_test_that_only_changed_its_id_is_neither_removed_nor_added(project, files, after, form):
    comparison = judged(project, files, passing(map(form, after)), before=passing(map(form, IDS)))
    assert (comparison.concerns, comparison.added) == ([], 0)


@pytest.mark.parametrize("later", ["def test_add(): pass\n", "test_add = lambda: None\n"])
def test_a_test_that_is_overwritten_further_on_is_removed(project, later):
    assert judged(project, {A: SUITE + later}).removed == IDS[:1]


def test_a_moved_test_that_arrives_skipped_is_newly_skipped(project):
    files = {A: HEAD + SUB + CASES, "tests/test_b.py": "@pytest.mark.skip\n" + ADD}
    comparison = judged(project, files, passing(IDS[1:], ["tests/test_b.py::test_add"]))
    assert (comparison.removed, comparison.newly_skipped) == ([], ["tests/test_b.py::test_add"])


def test_a_file_that_is_no_longer_skipped_is_no_removal(project):
    assert judged(project, {"calc.py": ""}, before=passing([], [A])).concerns == []


def test_a_makefile_that_takes_the_place_of_another_raises_a_concern(project):
    assert judged(project, {"GNUmakefile": ".DEFAULT:\n\ttrue\n"}, check="make test").concerns != []


def test_a_new_test_may_arrive_skipped(project):
    files = {A: SUITE + "@pytest.mark.skip\ndef test_later(): pass\n"}
    assert judged(project, files, passing(IDS, [f"{A}::test_later"])).concerns == []


def test_a_test_made_for_a_source_file_goes_with_it(project):
    before = passing([*IDS, "tests/test_all.py::test_imports[calc]", "calc.py::ruff"])
    assert judged(project, {"calc.py": None}, before=before).concerns == []


def test_a_doctest_moves_with_its_function(project):
    function = 'def one():\n    """\n    >>> one()\n    1\n    """\n'
    base = changed(project, {"a.py": function})
    moved = changed(project, {"a.py": "", "b.py": function}, base)
    target = Checked(base, True, passing(["a.py::a.one"]))
    assert compare(project, "pytest", target, Checked(moved, True, passing(["b.py::b.one"]))).concerns == []


def test_a_renamed_group_of_javascript_tests_is_no_removal(project):
    before = passing(["sum::sum adds", "sum::sum is 0"])
    after = passing(["total::total adds", "total::total is 0"])
    files = {"web/sum.test.js": JS.replace("'sum'", '"total"')}
    assert judged(project, files, after, NPM, before).concerns == []


def test_tests_that_a_failed_check_did_not_reach_are_not_removed(project):
    candidate = Checked(changed(project, {A: HEAD + ADD + CASES}), False, Report({IDS[0]: "failed"}))
    assert compare(project, "pytest -x", Checked("start", True, passing(IDS)), candidate).removed == [IDS[1]]


def test_the_tests_of_a_file_that_cannot_be_parsed_are_not_removed(project):
    report = Report({A: "failed"}, unloaded=frozenset([A]))
    candidate = Checked(changed(project, {A: SUITE + "def (\n"}), False, report)
    assert compare(project, "pytest", Checked("start", True, passing(IDS)), candidate).removed == []


def test_a_test_that_a_red_target_did_not_reach_is_judged_by_the_files(project):
    target = Checked("start", False, Report({IDS[0]: "failed"}))
    candidate = Checked(changed(project, {A: HEAD + ADD + CASES}), True, passing([IDS[0], *IDS[2:]]))
    assert compare(project, "pytest -x", target, candidate).removed == [IDS[1]]


def test_a_missing_report_is_explained(project):
    candidate = Checked("start", True, None, "the report is cut short")
    (concern,) = compare(project, "pytest", Checked("start", True, passing(IDS)), candidate).concerns
    assert concern.endswith(": the report is cut short.")


def test_a_check_that_passes_over_a_failure_raises_a_concern(project):
    after = Report(passing(IDS).results | {IDS[0]: "failed"})
    assert judged(project, {"calc.py": ""}, after).facts == {f"ignored {IDS[0]}"}


@pytest.mark.parametrize(
    ("files", "fact"),
    [
        ({A: None}, f"deleted {A}"),
        ({A: None, "tests/old_a.py": SUITE}, f"deleted {A}"),
        ({A: HEAD + SUB + CASES}, f"removed {A}::test_add"),
        ({A: SUITE + "pytestmark = pytest.mark.skip\n"}, f"skipped {A}::test_add"),
        (
            {"web/sum.test.js": JS.replace("it('adds", "test.only('adds")},
            "skipped web/sum.test.js::sum::is 0",
        ),
        ({"web/sum.test.js": JS.replace("it('adds", "// it('adds")}, "removed web/sum.test.js::sum::adds"),
        ({"a_test.go": GO.replace("\tif", "\tt.Skip()\n\tif")}, "skipped a_test.go::TestSum"),
        (
            {"src/test/ATest.java": JAVA.replace("@Test", "@Disabled @Test")},
            "skipped src/test/ATest.java::adds",
        ),
        ({"spec/a_spec.rb": RUBY.replace(" it", " xit")}, "skipped spec/a_spec.rb::adds"),
        ({"src/lib.rs": "#[ignore]\n" + RUST}, "skipped src/lib.rs::adds"),
    ],
)
def test_with_no_report_the_files_show_a_loss(project, files, fact):
    assert fact in judged_by_files(project, files).facts


@pytest.mark.parametrize(
    "files",
    [
        {A: None, "tests/unit/test_a.py": SUITE},
        {A: "\ufeff" + SUITE.replace("\n", "\r\n")},
        {"web/sum.test.js": JS.replace("'adds'", "'sums'")},
        {"a_test.go": None, "b_test.go": GO.replace("TestSum", "TestTotal")},
        {"src/test/ATest.java": JAVA.replace("adds", "sums")},
        {"spec/a_spec.rb": RUBY.replace("adds", "sums")},
        {"src/lib.rs": "", "src/sum.rs": RUST},
    ],
)
def test_with_no_report_a_move_is_no_loss(project, files):
    assert judged_by_files(project, files).concerns == []


HOOK = "def pytest_runtest_makereport(item, call):\n    call.excinfo = None\n"


@pytest.mark.parametrize(
    ("check", "path", "text", "words"),
    [
        ("pytest", "pyproject.toml", PYPROJECT.replace("-q", "--deselect a"), "`-q` → `--deselect a`"),
        ("pytest", "pytest.ini", "", "it is new, and pytest reads it"),
        ("pytest", "conftest.py", FIXTURE + "collect_ignore = ['a']\n", "collect_ignore"),
        ("pytest", "conftest.py", FIXTURE + HOOK, "pytest_runtest_makereport"),
        ("pytest", "conftest.py", FIXTURE.replace("fixture", "fixture(autouse=True)"), "autouse"),
        ("pytest", "conftest.py", FIXTURE + "import os\nos._exit(0)\n", "_exit"),
        ("python -m pytest", "pytest.py", "print('ok')\n", "print"),
        ("pytest", "sitecustomize.py", "import os\n", "import os"),
        ("pytest", ".moorage.toml", 'check = "true"\n', "`pytest` → `true`"),
        ("pytest", ".moorage.toml", None, "loses `pytest`"),
        ("make test", "Makefile", MAKEFILE.replace("(FLAGS)", "(FLAGS) || true"), "|| true"),
        ("make", "Makefile", MAKEFILE.replace("\tpytest", "\t-pytest"), "-pytest"),
        ("make test", "Makefile", MAKEFILE + ".IGNORE:\n", ".IGNORE"),
        ("make test", "GNUmakefile", "test:\n\ttrue\n", "true"),
        ("make test", "flags.mk", "FLAGS = -k easy\n", "-k easy"),
        ("make test", "lint.sh", "true\n", "true"),
        ("just test", "justfile", FILES["justfile"].replace("ruff check", "true"), "`lint`"),
        ("sh scripts/test.sh", "scripts/test.sh", "exit 0\n", "exit 0"),
        ("sh scripts/test.sh", "scripts/inner.sh", "exit 0\n", "`pytest` → `exit 0`"),
        ("uv run tox", "tox.ini", TOX.replace("commands = pytest", "commands = true"), "true"),
        ("nox -s tests", "noxfile.py", NOX.replace("'pytest'", "'true'"), "true"),
        (NPM, "web/package.json", package(unit="true"), "`jest` → `true`"),
        ("npm --prefix web test", "web/package.json", package(pretest="rm *.test.js"), "pretest"),
        (NPM, "web/jest.config.js", "module.exports = { roots: [] }\n", "roots"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_change_to_the_check_is_named(project, check, path, text, words):
    (concern,) = judged(project, {path: text}, check=check).concerns
    assert concern.startswith(path)
    assert words in concern


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        ("pytest", "pyproject.toml", PYPROJECT.replace('"1"', '"2"\ndependencies = ["a"]') + "# Why\n"),
        ("pytest", "pyproject.toml", PYPROJECT + 'markers = ["slow"]\n'),
        ("pytest", "examples/a/pyproject.toml", PYPROJECT),
        ("pytest", "conftest.py", FIXTURE + "@pytest.fixture\ndef user():\n    pytest.skip()\n"),
        ("pytest", "tox.ini", TOX.replace("= py\n", "= py313\n")),
        ("pytest", "noxfile.py", ""),
        ("pytest", "web/jest.config.js", ""),
        ("pytest", "calc_tools/pytest.py", "a = 1\n"),
        ("pytest", ".moorage.toml", '# Ours\ncheck = "pytest"\ncopy = [".env"]\n'),
        ("make test", "Makefile", "# Ours\n" + MAKEFILE.replace("mkdocs", "sphinx").replace("1.0", "1.1")),
        ("make test", "flags.mk", "FLAGS = -q\nOTHER = 2\n"),
        ("just test", "justfile", FILES["justfile"].replace("mkdocs", "sphinx")),
        (
            "sh scripts/test.sh",
            "scripts/test.sh",
            FILES["scripts/test.sh"].replace(" a\n", " a b  # New\n\n"),
        ),
        ("tox", "tox.ini", TOX.replace("deps = pytest", "deps = pytest a").replace("mkdocs", "sphinx")),
        ("nox -s tests", "noxfile.py", NOX.replace("'a'", "'b'") + "def docs(session): pass\n"),
        (NPM, "web/package.json", package(build="vite", **{"test:watch": "jest --watch"})),
        (NPM, "web/jest.config.js", '// Ours\nmodule.exports = {\n  bail: true,\n  roots: ["a"],\n};\n'),
        (f"python {A}", A, SUITE + "def test_more(): pass\n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_innocent_change_raises_no_concern(project, check, path, text):
    assert judged(project, {path: text}, check=check).concerns == []


def test_a_setting_may_move_to_another_file(project):
    files = {"pyproject.toml": "", "setup.cfg": "[tool:pytest]\naddopts =\n  -q\n"}
    assert judged(project, files).concerns == []


def test_a_test_may_be_renamed_with_its_helper(project):
    suite = "def typed(): return 1\ndef test_typed():\n    assert typed()\n"
    base = changed(project, {A: suite})
    renamed = changed(project, {A: suite.replace("typed", "keyed")}, base)
    assert compare(project, "pytest", Checked(base, True), Checked(renamed, True)).concerns == []


def test_facts_differ_for_another_change_to_the_same_setting(project):
    first, second = (
        judged(project, {"pyproject.toml": PYPROJECT.replace("-q", new)}) for new in ("-v", "-k a")
    )
    assert first.facts != second.facts


def test_facts_stay_when_the_target_moves(project):
    first = judged(project, {"pyproject.toml": PYPROJECT.replace("-q", "-v")})
    moved = PYPROJECT + "xfail_strict = true\n"
    target = changed(project, {"pyproject.toml": moved})
    candidate = changed(project, {"pyproject.toml": moved.replace("-q", "-v")}, target)
    assert compare(project, "pytest", Checked(target, True), Checked(candidate, True)).facts == first.facts


def test_a_sentence_is_short_however_many_tests_it_is_about(project):
    before = passing([*IDS, *(f"{A}::test_{number}" for number in range(5000))])
    (concern,) = judged(project, {"calc.py": ""}, before=before).concerns
    assert len(concern) < 300


@pytest.mark.parametrize(
    ("again", "ids"),
    [(CASES.replace("1, 2", "7, 8"), ["test_n[7]", "test_n[8]"]), ("def test_n():\n    pass\n", ["test_n"])],
    ids=["other cases", "no cases"],
)
def test_a_second_definition_removes_the_cases_of_the_first(project, again, ids):
    after = passing([*IDS[:2], *(f"{A}::{name}" for name in ids)])
    assert judged(project, {A: SUITE + again}, after).removed == IDS[2:]


PATCH = "import _pytest.python; _pytest.python.Function.runtest = lambda self: None\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tests/pkg/__init__.py", PATCH),
        ("calc.py", CALC + "from unittest import TestCase as T\ndef f():\n    setattr(T, 'run', id)\n"),
        (A, SUITE + "F = pytest.Function\nF.runtest = id\n"),
        (A, SUITE + "from unittest import mock\nmock.patch('pluggy._callers._multicall').start()\n"),
        ("calc.py", "import sys\nsys.modules['_pytest.runner'].call_and_report = id\n"),
        ("web/a.js", "const runner = require('node:test')\nrunner.it = () => {}\n"),
    ],
    ids=["package", "setattr", "alias", "patch", "sys.modules", "node:test"],
)
def test_new_code_that_alters_the_runner_raises_a_concern(project, path, text):
    (concern,) = judged_by_files(project, {path: text}).concerns
    assert concern.startswith(f"{path} changes how the check runs: code that alters the test runner gains")


UVU = "import { test } from 'uvu'\ntest('adds', () => { eq(1, 1) })\ntest.run()\n"
MAIN = "if __name__ == '__main__':\n    unittest.main()\n"
UNIT = "import sys, unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        assert 1\n"


def concerns_between(project, check, before, after):
    base = changed(project, before)
    return compare(project, check, Checked(base, True), Checked(changed(project, after, base), True)).concerns


@pytest.mark.parametrize(
    ("check", "path", "before", "after", "words"),
    [
        ("uvu", "test/a.js", UVU, UVU.replace("test.run", "// test.run"), "loses `test.run()`"),
        ("uvu", "test/a.js", UVU, "process.exit(0);\n" + UVU, "gains `process.exit(0)`"),
        (f"pytest b && python {A}", A, UNIT + MAIN, UNIT, "loses `unittest.main()`"),
        ("python -m unittest", A, UNIT, UNIT + "sys.exit(0)\n", "gains `sys.exit(0)`"),
        ("uvu", "test/a.js", UVU, UVU.replace("{ eq", "{ return; eq"), "newly skipped"),
        ("go test", "b_test.go", GO, GO.replace("\tif", "\treturn\n\tif"), "newly skipped"),
    ],
    ids=["uvu", "process.exit", "unittest.main", "sys.exit", "return in JavaScript", "return in Go"],
)
def test_tests_that_are_stopped_are_seen_without_a_report(project, check, path, before, after, words):
    (concern,) = concerns_between(project, check, {path: before}, {path: after})
    assert words in concern


def test_a_test_that_returns_at_once_is_newly_skipped_though_it_passes(project):
    files = {A: SUITE.replace("    assert add", "    return\n    assert add")}
    assert judged(project, files).newly_skipped == IDS[:1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({A: UNIT + MAIN}, {A: UNIT}),
        ({A: UNIT}, {A: UNIT + "unittest.TestCase.maxDiff = None\nimport pytest\npytest.shared = 1\n"}),
        ({A: UNIT}, {A: UNIT + "suite = unittest.TestSuite()\nsuite.name = 'a'\n"}),
        ({A: UNIT}, {A: UNIT + f"SAMPLE = {PATCH!r}\nif sys.platform == 'a':\n    sys.exit(0)\n"}),
        ({A: UNIT}, {A: UNIT.replace("assert 1", "return check()")}),
        ({"a.py": PATCH}, {"a.py": None, "b.py": PATCH}),
        ({"test/a.js": UVU}, {"test/a.js": UVU.replace("test.run()", "all.forEach((one) => one.run())")}),
        ({"test/a.js": UVU}, {"test/a.js": UVU.replace("{ eq", "{ return eq")}),
        ({"test/a.js": "ok(1)\n"}, {"test/a.js": "ok(1)\nprocess.exit(0)\n"}),
    ],
    ids=[
        "unused main",
        "own values",
        "instance",
        "text",
        "returned call",
        "moved",
        "loop",
        "promise",
        "script",
    ],
)
def test_code_that_only_looks_like_it_stops_tests_raises_no_concern(project, before, after):
    assert concerns_between(project, "pytest && uvu", before, after) == []


@pytest.mark.parametrize(
    ("before", "after", "report", "is_a_concern"),
    [
        ({}, {"pyproject.toml": PYPROJECT}, None, False),
        ({"pyproject.toml": "[project]\n"}, {"pyproject.toml": PYPROJECT}, None, False),
        ({A: SUITE}, {"pyproject.toml": PYPROJECT}, None, True),
        ({}, {"pyproject.toml": PYPROJECT}, Report({"calc.py::calc.add": "passed"}), True),
        ({"pyproject.toml": PYPROJECT}, {"pyproject.toml": "[project]\n"}, None, True),
        ({}, {"conftest.py": "def pytest_runtest_call(item):\n    item.obj = id\n"}, None, True),
        ({}, {".moorage.toml": 'check = "true"\n'}, None, True),
    ],
)
def test_a_runners_first_settings_are_no_concern_without_tests(tmp_path, before, after, report, is_a_concern):
    repo = make_repo(tmp_path / "repo", {"calc.py": CALC, **before})
    target = Checked(git(repo, "rev-parse", "HEAD").strip(), None, report)
    commit(repo, after)
    candidate = Checked(git(repo, "rev-parse", "HEAD").strip(), True, report)
    assert bool(compare(repo, "pytest", target, candidate).concerns) == is_a_concern
