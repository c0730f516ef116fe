import json

import pytest

from tests.support.clients import eventually
from tests.support.repos import commit
from tests.workspaces.landing.suite import Suite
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


class Gate:
    """A check that says when it has begun, and waits to be let through."""

    def __init__(self, folder):
        self.runs, self.opened = folder / "runs", folder / "opened"
        self.command = f"echo run >> {self.runs}; until [ -e {self.opened} ]; do sleep 0.02; done"

    def await_check(self):
        eventually(self.runs.exists)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def land(person):
    def landing(tree, **options):
        return person.call("workspace.land", workspaceId=tree.id, **options)["landing"]

    return landing


@pytest.fixture
def child(agent):
    """A worktree with one commit, cut from this base."""

    def make(name, base):
        tree = Worktree.create(agent, name, baseRef=base)
        commit(tree.root, {name: f"{name}\n"}, name)
        return tree

    return make


@pytest.fixture
def suite(repo, person, tmp_path):
    return Suite(repo, person, tmp_path / "outside")
