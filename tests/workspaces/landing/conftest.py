import json

import pytest

from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def checked_by(repo, person):
    """Commit and trust a `.moorage.toml` with this check."""

    def arrange(check, more=""):
        commit(repo, {".moorage.toml": f"check = {json.dumps(check)}\n{more}\n[land]\nauto = true\n"})
        person.call("workspace.trust")

    return arrange


@pytest.fixture
def branch(agent):
    """A worktree with one commit of these files."""

    def make(name, files=None):
        tree = Worktree.create(agent, name)
        commit(tree.root, files or {name: f"{name}\n"}, name)
        return tree

    return make
