"""`moorage init`, when the trusted file has gone."""

import pytest

from tests.support.clients import moorage


@pytest.fixture(autouse=True)
def absent_but_trusted(person, repo):
    (repo / ".moorage.toml").write_text('check = "make verify"\n')
    person.call("workspace.trust")
    (repo / ".moorage.toml").unlink()


def test_its_removal_is_not_trusted_unless_a_person_agrees(person, repo):
    assert "make verify" in moorage("init", cwd=repo, code=1).stdout
    assert "make verify" in person.call("workspace.init")["stillInForce"]


def test_once_its_removal_is_trusted_a_new_file_is_drafted(repo):
    moorage("init", "--yes", cwd=repo)
    assert "make verify" not in (repo / ".moorage.toml").read_text()
