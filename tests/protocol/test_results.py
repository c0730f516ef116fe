"""Who gets brief results, what they keep, and how long they are."""

from functools import partial

import pytest
from mcp import types

from benchmarks import reading
from mcp_server.activities.models import Source
from mcp_server.host.brief_results import Reader, shorten
from tests.support.repos import commit


def named(name, mode="auto"):
    return {"client_info": types.Implementation(name=name, version="1"), "mode": mode}


def run(client, command="echo hi", **arguments):
    return client.call("activity.start", command=command, **{"waitSeconds": 30, **arguments})


def is_brief(client):
    """Whether its results are. The tool list must agree, since a client checks a result against its schema."""
    has_schemas = all(tool.output_schema for tool in client.tools())
    assert has_schemas == ("runId" in client.call("session.status"))
    return not has_schemas


@pytest.fixture
def brief(connect):
    return connect(results="brief")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    "name",
    ["claude-code", "codex-mcp-client", "cursor-vscode", "Visual Studio Code", "gemini-cli-mcp-client"],
)
def test_a_models_client_gets_brief_results(connect, name, mode):
    assert is_brief(connect(client=named(name, mode)))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_any_other_client_gets_full_results(connect, mode):
    assert not is_brief(connect(client=named("my-program", mode)))


@pytest.mark.parametrize(("name", "results"), [("claude-code", "full"), ("my-program", "brief")])
def test_the_flag_outranks_the_clients_name(connect, name, results):
    assert is_brief(connect(stdio=True, client=named(name), results=results)) == (results == "brief")


def test_a_command_that_passed_is_told_without_bookkeeping(brief):
    activity = run(brief)["activity"]
    assert activity == {
        "id": activity["id"],
        "name": "echo hi",
        "state": "exited",
        "exit": {"code": 0},
        "succeeded": True,
        "logUri": f"moorage://activities/{activity['id']}/log",
    }


def test_status_has_the_whole_record(brief):
    activity = brief.call("activity.status", activityId=run(brief)["activity"]["id"])["activity"]
    assert {"command", "cwd", "runId", "source", "startedAt", "trackingCoverage"} <= activity.keys()


def test_a_replay_gives_the_same_brief_result(brief):
    brief.call("session.status")
    first = run(brief, operationId="once")
    assert run(brief, operationId="once") == first


def test_a_call_that_was_brief_replays_in_full(connect):
    first = run(connect(session="same", results="brief"), operationId="once")["activity"]
    again = run(connect(session="same", results="full"), operationId="once")["activity"]
    assert (again["id"], again["command"]) == (first["id"], "echo hi")


def test_resources_stay_full(brief):
    activity_id = run(brief)["activity"]["id"]
    assert "startedAt" in brief.read(f"moorage://activities/{activity_id}")[0]


def test_a_cut_tail_says_so(brief):
    assert "earlierOutput" in run(brief, "seq 5000")


def test_a_folder_other_than_the_root_is_told(brief, repo):
    (repo / "web").mkdir()
    assert run(brief, cwd="web")["activity"]["cwd"] == str(repo / "web")


def test_a_run_in_another_workspace_names_it(brief):
    before = run(brief)["binding"]["workspaceId"]
    brief.call("workspace.createWorktree", branch="other", continueHere=True)
    assert brief.call("activity.list")["activities"][0]["workspaceId"] == before


def test_a_switch_tells_the_new_binding(brief):
    created = brief.call("workspace.createWorktree", branch="other", continueHere=True)
    assert created["binding"]["root"] == created["workspace"]["root"]
    assert created["binding"]["root"] in created["follow"]


def test_only_the_first_result_tells_an_unchanged_binding(brief):
    assert ["binding" in brief.call("workspace.list") for _ in range(3)] == [True, False, False]


@pytest.mark.parametrize("options", [{"results": "full"}, {"client": named("cursor-vscode")}])
def test_a_program_and_unnamed_chats_always_get_the_binding(connect, options):
    client = connect(**options)
    client.call("workspace.list")
    assert "binding" in client.call("workspace.list")


def test_status_always_tells_the_binding(brief):
    assert brief.call("workspace.list")["binding"] == brief.call("session.status")["binding"]


def test_each_chat_is_told_the_binding_once(brief):
    def is_told(chat):
        call = partial(brief.client.call_tool, "workspace_list", {}, meta={"threadId": chat})
        return "binding" in brief.portal.call(call).structured_content

    assert [is_told(chat) for chat in "abab"] == [True, True, False, False]


def test_a_move_by_another_connection_and_back_is_told(connect):
    watcher = connect(session="same", results="brief")
    before = watcher.call("workspace.list")["binding"]
    mover = connect(session="same")
    mover.call("workspace.createWorktree", branch="other", continueHere=True)
    mover.call("workspace.returnToPrimary")
    assert watcher.call("workspace.list")["binding"] == {**before, "revision": 3}


def test_the_result_after_an_error_tells_the_binding(brief):
    brief.call("workspace.list")
    brief.refused("activity.status", activityId="nothing")
    assert "binding" in brief.call("workspace.list")


def test_a_failed_command_that_left_something_running_tells_its_exit(brief):
    activity_id = run(brief, "sleep 600 & exit 3", waitSeconds=0)["activity"]["id"]
    activity = brief.call("activity.wait", activityId=activity_id, until="command", waitSeconds=30)[
        "activity"
    ]
    assert (activity["state"], activity["commandExit"]) == ("running", {"code": 3})


def test_a_list_tells_each_runs_commit_and_a_failures_code(brief, repo):
    commit(repo, {"a": "a"})
    activity_id = run(brief, "exit 2")["activity"]["id"]
    head = brief.call("activity.status", activityId=activity_id)["activity"]["source"]["head"]
    (row,) = brief.call("activity.list")["activities"]
    assert (row["state"], row["exit"], row["source"]) == ("failed", {"code": 2}, {"head": head[:12]})


def test_a_list_has_no_log_addresses(brief):
    run(brief)
    assert "logUri" not in brief.call("activity.list")["activities"][0]


def test_a_checkpoint_tells_the_start_of_its_commit(brief):
    assert len(brief.call("workspace.checkpoints")["checkpoints"][0]["head"]) == 12


def test_a_proposed_lesson_is_told_without_bookkeeping(brief):
    entry = brief.call("knowledge.createCandidate", title="Layout", content="Use src.", kind="pitfall")[
        "entry"
    ]
    assert not {"sourceProject", "sourceSessionId", "createdAt", "tags", "reuseCount"} & entry.keys()


def test_what_is_unknown_does_not_pass_for_usual():
    source = Source(head="a" * 40, dirty=None)
    assert shorten(source, source.to_wire(), Reader(None, None, str))["dirty"] is None


_DAYS = {}


@pytest.fixture
def day(tmp_path):
    """The sizes of a day's results. Each kind of day is worked once, for all the tests that ask."""

    def sizes(results):
        if results not in _DAYS:
            _DAYS[results] = reading.characters_of_a_day(tmp_path / results, results)
        return _DAYS[results]

    return sizes


@pytest.mark.parametrize(("row", "most"), reading.TARGETS.items())
def test_a_brief_result_is_within_its_target(day, row, most):
    assert 0 < day("brief")[row] <= most


def test_a_days_work_reads_at_most_half(day):
    assert day("brief")[reading.DAY] <= day("full")[reading.DAY] / 2
