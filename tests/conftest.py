"""Every test gets a throwaway HOME and MOORAGE_HOME, and none of the shell's keys or client variables."""

import gc
import os
from pathlib import Path

import hypothesis
import pytest

from mcp_server import open_host
from tests.mac.processes import switch as mac_processes
from tests.support.clients import Connection, Direct
from tests.support.leftovers import end_leftovers
from tests.support.repos import commit, make_repo

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

for _name in list(os.environ):
    if _name.startswith(
        (
            "ANTHROPIC_",
            "OPENAI_",
            "CLAUDE",
            "CODEX",
            "MOORAGE_",
            "GIT_",
            "XDG_",
            "CURSOR_",
            "GEMINI_CLI",
            "COPILOT_",
        )
    ) and not _name.startswith("MOORAGE_TEST_"):
        del os.environ[_name]
os.environ["MOORAGE_DESKTOP_NOTIFICATIONS"] = "0"

# tests/gits/run names the formats of every repository that a test makes.
if "MOORAGE_TEST_OBJECT_FORMAT" in os.environ:
    os.environ["GIT_DEFAULT_HASH"] = os.environ["MOORAGE_TEST_OBJECT_FORMAT"]
if "MOORAGE_TEST_REF_FORMAT" in os.environ:
    os.environ["GIT_DEFAULT_REF_FORMAT"] = os.environ["MOORAGE_TEST_REF_FORMAT"]

mac_processes.apply()


def pytest_runtest_setup(item):
    mac_processes.skip_if_linux_only(item)


def pytest_collection_finish():
    """The SDKs' imports make a million objects that never go, and each full collection would walk them all."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The state directory. It does not exist until something is stored."""
    user = tmp_path / "user"
    user.mkdir()
    (user / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
        "[maintenance]\nauto = false\n"  # Or each commit starts one more git.
    )
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path / "state"))
    yield tmp_path / "state"
    end_leftovers(tmp_path / "state")


@pytest.fixture
def configure(home):
    """Write `config.toml`."""

    def write(text):
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(text)

    return write


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture
def host(home):
    with open_host() as opened:
        yield opened


@pytest.fixture
def connect(repo):
    """Connect a real MCP client: `connect(root=repo, session="key", stdio=True, client={"mode": "legacy"})`."""
    connections = []

    def open_connection(root=repo, **options):
        connections.append(Connection.open(root, **options))
        return connections[-1]

    yield open_connection
    for connection in connections:
        connection.close()


@pytest.fixture
def client(connect):
    """A real MCP client with every toolset, in the session with the key `main`."""
    return connect(session="main", toolsets="all")


@pytest.fixture
def person(host, repo):
    """The person, in a passing session of `repo`'s project."""
    return Direct(host, host.person(repo))


@pytest.fixture
def settings(repo, person):
    """Commit a `.moorage.toml`, and trust it."""

    def write_and_trust(text):
        commit(repo, {".moorage.toml": text})
        person.call("workspace.trust")

    return write_and_trust


@pytest.fixture
def shared_data():
    """Public data sets, which live beside the repository. Tests that read them skip when they are absent."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this repository")
    return SHARED_DATA
