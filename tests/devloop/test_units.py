"""L1: steps, worktrees, retries, merges, and what a revision reopens."""

import shutil
from pathlib import Path

import pytest

from tests.devloop.playing import RUNNER, Play, unit
from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo


def test_a_failure_is_a_bug_until_it_is_fixed_and_the_users_branch_is_untouched(start, repo, resolve):
    (repo / "draft.txt").write_text("uncommitted")
    head = git(repo, "rev-parse", "HEAD")
    loop = start()
    loop.design()
    loop.code(word="bad")
    loop.test()
    loop.code(word="worse")
    step = loop.step("coder", "one-be")
    assert "says.sh" in step["brief"]
    assert "retries left: 3" in step["brief"]
    assert [(bug["status"], bug["unitId"]) for bug in loop.status()["openBugs"]] == [("fixing", "one-be")]
    loop.code()
    done = loop.ship()
    result = loop.result()
    assert (result["ok"], result["attempt"], result["summary"]) == (
        True,
        3,
        {"total": 1, "passed": 1, "failed": 0},
    )
    bugs = loop.lines("bugs")
    assert [bug["status"] for bug in bugs] == ["open", "fixing", "fixed", "verified"]
    assert len({bug["id"] for bug in bugs}) == 1
    assert bugs[-1]["fix_refs"] == [result["run_id"]]
    assert (git(repo, "rev-parse", "HEAD"), git(repo, "status", "--porcelain")) == (head, "?? draft.txt")
    assert not Path(step["root"]).exists()
    git(repo, "merge", done["branch"])
    assert resolve(loop, "accept")["project"]["status"] == "shipped-final"
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert loop.refused("feedback", text="More").code == "INVALID_STATE"


@pytest.mark.slow
def test_spent_retries_go_to_a_person(start, configure, resolve):
    configure("[devloop]\nretry_budget = 1\ncompress_old_runs = true")
    loop = start()
    loop.design()
    loop.code(word="bad")
    loop.test(script="echo ran; grep -q good one-be.json")
    loop.code(word="bad")
    assert (loop.question()["kind"], loop.units()) == ("retry_budget", {"one-be": "blocked"})
    resolve(loop, "closeBug", bugId=loop.status()["openBugs"][0]["id"])
    resolve(loop, "retry", text="Say good.")
    assert loop.units() == {"one-be": "pending"}
    assert "Say good." in loop.code(word="bad")["brief"]
    step = loop.code(word="bad")
    loop.question()
    assert loop.status()["openBugs"] == []
    oldest, *newer = sorted(loop.dir.glob("units/one-be/runs/*/test.log*"))
    assert [path.suffix for path in (oldest, *newer)] == [".gz", ".log", ".log", ".log"]
    assert loop.call("readDoc", path=str(oldest.relative_to(loop.dir).with_suffix("")))["text"] == "ran\n"
    Path(step["root"], "tests/one-be/says.sh").write_text("grep -q bad one-be.json")
    resolve(loop, "adopt")
    loop.ship()


@pytest.mark.slow
def test_a_dispute_costs_a_retry_and_calls_the_tester_back(start):
    loop = start()
    loop.design()
    loop.code()
    loop.test(script="false")
    loop.finish(loop.step("coder", "one-be"), disputeTests="It can never pass.")
    assert loop.units("retries") == {"one-be": 2}
    assert "It can never pass." in loop.test()["brief"]
    loop.ship()


@pytest.mark.slow
def test_parallel_units_that_conflict_go_back_to_a_coder_at_no_cost(start):
    loop = start()
    loop.design(unit("a-be"), unit("b-be"), unit("c-be", "a-be"))
    first, second = loop.step("coder", "a-be"), loop.step("coder", "b-be", another=True)
    assert first["root"] != second["root"]
    assert loop.call("next", another=True, waitSeconds=0)["state"] == "waiting"
    loop.finish(first, {"a-be.json": "good", "shared": "a\n"})
    loop.finish(loop.step("tester", "a-be", another=True), {"tests/a-be/a.sh": "test -f a-be.json"})
    third = loop.step("coder", "c-be", another=True)
    assert Path(third["root"], "a-be.json").exists()
    loop.finish(second, {"b-be.json": "good", "shared": "b\n"})
    loop.finish(loop.step("tester", "b-be", another=True), {"tests/b-be/b.sh": "test -f b-be.json"})
    again = loop.step("coder", "b-be", another=True)
    assert "## Merge conflicts to resolve\n\nshared" in again["brief"]
    assert "markers remain" in loop.refused("finishStep", stepId=again["id"]).message
    loop.finish(again, {"shared": "a\nb\n"})
    loop.build("c-be")
    loop.ship()
    assert Path(loop.status()["root"], "shared").read_text() == "a\nb\n"
    assert set(loop.units("retries").values()) == {0}


@pytest.mark.slow
def test_a_changed_contract_resets_its_unit_and_retests_only_its_dependants(start):
    loop = start()
    others = [unit("b-be", "a-db"), unit("c-fe", "b-be"), unit("d-be")]
    loop.design(unit("a-db"), *others)
    while (turn := loop.next())["state"] == "step":
        (loop.code if turn["step"]["role"] == "coder" else loop.test)(turn["step"]["unitId"])
    before = loop.units("last_run")
    loop.design(unit("a-db", about="Only the prose differs."), *others)
    assert (loop.status()["project"]["status"], loop.status()["l2GateOpen"]) == ("shipped", True)

    loop.design(unit("a-db", contract="It works differently."), *others)
    assert (loop.status()["project"]["status"], loop.status()["l2GateOpen"]) == ("running", False)
    assert loop.units() == {"a-db": "pending", "b-be": "pending", "c-fe": "pending", "d-be": "passed"}
    loop.build("a-db")
    loop.ship()
    assert [name for name, run in loop.units("last_run").items() if run != before[name]] == [
        "a-db",
        "b-be",
        "c-fe",
    ]


@pytest.mark.slow
def test_feedback_reworks_only_what_changes_and_keeps_a_persons_commits(start):
    loop = start()
    loop.design()
    loop.build()
    loop.ship()
    run, root = loop.units("last_run")["one-be"], loop.status()["root"]
    mine = commit(root, {"tests/one-be/mine.sh": "true"})
    assert loop.call("feedback", text="Add a second.")["project"]["status"] == "prd_drafting"
    step = loop.step("architect")
    assert "Add a second." in loop.call("readDoc", path="prd/index.html")["text"]
    loop.design(unit("one-be"), unit("two-be"), prd=2)
    loop.finish(step)
    loop.build("two-be")
    assert mine in git(root, "rev-list", loop.ship()["branch"])
    assert Path(root, "tests/one-be/mine.sh").exists()
    assert loop.units("last_run")["one-be"] == run


def test_a_revision_withdraws_a_step_and_stops_a_run_but_keeps_the_work(start, agent):
    loop = start()
    loop.design()
    step = loop.step("coder", "one-be")
    Path(step["root"], "half").write_text("done")
    loop.design(unit("one-be", acceptance="It says more."))
    assert loop.refused("finishStep", stepId=step["id"]).code == "NOT_FOUND"
    loop.finish(loop.step("coder", "one-be"))
    loop.test(script="sleep 600")
    (job,) = loop.status()["jobs"]
    loop.design(unit("two-be"))
    loop.build("two-be")
    assert "one-be" not in loop.ship()["diffstat"]
    assert agent.call("activity.status", activityId=job["activityId"])["activity"]["state"] == "stopped"
    assert "cleanup_refused" in loop.kinds()
    assert Path(step["root"], "half").exists()


def test_a_step_is_offered_again_once_released_or_detached(start, host, repo):
    loop = start()
    other = Play(Direct(host, host.client(repo)), loop.id)
    step = loop.step("architect")
    assert other.call("next", waitSeconds=0)["state"] == "waiting"
    assert other.refused("finishStep", stepId=step["id"]).code == "PERMISSION_DENIED"
    assert loop.finish(step, release=True)["accepted"] is False
    assert other.step("architect")["id"] == step["id"]
    host.detach(other.client.caller)
    assert loop.status()["agents"][0]["status"] == "paused"
    assert loop.client.call("session.status")["pausedLoops"] == [loop.id]
    assert loop.step("architect")["id"] == step["id"]


def test_a_failed_set_up_goes_to_a_person_and_costs_no_retry(start, resolve):
    loop = start(setupCommand="echo no such package; exit 9")
    loop.design()
    question = loop.question()
    assert question["kind"] == "setup_failed"
    assert "no such package" in question["reason"]
    resolve(loop, "retry", setupCommand="touch installed")
    assert Path(loop.step("coder", "one-be")["root"], "installed").exists()
    assert loop.units("retries") == {"one-be": 0}


def test_a_timeout_fails_a_run_but_a_stop_costs_nothing(start, configure, agent, resolve):
    loop = start()
    loop.design()
    loop.code()
    loop.test(script="sleep 600")
    configure("[devloop]\ntest_timeout_seconds = 0.2")
    agent.call("activity.stop", activityId=loop.status()["jobs"][0]["activityId"], waitSeconds=30)
    assert "did not end within 0.2 s" in loop.step("coder", "one-be")["brief"]
    assert loop.units("retries") == {"one-be": 1}
    assert "job_interrupted" in loop.kinds()
    assert resolve(loop, "abandon")["project"]["status"] == "abandoned"
    assert loop.refused("next").code == "INVALID_STATE"


def test_deleted_worktrees_are_made_again_from_the_hosts_commits(start):
    loop = start()
    loop.design()
    loop.code()
    for root in (loop.step("tester", "one-be")["root"], loop.status()["root"]):
        shutil.rmtree(root)
    loop.test()
    assert "one-be.json" in loop.ship()["diffstat"]


def test_a_refused_cleanup_is_logged_and_stops_nothing(start, agent):
    loop = start()
    loop.design()
    root = loop.code()["root"]
    agent.call("activity.start", command="sleep 600", cwd=root)
    loop.test()
    loop.ship()
    assert "cleanup_refused" in loop.kinds()
    assert Path(root).exists()


def test_what_the_host_cannot_do_goes_to_a_person(start, repo, resolve):
    git(repo, "branch", "devloop")
    loop = start()
    assert "existing branch devloop" in loop.question()["reason"]
    git(repo, "branch", "-D", "devloop")
    resolve(loop, "retry")
    loop.step("architect")


def test_odd_paths_stay_text(host, tmp_path):
    repo = make_repo(tmp_path / "我的 repo; true")
    command = '[ -e {tests}/a ] && [ -e "{tests}/a" ] && echo \'<testsuite><testcase name="a"/></testsuite>\' > {junit}'
    command = f"[ -e one-be.json ] && {command}"
    loop = Play(Direct(host, host.client(repo)), testCommand=command, testsPath="t $(touch no) 'x'/{unit}")
    loop.design()
    loop.code()
    loop.finish(loop.step("tester", "one-be"), {"t $(touch no) 'x'/one-be/a": ""})
    loop.ship()
    assert "changes_undone" not in loop.kinds()


@pytest.mark.slow
def test_a_regression_command_without_a_report_is_judged_by_its_exit(start, repo):
    commit(repo, {"old": "good"})
    loop = start(testCommand=RUNNER, regressionCommand="grep -q good old")
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"one-be.json": "good", "old": "bad"})
    loop.test()
    step = loop.step("coder", "one-be")
    assert "regressionCommand" in step["brief"]
    loop.finish(step, {"old": "good again"})
    loop.ship()
    assert "baseline" not in git(repo, "branch", "--list")
