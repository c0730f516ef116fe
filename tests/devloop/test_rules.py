from graphlib import TopologicalSorter

from hypothesis import given
from hypothesis import strategies as st

from mcp_server.devloop import rules
from mcp_server.devloop.models import Unit
from mcp_server.devloop.state import Checkout, Commands, Revisions, State, Step, Work

NAMES = [f"{letter}-be" for letter in "abcdefgh"]


def checkout(stage="ready"):
    return Checkout(branch="b", head="h", tree="t", seal="t", creation="c", stage=stage)


@st.composite
def loops(draw):
    units, work, steps = [], {}, []
    for index, name in enumerate(NAMES[: draw(st.integers(1, 8))]):
        status = draw(st.sampled_from(["passed", *rules.UNIT_MOVES]))
        depends = draw(st.lists(st.sampled_from(NAMES[:index]), unique=True)) if index else []
        units.append(
            Unit(id=name, type="be", status=status, depends_on=depends, contract_hash="sha256:" + "0" * 16)
        )
        needs = [] if status == "passed" else draw(st.sampled_from([[], ["tester"], ["coder", "tester"]]))
        place = draw(st.sampled_from([None, "new", "behind", "bare", "ready"]))
        passed_hash = units[-1].contract_hash if status == "passed" else None
        work[name] = Work(
            acceptance_hash="", needs=needs, checkout=place and checkout(place), passed_hash=passed_hash
        )
        if needs and place == "ready" and draw(st.booleans()):
            steps.append(Step(id=name, role=needs[0], unit_id=name, holder="someone"))
    state = State(
        project_id="p",
        session_id="s",
        base="b",
        commands=Commands(test="t"),
        tests_path="tests/",
        prd="site",
        revisions=Revisions(prd=1),
        designed_for=1,
        needs_scaffold=False,
        needs_baseline=False,
        root=checkout(),
        work=work,
        steps=steps,
    )
    return units, state


@given(loops(), st.integers(1, 3))
def test_the_plan_respects_dependencies_and_holders_and_never_stalls(loop, wanted):
    units, state = loop
    plan = rules.plan("running", units, state, wanted=wanted, parallel=2)
    by_id, held = {unit.id: unit for unit in units}, {step.unit_id for step in state.steps}
    moving = [each.unit_id for each in (*plan.offers, *plan.tasks) if each.unit_id and each[0] != "tidy"]
    assert len(moving) == len(set(moving))
    assert held.isdisjoint(moving)
    for unit in map(by_id.get, moving):
        assert unit.status not in ("passed", "blocked")
        assert all(by_id[other].status == "passed" for other in unit.depends_on)
    if rules.Task("integrate") in plan.tasks:
        assert all(unit.status == "passed" for unit in units)
    assert plan.tasks or plan.offers or held or any(unit.status == "blocked" for unit in units)
    assert rules.plan("blocked", units, state, wanted=wanted, parallel=2) == ([], [])


@given(loops())
def test_dependants_are_the_transitive_closure(loop):
    units, _ = loop
    graph, expected = {unit.id: unit.depends_on for unit in units}, set()
    for name in TopologicalSorter(graph).static_order():
        if {"a-be", *expected}.intersection(graph[name]):
            expected.add(name)
    assert rules.dependants(units, ["a-be"]) == expected
    assert rules.graph_problems(graph) == []
