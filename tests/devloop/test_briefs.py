"""A brief says what its reader needs, and says it once."""

import pytest

from mcp_server.devloop import briefs
from tests.devloop.playing import unit
from tests.support.repos import commit

LIST = "ListNotes: GET /notes -> 200"
CREATE = "CreateNote: POST /notes -> 201"


@pytest.mark.parametrize(("architects", "is_told"), [(f"{LIST}\n{CREATE}", False), (LIST, True)])
def test_a_lean_brief_leaves_out_operations_that_the_architect_had(architects, is_told):
    given = set()
    briefs.without_repeats(f"# Architect\n\n## The OpenAPI document's operations\n\n{architects}", given)
    lean = briefs.without_repeats(f"# Coder\n\n## The operations that it names\n\n{CREATE}", given)
    assert (CREATE in lean) == is_told


@pytest.mark.parametrize("argument", ["name", "requirement", "testCommand"])
def test_the_prompt_names_what_creating_a_loop_requires(argument):
    assert f"`{argument}`" in briefs.prompt("begin")


@pytest.fixture
def testers_brief(start, repo):
    commit(repo, {"tests/old.sh": "true\n"})
    loop = start()
    loop.design(unit("one-be", contract="tests: tests/old.sh"))
    loop.code()
    return loop.step("tester", "one-be")["brief"]


def test_a_tester_is_told_how_to_avoid_tests_that_cannot_be_loaded(testers_brief):
    assert "import new names inside the tests" in testers_brief


def test_a_testers_own_file_is_not_listed_again(testers_brief):
    assert "## Existing tests" not in testers_brief
