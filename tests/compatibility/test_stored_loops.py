"""Loops that 0.2.0 stored: "Shipped" had shipped, and "Mid", which has a service and a case, was in L2."""

import shutil

import pytest

from mcp_server import open_host
from tests.compatibility.freeze import RELEASES
from tests.compatibility.stored_state import frozen_at, unpack
from tests.compatibility.test_stored_state import set_the_clock
from tests.devloop.playing import Play
from tests.support.clients import Direct
from tests.support.repos import commit, git

ARCHIVE = RELEASES / "0.2.0/loops.tar.xz"


@pytest.fixture
def place(monkeypatch, tmp_path):
    set_the_clock(frozen_at(ARCHIVE) + 60, monkeypatch, tmp_path)
    unpacked = unpack(ARCHIVE, b"/tmp/moorage-state-0000loop")
    monkeypatch.setenv("MOORAGE_HOME", str(unpacked / "state"))
    yield unpacked
    shutil.rmtree(unpacked, ignore_errors=True)


@pytest.fixture
def loops(place):
    with open_host() as host:
        person = Direct(host, host.person(place / "repo", key="main"))
        yield {each["name"]: Play(person, each["id"]) for each in person.call("devloop.status")["loops"]}


def landed_state(loop):
    queued = loop.call("land")["landing"]
    return loop.client.call("workspace.landing", landingId=queued["id"], waitSeconds=60)["landing"]["state"]


@pytest.mark.parametrize("name", ["Shipped", "Mid"])
def test_it_ships_and_lands_as_one_commit(loops, place, name):
    loops[name].ship()
    assert landed_state(loops[name]) == "landed"
    assert git(place / "repo", "log", "--format=%s").splitlines() == [name, "Start"]


def test_it_does_not_land_on_a_target_that_breaks_it(loops, place):
    commit(place / "repo", {"helper": "new\n"})
    assert landed_state(loops["Shipped"]) == "failed"
