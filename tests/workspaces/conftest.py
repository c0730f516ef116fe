import pytest

from tests.support.clients import Direct
from tests.support.repos import make_repo
from tests.workspaces.worktrees import FILES, Worktree


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture
def agent(host, repo):
    """A client's session with no protocol between, which keeps the many tests of git's states quick."""
    return Direct(host, host.client(repo, key="agent"))


@pytest.fixture
def tree(agent):
    return Worktree.create(agent, "work")


@pytest.fixture
def declare(repo, person):
    def write(text):
        (repo / ".moorage.toml").write_text(text)
        person.call("workspace.trust")

    return write


@pytest.fixture
def at_stage(monkeypatch):
    """Run something when an operation reaches a stage of its journal."""
    from mcp_server.host.records import journal

    def arrange(stage, action):
        note, pending = journal.note, [action]

        def noting(db, entry, reached, data):
            note(db, entry, reached, data)
            if reached == stage and pending:
                pending.pop()()

        monkeypatch.setattr(journal, "note", noting)

    return arrange
