"""A refusal's advice names only calls and arguments that exist."""

import ast
import re
from pathlib import Path

import pytest
from mcp import types

import mcp_server
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import toolsets
from tests.support.repos import commit, git


def every_advice():
    """The literal parts of each `recovery` in the source."""
    for path in Path(mcp_server.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "MoorageError" and len(node.args) > 2:
                yield from (
                    str(part.value) for part in ast.walk(node.args[2]) if isinstance(part, ast.Constant)
                )


def test_every_operation_that_is_advised_exists():
    names = {operation.name for operation in toolsets.everything()}
    prefixes = "|".join({name.partition(".")[0] for name in names})
    pattern = re.compile(rf"(?<![\w./])(?:{prefixes})\.(?!json\b|md\b|toml\b)[a-z]\w+")
    advised = {name for advice in every_advice() for name in pattern.findall(advice)}
    assert "workspace.list" in advised
    assert advised - names == set()


@pytest.mark.parametrize(
    ("operation", "arguments", "advised"),
    [
        ("files.list", {}, []),
        ("workspace.createWorktree", {"branch": "other"}, []),
        ("workspace.note", {"text": "Half done."}, ["workspaceId"]),
    ],
)
def test_chats_that_share_a_session_are_advised_only_arguments_of_their_call(
    connect, operation, arguments, advised
):
    cursor = types.Implementation(name="cursor-vscode", version="1.0.0")
    client = connect(session="main", toolsets="all", client={"client_info": cursor})
    client.call("workspace.createWorktree", branch="side", continueHere=True)
    recovery = client.refused(operation, **arguments).recovery
    assert re.findall("workspaceId|cwd", recovery) == advised


def literal_steps():
    """The operation and the argument names of each `NextStep("name", {...})` in the source."""
    for path in Path(mcp_server.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_step = isinstance(node, ast.Call) and ast.unparse(node.func) == "NextStep"
            if is_step and node.args and isinstance(node.args[0], ast.Constant):
                keys = getattr(node.args[-1], "keys", ())
                yield node.args[0].value, {key.value for key in keys if isinstance(key, ast.Constant)}


def test_every_step_names_an_operation_and_arguments_that_exist():
    steps = list(literal_steps())
    assert len(steps) > 40
    for name, arguments in steps:
        operation = toolsets.find(name)
        assert operation, name
        assert arguments <= {field.alias for field in operation.arguments.model_fields.values()}, name


def follow(client, step):
    return client.call(step["operation"], **step.get("arguments", {}))


def advised_call(refusal):
    return next(step.to_wire() for step in refusal.recovery.steps if step.operation)


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("workspace.diff", {"workspaceId": "nothing"}),
        ("workspace.undo", {"workspaceId": "side", "checkpointId": "nothing"}),
        ("workspace.createWorktree", {"branch": "side"}),
        ("workspace.cleanup", {"workspaceId": "side", "checkVersion": "old", "intent": "remove-worktree"}),
        ("workspace.note", {"text": "Half done.", "expectedRevision": 99}),
        ("activity.status", {"activityId": "nothing"}),
        ("activity.start", {"command": "true", "cwd": "/"}),
        ("knowledge.get", {"id": "nothing"}),
        ("devloop.next", {"loopId": "nothing"}),
        ("project.get", {"projectId": "nothing"}),
        ("task.get", {"taskId": "nothing"}),
        ("idea.promote", {"ideaId": "nothing"}),
    ],
)
def test_an_advised_call_works_as_it_stands(connect, side, operation, arguments):
    client = connect(toolsets="all")
    assert follow(client, advised_call(client.refused(operation, **arguments)))


def test_advice_is_about_the_workspace_that_was_named(client, side):
    refusal = client.refused("workspace.undo", workspaceId="side", checkpointId="nothing")
    assert refusal.recovery == f'See workspace.checkpoints with workspaceId: "{side}".'


@pytest.fixture
def conflicting(side, repo, tmp_path):
    """The file that `side` and its target have each added."""
    for root in (repo, tmp_path / "side"):
        (root / "both.txt").write_text(f"{root.name}\n")
        git(root, "add", "both.txt")
        git(root, "commit", "-qm", "Add a file")
    return tmp_path / "side/both.txt"


@pytest.mark.parametrize("operation", ["workspace.sync", "workspace.land"])
def test_a_conflicts_next_calls_resolve_it(connect, conflicting, operation):
    client = connect(allow="high")
    marked = follow(client, client.call(operation, workspaceId="side")["next"][0])
    assert "<<<<<<<" in conflicting.read_text()
    conflicting.write_text("both\n")
    assert follow(client, marked["next"][0])["state"] == "synced"


def test_a_sync_that_is_in_the_way_is_ended_as_advised(client, conflicting):
    stopped = client.call("workspace.sync", workspaceId="side", resolve=True)
    follow(client, stopped["next"][1])
    assert conflicting.read_text() == "side\n"


def test_an_inspections_next_call_removes_the_worktree(client, side):
    assert follow(client, client.call("workspace.inspectCleanup", workspaceId=side)["next"][0])["removed"]


def test_a_brief_error_says_each_thing_once():
    details = {"paths": ["a.py", "b.py"], "head": "abc"}
    error = MoorageError("INVALID_STATE", "Changed: a.py, b.py.", "Commit them.", details=details)
    assert "paths" not in error.to_brief_wire()["error"]["details"]
    assert error.to_brief_wire()["error"]["details"]["head"] == "abc"


def test_a_brief_error_keeps_a_name_that_only_begins_another():
    error = MoorageError(
        "INVALID_STATE", "fix-2 has a.py.bak.", "Look.", details={"branch": "fix", "path": "a.py"}
    )
    assert error.to_brief_wire()["error"]["details"] == error.details


def test_a_step_names_the_required_arguments_that_the_gate_cannot_add():
    added_by_the_gate = {"workspaceId", "activityId", "executionId"}
    needing_a_new_decision = {"agent.start", "workspace.switch"}
    for name, arguments in literal_steps():
        operation = toolsets.find(name)
        required = {field.alias for field in operation.arguments.model_fields.values() if field.is_required()}
        if operation.listed and name not in needing_a_new_decision:
            assert required - added_by_the_gate <= arguments, name


def test_a_blockers_advice_names_the_activity_to_stop(client, side):
    running = client.call("activity.start", command="sleep 600", workspaceId=side, waitSeconds=0)["activity"]
    blockers = client.call("workspace.inspectCleanup", workspaceId=side)["blockers"]
    assert f'activity.stop with activityId: "{running["id"]}"' in blockers[0]["detail"]


def test_a_stacks_refusal_advises_the_parent_whose_sync_is_in_the_way(connect, side, conflicting):
    client = connect(allow="high")
    child = client.call("workspace.createWorktree", branch="child", baseRef="side")["workspace"]
    commit(Path(child["root"]), {"child.txt": "child\n"})
    client.call("workspace.sync", workspaceId=side, resolve=True)
    refusal = client.refused("workspace.land", workspaceId="child", stack=True)
    assert advised_call(refusal)["arguments"] == {"workspaceId": side}


def test_a_running_landings_next_call_waits_for_it(connect, host, repo, tmp_path):
    go = tmp_path / "go"
    commit(repo, {".moorage.toml": f'check = "until test -e {go}; do sleep 0.05; done"'})
    host.call(host.person(repo), "workspace.trust", {})
    client = connect(allow="high", results="brief")
    commit(Path(client.call("workspace.createWorktree", branch="slow")["workspace"]["root"]), {"new": "new"})
    started = client.call("workspace.land", workspaceId="slow", waitSeconds=0)
    go.touch()
    assert follow(client, started["next"][0])["activity"]["succeeded"]


def test_a_brief_result_keeps_its_next_call(connect, side):
    client = connect(results="brief")
    assert follow(client, client.call("workspace.inspectCleanup", workspaceId=side)["next"][0])["removed"]


def test_a_new_loop_gives_the_id_that_its_next_call_takes(connect):
    client = connect(toolsets="all", results="brief", allow="high")
    created = client.call("devloop.create", name="a", requirement="Count.", testCommand="true {unit} {junit}")
    assert created["loopId"] == created["project"]["id"]
