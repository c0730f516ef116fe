"""`moorage new "#12"`, and what a request from a fork goes without until a person agrees."""

import json
from pathlib import Path

import pytest

from mcp_server.cli.clients import claude_worktrees, hooks
from mcp_server.host.records import workspaces
from mcp_server.workspaces import strangers
from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.forge.both import on_both_forges
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def ran(tmp_path):
    """Each of the project's commands adds its name to this file."""
    return tmp_path / "ran"


@pytest.fixture
def contributor(repo, person, ran, elsewhere):
    """A clone with one commit on the branch `fix`."""
    commands = "".join(f'{name} = "echo {name} >> {ran}"\n' for name in ("setup", "check", "teardown"))
    service = f'[services.job]\ncommand = "echo job >> {ran}"\nonce = true\nport = false\n'
    commit(repo, {".moorage.toml": f'copy = [".env"]\n{commands}{service}'})
    (repo / ".env").write_text("MODE=local\n")
    person.call("workspace.trust")
    git(repo, "push", "-q", "origin", "main")
    clone = elsewhere()
    git(clone, "switch", "-qc", "fix")
    commit(clone, {"fix": "1\n"}, "Fix")
    return clone


@pytest.fixture
def pull(forge, contributor):
    forge.create("stranger/shop", contributor, parent="acme/shop")
    return forge.open("acme/shop", "stranger/shop", "fix", "main")


@pytest.fixture
def tree(pull, agent):
    return Worktree.create(agent, "#1")


def is_untouched(root, ran):
    return not (root / ".env").exists() and not ran.exists()


def push_to_the_fork(forge, contributor):
    git(contributor, "push", "-qf", forge.bare("stranger/shop"), "fix")


@on_both_forges
def test_a_colleagues_request_is_an_ordinary_worktree(forge, repo, contributor, ran):
    git(contributor, "push", "-q", "origin", "fix")
    forge.open("acme/shop", "acme/shop", "fix", "main")
    root = Path(moorage("new", "#1", cwd=repo).stdout.strip())
    assert git(root, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/fix"
    assert (root / ".env").exists()
    assert ran.read_text() == "setup\n"
    assert "pull request #1: open" in moorage("status", cwd=repo).stdout


@on_both_forges
def test_a_number_that_no_request_has(forge, agent):
    assert agent.refused("workspace.createWorktree", branch="#7").code == "NOT_FOUND"


@on_both_forges
def test_a_forks_request_gets_no_copies_and_no_set_up(forge, repo, pull, ran):
    made = moorage("new", "#1", cwd=repo)
    root = Path(made.stdout.strip())
    assert git(root, "rev-parse", "HEAD") == pull.head
    assert is_untouched(root, ran)
    assert "`moorage agree 1`" in made.stderr
    assert "main +1 -0" in moorage("status", cwd=repo).stdout


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("activity.up", {}),
        ("workspace.land", {}),
        ("workspace.land", {"checkOnly": True}),
        ("workspace.land", {"pr": True}),
    ],
)
def test_it_gets_no_services_and_no_check(tree, person, operation, arguments):
    assert "stranger's code" in person.refused(operation, workspaceId=tree.id, **arguments).message


def test_no_loop_starts_from_it(tree, agent):
    refusal = agent.refused(
        "devloop.create", name="x", requirement="More", testCommand="true", baseRef="pr-1"
    )
    assert "stranger's code" in refusal.message


def test_a_branch_cut_from_it_is_a_strangers_too(tree, agent, ran):
    assert is_untouched(Worktree.create(agent, "mine", baseRef="pr-1").root, ran)


def test_it_stays_a_strangers_when_it_is_synced_removed_and_restored(repo, tree, agent, ran):
    commit(repo, {"package.json": '{"name": "changed"}\n'})
    agent.call("workspace.sync", workspaceId=tree.id)
    tree.clean(preserve=True)
    tree.restore()
    assert is_untouched(tree.root, ran)


def test_its_own_hooks_do_not_run_at_the_checkout(forge, repo, contributor, pull, agent, ran):
    git(repo, "config", "core.hooksPath", ".hooks")
    commit(contributor, {".hooks/post-checkout": f"#!/bin/sh\necho hook >> {ran}\n"})
    (contributor / ".hooks/post-checkout").chmod(0o755)
    commit(contributor, {})
    push_to_the_fork(forge, contributor)
    assert is_untouched(Worktree.create(agent, "#1", sparsePaths=[".hooks"]).root, ran)


def test_the_projects_other_work_is_not_held_back(tree, agent):
    assert (Worktree.create(agent, "mine").root / ".env").exists()


def test_only_a_person_who_says_so_agrees(repo, tree, pull, agent):
    assert agent.refused("workspace.agree", number=1, heads=[pull.head]).code == "PERMISSION_DENIED"
    assert "--yes" in moorage("agree", "1", cwd=repo, code=1).stderr


def test_once_agreed_to_it_gets_everything(repo, tree, person, ran):
    agreed = json.loads(moorage("agree", "1", "--yes", "--json", cwd=repo).stdout)
    person.call("activity.wait", activityId=agreed["setupActivityIds"][0])
    assert (tree.root / ".env").exists()
    assert ran.read_text() == "setup\n"
    assert person.call("workspace.land", workspaceId=tree.id, checkOnly=True)["landing"]["state"] == "passed"


def test_an_agreement_does_not_cover_what_is_pushed_later(forge, repo, contributor, tree, agent):
    moorage("agree", "1", "--yes", cwd=repo)
    (contributor / "fix").write_text("2\n")
    git(contributor, "commit", "-qa", "--amend", "--no-edit")
    push_to_the_fork(forge, contributor)
    later = Worktree.create(agent, "#1")
    assert (later.root / "fix").read_text() == "2\n"
    assert "stranger" in later.listed()
    assert "stranger" not in tree.listed()


def test_claude_codes_own_way_to_a_request_is_held_back_too(repo, pull, ran, monkeypatch):
    monkeypatch.setattr(claude_worktrees, "_flag", lambda *names: "#1" if "--worktree" in names else None)
    event = hooks.WorktreeCreate(hook_event_name="WorktreeCreate", session_id="one", cwd=repo, name="pr-1")
    root = Path(hooks.worktree_create(event))
    assert (root / "fix").exists()
    assert is_untouched(root, ran)


def test_a_sync_does_not_bring_it_to_a_worktree_that_has_copied_files(tree, agent):
    mine = Worktree.create(agent, "mine")
    assert "stranger's code" in agent.refused("workspace.sync", workspaceId=mine.id, target="pr-1").message
    assert not (mine.root / "fix").exists()


def test_with_no_check_an_agent_cannot_ask_to_land_it(repo, tree, agent, person):
    commit(repo, {".moorage.toml": 'copy = [".env"]\n'})
    person.call("workspace.trust")
    assert "stranger's code" in agent.refused("workspace.land", workspaceId=tree.id).message


def test_its_own_hooks_do_not_run_at_a_restore(forge, repo, contributor, pull, agent, ran):
    git(repo, "config", "core.hooksPath", ".hooks")
    commit(contributor, {".hooks/post-checkout": f"#!/bin/sh\necho hook >> {ran}\n"})
    (contributor / ".hooks/post-checkout").chmod(0o755)
    commit(contributor, {})
    push_to_the_fork(forge, contributor)
    tree = Worktree.create(agent, "#1")
    tree.clean(preserve=True)
    tree.restore()
    assert is_untouched(tree.root, ran)


def test_requests_that_were_only_read_do_not_slow_every_listing(
    host, repo, tree, agent, tmp_path, monkeypatch
):
    def git_commands_of_a_listing():
        trace = tmp_path / "trace"
        trace.write_text("")
        with monkeypatch.context() as patch:
            patch.setenv("GIT_TRACE", str(trace))
            agent.call("workspace.list")
        return trace.read_text().count("built-in: git")

    mine = Worktree.create(agent, "mine")
    commit(mine.root, {"mine": "1\n"})
    with_one = git_commands_of_a_listing()
    primary = workspaces.primary(host.db, workspaces.get(host.db, tree.id).project_id)
    for number in range(2, 12):
        head = commit(tree.root, {"fix": f"{number}\n"})
        strangers.record(host.db, primary, number, head, "origin", "main")
    assert 0 < git_commands_of_a_listing() <= with_one


@on_both_forges
def test_a_command_is_run_in_a_strangers_worktree_only_once_a_person_has_agreed(pull, repo):
    refusal = moorage("new", "#1", "--", "cat", "fix", cwd=repo, own_process=True, code=1)
    assert refusal.stdout == ""
    moorage("agree", "1", "--yes", cwd=repo)
    advised = refusal.stderr.rpartition("and then: moorage")[2].split()
    assert moorage(*advised, cwd=repo, own_process=True).stdout == "1\n"
