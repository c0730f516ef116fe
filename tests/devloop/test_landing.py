"""A shipped loop lands only if its own tests pass on the target as that then is."""

import pytest

from tests.support.repos import commit


@pytest.fixture
def shipped(start, repo):
    """A loop whose unit relies on a file of the project's."""
    commit(repo, {"helper": "old name\n"})
    loop = start()
    loop.design()
    loop.code()
    loop.test(script="grep -q good one-be.json && grep -q old helper")
    loop.ship()
    return loop


@pytest.fixture
def land(person):
    def landing(loop):
        queued = person.call("devloop.land", loopId=loop.id)["landing"]
        return person.call("workspace.landing", landingId=queued["id"], waitSeconds=60)["landing"]

    return landing


@pytest.mark.parametrize("settings", ["", 'check = "true"\n'])
def test_a_loop_that_the_target_has_broken_does_not_land(shipped, person, repo, land, settings):
    commit(repo, {"helper": "new name\n", ".moorage.toml": settings})
    person.call("workspace.trust")
    assert land(shipped)["state"] == "failed"


def test_a_loops_own_tests_are_its_check(shipped, land):
    landing = land(shipped)
    assert landing["state"] == "landed"
    assert landing["checked"]


def test_a_loop_that_has_landed_says_so(shipped, land, resolve):
    land(shipped)
    assert shipped.status()["landedOn"] == "main"
    assert "has landed on main" in str(resolve(shipped, "accept"))
