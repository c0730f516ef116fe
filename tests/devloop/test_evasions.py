"""No agent gets rid of a finding or of a test unseen."""

import subprocess
from dataclasses import replace

import pytest

from mcp_server.devloop import findings, landing_check
from mcp_server.devloop.judge.ownership import Ownership
from mcp_server.devloop.store import loops
from mcp_server.workspaces.settings import RepositorySettings
from tests.devloop.playing import unit
from tests.devloop.test_findings import SERVICE, built, dismissing
from tests.support.clients import Direct

FAILING = SERVICE.replace("422", "500")


def send_back(loop):
    triage = {
        "run_id": loop.json("loop.json")["round"]["run_id"],
        "root_cause": "The service fails on input that is wrong.",
        "category": "impl_bug",
        "affected_units": ["one-be"],
        "confidence": 1,
        "evidence": ["Certain finding"],
    }
    loop.call("submitTriage", triage=triage)


def shipped(loop, *sections):
    loop.design(*sections)
    loop.build()
    loop.ship()
    return loop


def test_a_finding_stands_when_the_coder_only_stops_the_probes(start, repo, resolve):
    loop = built(start, repo, FAILING)
    loop.step("bug-triager")
    keys = [finding["key"] for finding in loop.status()["findings"]]
    send_back(loop)
    loop.finish(loop.step("coder", "one-be"), {"service.py": FAILING + "# One day, postgres.\n"})
    assert "names a database server" in loop.step("bug-triager")["brief"]
    assert [finding["key"] for finding in loop.status()["findings"]] == keys
    resolve(loop, "acceptFinding", findings=keys)
    loop.ship()
    assert "bug_verified" not in loop.kinds()


def test_findings_beyond_those_that_were_shown_do_not_ship(start, repo, monkeypatch):
    monkeypatch.setattr(findings, "MOST_KEPT", 1)
    loop = built(start, repo)
    loop.step("bug-triager")
    assert loop.call("submitTriage", dismiss=dismissing(loop.status()["findings"]))["action"] == "rerun"


def test_a_command_in_an_agents_shell_cannot_decide_for_a_person(start, host):
    in_a_shell = Direct(host, replace(host.person(), guard="in an agent's shell"))
    refusal = in_a_shell.refused("devloop.resolve", loopId=start().id, action="acceptFinding", findings=["a"])
    assert "is for a person" in refusal.message


def test_a_contract_cannot_give_its_tester_another_units_tests(start):
    loop = shipped(start())
    loop.design(unit("one-be"), unit("two-be", contract="tests: tests/one-be/says.sh"))
    loop.code("two-be")
    assert "tests live at: tests/two-be/" in loop.step("tester", "two-be")["brief"]


def test_a_contract_cannot_leave_a_units_tests_behind(start):
    loop = shipped(start())
    loop.design(unit("one-be", contract="tests: tests/test_other.sh"))
    loop.code(word="bad")
    assert "tests live at: tests/one-be/" in loop.step("tester", "one-be")["brief"]


@pytest.fixture
def with_a_file(start):
    """A shipped loop whose unit has its tests in a file that its contract names."""
    loop = start()
    loop.design(unit("one-be", contract="tests: src/one.test.sh"))
    loop.code()
    loop.finish(loop.step("tester", "one-be"), {"src/one.test.sh": "grep -q good one-be.json"})
    loop.ship()
    return loop


def test_a_new_unit_cannot_take_the_file_that_has_anothers_tests(with_a_file):
    naming_it = "tests: src/one.test.sh"
    with_a_file.design(unit("new-be", contract=naming_it), unit("one-be", "new-be", contract=naming_it))
    assert with_a_file.json("loop.json")["test_files"] == {"one-be": "src/one.test.sh"}


def test_a_set_up_cannot_change_the_file_that_has_a_units_tests(with_a_file, host):
    ownership = Ownership(loops.read(host, with_a_file.id).state)
    assert not ownership.allows("setup", "src/one.test.sh", "one-be", lambda _: False)


def test_acceptance_lines_that_have_no_test_are_named(start):
    loop = shipped(start(), unit("one-be", acceptance="It says good.</li><li>It is safe. (needs no test)"))
    assert "It is safe." in loop.ship()["detail"]


def test_a_persons_bug_is_not_spared_its_tester(start, resolve):
    loop = start()
    loop.design(unit("one-be"), unit("two-be", "one-be"))
    loop.build("one-be", "two-be")
    loop.ship()
    resolve(loop, "fileBug", text="It is slow.")
    loop.step("architect")
    spared = unit("one-be", acceptance="It says good.</li><li>It is quick. (needs no test)")
    loop.design(spared, unit("two-be", "one-be"), prd=2)
    assert loop.json("loop.json")["work"]["one-be"]["needs"] == ["coder", "tester"]


def test_a_red_check_fails_the_landing_in_a_shell_that_goes_on_after_a_subshell(start, host, tmp_path):
    """A Mac's sh is bash 3.2, whose `set -e` takes no notice of a subshell that fails."""
    loop = start(testCommand="true {junit}")
    loop.design()
    settings = landing_check.settings_for(loops.read(host, loop.id), RepositorySettings(check="exit 3"))
    ran = subprocess.run(
        ["sh", "-c", settings.candidate.check], env={"MOORAGE_JUNIT": str(tmp_path)}, check=False
    )
    assert ran.returncode == 3
