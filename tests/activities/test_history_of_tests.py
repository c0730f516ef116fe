"""One test's history, and flakes."""

import json

import pytest

from tests.activities.reporting import report_of, writing
from tests.support.clients import moorage
from tests.support.repos import commit, git


@pytest.fixture
def suite(person, repo, tmp_path):
    """Run one command on the commit that is checked out, with this result for `test_pager`. Returns that commit."""
    report = tmp_path / "report.xml"

    def run(result):
        report.write_text(report_of(test_pager=result, test_pager_end="passed"))
        command = f"cp {report} $MOORAGE_JUNIT; ! grep -q failure {report}"
        person.call("activity.start", command=command, name="suite", waitSeconds=30)
        return git(repo, "rev-parse", "HEAD")

    return run


@pytest.fixture
def broken(suite, person, repo):
    """The commits of a pass and of two failures. A run with no report lies among them."""
    heads = []
    for number, result in enumerate(["passed", "off by one", "off by one"]):
        commit(repo, {"code": str(number)})
        heads.append(suite(result))
    person.call("activity.start", command="true", waitSeconds=30)
    return heads


@pytest.fixture
def flaked(suite, repo):
    """A pass; a commit that fails, passes and fails; and a pass."""
    suite("passed")
    commit(repo, {"code": "1"})
    for result in ("late", "passed", "late"):
        suite(result)
    commit(repo, {"code": "2"})
    suite("passed")


def test_each_run_that_had_the_test_gives_its_result_on_every_page(person, broken):
    first = person.call("activity.list", test="suite::test_pager", limit=2)
    second = person.call("activity.list", test="suite::test_pager", limit=2, cursor=first["nextCursor"])
    failure = {"id": "suite::test_pager", "result": "failed", "message": "off by one"}
    results = [run["test"] for run in first["activities"] + second["activities"]]
    assert results == [failure, failure, {"id": "suite::test_pager", "result": "passed"}]


def test_only_changes_names_the_commit_that_broke_the_test(person, broken):
    broke, _ = person.call("activity.list", test="test_pager", onlyChanges=True)["activities"]
    assert (broke["previousHead"], broke["source"]["head"]) == (broken[0], broken[1])


def test_only_changes_passes_over_another_tests_failure(person, broken):
    assert len(person.call("activity.list", test="pager_e", onlyChanges=True)["activities"]) == 1


def test_the_resource_takes_a_test(client, finish):
    finish(writing(test_pager="skipped"))
    (run,) = json.loads(client.read("moorage://activities?test=suite::test_pager")[0])["activities"]
    assert run["test"]["result"] == "skipped"


def test_the_command_marks_where_the_test_began_to_fail(repo, broken):
    lines = moorage("history", "--test", "test_pager", cwd=repo).stdout.splitlines()
    (marked,) = [line for line in lines if "began to fail" in line]
    assert broken[1][:10] in marked
    assert "off by one" in marked


def test_a_part_of_several_ids_is_refused_with_them(person, suite):
    suite("passed")
    assert (
        "suite::test_pager, suite::test_pager_end" in person.refused("activity.list", test="pager").recovery
    )


def test_an_unknown_id_is_answered_with_near_ones(person, suite):
    suite("passed")
    refusal = person.refused("activity.list", test="test_pagger")
    assert refusal.recovery.startswith("The nearest ids are: suite::test_pager")


def test_another_sessions_tests_are_not_offered(client, suite):
    suite("passed")
    assert "suite::" not in client.refused("activity.list", test="test_pager").recovery


def test_another_sessions_runs_of_a_test_are_only_counted(client, suite):
    suite("passed")
    listed = client.call("activity.list", test="suite::test_pager")
    assert (listed["activities"], listed["otherSessionsRuns"]) == ([], 1)


def test_an_agent_finds_its_own_test_by_a_part(client):
    client.call("activity.start", command=writing(test_pager="passed"), waitSeconds=30)
    assert len(client.call("activity.list", test="pager")["activities"]) == 1


@pytest.mark.parametrize("asked", [{"name": "suite"}, {"test": "test_pager"}])
def test_only_changes_blames_no_commit_for_a_flake(person, flaked, asked):
    runs = person.call("activity.list", onlyChanges=True, **asked)["activities"]
    assert [run.get("flaky") for run in runs] == [None, True, True, True, None]
    assert not any("previousHead" in run for run in runs)


@pytest.mark.parametrize("asked", [["suite"], ["--test", "test_pager"]])
def test_the_command_blames_no_commit_for_a_flake(repo, flaked, asked):
    runs = json.loads(moorage("history", *asked, "--json", cwd=repo).stdout)["activities"]
    assert [run.get("change") for run in runs] == [None, "flaky", "flaky", "flaky", None]


@pytest.mark.parametrize("asked", [{"name": "suite"}, {"test": "test_pager"}])
def test_a_failure_with_uncommitted_changes_is_no_flake(person, repo, suite, asked):
    suite("passed")
    (repo / "README.md").write_text("edited")
    suite("broken")
    assert not any("flaky" in run for run in person.call("activity.list", **asked)["activities"])


def test_a_secret_that_json_escapes_is_masked_in_an_activitys_tests(repo, person, tmp_path):
    secret = "Zq8vLm2Xw9Rt4Yb7Nc1K&x1"
    (repo / ".env").write_text(f"DB_PASSWORD={secret}\n")
    printed = [
        "=== RUN   TestDb",
        f"cannot log in with {secret}",
        "--- FAIL: TestDb (0.00s)",
        "FAIL",
        "FAIL\tapp\t0.1s",
    ]
    events = [{"Action": "output", "Package": "app", "Output": f"{line}\n"} for line in printed]
    events.append({"Action": "fail", "Package": "app"})
    report = tmp_path / "go.json"
    # Go's encoder writes `&` so.
    report.write_text("".join(json.dumps(event).replace("&", "\\u0026") + "\n" for event in events))
    started = person.call("activity.start", command=f'cp {report} "$MOORAGE_JUNIT/go.json"')
    ended = person.call("activity.wait", activityId=started["activity"]["id"])
    assert secret[:20] not in json.dumps(ended["activity"]["tests"])
