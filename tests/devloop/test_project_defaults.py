"""What a loop takes from `.moorage.toml`."""

import json

from tests.devloop.playing import PYTEST, PYTHON, SERVER, case
from tests.support.clients import eventually
from tests.support.repos import commit

NO_DEBUGGING = "! grep -qs debug one-be.json"
ASK_DB = f"{PYTHON} -c \"import socket; socket.create_connection(('127.0.0.1', $MOORAGE_PORT_DB))\""
DB = f'land.services = ["db"]\nservices.db.command = "{SERVER}"\n'


def check(command):
    return f"check = {json.dumps(command)}\n"


def built(loop, **code):
    loop.design()
    loop.code(**code)
    loop.test()
    return loop


def live_names(person):
    activities = person.call("activity.list")["activities"]
    return [activity["name"] for activity in activities if activity["state"] in ("starting", "running")]


def test_the_commands_default_to_the_projects(settings, start):
    settings('setup = "echo installing"\ncheck = "echo checking"\n')
    commands = start().status()["commands"]
    assert commands["setup"] == "echo installing"
    assert commands["regression"] == "echo checking"


def test_commands_that_nobody_has_trusted_are_not_taken(repo, start):
    commit(repo, {".moorage.toml": 'setup = "echo installing"\ncheck = "echo checking"\n'})
    assert set(start().status()["commands"]) == {"test"}


def test_a_unit_that_breaks_the_check_goes_back_to_its_coder(settings, start):
    settings(check(NO_DEBUGGING))
    loop = built(start(), debug=True)
    assert "regressionCommand: the command exited with code 1" in loop.step("coder", "one-be")["brief"]


def test_the_check_holds_beside_another_regression_command(settings, start):
    settings(check(NO_DEBUGGING))
    loop = built(start(regressionCommand="true"), debug=True)
    assert "the project's check" in loop.step("bug-triager")["brief"]


def test_a_check_that_is_trusted_while_the_loop_runs_holds(settings, start):
    loop = start()
    settings(check(NO_DEBUGGING))
    assert "exited with code 1" in built(loop, debug=True).step("coder", "one-be")["brief"]


def test_a_loop_does_not_ship_while_the_check_is_in_doubt(repo, settings, start):
    settings('check = "true"\n')
    loop = start()
    (repo / ".moorage.toml").write_text('check = "exit 0"\n')
    assert "moorage init" in built(loop).question()["reason"]


def test_a_check_that_failed_at_the_start_holds_nothing_up(settings, start):
    settings('check = "false"\n')
    loop = built(start(regressionCommand="true"))
    loop.ship()
    assert "check_failed_at_start" in loop.kinds()


def test_a_check_that_rewrites_the_new_code_fails_as_in_a_landing(settings, start):
    settings('check = "test ! -e one-be.json || echo >> one-be.json"\n')
    assert "changed tracked files" in built(start()).step("coder", "one-be")["brief"]


def test_a_check_that_runs_pytest_is_judged_test_by_test(repo, settings, start):
    commit(repo, {"test_old.py": "def test_red(): assert 0\ndef test_green(): pass\n"})
    settings(f"check = {json.dumps(f'{PYTHON} -m pytest --disable-plugin-autoload')}\n")
    loop = start(testCommand=f"{PYTEST} {{tests}}")
    loop.design()
    loop.step("coder", "one-be")
    assert loop.json("baseline.json")["failed"] == ["test_old::test_red"]


def test_the_checks_services_are_up_for_it_and_stopped_after_it(settings, start, person):
    settings(check(f'test "$CI" = true && {ASK_DB}') + DB)
    loop = built(start())
    loop.ship()
    assert loop.json("loop.json")["check_at_start"] == "passed"
    assert live_names(person) == []


def test_a_service_that_fails_is_named(settings, start):
    settings('check = "true"\nland.services = ["db"]\nservices.db.command = "exit 4"\n')
    loop = start()
    loop.design()
    assert "the service db exited with code 4" in loop.question()["reason"]


def test_cases_call_the_projects_service(settings, start, person):
    settings(f'services.api.command = "{SERVER}"\n')
    loop = start()
    loop.design(cases=[case(colour="red")])
    loop.build()
    assert "json.colour is missing" in loop.step("bug-triager")["brief"]
    assert live_names(person) == []


def test_the_projects_set_up_runs_once_on_the_same_files(settings, start, tmp_path):
    settings(f'setup = "pwd >> {tmp_path}/runs"\n')
    loop = start()
    loop.design()
    root = loop.step("coder", "one-be")["root"]
    assert (tmp_path / "runs").read_text().split().count(root) == 1


def failures_of_l2(loop):
    results = sorted(loop.dir.glob("integration/runs/*/result.json"))
    return [failure["problem"] for failure in json.loads(results[-1].read_text())["failures"]]


def test_the_check_holds_after_its_service_was_down_at_the_start(settings, start, resolve, tmp_path):
    """As when Docker had not been started yet."""
    docker = tmp_path / "docker-is-running"
    service = f'land.services = ["db"]\nservices.db.command = "test -e {docker} && {SERVER}"\n'
    settings(check(NO_DEBUGGING) + service)
    loop = start(regressionCommand="true")
    loop.design()
    assert "the service db" in loop.question()["reason"]
    docker.touch()
    resolve(loop, "retry")
    loop.code(debug=True)
    loop.test()
    assert loop.next()["state"] != "done"


def test_the_check_holds_once_the_advised_set_up_is_given(repo, settings, start, resolve):
    commit(repo, {".gitignore": "installed\n"})
    settings(check(f"test -e installed && {NO_DEBUGGING}"))
    loop = start(regressionCommand="test -e installed")
    loop.design()
    assert "give --setup" in loop.question()["reason"]
    resolve(loop, "retry", setupCommand="touch installed")
    loop.code(debug=True)
    loop.test()
    assert loop.next()["state"] != "done"


def test_the_check_holds_though_a_migration_rewrites_a_tracked_file(repo, settings, start):
    """A landing looks at the files only once the services are up, so this check passes there."""
    commit(repo, {"schema.txt": "dumped long ago\n"})
    job = 'services.migrate = {command = "echo dumped now > schema.txt", once = true}\n'
    settings(check(NO_DEBUGGING) + 'land.services = ["migrate"]\n' + job)
    loop = built(start(regressionCommand="true"), debug=True)
    assert loop.next()["state"] != "done"


def test_a_pytest_check_that_is_reworded_meanwhile_does_not_fail_good_code(repo, settings, start):
    commit(repo, {"test_old.py": "def test_green(): pass\n"})
    command = f"{PYTHON} -m pytest --disable-plugin-autoload"
    settings(check(command))
    loop = start()
    loop.design()
    loop.code()
    settings(check(f"{command} -q"))
    loop.test()
    loop.next()
    assert failures_of_l2(loop) == []


def test_a_check_that_was_red_before_the_loop_holds_nothing_up_when_trusted_later(settings, start):
    loop = start()
    settings(check("false"))
    built(loop).next()
    assert failures_of_l2(loop) == []


def test_a_set_up_that_is_mended_and_trusted_replaces_the_broken_one(settings, start, resolve):
    settings('setup = "npn install"\n')
    loop = start()
    loop.design()
    assert ".moorage.toml" in loop.question()["reason"]
    settings('setup = "true"\n')
    resolve(loop, "retry")
    turn = loop.next()
    assert turn["state"] != "blocked", turn["escalation"]["reason"]


def test_trusting_the_file_as_l2_advises_brings_its_set_up_too(repo, person, start, resolve):
    text = 'setup = "touch installed"\n' + check("test -e installed")
    commit(repo, {".gitignore": "installed\n", ".moorage.toml": text})
    loop = built(start())
    assert "moorage init" in loop.question()["reason"]
    person.call("workspace.trust")
    resolve(loop, "retry")
    loop.next()
    assert failures_of_l2(loop) == []


def test_the_land_services_are_up_for_acceptance_beside_the_projects_service(settings, start):
    settings(check("true") + DB + f'services.api.command = "{SERVER}"\n')
    loop = built(start(acceptanceCommand=ASK_DB))
    loop.next()
    assert failures_of_l2(loop) == []


def test_the_land_services_are_up_for_tests_in_a_project_with_no_check(settings, start):
    settings(DB)
    loop = start()
    loop.design()
    loop.code()
    loop.test(script=f"grep -q good one-be.json && {ASK_DB}")
    loop.next()
    assert loop.result()["failures"] == []


def test_cases_do_not_pass_against_a_service_with_older_code(settings, start, person, resolve, tmp_path):
    """The person tries the shipped loop with `moorage up`, leaves that running, and files a bug."""
    loaded_at_start = f"d=$(mktemp -d -p {tmp_path}) && cp one-be.json $d && cd $d && {SERVER}"
    settings(f'services.api.command = "{loaded_at_start}"\n')
    loop = start()
    loop.design(cases=[case(colour="red")])
    loop.code(colour="red")
    loop.test()
    loop.ship()
    person.call("activity.up", workspaceId=loop.json("loop.json")["root"]["workspace_id"])
    resolve(loop, "fileBug", text="It says too little.")
    loop.code(colour="blue")
    loop.test(script="grep -q says one-be.json")
    assert loop.next()["state"] != "done"


def test_a_service_that_a_person_started_outlives_the_loops_tests(settings, start, person):
    settings(check("true") + DB)
    loop = start()
    loop.design()
    loop.code()
    person.call("activity.up", workspaceId=loop.json("loop.json")["root"]["workspace_id"])
    loop.test()
    loop.ship()
    assert live_names(person) == ["db"]


def test_abandoning_a_loop_stops_the_checks_services(settings, start, person, resolve):
    settings(check("sleep 60") + DB)
    loop = start()
    loop.design()
    eventually(lambda: loop.call("next", waitSeconds=0) and len(live_names(person)) == 2)
    resolve(loop, "abandon")
    eventually(lambda: live_names(person) == [], 8)


def test_the_check_holds_once_the_service_that_it_lacked_is_trusted(settings, start):
    text = check(f"{ASK_DB} && {NO_DEBUGGING}") + f'services.db.command = "{SERVER}"\n'
    settings(text)
    loop = start()
    loop.design()
    coder = loop.step("coder", "one-be")
    assert "check_failed_at_start" in loop.kinds()
    settings(text + 'land.services = ["db"]\n')
    loop.finish(coder, {"one-be.json": "good debug"})
    loop.test()
    assert loop.next()["state"] != "done"


def test_the_check_holds_once_it_is_given_the_time_that_it_lacked(settings, start):
    text = check(f"sleep 2 && {NO_DEBUGGING}")
    settings(text + "land.timeout_seconds = 1\n")
    loop = start()
    loop.design()
    coder = loop.step("coder", "one-be")
    assert "check_failed_at_start" in loop.kinds()
    settings(text + "land.timeout_seconds = 60\n")
    loop.finish(coder, {"one-be.json": "good debug"})
    loop.test()
    assert loop.next()["state"] != "done"


def test_the_check_holds_after_a_person_mends_the_machine_and_retries(settings, start, resolve, tmp_path):
    """The check and the existing tests both need a database, which the person starts by hand when asked."""
    database = tmp_path / "database-is-running"
    settings(check(f"test -e {database} && {NO_DEBUGGING}"))
    loop = start(regressionCommand=f"test -e {database}")
    loop.design()
    assert "cannot show a new failure" in loop.question()["reason"]
    database.touch()
    resolve(loop, "retry")
    loop.code(debug=True)
    loop.test()
    assert loop.next()["state"] != "done"


def test_cases_follow_a_service_that_is_renamed_and_trusted(settings, start):
    settings(f'services.app.command = "{SERVER}"\n')
    loop = start()
    loop.design(cases=[case(says="good")])
    settings(f'services.api.command = "{SERVER}"\n')
    loop.build()
    turn = loop.next()
    assert turn["state"] == "done", turn["escalation"]["reason"]


def test_cases_may_call_a_service_that_is_trusted_while_the_loop_runs(settings, start):
    loop = start()
    settings(f'services.api.command = "{SERVER}"\n')
    step = loop.step("architect")
    loop.design(cases=[case(says="good")])
    loop.finish(step)
    loop.build()
    loop.ship()


def test_a_loops_check_keeps_the_pytest_options_of_env(start, repo, settings):
    test = (
        "import os, warnings\ndef test_old():\n    if os.path.exists('one-be.json'): warnings.warn('old')\n"
    )
    commit(repo, {"test_old.py": test, ".gitignore": ".pytest_cache\n__pycache__\n"})
    command = f"{PYTHON} -m pytest --disable-plugin-autoload"
    settings(check(command) + '[env]\nPYTEST_ADDOPTS = "-W error"\n')
    assert built(start()).next()["state"] != "done"


def test_a_loop_does_not_ship_on_a_table_that_its_earlier_run_made(start, settings, tmp_path):
    """The coder's second attempt drops the migration. A landing tears down after each check, and fails it."""
    database = f"{tmp_path}/$MOORAGE_WORKSPACE"
    needs_the_table = f"test ! -e one-be.json || grep -q users {database}"
    script = f"cat one-be.json >> {database}; {NO_DEBUGGING} && {{ {needs_the_table}; }}"
    settings(check(script) + f'teardown = "rm -f {database}"\n')
    loop = built(start(), debug=True, table="users")
    loop.code()
    assert loop.next()["state"] != "done"


def test_a_loop_does_not_ship_a_broken_second_part_behind_a_red_test_of_the_first(start, repo, settings):
    """The draft for two Python parts joins them with `&&`."""
    green = "import os\ndef test_green(): assert not os.path.exists('../one-be.json')\n"
    commit(repo, {"api/test_api.py": "def test_red(): assert 0\ndef test_ok(): pass\n"})
    commit(repo, {"worker/test_worker.py": green, ".gitignore": ".pytest_cache\n__pycache__\n"})
    command = f"{PYTHON} -m pytest --disable-plugin-autoload"
    settings(check(f"(cd api && {command}) && (cd worker && {command})"))
    loop = start()
    loop.design()
    assert "stopped before its last command" in loop.question()["reason"]
