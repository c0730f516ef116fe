"""Under `tests/gits/run`, the tests and Moorage really meet the git and the formats that it names."""

import os

import pytest

from mcp_server.vcs import run
from tests.support.repos import git

pytestmark = pytest.mark.skipif("MOORAGE_TEST_GIT_VERSION" not in os.environ, reason="run `make test-gits`")


@pytest.fixture(params=["made by a test", "cloned"])
def repository(request, repo, tmp_path):
    if request.param == "made by a test":
        return repo
    git(tmp_path, "clone", "-q", repo, "clone")
    return tmp_path / "clone"


def test_moorage_runs_the_named_git():
    assert run.version().startswith(f"git version {os.environ['MOORAGE_TEST_GIT_VERSION']}.")


def test_a_commit_id_is_as_long_as_the_named_hash(repository):
    digits = {"sha1": 40, "sha256": 64}[os.environ["MOORAGE_TEST_OBJECT_FORMAT"]]
    assert len(git(repository, "rev-parse", "HEAD")) == digits


def test_refs_are_kept_in_the_named_format(repository):
    file = {"files": "refs/heads/main", "reftable": "reftable/tables.list"}[
        os.environ["MOORAGE_TEST_REF_FORMAT"]
    ]
    assert (repository / ".git" / file).is_file()
