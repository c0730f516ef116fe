"""A shipped loop lands only if its own tests pass on the target as that then is."""

from pathlib import Path

import pytest

from mcp_server.cli import loops_view
from tests.devloop.playing import PYTEST, Play, unit
from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git, make_repo


@pytest.fixture
def shipped(start, repo):
    """A loop whose unit relies on a file of the project's."""
    commit(repo, {"helper": "old name\n"})
    loop = start()
    loop.design()
    loop.code()
    loop.test(script="grep -q good one-be.json && grep -q old helper")
    loop.ship()
    return loop


@pytest.fixture
def land(person):
    def landing(loop):
        queued = person.call("devloop.land", loopId=loop.id)["landing"]
        return person.call("workspace.landing", landingId=queued["id"], waitSeconds=60)["landing"]

    return landing


@pytest.mark.parametrize("settings", ["", 'check = "true"\n'])
def test_a_loop_that_the_target_has_broken_does_not_land(shipped, person, repo, land, settings):
    commit(repo, {"helper": "new name\n", ".moorage.toml": settings})
    person.call("workspace.trust")
    assert land(shipped)["state"] == "failed"


def test_a_loops_own_tests_are_its_check(shipped, land):
    landing = land(shipped)
    assert landing["state"] == "landed"
    assert landing["checked"]


def test_a_loop_that_has_landed_says_so(shipped, land, resolve):
    land(shipped)
    assert shipped.status()["landedOn"] == "main"
    assert "has landed on main" in str(resolve(shipped, "accept"))


def test_it_lands_as_one_commit_named_for_it(shipped, land, repo):
    before = git(repo, "rev-parse", "HEAD").strip()
    land(shipped)
    assert git(repo, "log", "--format=%s", f"{before}..main").splitlines() == ["Sample"]


def test_a_loop_that_was_reopened_lands_again(shipped, land, repo):
    land(shipped)
    shipped.call("feedback", text="It says more.", units=["one-be"])
    shipped.code(word="good, more")
    shipped.test(script="grep -q more one-be.json")
    shipped.ship()
    assert land(shipped)["state"] == "landed"
    assert "more" in (repo / "one-be.json").read_text()


def test_its_verdict_names_the_test_that_failed(shipped, land, repo):
    commit(repo, {"helper": "new name\n"})
    assert [failure["id"] for failure in land(shipped)["tests"]["failures"]] == ["tests/one-be/says.sh"]


OLD_TESTS = "import usage\n\ndef test_old():\n    assert usage.OLD\n"
NEW_TEST = "\ndef test_new():\n    assert usage.OLD == 2\n"


def small_fix(start, repo, person, tests, settings=""):
    files = {"usage.py": "OLD = 1\n", "tests/test_usage.py": OLD_TESTS, ".gitignore": "__pycache__/\n"}
    commit(repo, {**files, ".moorage.toml": settings})
    person.call("workspace.trust")
    loop = start(testCommand=f"{PYTEST} {{tests}}")
    loop.design(unit("usage-be", contract="usage.OLD is 2\ntests: tests/test_usage.py"))
    loop.finish(loop.step("coder", "usage-be"), {"usage.py": "OLD = 2\n"})
    loop.finish(loop.step("tester", "usage-be"), {"tests/test_usage.py": tests})
    loop.ship()
    return loop


@pytest.mark.parametrize(
    "settings", ["", f'check = "{PYTEST.partition(" --junitxml")[0]}"\n'], ids=["", "check"]
)
def test_a_small_fix_keeps_to_the_projects_test_file_and_each_test_counts_once(
    start, repo, person, land, settings
):
    tests = land(small_fix(start, repo, person, OLD_TESTS + NEW_TEST, settings))["tests"]
    assert (tests["passed"], tests["added"]) == (2, 1)
    assert git(repo, "show", "--format=", "--name-only").split() == ["tests/test_usage.py", "usage.py"]


def test_one_that_skips_an_old_test_is_held_until_a_person_approves(start, repo, person, land):
    skipping = "import pytest\n" + OLD_TESTS.replace("def", "@pytest.mark.skip\ndef")
    held = land(small_fix(start, repo, person, skipping + NEW_TEST))
    assert held["tests"]["newlySkipped"] == ["tests/test_usage.py::test_old"]
    assert held["state"] == "held"
    person.call("approval.answer", requestId=held["requestId"], approve=True)
    assert (
        person.call("workspace.landing", landingId=held["id"], waitSeconds=60)["landing"]["state"] == "landed"
    )


@pytest.mark.parametrize("path", ["usage.py", "tests/conftest.py", "tests/../usage.py"])
def test_a_contract_cannot_give_its_tester_a_file_that_is_no_test(start, path):
    loop = start()
    loop.design(unit("one-be", contract=f"tests: {path}"))
    loop.code()
    assert "tests live at: tests/one-be/" in loop.step("tester", "one-be")["brief"]


def test_the_timeline_has_who_created_it_and_who_landed_it(shipped, land):
    land(shipped)
    land(shipped)
    shipped.status()
    shipped.status()
    kinds = ("project_created", "landing_requested", "landed")
    events = [
        (event["kind"], event["source"]) for event in shipped.lines("timeline") if event["kind"] in kinds
    ]
    assert events == [("project_created", "client"), ("landing_requested", "human"), ("landed", "system")]


def test_a_loop_that_a_person_creates_says_so(person):
    assert Play(person).lines("timeline")[0]["source"] == "human"


def test_commits_made_after_it_shipped_are_named_and_refused(shipped, person):
    commit(Path(shipped.status()["root"]), {"late": "x"}, "A late idea")
    assert "A late idea" in shipped.status()["warnings"][-1]
    assert "A late idea" in str(person.refused("devloop.land", loopId=shipped.id))


def test_such_commits_on_another_branch_are_named_and_left_out(shipped, land, repo):
    root = Path(shipped.status()["root"])
    git(root, "switch", "-c", "aside")
    commit(root, {"late": "x"}, "A late idea")
    assert "A late idea" in land(shipped)["note"]
    assert (repo / "one-be.json").exists()
    assert not (repo / "late").exists()


def test_a_suite_that_only_writes_junit_is_compared_with_the_targets(start, repo, land):
    commit(repo, {"tests/old.sh": "true\n"})
    loop = start()
    loop.design()
    loop.build()
    loop.ship()
    tests = land(loop)["tests"]
    assert (tests["passed"], tests["added"]) == (2, 1)


def test_it_lands_in_a_repository_that_has_no_commit(host, tmp_path):
    empty = make_repo(tmp_path / "empty", {})
    person = Direct(host, host.person(empty))
    loop = Play(person)
    loop.design()
    loop.finish(loop.step("integrator"), {"README.md": "New.\n"})
    loop.build()
    loop.ship()
    person.call("workspace.landing", landingId=loop.call("land")["landing"]["id"], waitSeconds=60)
    assert git(empty, "log", "--format=%s").splitlines() == ["Sample", "Start"]
    assert (empty / "one-be.json").exists()


@pytest.fixture
def held(start, repo, person, land):
    """A loop, and the request that its landing waits for."""
    skipping = "import pytest\n" + OLD_TESTS.replace("def", "@pytest.mark.skip\ndef")
    loop = small_fix(start, repo, person, skipping + NEW_TEST)
    return loop, land(loop)["requestId"]


def test_its_status_names_the_approval_until_that_is_answered(held, person):
    loop, request_id = held
    assert f"Land it: moorage approve {request_id}" in loops_view.advice(loop.status())
    assert loops_view.stage(person.call("devloop.status")["loops"][0]) == "shipped, held for you"
    person.call("approval.answer", requestId=request_id, approve=False)
    assert "heldForRequestId" not in loop.status()


def test_the_list_says_where_it_landed(shipped, land, person):
    land(shipped)
    assert loops_view.stage(person.call("devloop.status")["loops"][0]) == "shipped, landed on main"


def test_a_closed_loop_that_has_landed_says_so_when_landed_again(shipped, land, person, resolve):
    land(shipped)
    resolve(shipped, "accept")
    assert "has landed on main already" in str(person.refused("devloop.land", loopId=shipped.id))


@pytest.mark.parametrize("settings", ["", 'check = "true"\n'])
def test_done_speaks_of_the_projects_check_only_if_it_has_one(shipped, person, repo, settings):
    commit(repo, {".moorage.toml": settings})
    person.call("workspace.trust")
    assert ("project's check" in shipped.call("next")["detail"]) == bool(settings)


def test_its_log_names_the_check_without_the_script(shipped):
    log = moorage("loop", "land", shipped.id).stdout
    assert "the loop's tests\n" in log
    assert "DEVLOOP_JUNIT" not in log


def test_the_configuration_that_its_integrator_laid_down_holds_nothing_up(host, tmp_path):
    person = Direct(host, host.person(make_repo(tmp_path / "new", {})))
    loop = Play(person, testCommand=f"{PYTEST} {{tests}}")
    loop.design()
    manifest = '[tool.pytest.ini_options]\npythonpath = ["."]\n'
    loop.finish(loop.step("integrator"), {"pyproject.toml": manifest, ".gitignore": "__pycache__/\n"})
    loop.finish(loop.step("coder", "one-be"), {"usage.py": "OLD = 1\n"})
    loop.finish(loop.step("tester", "one-be"), {"tests/one-be/test_one.py": OLD_TESTS})
    loop.ship()
    landing_id = loop.call("land")["landing"]["id"]
    assert (
        person.call("workspace.landing", landingId=landing_id, waitSeconds=60)["landing"]["state"] == "landed"
    )


def landing_of_first_settings(repo, person, files):
    """The target has a check, which would use npm, and no tests. A branch adds the files."""
    commit(repo, {".moorage.toml": 'check = "true || npm run lint"\n'})
    person.call("workspace.trust")
    made = person.call("workspace.createWorktree", branch="first")["workspace"]
    commit(Path(made["root"]), files)
    return person.call("workspace.land", workspaceId=made["id"], waitSeconds=45)["landing"]


def test_a_first_npmrc_is_held_since_it_can_switch_any_script_off(repo, person):
    assert landing_of_first_settings(repo, person, {".npmrc": "script-shell=true\n"})["state"] == "held"


def test_a_runners_first_settings_land_where_there_are_no_tests(repo, person):
    files = {"jest.config.json": '{"roots": ["src"]}\n'}
    assert landing_of_first_settings(repo, person, files)["state"] == "landed"


def test_a_loop_that_conflicts_with_the_moved_target_leaves_it_alone(shipped, land, repo):
    commit(repo, {"one-be.json": "Somebody else's.\n"})
    tip = git(repo, "rev-parse", "main")
    assert land(shipped)["state"] != "landed"
    assert git(repo, "rev-parse", "main") == tip
    assert "`git merge main`" in shipped.status()["warnings"][-1]


def test_a_loop_that_the_target_broke_lands_once_the_target_is_mended(shipped, land, repo):
    commit(repo, {"helper": "new name\n"})
    assert land(shipped)["state"] == "failed"
    commit(repo, {"helper": "old name again\n"})
    assert land(shipped)["state"] == "landed"


def test_a_loop_that_the_target_broke_names_a_way_out_that_works(shipped, land, repo):
    commit(repo, {"helper": "new name\n"})
    land(shipped)
    assert "`git merge main`" in shipped.status()["warnings"][-1]
    git(Path(shipped.status()["root"]), "merge", "--no-edit", "main")
    shipped.call("feedback", text="Use the new name.", units=["one-be"])
    shipped.code(word="good, new")
    shipped.test(script="grep -q new one-be.json && grep -q new helper")
    shipped.ship()
    assert land(shipped)["state"] == "landed"


@pytest.mark.parametrize("command", [PYTEST, "npm test -- {junit}"], ids=["pytest", "npm"])
def test_a_repository_with_only_a_readme_gets_an_integrator_for_its_runner(start, command):
    loop = start(testCommand=command)
    loop.design()
    assert loop.next()["step"]["role"] == "integrator"


@pytest.mark.parametrize("files", [{"NOTES.md": "Words."}, {"app.py": ""}], ids=["prose", "code"])
def test_the_architect_is_promised_an_integrator_only_if_one_comes(start, repo, files):
    commit(repo, files)
    brief = start(testCommand=PYTEST).step("architect")["brief"]
    assert ("an integrator lays down" in brief) == ("NOTES.md" in files)
