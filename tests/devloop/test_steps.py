"""Which steps a change takes, what their briefs and todo lists hold, and what the timeline says of them."""

from pathlib import Path

import pytest

from tests.devloop.playing import PYTEST, SERVER, Play, case, prd, unit, write
from tests.support.clients import Direct
from tests.support.repos import commit


@pytest.fixture
def person(host):
    return Direct(host, host.person())


def shipped(loop):
    loop.design()
    loop.build()
    loop.ship()
    return loop


def todo(loop, name):
    return {
        item["description"]: item["status"] for item in loop.json(f"agent-state/{name}-todo.json")["items"]
    }


def sources(loop, *kinds):
    return [event["source"] for event in loop.lines("timeline") if event["kind"] in kinds]


def test_feedback_that_needs_no_new_test_takes_no_testers_step(start):
    loop = shipped(start())
    loop.call("feedback", text="Word it better.", units=["one-be"], noNewTest=True)
    assert "Word it better." in loop.code(word="good, better")["brief"]
    loop.ship()


def test_without_a_testers_step_the_present_tests_still_judge(start):
    loop = shipped(start())
    loop.call("feedback", text="Word it better.", units=["one-be"], noNewTest=True)
    loop.code(word="bad")
    assert "says.sh" in loop.step("coder", "one-be")["brief"]


@pytest.mark.parametrize(
    ("contract", "needs"), [("It works.", ["coder"]), ("It is new.", ["coder", "tester"])]
)
def test_an_architects_line_that_needs_no_test_spares_the_tester_unless_the_contract_changes(
    start, contract, needs
):
    loop = shipped(start())
    loop.design(
        unit("one-be", contract=contract, acceptance="It says good.</li><li>Be tidy. (needs no test)")
    )
    assert loop.json("loop.json")["work"]["one-be"]["needs"] == needs


def test_a_failure_of_four_tests_is_told_once(start, repo):
    commit(repo, {"app.py": ""})
    loop = start(testCommand=f"{PYTEST} {{tests}}")
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"one.py": "def say():\n    return {}['word']\n"})
    tests = "".join(f"def test_{name}():\n    assert one.say()\n" for name in "abcd")
    other = "def test_other():\n    assert 1 == 2\n"
    loop.finish(loop.step("tester", "one-be"), {"tests/one-be/test_one.py": f"import one\n{tests}{other}"})
    brief = loop.step("coder", "one-be")["brief"]
    assert brief.count("return {}['word']") == 1
    assert "test_d" in brief
    assert "assert 1 == 2" in brief
    assert len(brief) < 5000


def test_a_failure_of_four_cases_is_told_once(start):
    loop = start(serveCommand=SERVER)
    loop.design(cases=[{**case(says="great"), "id": f"case-{name}"} for name in "abcd"])
    loop.build()
    brief = loop.step("bug-triager")["brief"]
    assert brief.count("### case-") == 1
    assert "case-b, case-c, case-d" in brief
    assert len(todo(loop, "bug-triager")) == 2


def test_a_loop_is_shipped_again_when_its_feedback_is_withdrawn(start, resolve):
    loop = shipped(start())
    loop.call("feedback", text="More.")
    loop.call("feedback", text="And more.")
    assert resolve(loop, "withdrawFeedback")["project"]["status"] == "shipped"
    loop.ship()
    assert loop.kinds().count("l2_started") == 1


@pytest.mark.parametrize(("left", "status"), [({}, "shipped"), ({"one-be.json": "bad"}, "running")])
def test_feedback_withdrawn_from_a_pm_ships_only_unchanged_files(start, resolve, left, status):
    loop = start(prd="site")
    loop.call("writeDoc", doc="prd", pages=prd())
    shipped(loop).call("feedback", text="More.")
    write(loop.step("pm"), left)
    assert resolve(loop, "withdrawFeedback")["project"]["status"] == status


def test_withdrawn_feedback_ships_nothing_that_has_changed_meanwhile(start, resolve):
    loop = shipped(start())
    loop.call("feedback", text="More.")
    loop.design(unit("one-be", contract="It is new."))
    assert resolve(loop, "withdrawFeedback")["project"]["status"] == "running"


@pytest.mark.parametrize(
    ("after", "shown"),
    [
        (unit("two-be", depends="one-be", about='<a href="#a">See</a>'), "+[depends: one-be]"),
        (unit("two-be", about='<a href="#b">See</a>'), "[href: #b] See"),
    ],
)
def test_a_revision_of_an_attribute_alone_is_shown(start, person, after, shown):
    loop = start()
    loop.design(unit("one-be"), unit("two-be", about='<a href="#a">See</a>'))
    loop.design(unit("one-be"), after)
    assert shown in person.call("devloop.diff", loopId=loop.id, revs=[1, 2])["patch"]


def test_a_token_budget_is_said_not_to_meter_a_client(agent):
    created = agent.call("devloop.create", name="A", requirement="B", testCommand=PYTEST, tokenBudget=10)
    assert "not metered" in created["warning"]


def test_a_step_whose_client_has_gone_is_logged_as_paused_once(start, agent, person, host):
    loop = start()
    step = loop.step("architect")
    host.detach(agent.caller)
    person.call("devloop.timeline", loopId=loop.id)
    events = person.call("devloop.timeline", loopId=loop.id)["events"]
    assert [event["payload"]["step"] for event in events if event["kind"] == "agent_paused"] == [step["id"]]


def test_the_pms_pages_are_ticked_as_they_arrive(start):
    loop = start(prd="site")
    loop.step("pm")
    first, second, *_ = prd()
    loop.call("writeDoc", doc="prd", pages=[first, {**second, "html": "<p>Bad</p>"}], commit=False)
    assert [item for item, status in todo(loop, "pm").items() if status == "done"] == [
        f"Write {first['path']}"
    ]


def test_a_units_todo_lists_hold_its_acceptance_lines(start):
    loop = start()
    loop.design()
    loop.build()
    assert "Write the code for: It says good." in todo(loop, "coder-one-be")
    assert "Write a test for: It says good." in todo(loop, "tester-one-be")


def test_a_failing_test_is_ticked_by_the_hosts_run_and_not_by_handing_in(start):
    loop = start()
    loop.design()
    loop.code(word="bad")
    loop.test(script="while [ -e ../hold ]; do sleep 0.05; done; grep -q good one-be.json")
    step = loop.step("coder", "one-be")
    write(step, {"../hold": ""})
    loop.finish(step, {"one-be.json": "good"})
    item = "Pass the test tests/one-be/says.sh"
    held = todo(loop, "coder-one-be")[item]
    Path(step["root"], "../hold").unlink()
    loop.ship()
    assert held == "doing"
    assert todo(loop, "coder-one-be")[item] == "done"


def test_nothing_that_a_client_does_is_logged_as_a_persons(start):
    loop = start()
    loop.design()
    loop.call("feedback", text="More.", units=["one-be"])
    loop.call("feedback", text="And more.")
    loop.step("architect")
    assert sources(loop, "project_created", "human_feedback") == ["client"] * 3
    assert "human" not in {event["source"] for event in loop.lines("timeline")}
    assert "human" not in {entry["by"] for entry in loop.lines("changelog")}


def test_a_persons_feedback_is_logged_as_a_persons(start, person):
    loop = Play(person, start().id)
    loop.call("feedback", text="More.")
    assert sources(loop, "human_feedback") == ["human"]
