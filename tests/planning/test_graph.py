import random

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.planning.workflows import schedule
from mcp_server.planning.workflows.graph import Definition, Node, compile_steps, merged
from mcp_server.planning.workflows.store import NodeRun
from tests.planning.steps import ask, script, task_at


def compiled(nodes, **config):
    return compile_steps(Definition(nodes=[Node(**node) for node in nodes], config=config))


def test_a_nodes_config_overrides_the_global_one_key_by_key():
    assert merged({"a": {"x": 1, "y": 1}, "b": [1], "c": 1}, {"a": {"y": 2}, "b": [2]}) == {
        "a": {"x": 1, "y": 2},
        "b": [2],
        "c": 1,
    }
    steps = compiled([script("own", timeoutSeconds=5), ask("plain")], timeoutSeconds=9, command="global")
    assert (steps["own"].config.timeout_seconds, steps["own"].config.command) == (5, "true")
    assert steps["plain"].config.timeout_seconds == 9
    assert compiled([ask("plain")])["plain"].config.timeout_seconds == 3600


SHIP = ask("a", options=["ship", "hold"])
MOVE = {"id": "a", "type": "advance", "config": {"to": "done"}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"nodes": [script("a", needs=["b"]), script("b", needs=["a"]), script("c")]}, "cycle: a -> b -> a"),
        ({"nodes": [script("a", needs=["a"])]}, "cycle: a -> a"),
        ({"nodes": [script("a", needs=["ghost"])]}, "needs ghost"),
        ({"nodes": [script("a"), script("a")]}, "two nodes"),
        ({"nodes": [{"id": "a", "type": "docker"}]}, "nodes.0.type"),
        ({"nodes": [{"id": "a", "type": "script"}]}, "config.command"),
        ({"nodes": [script("a", comand="x")]}, "config.comand: unknown"),
        ({"nodes": [script("a")], "config": {"timeout": 3}}, "timeout"),
        ({"nodes": [script("a", when="true")]}, "unknown condition"),
        ({"nodes": [script("a", when="failure")]}, "needs no node"),
        ({"nodes": [SHIP, script("b", needs=["a"], when="a.choice = ship")]}, "unknown condition"),
        ({"nodes": [SHIP, script("b", when="a.choice == ship")]}, "not in its needs"),
        ({"nodes": [SHIP, script("b", needs=["a"], when="a.choice != shp")]}, "not one of: ship, hold"),
        ({"nodes": [SHIP, script("b", needs=["a"], when="a.exitCode == 0")]}, "only a script"),
        ({"nodes": [script("a"), script("b", needs=["a"], when="a.state == ok")]}, "not one of"),
        ({"nodes": [script(f"n{n}") for n in range(41)]}, "at most 40"),
        ({"nodes": [script(f"n{n}", "x" * 60_000) for n in range(5)]}, "256 KiB"),
        ({"nodes": [MOVE]}, "no taskId"),
        ({"nodes": [script("a"), {"id": "b", "type": "ai", "config": {"prompt": "?"}}]}, "provider"),
        ({"template": "review"}, "no taskId"),
        ({}, "neither"),
    ],
)
def test_a_faulty_workflow_is_refused_with_its_cause_and_nothing_starts(person, host, arguments, cause):
    assert cause in person.refused("workflow.start", **arguments).message
    assert person.call("workflow.list")["executions"] == person.call("activity.list")["activities"] == []
    assert host.db.value("SELECT count(*) FROM sessions") == 1


def test_a_template_is_refused_for_the_wrong_status_or_with_no_tests(person):
    task_id = task_at(person, "testing")
    assert (
        "this one is testing" in person.refused("workflow.start", taskId=task_id, template="review").message
    )
    assert "config.command" in person.refused("workflow.start", taskId=task_id, template="accept").message
    lenient = {"command": "false", "allowFailure": True}
    assert (
        "allowFailure"
        in person.refused("workflow.start", taskId=task_id, template="accept", config=lenient).message
    )


def play(steps, outcome, pick=lambda running: running[0]):
    """Run the schedule to its end. Returns the runs, and the ids in the order that they began."""
    runs = {step.id: NodeRun(id=step.id, type=step.type) for step in steps.values()}
    began = []
    while True:
        while due := schedule.due(steps, runs):
            for step, wanted in due:
                assert all(runs[need].state in ("succeeded", "failed", "skipped") for need in step.needs)
                assert not (wanted and step.when == "success" and schedule.fatal(steps, runs))
                runs[step.id].state = "running" if wanted else "skipped"
                began += [step.id] * wanted
        if not (running := [run for run in runs.values() if run.state == "running"]):
            return runs, began
        run = pick(running)
        runs[run.id] = run.model_copy(update={"state": "succeeded", **outcome(run.id)})


def test_conditions_choose_the_branch():
    nodes = [
        SHIP,
        script("lint", allowFailure=True),
        script("ship", needs=["a"], when="a.choice == 'ship'"),
        script("hold", needs=["a"], when="a.choice != ship"),
        script("after-hold", needs=["hold"]),
        script("of-skipped", needs=["hold"], when="hold.exitCode != 0"),
        script("fix", needs=["lint"], when="lint.exitCode == 3"),
    ]
    results = {"a": {"choice": "ship"}, "lint": {"state": "failed", "exit_code": 3}}
    runs, began = play(compiled(nodes), lambda name: results.get(name, {}))
    assert (began, schedule.verdict(compiled(nodes), runs)) == (["a", "lint", "ship", "fix"], "succeeded")


def test_a_failure_reaches_its_handlers_through_skipped_nodes():
    nodes = [
        script("a"),
        script("b", needs=["a"]),
        *(script(w, needs=["b"], when=w) for w in ("failure", "always")),
    ]
    assert play(compiled(nodes), lambda name: {"state": "failed"})[1] == ["a", "failure", "always"]
    assert play(compiled(nodes), lambda name: {})[1] == ["a", "b", "always"]


def test_random_graphs_end_with_each_node_run_at_most_once():
    chance = random.Random(8)
    for _ in range(150):
        names = [f"n{number}" for number in range(chance.randint(1, 9))]
        nodes = [
            script(name, needs=chance.sample(names[:n], chance.randint(0, n))) for n, name in enumerate(names)
        ]
        for node in nodes:
            node["when"] = chance.choice(["success", "success", "always", *["failure"] * bool(node["needs"])])
        steps = compiled(chance.sample(nodes, len(nodes)))
        runs, began = play(
            steps, lambda _: {"state": chance.choice(["succeeded"] * 5 + ["failed"])}, chance.choice
        )
        assert len(began) == len(set(began))
        assert all(run.state != "pending" for run in runs.values())
        failed = any(run.state == "failed" for run in runs.values())
        assert schedule.verdict(steps, runs) == ("failed" if failed else "succeeded")
        with pytest.raises(MoorageError, match="cycle"):
            nodes[0]["needs"], nodes[-1]["needs"] = [names[-1]], [names[0]]
            compiled(nodes)


def test_a_type_and_a_condition_may_be_written_in_any_case():
    node = Node(id="a", type=" Script", when="Always", config={"command": "true"})
    step = compile_steps(Definition(nodes=[node], config={}))["a"]
    assert (step.type, step.when) == ("script", "always")
