import psutil
import pytest

from examples.scripted_model import ScriptedModel
from tests.clients.claude import PROJECT
from tests.support.repos import git


@pytest.fixture(autouse=True)
def only_loopback():
    """A third-party client must not be able to reach anything but its scripted model."""
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("Run these tests with `make test-clients`, which takes the network away.")


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def clone(tmp_path):
    """A clone of this repository."""
    git(tmp_path, "clone", "-q", PROJECT, "clone")
    return tmp_path / "clone"
