"""A small change is spared what only a large one needs."""

from tests.devloop.playing import RUNNER, SERVER


def test_an_architect_with_no_service_is_not_told_of_http(start):
    brief = start().step("architect")["brief"]
    assert [word for word in ("HTTP", "POST", "OpenAPI", "writeIntegrationSpec") if word in brief] == []


def test_an_architect_with_a_service_is_asked_for_cases(start):
    assert "writeIntegrationSpec" in start(serveCommand=SERVER).step("architect")["brief"]


def create(agent, requirement):
    return agent.call("devloop.create", name="Usage", requirement=requirement, testCommand=RUNNER)


def test_a_short_requirement_is_pointed_to_do(agent):
    assert "`moorage do`" in create(agent, "Fix the usage line.")["note"]


def test_a_long_requirement_is_not(agent):
    assert "note" not in create(agent, "It must do many things. " * 30)
