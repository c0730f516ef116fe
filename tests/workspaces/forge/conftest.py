"""`forge` is a mock that the real `gh` or `glab` is logged in to. Its repository acme/shop is `repo`'s origin."""

import os
import shutil
from pathlib import Path

import pytest

from mcp_server import open_host
from tests.support.repos import git
from tests.workspaces.landing.conftest import branch, checked_by, child, land, suite  # noqa: F401

QUIET = {
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_TELEMETRY": "false",
    "GLAB_CHECK_UPDATE": "false",
    "GLAB_SEND_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture
def forge(request, home, repo, tmp_path, monkeypatch):
    pytest.importorskip("graphql", reason="graphql-core is not installed")
    from tests.workspaces.forge import mocks

    kind = getattr(mocks, getattr(request, "param", "GitHub"))
    if not shutil.which(kind.program):
        pytest.skip(f"{kind.program} is not on PATH. conda-forge has it")
    mock = kind(tmp_path / "forge")
    for name in list(os.environ):
        if name.startswith(("GH_", "GITHUB_", "GLAB_", "GITLAB_", "GL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    proxy = f"http://{mock.address}"
    for name, value in {**QUIET, "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}.items():
        monkeypatch.setenv(name, value)
    mock.log_in(Path.home())
    git(repo, "config", f"url.{mock.folder}/.insteadOf", f"http://{mock.host}/")
    git(repo, "remote", "add", "origin", mock.create("acme/shop", repo))
    git(repo, "fetch", "-q", "origin")
    yield mock
    mock.close()
    assert not mock.unexpected


@pytest.fixture
def host(forge):
    """Opened once the programs' variables are set."""
    with open_host() as opened:
        yield opened


@pytest.fixture
def check(checked_by, repo):  # noqa: F811
    """Give the project this check, on the forge too."""

    def arrange(command="true", more=""):
        checked_by(command, more)
        git(repo, "push", "-q", "origin", "main")

    return arrange


@pytest.fixture
def fork(forge, repo):
    """Make origin me/shop, a fork of acme/shop, which is upstream."""
    git(repo, "remote", "rename", "origin", "upstream")
    git(repo, "remote", "add", "origin", forge.create("me/shop", repo, parent="acme/shop"))
    git(repo, "fetch", "-q", "origin")


@pytest.fixture
def elsewhere(forge, tmp_path):
    """Somebody else's clone of acme/shop, as that is now."""

    def clone():
        git(tmp_path, "clone", "-q", forge.bare("acme/shop"), "elsewhere")
        git(tmp_path / "elsewhere", "config", "user.email", "other@example.com")
        return tmp_path / "elsewhere"

    return clone
