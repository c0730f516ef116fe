"""A landing's tests, whose failure it is, and how many runs it takes to tell."""

import sys

import pytest

from mcp_server.base import clock
from tests.support.clients import Direct, eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.landing.suite import RUNNER, end_of


def test_a_landing_counts_its_tests(suite, branch, land):
    landed = land(branch("work", {"tests/new": "true\n"}))
    assert landed["tests"] == {
        "passed": 5,
        "failed": 0,
        "skipped": 0,
        "added": 1,
        "removed": [],
        "newlySkipped": [],
        "failures": [],
    }


def test_the_branchs_own_failure_gives_its_message_everywhere(suite, branch, person, repo):
    result = person.call("workspace.land", workspaceId=branch("broken").id)
    failure = {"id": "tests/app", "message": "the app is broken", "cause": "branch"}
    assert result["landing"]["tests"]["failures"] == [failure]
    assert result["landing"]["cause"] == "branch"
    for text in (result["tail"], moorage("status", cwd=repo).stdout):
        assert "tests/app (branch): the app is broken" in text
        assert "The cause is the branch" in text


def test_a_red_target_is_named_and_checked_only_once(suite, branch, land, repo):
    tip = commit(repo, {"broken": ""})
    assert [land(branch(name))["cause"] for name in ("one", "two")] == ["target", "target"]
    assert suite.runs.count(tip) == 1


def test_a_red_target_excuses_no_failure_of_the_branchs_own(suite, branch, land, repo):
    commit(repo, {"broken": ""})
    failed = land(branch("work", {"left": "", "right": ""}))
    causes = [(failure["id"], failure["cause"]) for failure in failed["tests"]["failures"]]
    assert causes == [("tests/flags", "branch"), ("tests/app", "target")]
    assert failed["cause"] == "branch"


@pytest.mark.parametrize(("on_main", "cause"), [("fine", "branch"), ("broken", "target")])
def test_a_cause_is_given_with_no_report(checked_by, branch, land, repo, on_main, cause):
    checked_by("[ ! -e broken ] && [ ! -e work ]")
    commit(repo, {on_main: ""})
    failed = land(branch("work"))
    assert failed["cause"] == cause
    assert "tests" not in failed


def test_a_branch_that_passed_before_another_landed_fails_together_with_it(suite, branch, land):
    left, right = branch("left"), branch("right")
    land(right, checkOnly=True)
    land(left)
    failed = land(right)
    assert (failed["cause"], failed["with"]) == ("together", ["left"])


@pytest.mark.parametrize(("second", "cause"), [("right", "together"), ("broken", "branch")])
def test_the_second_of_a_batch_is_tried_alone_before_it_is_blamed(suite, branch, land, person, second, cause):
    trees = [branch("first", {"slow": "first"}), branch("left"), branch(second)]
    land(trees[0], waitSeconds=0)
    suite.await_slow("first")
    land(trees[1], waitSeconds=0)
    last = land(trees[2], waitSeconds=0)
    suite.open()
    assert end_of(person, last)["cause"] == cause
    assert len(suite.runs) == len(set(suite.runs)), "a commit ran twice"


def test_a_commit_that_has_passed_and_failed_is_flaky(suite, branch, land, repo):
    tree = branch("work")
    commit(repo, {"moved": ""})
    land(tree, checkOnly=True)
    suite.fail_once()
    failed = land(tree, fresh=True)
    assert (failed["cause"], failed["tests"]["failures"][0]["cause"]) == ("flaky", "flaky")


def make_flaky(suite, branch, land):
    tree = branch("first")
    suite.fail_once()
    assert land(tree)["state"] == "failed"
    assert land(tree)["state"] == "landed"


def test_a_known_flake_is_run_once_more_and_the_result_says_so(suite, branch, land):
    make_flaky(suite, branch, land)
    suite.fail_once()
    landed = land(branch("second"))
    assert landed["state"] == "landed"
    assert "second time" in landed["note"]


def test_a_known_flake_beside_a_real_failure_is_not_run_again(suite, branch, land):
    make_flaky(suite, branch, land)
    before = len(suite.runs)
    suite.fail_once()
    assert land(branch("broken"))["cause"] == "branch"
    assert len(suite.runs) == before + 1


def test_a_known_flake_that_a_branch_breaks_for_good_is_not_excused(suite, branch, land):
    make_flaky(suite, branch, land)
    before = len(suite.runs)
    assert land(branch("second", {"tests/moody": "false\n"}))["cause"] == "unknown"
    assert len(suite.runs) == before + 2


def test_a_commit_that_moorage_landed_needs_no_baseline(suite, branch, land):
    land(branch("first"))
    before = len(suite.runs)
    land(branch("second"))
    land(branch("broken"))
    assert len(suite.runs) == before + 2


@pytest.mark.parametrize("strategy", ["rebase", "squash", "merge"])
def test_a_check_and_then_a_landing_are_one_run_of_the_commit_that_lands(suite, branch, land, repo, strategy):
    tree = branch("work")
    commit(repo, {"moved": ""})
    land(tree, checkOnly=True, strategy=strategy)
    checked = suite.runs
    landed = land(tree, strategy=strategy)
    assert landed["reused"]
    assert suite.runs == checked
    assert git(repo, "rev-parse", "main") == checked[0]


@pytest.mark.parametrize(
    "change", ["fresh", "target", "settings", "copied file", "variable", "an hour", "a failure"]
)
def test_a_pass_is_not_reused_after_a_change(suite, branch, land, repo, host, person, change):
    suite.set(auto=True, more='copy = [".env"]')
    (repo / ".env").write_text("COLOUR=red\n")
    tree = branch("work")
    land(tree, checkOnly=True)
    if change == "target":
        commit(repo, {"moved": ""})
    elif change == "settings":
        settings = repo / ".moorage.toml"
        settings.write_text('setup = "true"\n' + settings.read_text())
        person.call("workspace.trust")
    elif change == "copied file":
        (repo / ".env").write_text("COLOUR=blue\n")
    elif change == "variable":
        person.caller.environment = {**person.caller.environment, "FEATURE": "on"}
    elif change == "an hour":
        host.db.run("UPDATE check_runs SET ended_at = ?", (clock.iso(0),))
    elif change == "a failure":
        suite.fail_once()
        land(tree, checkOnly=True, fresh=True)
    landed = land(tree, fresh=change == "fresh")
    assert landed["state"] == "landed"
    assert "reused" not in landed


def test_an_agents_pass_serves_a_person_in_another_terminal(suite, branch, land, host, repo):
    agent = Direct(host, host.client(repo))
    agent.caller.environment = {**agent.caller.environment, "CLAUDECODE": "1", "SHLVL": "7", "PWD": "/"}
    tree = branch("work")
    agent.call("workspace.land", workspaceId=tree.id, checkOnly=True)
    assert land(tree)["reused"]


def test_checks_run_side_by_side_and_give_way_to_a_landing(suite, branch, land, person, configure):
    configure("[land]\nparallel = 2\n")
    checks = [land(branch(name, {"slow": name}), checkOnly=True, waitSeconds=0) for name in ("one", "two")]
    suite.await_slow("one")
    suite.await_slow("two")
    assert land(branch("quick"))["state"] == "landed"
    suite.open()
    assert [end_of(person, check)["state"] for check in checks] == ["passed", "passed"]


def test_no_more_checks_run_than_the_machine_allows(suite, branch, land, person, configure):
    configure("[land]\nparallel = 1\n")
    land(branch("one", {"slow": "one"}), checkOnly=True, waitSeconds=0)
    suite.await_slow("one")
    second = land(branch("two"), checkOnly=True, waitSeconds=0)
    person.call("activity.wait", activityId=second["id"], pattern="waits for other checks")
    assert len(suite.runs) == 1
    suite.open()
    assert end_of(person, second)["state"] == "passed"


@pytest.mark.parametrize("check_only", [True, False])
def test_a_check_that_failed_beside_another_runs_again_alone(
    suite, branch, land, person, configure, check_only
):
    configure("[land]\nparallel = 2\n")
    neighbour = land(branch("one", {"slow": "one"}), checkOnly=True, waitSeconds=0)
    suite.await_slow("one")
    suite.fail_once()
    second = land(branch("two"), checkOnly=check_only, waitSeconds=0)
    person.call("activity.wait", activityId=second["id"], pattern="runs again alone")
    suite.open()
    assert end_of(person, second)["state"] == ("passed" if check_only else "landed")
    assert end_of(person, neighbour)["state"] == "passed"
    assert not person.host.db.all("SELECT * FROM flaky_tests"), "only the run alone counts"


def test_a_red_target_does_not_excuse_a_branch_that_fails_another_step(suite, branch, land, repo):
    commit(
        repo, {"broken": "", "run.sh": RUNNER.replace("exit $code", "[ ! -e untidy ] || exit 2\nexit $code")}
    )
    assert land(branch("untidy"))["cause"] != "target"


def test_together_names_the_target_if_it_was_moved_by_hand_too(suite, branch, land, repo):
    right = branch("right")
    land(right, checkOnly=True)
    land(branch("innocent"))
    commit(repo, {"left": ""})
    assert "main" in land(right)["with"]


def test_a_branch_is_not_blamed_for_a_variable_that_fails_the_target_too(suite, branch, land, person, repo):
    commit(repo, {"tests/mode": '[ "$MODE" != strict ]\n'})
    land(branch("first"))
    person.caller.environment = {**person.caller.environment, "MODE": "strict"}
    assert land(branch("readme"))["cause"] != "branch"


def test_a_projects_variable_that_begins_like_a_terminals_prevents_reuse(suite, branch, land, person, repo):
    commit(repo, {"tests/terms": '[ "$TERMS_VERSION" != 2 ]\n'})
    tree = branch("work")
    land(tree, checkOnly=True)
    person.caller.environment = {**person.caller.environment, "TERMS_VERSION": "2"}
    assert land(tree)["state"] == "failed"


def test_a_pass_with_no_report_says_so(checked_by, branch, repo):
    checked_by("true")
    branch("work")
    assert "gives no report" in moorage("land", "work", cwd=repo).stdout


def test_a_commit_that_was_checked_only_in_a_batch_says_so(suite, branch, land, person):
    trees = [branch("first", {"slow": "first"}), branch("second"), branch("third")]
    land(trees[0], waitSeconds=0)
    suite.await_slow("first")
    queued = [land(tree, waitSeconds=0) for tree in trees[1:]]
    suite.open()
    assert "in a batch that ends with third" in end_of(person, queued[0])["note"]


def test_a_landing_that_was_taken_back_is_not_shown_as_landed(suite, branch, land, repo):
    land(branch("work"))
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert "landed" not in moorage("status", cwd=repo).stdout.replace(str(repo.parent), "")


SERVED = """import os, socket, sys, threading, time
port, outside = int(sys.argv[1]), sys.argv[2]
def serve(server):
    while True:
        with server.accept()[0] as client:
            client.sendall(open("answer", "rb").read())
def start():
    serve(socket.create_server(("127.0.0.1", port)))
threading.Thread(target=start, daemon=True).start()  # As `server &` does, it may fail to bind.
while True:
    try:
        answer = socket.create_connection(("127.0.0.1", port)).recv(9)
        break
    except OSError:
        time.sleep(0.02)
if os.path.exists("slow"):
    open(outside + "/began", "w")
    while not os.path.exists(outside + "/open"):
        time.sleep(0.02)
sys.exit(answer != b"good")
"""


def test_a_pass_against_another_checks_server_does_not_land(checked_by, branch, land, person, repo, tmp_path):
    port = person.call("activity.start", command="sleep 600", allocatePort=True)["activity"]["ports"][0]
    commit(repo, {"served.py": SERVED, "answer": "good"})
    checked_by(f"{sys.executable} served.py {port} {tmp_path}")
    slow, broken = branch("slow"), branch("broken", {"answer": "bad"})
    land(slow, checkOnly=True, waitSeconds=0)
    eventually((tmp_path / "began").exists)
    assert land(broken)["state"] == "failed"


def test_a_check_that_gave_way_during_its_teardown_is_not_run_again(suite, branch, land, person, configure):
    configure("[land]\nparallel = 1\n")
    waits = '[ ! -e lingers ] || { touch "$OUTSIDE/began-teardown"; '
    waits += 'until [ -e "$OUTSIDE/open" ]; do sleep 0.02; done; }'
    suite.set(auto=True, more=f"teardown = '{waits}'")
    checked, other = branch("lingers"), branch("other")
    check = land(checked, checkOnly=True, waitSeconds=0)
    suite.await_slow("teardown")
    land(other)
    suite.open()
    end_of(person, check)
    assert len(suite.runs) == len(set(suite.runs))
