"""L2, triage and L3, against a service that really runs."""

import pytest

from tests.devloop.playing import SERVER, case, unit


def triage(loop, category, **more):
    run_id = max(path.name for path in loop.dir.glob("integration/runs/*"))
    return {
        "run_id": run_id,
        "root_cause": "The service leaves out the colour.",
        "category": category,
        "affected_units": ["one-be"],
        "confidence": 0.9,
        "evidence": ["json.colour is missing"],
        **more,
    }


@pytest.fixture
def red(start, configure):
    """A loop whose one unit has passed, and whose L2 has just failed."""
    configure("[devloop]\nl2_budget = 2")
    loop = start(serveCommand=SERVER)
    loop.design(cases=[case(colour="red")])
    loop.build()
    assert "json.colour is missing" in loop.step("bug-triager")["brief"]
    return loop


@pytest.mark.slow
def test_a_triage_is_checked_and_an_impl_bug_resets_only_the_code(red, agent):
    good = triage(red, "impl_bug")
    result = red.json(f"integration/runs/{good['run_id']}/result.json")
    assert (result["ok"], result["failures"][0]["failed_step"], result["failures"][0]["involves"]) == (
        False,
        1,
        ["one-be"],
    )
    assert "GET /one-be.json" in red.call("readDoc", path=result["process_log"])["text"]
    assert not any(each["state"] == "running" for each in agent.call("activity.list")["activities"])
    step = red.step("bug-triager")
    assert "No triage" in red.refused("finishStep", stepId=step["id"]).message
    patch = {"target_section": "one-be", "op": "append", "text": "More."}
    for change, expected in [
        ({"evidence": ["made up"]}, "'made up' is not in"),
        ({"evidence": [" "]}, "evidence"),
        ({"root_cause": "Short."}, "20 characters"),
        ({"run_id": "run-int-20200101-0000"}, "the run to triage is"),
        ({"affected_units": ["two-be"]}, "not a unit"),
        ({"confidence": 2}, "from 0 to 1"),
        ({"proposed_sdd_patch": patch}, "must be null"),
        ({"category": "contract_mismatch"}, "needs a patch"),
        ({"category": "contract_mismatch", "proposed_sdd_patch": {**patch, "op": "delete"}}, "op must be"),
    ]:
        error = red.refused("submitTriage", triage={**good, **change})
        assert (error.code, expected in error.message) == ("INVALID_DOCUMENT", True), error.message
    assert red.call("submitTriage", triage=good)["action"] == "reset"
    assert red.finish(step)["accepted"]
    assert red.json(f"integration/runs/{good['run_id']}/triage.json") == {**good, "proposed_sdd_patch": None}
    assert "leaves out the colour" in red.code(colour="red")["brief"]
    red.ship()
    assert red.status()["revisions"]["sdd"] == 1
    assert [bug["status"] for bug in red.lines("bugs")] == ["open", "open", "fixing", "fixed", "verified"]


@pytest.mark.slow
def test_an_unsure_patch_waits_for_a_person_and_then_revises_the_sdd(red, resolve):
    patch = {"target_section": "#one-be", "op": "append", "text": "colour: <red> & bright"}
    unsure = triage(
        red, "contract_mismatch", proposed_sdd_patch=patch, confidence=0.4, evidence=["It works."]
    )
    assert red.call("submitTriage", triage=unsure)["project"]["status"] == "blocked"
    assert (red.question()["kind"], red.status()["revisions"]["sdd"]) == ("low_confidence", 1)
    resolve(red, "apply")
    assert red.json("units/one-be/contract.json")["text"] == "It works.\ncolour: <red> & bright"
    assert [entry["trigger"] for entry in red.lines("changelog") if entry["kind"] == "sdd_rev"][
        -1
    ] == "triage_patch"
    red.code(colour="red")
    red.test()
    red.ship()


@pytest.mark.slow
def test_a_flake_reruns_once_and_then_rounds_and_ambiguity_go_to_a_person(red, resolve):
    assert red.call("submitTriage", triage=triage(red, "infra_flake", evidence=[]))["action"] == "rerun"
    red.step("bug-triager")
    assert red.call("submitTriage", triage=triage(red, "infra_flake"))["action"] == "escalated"
    resolve(red, "retry")
    assert red.question()["kind"] == "l2_budget"
    resolve(red, "retry")
    red.step("bug-triager")
    red.call("submitTriage", triage=triage(red, "spec_ambiguous"))
    assert resolve(red, "answer", text="It has no colour.")["project"]["status"] == "prd_drafting"
    step = red.step("architect")
    red.call("writeDoc", doc="sdd", pages=[])
    red.call("writeIntegrationSpec", cases=[case(says="good")])
    red.finish(step)
    red.ship()
    assert len({bug["id"] for bug in red.lines("bugs")}) == 1


@pytest.mark.slow
def test_a_service_that_will_not_start_goes_to_the_integrator(start, configure):
    loop = start(serveCommand="sh serve")
    loop.design(cases=[case(says="good")])
    loop.build()
    step = loop.step("integrator")
    assert "serveCommand did not serve" in step["brief"]
    configure("[devloop]\nserve_timeout_seconds = 0.2")
    loop.finish(step, {"serve": "sleep 600"})
    step = loop.step("integrator")
    assert "nothing listened" in step["brief"]
    configure("")
    loop.finish(step, {"serve": f"touch litter; {SERVER}"})
    assert "litter" not in loop.ship()["diffstat"]
    assert loop.status()["l2Rounds"] == 2


def test_units_that_pass_alone_but_not_together_are_caught(start):
    loop = start()
    loop.design(unit("one-be"), unit("two-be", "one-be"))
    loop.build()
    loop.finish(loop.step("coder", "two-be"), {"two-be.json": "good", "one-be.json": "bad"})
    loop.test("two-be")
    assert "tests/one-be/says.sh\nstep 0; involves one-be" in loop.step("bug-triager")["brief"]


@pytest.mark.slow
def test_a_hostile_response_is_a_failure_like_any_other(start):
    loop = start(serveCommand=SERVER)
    loop.design(unit("one-be"), unit("two-be"), cases=[case(says="good"), case("two-be", says="good")])
    for name, answer in (
        ("one-be", '{"says": "\\ud800\\u0000", "good": NaN}'),
        ("two-be", "[" * 400 + "]" * 400),
    ):
        loop.finish(loop.step("coder", name), {f"{name}.json": answer})
        loop.test(name, f"test -f {name}.json")
    brief = loop.step("bug-triager")["brief"]
    assert "### fetch-one-be" in brief
    assert "### fetch-two-be" in brief
