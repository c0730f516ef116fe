"""Asking past runs what failed, why, and since which commit."""

import json
from urllib.parse import quote

import pytest
from mcp import MCPError, types

from tests.support.clients import moorage
from tests.support.repos import commit, git

FAILS = "echo 'E KeyError: total'; echo FAILED test_cart; exit 1"


@pytest.fixture
def nights(connect, repo):
    """The commits of six runs by another session. The last three fail."""
    nightly, commits = connect(session="nightly"), []
    for night in range(6):
        commits.append(commit(repo, {"suite.sh": f"# {night}\n{FAILS if night > 2 else 'echo ok'}"}))
        nightly.call("activity.start", command="sh suite.sh", name="suite", waitSeconds=30)
    return commits


def test_a_run_knows_its_commit(finish, repo):
    head = git(repo, "rev-parse", "HEAD")
    assert finish("touch new")["activity"]["source"] == {"head": head, "branch": "main", "dirty": False}
    assert finish("true")["activity"]["source"]["dirty"]


def test_other_sessions_runs_are_counted_then_readable_after_one_approval(client, person, nights):
    listed = client.call("activity.list", name="suite")
    assert (listed["activities"], listed["otherSessionsRuns"]) == ([], 6)
    request_id = client.refused("activity.list", scope="project").details["requestId"]
    person.call("approval.answer", requestId=request_id, approve=True)
    newest = client.call("activity.list", scope="project")["activities"][0]["id"]
    assert len(client.call("activity.list", scope="project", succeeded=False)["activities"]) == 3
    assert "KeyError" in client.call("activity.readLogs", activityId=newest)["text"]
    assert client.refused("activity.stop", activityId=newest).code == "NOT_FOUND"


def test_two_calls_name_the_commit_and_the_cause_by_tool_and_by_resource(client, configure, nights):
    configure('share_within_project = "read"')
    asked = {"scope": "project", "name": "suite", "compact": True, "onlyChanges": True, "pattern": "^FAILED"}
    broke, first = client.call("activity.list", **asked)["activities"]
    assert [broke["source"]["head"], first["source"]["head"]] == [nights[3], nights[0]]
    assert broke["previousHead"] == nights[2]
    assert "previousHead" not in first
    assert broke["matches"] == {"count": 1, "first": "FAILED test_cart"}
    page = client.call("activity.readLogs", activityId=broke["id"], pattern="^FAILED", context=1)
    assert (page["text"], page["matches"]) == (
        "E KeyError: total\nFAILED test_cart\n",
        {"count": 1, "cursors": [18]},
    )

    query = "&".join(f"{name}={quote(str(value))}" for name, value in asked.items())
    assert json.loads(client.read(f"moorage://activities?{query}")[0])["activities"] == [broke, first]
    assert client.read(f"moorage://activities/{broke['id']}/log?pattern=^FAILED&context=1")[0] == page["text"]
    with pytest.raises(MCPError, match="no parameter 'grep'"):
        client.read("moorage://activities?grep=x")


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_no_run_is_skipped_when_an_activity_ends_between_two_pages(client, finish, limit):
    live = [client.call("activity.start", command=f"sleep 60{n}")["activity"]["id"] for n in range(2)]
    done = [finish(f"echo {n}")["activity"]["id"] for n in range(3)]
    pages = [client.call("activity.list", limit=limit)]
    client.call("activity.stop", activityId=live[1], waitSeconds=30)
    while cursor := pages[-1].get("nextCursor"):
        pages.append(client.call("activity.list", limit=limit, cursor=cursor))
    seen = [each["id"] for page in pages for each in page["activities"]]
    assert list(dict.fromkeys(seen)) == [*live[::-1], *done[::-1]]


def test_a_resource_takes_its_own_cursor_and_times_narrow_the_list(connect, nights):
    nightly, seen, cursor = connect(session="nightly"), [], ""
    while cursor is not None:
        page = json.loads(nightly.read(f"moorage://activities?limit=4&cursor={cursor}")[0])
        seen, cursor = seen + page["activities"], page.get("nextCursor")
    assert [run["source"]["head"] for run in seen] == nights[::-1]
    between = nightly.call("activity.list", since=seen[3]["startedAt"], before=seen[1]["startedAt"])
    assert [run["id"] for run in between["activities"]] == [seen[2]["id"], seen[3]["id"]]
    assert "3d" in nightly.refused("activity.list", since="yesterday").message


def test_a_pruned_log_is_not_said_to_have_no_match(client, finish, configure):
    configure("[activities]\ntotal_log_bytes = 1\n")
    finish("echo FAILED"), finish("echo FAILED")
    rows = client.call("activity.list", pattern="FAILED")["activities"]
    assert [row["matches"].get("incomplete") for row in rows] == [None, "pruned"]


def test_waiting_again_from_the_cursor_finds_each_match(client, finish):
    activity_id, cursor, found = finish("seq 3 | sed 's/^/hit /'")["activity"]["id"], 0, []
    while "match" in (
        result := client.call("activity.wait", activityId=activity_id, pattern="hit", cursor=cursor)
    ):
        found, cursor = [*found, result["match"]], result["nextCursor"]
    assert found == ["hit 1", "hit 2", "hit 3"]


@pytest.mark.parametrize(
    ("command", "options"),
    [("seq 61", {}), ("printf %01001d 0", {}), ("seq 9000; false", {}), ("seq 3", {"tailLines": 2})],
)
def test_a_tail_that_is_not_the_whole_log_says_so(finish, command, options):
    assert "activity.readLogs" in finish(command, **options)["earlierOutput"]


@pytest.mark.parametrize("command", ["true", "seq 60", "printf %01000d 0"])
def test_a_tail_that_is_the_whole_log_names_no_earlier_output(finish, command):
    assert "earlierOutput" not in finish(command)


def test_a_pass_has_a_short_tail_and_a_link_to_its_log(client, finish):
    assert len(finish("yes 'tests/test_cart.py::test_total PASSED' | head -500")["tail"]) <= 1000
    assert finish("seq 9", tailLines=2)["tail"] == "8\n9\n"
    result = client.portal.call(client.client.call_tool, "activity_start", {"command": "true"})
    assert result.content[1].uri == result.structured_content["activity"]["logUri"]


def test_completion_offers_only_the_ids_that_the_caller_sees(client, finish, nights):
    own = finish("true")["activity"]["id"]
    template = types.ResourceTemplateReference(uri="moorage://activities/{id}")
    offered = client.portal.call(client.client.complete, template, {"name": "id", "value": "act-"})
    assert offered.completion.values == [own]


def test_the_history_command_marks_where_a_name_began_to_fail(repo, nights):
    lines = moorage("history", "suite", "--grep", "^FAILED", "--since", "1d", cwd=repo).stdout.splitlines()
    (marked,) = [line for line in lines if "began to fail" in line]
    assert nights[3][:10] in marked
    assert "FAILED test_cart" in marked


def test_a_wait_with_no_progress_token_answers_before_the_client_gives_up(client, start, monkeypatch):
    activity_id = start("sleep 600")["id"]
    monkeypatch.setattr("mcp_server.protocol.door.ANSWER_WITHIN_SECONDS", 0.2)
    assert client.call("activity.wait", activityId=activity_id, waitSeconds=300)["timedOut"]


def test_runs_on_two_branches_are_two_series(person, repo):
    side = person.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    for command, where in [("true", {}), ("false", {"workspaceId": side})] * 2:
        person.call("activity.start", command=command, name="suite", waitSeconds=20, **where)
    assert len(person.call("activity.list", onlyChanges=True)["activities"]) == 2
    assert "<-" not in moorage("history", "suite", cwd=repo).stdout
