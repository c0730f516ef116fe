"""A unit's tests are tried without its code."""

import pytest

from tests.devloop.playing import PYTEST
from tests.support.repos import commit

OLD = "from os import sep\n\ndef double(x):\n    return x + x\n"
ADD = "def add(a, b):\n    raise NotImplementedError\n"
NEW_CODE = {
    "in a new file": {"add.py": ADD},
    "in an old file": {"calc.py": OLD + ADD, "README.md": "It adds.\n"},
    "wired into an old file": {"add.py": ADD, "calc.py": OLD.replace("sep", "sep, name")},
}
REFACTORINGS = {
    "rewritten": {"calc.py": OLD.replace("x + x", "2 * x")},
    "moved": {"calc.py": "from doubling import double\n", "doubling.py": OLD},
}


def begin(start, repo, code):
    commit(repo, {"calc.py": OLD})
    loop = start()
    loop.design()
    loop.finish(loop.step("coder", "one-be"), code)
    loop.test(script="true")
    return loop


@pytest.mark.parametrize("kind", NEW_CODE)
def test_tests_that_pass_without_new_code_go_back_to_the_tester(start, repo, kind):
    loop = begin(start, repo, NEW_CODE[kind])
    assert "pass without that code" in loop.step("tester", "one-be")["brief"]


def test_the_mended_tests_then_judge_the_code(start, repo):
    loop = begin(start, repo, NEW_CODE["in a new file"])
    loop.test(script="grep -q return add.py")
    loop.finish(loop.step("coder", "one-be"), {"add.py": "def add(a, b):\n    return a + b\n"})
    assert "prove nothing" not in loop.ship()["detail"]


def test_a_tester_that_never_mends_them_is_brought_before_a_person(start, repo):
    loop = begin(start, repo, NEW_CODE["in a new file"])
    while (turn := loop.next())["state"] == "step":
        loop.finish(turn["step"])
    assert "pass without that code" in turn["escalation"]["reason"]


@pytest.mark.parametrize("kind", REFACTORINGS)
def test_a_refactorings_tests_may_pass_either_way_and_that_is_said(start, repo, kind):
    loop = begin(start, repo, REFACTORINGS[kind])
    assert "prove nothing" in loop.ship()["detail"]


UNLOADABLE = {
    "at the top": "import add\n\ndef test_it():\n    pass\n",
    "in the test": "def test_it():\n    import add\n",
}


@pytest.mark.parametrize("kind", UNLOADABLE)
def test_tests_that_cannot_be_imported_without_the_code_are_no_proof_either_way(start, repo, kind):
    commit(repo, {".gitignore": "__pycache__/\n", "app.py": ""})
    loop = start(testCommand=f"{PYTEST} {{tests}}")
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"add.py": ADD})
    loop.finish(loop.step("tester", "one-be"), {"tests/one-be/test_one.py": UNLOADABLE[kind]})
    loop.ship()
    assert "no proof either way" in loop.status()["warnings"][0]
    assert "read what they assert" in loop.status()["warnings"][0]


def test_a_test_that_runs_and_fails_without_the_code_gives_no_warning(start):
    loop = start()
    loop.design()
    loop.build()
    loop.ship()
    assert "warnings" not in loop.status()
