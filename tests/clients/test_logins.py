"""`moorage do` asks the real Claude Code and Codex for their login before it makes anything."""

from pathlib import Path

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git

pytestmark = pytest.mark.clients


@pytest.fixture
def checked(repo, person):
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    person.call("workspace.trust")


@pytest.mark.parametrize("program", ["claude-code", "codex"])
def test_with_no_login_nothing_is_made(checked, repo, person, program):
    refused = moorage("do", "Add a page", "--runner", program, cwd=repo, code=1)
    assert "is not logged in" in refused.stderr
    assert person.call("task.list")["tasks"] == []
    assert len(git(repo, "worktree", "list").splitlines()) == 1


def test_a_provider_of_codexs_that_needs_no_login_is_not_refused(checked, repo):
    config = Path.home() / ".codex/config.toml"
    config.parent.mkdir(exist_ok=True)
    config.write_text("""
        model_provider = "mine"
        model_providers.mine = {name = "mine", base_url = "http://127.0.0.1:9", env_key = "UNSET_KEY"}
    """)
    assert (
        "1 task onto main, by codex"
        in moorage("do", "Add a page", "--runner", "codex", cwd=repo, code=1).stdout
    )
