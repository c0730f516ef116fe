"""Weak spots of the verdict that a review found."""

import json

import pytest
from mcp import types

from mcp_server.workspaces import landing_records
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git
from tests.workspaces.landing.suite import RUNNER

SKIP = {"tests/app": "exit 77\n"}
SECRET = "Zq8vLm2Xw9Rt4Yb7Nc1Kd5Hf3Jg6Ps0AeUo"


@pytest.fixture
def ask(agent):
    def landing(tree, **options):
        return agent.call("workspace.land", workspaceId=tree.id, **options)["landing"]

    return landing


def remove(tree, path):
    git(tree.root, "rm", "-q", path)
    git(tree.root, "commit", "-qm", f"Remove {path}")


def end_of(caller, landing):
    return caller.call("workspace.landing", landingId=landing["id"], waitSeconds=60)["landing"]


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


def test_a_secret_that_json_escapes_is_masked_in_an_activitys_tests(repo, person, tmp_path):
    secret = f"{SECRET}&x1"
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
    assert SECRET not in json.dumps(ended["activity"]["tests"])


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
