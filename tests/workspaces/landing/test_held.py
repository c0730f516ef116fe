"""A landing that has passed and waits for a person."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from mcp import types

from mcp_server.host.records import approvals
from mcp_server.workspaces import landing_records
from tests.soak.landings import kill
from tests.support.clients import MOORAGE, Direct, eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.landing.suite import RUNNER, end_of

SKIP = {"tests/app": "exit 77\n"}
SECRET = "Zq8vLm2Xw9Rt4Yb7Nc1Kd5Hf3Jg6Ps0AeUo"


@pytest.fixture
def ask(agent):
    def landing(tree, **options):
        return agent.call("workspace.land", workspaceId=tree.id, **options)["landing"]

    return landing


@pytest.fixture
def approve(host, person):
    """With no session, as the command does. Gives the landing once it has ended."""

    def answer(held):
        Direct(host, host.person()).call("approval.answer", requestId=held["requestId"], approve=True)
        return person.call("workspace.landing", landingId=held["id"], waitSeconds=60)["landing"]

    return answer


def remove(tree, path):
    git(tree.root, "rm", "-q", path)
    git(tree.root, "commit", "-qm", f"Remove {path}")


def requests(person):
    return person.call("approval.list")["approvals"]


def at_a_terminal(typed, *words, cwd):
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    try:
        return subprocess.run(
            [*MOORAGE, *words], cwd=cwd, stdin=theirs, capture_output=True, text=True, timeout=60
        )
    finally:
        os.close(ours)
        os.close(theirs)


def test_an_agents_landing_is_checked_first_and_lands_on_approval_with_no_second_run(
    suite, branch, ask, approve
):
    suite.set(auto=False)
    held = ask(branch("work"))
    assert held["state"] == "held"
    assert not (suite.repo / "work").exists()
    checked = suite.runs
    assert approve(held)["state"] == "landed"
    assert suite.runs == checked


def test_nobody_is_asked_about_a_branch_that_fails(suite, branch, ask, person):
    suite.set(auto=False)
    assert ask(branch("broken"))["state"] == "failed"
    assert requests(person) == []


def test_the_request_shows_the_commits_files_tests_and_concerns(suite, branch, ask):
    ask(branch("quieten", SKIP))
    shown = moorage("approvals").stdout
    for part in (" quieten\n", "modified tests/app", "3 passed, 0 failed, 1 skipped", "Concern: "):
        assert part in shown


@pytest.mark.parametrize("allow", ["medium", "high"])
def test_no_allowance_covers_a_concern(suite, branch, host, repo, allow):
    agent = Direct(host, host.client(repo, allow=allow))
    held = agent.call("workspace.land", workspaceId=branch("work", SKIP).id)["landing"]
    assert (held["state"], held["tests"]["newlySkipped"]) == ("held", ["tests/app"])


def test_only_a_person_accepts_concerns_unseen(suite, branch, agent, land):
    tree = branch("work", SKIP)
    assert agent.refused("workspace.land", workspaceId=tree.id, yes=True).code == "PERMISSION_DENIED"
    assert land(tree)["state"] == "held"
    assert land(tree, yes=True)["state"] == "landed"
    assert "Nothing waits" in moorage("approvals").stdout


def test_the_queue_goes_on_and_the_approved_one_is_checked_on_the_new_target(suite, branch, ask, approve):
    held = ask(branch("right", {"right": "", **SKIP}))
    assert ask(branch("left"))["state"] == "landed"
    failed = approve(held)
    assert (failed["state"], failed["cause"], failed["with"]) == ("failed", "together", ["left"])


def test_an_approved_concern_is_not_asked_again_on_a_moved_target(suite, branch, ask, approve):
    held = ask(branch("work", SKIP))
    commit(suite.repo, {"moved": ""})
    assert approve(held)["state"] == "landed"


def test_a_new_concern_asks_again(suite, branch, ask, approve):
    held = ask(branch("work", {"quiet": "", **SKIP}))
    commit(suite.repo, {"tests/later": "[ ! -e quiet ] || exit 77\n"})
    again = approve(held)
    assert again["tests"]["newlySkipped"] == ["tests/app", "tests/later"]
    assert again["requestId"] != held["requestId"]
    assert approve(again)["state"] == "landed"


def test_a_request_lapses_when_its_branch_changes(suite, branch, ask, person):
    tree = branch("work", SKIP)
    held = ask(tree)
    commit(tree.root, {"unseen": ""})
    assert "lapsed" in person.refused("approval.answer", requestId=held["requestId"], approve=True).message
    assert person.call("workspace.landing", landingId=held["id"])["landing"]["state"] == "blocked"


def test_a_repeat_joins_the_request_and_then_hears_of_its_denial(suite, branch, ask):
    tree = branch("work", SKIP)
    held = ask(tree)
    assert ask(tree)["requestId"] == held["requestId"]
    moorage("deny", held["requestId"], "--reason", "mend the test")
    assert "declined to land it: mend the test" in ask(tree)["reason"]


def test_an_approval_whose_command_was_killed_is_acted_on_by_the_next_look(suite, branch, ask, host, repo):
    held = ask(branch("work", {"work": "", **SKIP}))
    approvals.answer(host.db, held["requestId"], True, None)
    moorage("status", cwd=repo)
    eventually((repo / "work").exists)


def test_only_the_branch_with_the_concern_is_held_of_a_batch(suite, branch, ask, person):
    trees = [branch("first", {"slow": "first"}), branch("honest"), branch("cheat", SKIP), branch("last")]
    ask(trees[0], waitSeconds=0)
    suite.await_slow("first")
    queued = [ask(tree, waitSeconds=0) for tree in trees[1:]]
    suite.open()
    ended = [
        person.call("workspace.landing", landingId=one["id"], waitSeconds=60)["landing"] for one in queued
    ]
    assert [landing["state"] for landing in ended] == ["landed", "held", "landed"]


def test_a_stopped_baseline_lets_no_cheat_through(suite, branch, ask, agent, repo):
    commit(repo, {"slow": "main"})
    tree = branch("work", {"tests/slow": "exit 77\n"})
    queued = ask(tree, waitSeconds=0)
    suite.await_slow("main")
    live = agent.call("activity.list", state="running")["activities"]
    (check,) = [activity for activity in live if activity["name"] == "landing check"]
    agent.call("activity.stop", activityId=check["id"])
    assert (
        agent.call("workspace.landing", landingId=queued["id"], waitSeconds=60)["landing"]["state"] == "held"
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("action", "state"), [("accept", "landed"), ("decline", "blocked"), ("cancel", "held")]
)
def test_a_client_asks_its_user_with_the_evidence(suite, branch, connect, mode, action, state):
    suite.set(auto=False)
    asked = []

    async def answer(_, params):
        asked.append(params.message)
        return types.ElicitResult(action=action)

    client = connect(client={"mode": mode, "elicitation_callback": answer})
    assert client.call("workspace.land", workspaceId=branch("work").id)["landing"]["state"] == state
    (message,) = asked
    assert "4 passed" in message


@pytest.mark.parametrize(("typed", "code"), [("y\n", 0), ("n\n", 1)])
def test_at_a_terminal_a_persons_landing_shows_its_concerns_and_asks(suite, branch, repo, typed, code):
    tree = branch("work", SKIP)
    done = at_a_terminal(typed, "land", "work", cwd=repo)
    assert "Concern: " in done.stdout
    assert done.returncode == code
    assert (git(repo, "rev-parse", "main") == git(tree.root, "rev-parse", "HEAD")) == (code == 0)


@pytest.mark.parametrize(("typed", "code"), [("y\n", 0), ("n\n", 1)])
def test_at_a_terminal_approve_shows_the_request_before_it_acts(suite, branch, ask, repo, typed, code):
    held = ask(branch("work", {"work": "", **SKIP}))
    done = at_a_terminal(typed, "approve", held["requestId"], cwd=repo)
    assert "Land work on main?" in done.stdout
    assert done.returncode == code
    assert (repo / "work").exists() == (code == 0)


def test_an_approved_landing_must_pass_the_check_that_the_project_has_by_then(
    suite, branch, ask, host, person, repo
):
    suite.set(auto=False)
    held = ask(branch("work"))
    stricter = (repo / ".moorage.toml").read_text().replace("sh run.sh", "sh run.sh && [ ! -e work ]")
    commit(repo, {".moorage.toml": stricter})
    person.call("workspace.trust")
    Direct(host, host.person()).call("approval.answer", requestId=held["requestId"], approve=True)
    assert end_of(person, held)["state"] != "landed"


def test_a_branch_that_skips_the_new_test_of_its_neighbour_in_a_batch_is_held(suite, branch, ask, person):
    first = branch("first", {"slow": "first"})
    honest = branch("honest", {"tests/later": "[ ! -e quiet ] || exit 77\n"})
    cheat = branch("quiet")
    ask(first, waitSeconds=0)
    suite.await_slow("first")
    queued = [ask(tree, waitSeconds=0) for tree in (honest, cheat)]
    suite.open()
    assert [end_of(person, landing)["state"] for landing in queued] == ["landed", "held"]


def test_an_agents_landing_does_not_ride_unapproved_in_a_persons_batch(
    suite, branch, ask, land, person, repo
):
    suite.set(auto=False)
    agents = branch("work", {"setting": "on\n"})
    commit(repo, {"setting": "on\n", "other": ""})
    reverting = branch("first", {"slow": "first"})
    remove(reverting, "setting")
    honest = branch("honest")
    land(reverting, waitSeconds=0)
    suite.await_slow("first")
    land(honest, waitSeconds=0)
    asked = ask(agents, waitSeconds=0)

    def has_left_its_own_round():
        landing = landing_records.get(person.host.db, asked["id"])
        return not landing.is_aside or landing.state not in landing_records.UNFINISHED

    eventually(has_left_its_own_round)
    suite.open()
    end_of(person, asked)
    assert not (repo / "setting").exists()


def test_a_baseline_whose_set_up_failed_in_an_outage_lets_no_cheat_through(suite, branch, ask):
    suite.set(auto=True, more="setup = '[ ! -e \"$OUTSIDE/outage\" ]'")
    (suite.outside / "outage").touch()
    ask(branch("honest"))
    (suite.outside / "outage").unlink()
    assert ask(branch("cheat", SKIP))["state"] == "held"


def test_a_test_that_is_swapped_for_another_with_a_digit_in_its_name_is_removed(suite, branch, ask, repo):
    commit(repo, {"tests/utf8_decoding": "[ ! -e garbled ]\n"})
    cheat = branch("cheat", {"garbled": "", "tests/nothing2": "true\n"})
    remove(cheat, "tests/utf8_decoding")
    assert ask(cheat)["state"] == "held"


@pytest.mark.parametrize(("action", "state"), [("accept", "landed"), ("decline", "blocked")])
def test_the_answer_in_a_clients_prompt_counts_for_a_fresh_landing(suite, branch, connect, action, state):
    suite.set(auto=False)

    async def answer(_, params):
        return types.ElicitResult(action=action)

    client = connect(client={"mode": "auto", "elicitation_callback": answer})
    landing = client.call("workspace.land", workspaceId=branch("work").id, fresh=True)["landing"]
    assert landing["state"] == state


def test_a_concern_that_is_cut_short_shows_no_part_of_a_secret(suite, branch, ask, repo):
    suite.set(auto=True, more='copy = [".env"]')
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    line = f"export SERVICE_URL=https://staging.example.com/api/v2/reports/daily?token={SECRET}\n"
    held = ask(branch("work", {"run.sh": line + RUNNER}))
    assert SECRET[:20] not in json.dumps(held["concerns"])


def test_an_approved_landing_whose_folder_was_deleted_is_not_queued_for_ever(
    suite, branch, ask, host, person
):
    tree = branch("work", SKIP)
    held = ask(tree)
    shutil.rmtree(tree.root)
    Direct(host, host.person()).call("approval.answer", requestId=held["requestId"], approve=True)
    assert end_of(person, held)["state"] == "landed"


def test_a_request_lapses_when_its_target_has_landed_and_gone(suite, branch, child, ask, land, person, repo):
    suite.set(auto=False)
    parent = branch("parent")
    held = ask(child("kid", "parent"))
    assert (held["state"], held["target"]) == ("held", "parent")
    assert land(parent)["state"] == "landed"
    moorage("cleanup", "parent", cwd=repo)
    git(repo, "branch", "-d", "parent")
    assert person.call("approval.list")["approvals"] == []


def test_a_held_child_is_not_landed_on_a_parent_that_has_landed_meanwhile(
    suite, branch, child, ask, land, person
):
    suite.set(auto=False)
    parent = branch("parent")
    held = ask(child("kid", "parent"))
    land(parent, strategy="squash")
    assert "lapsed" in person.refused("approval.answer", requestId=held["requestId"], approve=True).message


def test_an_approval_brings_back_no_commit_that_the_branch_was_made_of(suite, branch, ask, approve, repo):
    suite.set(auto=False)
    tree = branch("work", {"mistake": ""})
    git(repo, "merge", "-q", "--ff-only", "work")
    commit(tree.root, {"second": ""})
    held = ask(tree)
    git(repo, "reset", "-q", "--hard", "HEAD^")
    approve(held)
    assert not (repo / "mistake").exists()


def test_a_persons_landing_does_not_join_an_agents_push(suite, branch, ask, land, person, repo, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    tree = branch("work", {"slow": "work"})
    ask(tree, push=True, waitSeconds=0)
    suite.await_slow("work")
    own = land(tree, yes=True, waitSeconds=0)
    suite.open()
    assert end_of(person, own)["state"] == "landed"


def test_an_approved_push_goes_only_where_the_request_said(suite, branch, ask, approve, repo, tmp_path):
    for name in ("origin", "public"):
        git(tmp_path, "init", "-q", "--bare", f"{name}.git")
        git(repo, "remote", "add", name, str(tmp_path / f"{name}.git"))
    git(repo, "push", "-qu", "origin", "main")
    held = ask(branch("work"), push=True)
    assert "to origin" in moorage("approvals").stdout
    git(repo, "config", "remote.pushDefault", "public")
    approve(held)
    assert git(tmp_path / "public.git", "for-each-ref") == ""


def test_the_first_workers_activity_says_what_became_of_the_landing(suite, branch, ask, approve, agent):
    held = ask(branch("work", SKIP))
    approve(held)
    assert "is now: landed" in agent.call("activity.wait", activityId=held["id"])["activity"]["note"]


def test_the_command_says_that_its_worker_was_killed(suite, branch, person, repo, home):
    branch("work", {"slow": "work"})
    with subprocess.Popen([*MOORAGE, "land", "work"], cwd=repo, stdout=subprocess.PIPE, text=True) as command:
        suite.await_slow("work")
        (worker,) = person.call("activity.list", name="land work")["activities"]
        kill(home, worker["id"], "pid")
        assert "interrupted before it had landed" in command.communicate(timeout=60)[0]
