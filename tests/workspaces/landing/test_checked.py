"""What landed was tested: under the trusted check, as in a fresh clone, or else it says that it was not."""

import json
from pathlib import Path

import pytest

from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, sh

FAILS_ON_BAD = "! test -e bad"


def ending(caller, queued):
    return caller.call("workspace.landing", landingId=queued["id"], waitSeconds=60)["landing"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tests/test_app.py", "def test_it(): pass\n"),
        ("web/app.test.ts", "\n"),
        ("src/lib.rs", "#[test]\nfn works() {}\n"),
        ("Makefile", "test:\n\ttrue\n"),
        ("package.json", '{"scripts": {"test": "tap"}}'),
    ],
)
def test_a_project_with_tests_and_no_check_lands_nothing(repo, branch, land, name, text):
    start = commit(repo, {name: text})
    landing = land(branch("work"))
    assert landing["state"] == "blocked"
    assert 'check = "' in landing["reason"]
    assert git(repo, "rev-parse", "main") == start


def test_deleting_the_tests_does_not_lift_that(repo, branch, land):
    commit(repo, {"tests/test_app.py": "\n"})
    tree = branch("work")
    tree.sh("git rm -qr tests; git commit -qm Delete")
    assert land(tree)["state"] == "blocked"


def test_nobody_is_asked_about_a_landing_that_is_blocked(agent, repo, branch):
    commit(repo, {"tests/test_app.py": "\n"})
    assert agent.call("workspace.land", workspaceId=branch("work").id)["landing"]["state"] == "blocked"


def test_a_person_can_land_unchecked_and_is_told_so(repo, branch):
    commit(repo, {"tests/test_app.py": "\n"})
    assert "untested" in moorage("land", "--unchecked", cwd=branch("work").root).stdout


def test_an_agent_cannot_land_unchecked(agent, branch):
    assert (
        agent.refused("workspace.land", workspaceId=branch("work").id, unchecked=True).code
        == "PERMISSION_DENIED"
    )


def test_unchecked_does_not_skip_a_check_that_the_project_has(checked_by, branch, land):
    checked_by(FAILS_ON_BAD)
    assert land(branch("bad"), unchecked=True)["state"] == "failed"


def test_a_project_with_no_tests_lands_and_says_untested(person, branch, land):
    tree = branch("work")
    assert "untested" in land(tree)["note"]
    (row,) = person.call("overview.landings", projectId=tree.listed()["projectId"])["landings"]
    assert "untested" in row["note"]


def test_the_check_holds_after_its_file_is_deleted(checked_by, branch, land):
    checked_by(FAILS_ON_BAD)
    deleting = branch("deleting")
    deleting.sh("git rm -q .moorage.toml; git commit -qm Delete")
    assert land(deleting, yes=True)["state"] == "landed"
    assert land(branch("bad"))["state"] == "failed"


@pytest.mark.parametrize("text", ["", 'check = ""\n', 'setup = "true"\n'])
def test_a_file_that_no_longer_names_the_check_blocks(repo, checked_by, branch, land, text):
    checked_by(FAILS_ON_BAD)
    commit(repo, {".moorage.toml": text})
    assert land(branch("bad"))["state"] == "blocked"


def test_init_does_not_draft_over_a_trusted_check_and_a_person_can_trust_its_removal(
    person, repo, checked_by, branch, land
):
    checked_by(FAILS_ON_BAD)
    sh(repo, "git rm -q .moorage.toml; git commit -qm Delete")
    shown = person.call("workspace.init")
    assert FAILS_ON_BAD in shown["stillInForce"]
    assert not (repo / ".moorage.toml").exists()
    person.call("workspace.trust", digest=shown["digest"])
    assert "untested" in land(branch("bad"))["note"]


def test_a_check_that_an_earlier_release_trusted_is_found_in_the_history(
    host, repo, checked_by, branch, land
):
    checked_by(FAILS_ON_BAD)
    host.db.run("DELETE FROM trusted_texts")
    sh(repo, "git rm -q .moorage.toml; git commit -qm Delete")
    assert land(branch("bad"))["state"] == "failed"


def test_a_trusted_check_that_cannot_be_found_blocks(host, person, repo, branch, land):
    (repo / ".moorage.toml").write_text('check = "false"\n')
    person.call("workspace.trust")
    host.db.run("DELETE FROM trusted_texts")
    (repo / ".moorage.toml").unlink()
    assert land(branch("work"))["state"] == "blocked"


def test_a_queued_landing_is_checked_though_the_primary_changes_branch(agent, repo, checked_by, branch, gate):
    git(repo, "branch", "old")
    checked_by(f"{gate.command}; {FAILS_ON_BAD}")
    first = branch("first")
    bad = branch("bad")
    agent.call("workspace.land", workspaceId=first.id, waitSeconds=0)
    gate.await_check()
    queued = agent.call("workspace.land", workspaceId=bad.id, waitSeconds=0)["landing"]
    git(repo, "switch", "-q", "old")
    gate.opened.touch()
    assert ending(agent, queued)["state"] == "failed"


@pytest.mark.parametrize(
    ("setup", "check"),
    [
        ("mkdir -p node_modules; cp schema node_modules/client", "grep -q good node_modules/client"),
        ("", "mkdir -p .tox; cp -n schema .tox/built; grep -q good .tox/built"),
        ("", "git update-index --skip-worktree schema; grep -q good schema"),
        (
            "",
            "mkdir -p node_modules; cp -n schema node_modules/x; chmod 500 node_modules; grep -q good node_modules/x",
        ),
    ],
)
def test_nothing_of_an_earlier_candidate_decides_a_check(repo, checked_by, branch, land, setup, check):
    commit(repo, {"schema": "good\n"})
    checked_by(check, f"setup = {json.dumps(setup)}")
    assert land(branch("first"))["state"] == "landed"
    assert land(branch("second", {"schema": "broken\n"}))["state"] == "failed"


def test_the_check_sees_a_tracked_file_as_the_setup_made_it(repo, checked_by, branch, land):
    commit(repo, {"schema": "good\n", "client": "good\n"})
    checked_by("grep -q good client", 'setup = "cp schema client"')
    assert land(branch("broken", {"schema": "broken\n"}))["state"] == "failed"
    assert land(branch("sound", {"schema": "good too\n"}))["state"] == "landed"


def test_setup_when_skips_the_setup_until_a_named_file_changes(repo, settings, branch, land, tmp_path):
    (repo / ".env").write_text("A=1\n")
    trees = [branch("one"), branch("two"), branch("three", {"deps.lock": "2\n"})]
    settings(f"""
        copy = [".env"]
        setup = "echo run >> {tmp_path}/setups; mkdir node_modules; touch node_modules/x"
        check = "test -e .env -a -e node_modules/x -a ! -e left -a ! -e build && mkdir build && touch left build/x"
        land.setup_when = ["*.lock"]
    """)
    outcomes = [(land(tree)["state"], (tmp_path / "setups").read_text().count("run")) for tree in trees]
    assert outcomes == [("landed", 1), ("landed", 1), ("landed", 2)]


def test_a_setup_is_not_reused_once_a_candidate_has_tracked_its_files(settings, branch, land):
    trees = [branch("one"), branch("tracking", {".venv/bin/python": "tracked\n"}), branch("two")]
    settings("""
        setup = "mkdir -p .venv/bin; touch .venv/bin/python .venv/made"
        check = "test -e .venv/bin/python"
        land.setup_when = ["*.lock"]
    """)
    assert [land(tree, checkOnly=True)["state"] for tree in trees] == ["passed", "passed", "passed"]


def test_a_check_is_told_that_it_runs_in_ci(checked_by, branch, land, monkeypatch, host):
    host.environment.pop("CI", None)
    checked_by('test "$CI" = true')
    assert land(branch("work"))["state"] == "landed"


@pytest.mark.parametrize("hanging", ['check = "sleep 600"', 'check = "true"\nsetup = "sleep 600"'])
def test_a_command_that_hangs_is_ended(settings, branch, land, hanging):
    tree = branch("work")
    settings(f"{hanging}\nland.timeout_seconds = 1\n")
    landing = land(tree)
    assert landing["state"] == "failed"
    assert "did not end within 1 s" in landing["reason"]


def test_the_neighbours_of_a_stopped_landing_go_again_without_it(agent, checked_by, branch, gate, tmp_path):
    checked_by(f"{gate.command}; if test -e hangs; then touch {tmp_path}/hanging; sleep 600; fi")
    trees = [branch(name) for name in ("first", "good", "hangs")]

    def queue(tree):
        return agent.call("workspace.land", workspaceId=tree.id, waitSeconds=0)["landing"]

    queue(trees[0])
    gate.await_check()
    good = queue(trees[1])
    hangs = queue(trees[2])
    gate.opened.touch()
    eventually((tmp_path / "hanging").exists)
    agent.call("activity.stop", activityId=hangs["id"])
    assert ending(agent, good)["state"] == "landed"
    assert ending(agent, hangs)["state"] == "failed"


@pytest.fixture
def with_a_submodule(agent, repo, tmp_path):
    """A worktree that has committed in its submodule, and has committed the new pointer."""
    library = make_repo(tmp_path / "library")
    git(repo, "config", "--global", "protocol.file.allow", "always")
    sh(repo, f"git submodule -q add {library} lib; git commit -qm Library")
    tree = Worktree.create(agent, "work")
    tree.sh("git submodule -q update --init")
    commit(tree.root / "lib", {"feature": "f\n"})
    tree.sh("git commit -qam Bump")
    return tree


def test_a_submodule_commit_that_only_the_worktree_has_blocks_until_it_is_pushed(with_a_submodule, land):
    landing = land(with_a_submodule)
    assert landing["state"] == "blocked"
    assert landing["paths"] == ["lib"]
    git(with_a_submodule.root / "lib", "push", "-q", "origin", "HEAD:refs/heads/feature")
    assert land(with_a_submodule)["state"] == "landed"


def test_a_repository_that_was_added_by_accident_blocks(tree, land):
    make_repo(Path(tree.root, "nested"))
    tree.sh("git add nested; git commit -qm Nested")
    assert land(tree)["paths"] == ["nested"]


def test_a_services_data_is_no_uncommitted_work(settings, branch, land):
    settings('[services.db]\ncommand = "true"\ndata = ["pgdata"]\n')
    tree = branch("work")
    tree.sh("mkdir pgdata; echo x > pgdata/table")
    assert land(tree)["state"] == "landed"
