"""`examples/services`, with a real Redis server."""

import shutil
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit

pytestmark = pytest.mark.projects


def test_two_worktrees_have_a_stack_each_and_a_second_session_finds_it(repo, person, connect):
    shutil.copytree(Path(__file__).parents[2] / "examples/services", repo, dirs_exist_ok=True)
    commit(repo, {})
    person.call("workspace.trust")
    lesson = {
        "title": "Keys are plural",
        "content": "Name each Redis key in the plural.",
        "kind": "convention",
    }
    entry = person.call("knowledge.createCandidate", **lesson)["entry"]
    person.call("knowledge.updateStatus", id=entry["id"], status="published")
    for branch in ("one", "two"):
        moorage("new", branch, "--up", cwd=repo)
    roots = [repo.with_name("repo.worktrees") / branch for branch in ("one", "two")]
    connect(roots[0], session="first").call("workspace.note", text="The count shows. Next: a reset.")

    first, second = (connect(root, session=root.name, stdio=True).call("session.status") for root in roots)
    assert first["note"]["text"] == "The count shows. Next: a reset."
    assert [each["title"] for each in first["conventions"]] == ["Keys are plural"]
    pages = [{each["name"]: each["url"] for each in status["services"]}["web"] for status in (first, second)]
    seen = [urlopen(pages[index]).read().decode() for index in (0, 0, 1)]
    assert seen == ["<h1>Visit 1</h1>", "<h1>Visit 2</h1>", "<h1>Visit 1</h1>"]
