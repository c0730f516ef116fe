"""The real Claude Code asks, and the person decides in the console."""

import pytest

from tests.clients.claude import Claude
from tests.console.conftest import browser, console, visit  # noqa: F401
from tests.console.driving import press
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.clients


def test_a_landing_that_claude_code_asks_for_is_approved_in_the_page(repo, model, person, visit):  # noqa: F811
    commit(repo, {".moorage.toml": 'check = "test -e greeting.txt"\n'})
    person.call("workspace.trust")
    moorage("install", "claude-code", cwd=repo)
    claude = Claude(repo, model)

    def steps():
        made = yield from claude.tool("workspace.createWorktree", branch="greet", continueHere=True)
        script = "echo hello > greeting.txt && git add greeting.txt && git commit -qm 'Greet the reader'"
        yield from claude.tool("activity.start", command=script, waitSeconds=30)
        result = yield from claude.tool("workspace.land", workspaceId=made["workspace"]["id"])
        assert result["landing"]["state"] == "held"

    claude.run(steps())
    assert not (repo / "greeting.txt").exists()

    request = visit().locator(".approval")
    expect(request).to_contain_text("Greet the reader")
    press(request, "Approve")
    eventually((repo / "greeting.txt").exists, 60)
    assert eventually(lambda: git(repo, "log", "-1", "--format=%s", "main") == "Greet the reader")
