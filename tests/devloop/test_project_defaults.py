"""What a loop takes from `.moorage.toml`."""

import json

import pytest

from tests.devloop.playing import PYTEST, PYTHON, SERVER, case
from tests.support.repos import commit

NO_DEBUGGING = 'check = "! grep -qs debug one-be.json"\n'


@pytest.fixture
def settings(repo, person):
    def write_and_trust(text):
        commit(repo, {".moorage.toml": text})
        person.call("workspace.trust")

    return write_and_trust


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
    settings(NO_DEBUGGING)
    loop = built(start(), debug=True)
    assert "regressionCommand: the command exited with code 1" in loop.step("coder", "one-be")["brief"]


def test_the_check_holds_beside_another_regression_command(settings, start):
    settings(NO_DEBUGGING)
    loop = built(start(regressionCommand="true"), debug=True)
    assert "the project's check" in loop.step("bug-triager")["brief"]


def test_a_check_that_is_trusted_while_the_loop_runs_holds(settings, start):
    loop = start()
    settings(NO_DEBUGGING)
    assert "the project's check" in built(loop, debug=True).step("bug-triager")["brief"]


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
    ask = f"{PYTHON} -c \"import socket; socket.create_connection(('127.0.0.1', $MOORAGE_PORT_DB))\""
    check = json.dumps(f'test "$CI" = true && {ask}')
    settings(f'check = {check}\nland.services = ["db"]\nservices.db.command = "{SERVER}"\n')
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
