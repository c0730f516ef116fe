import tomllib

import pytest

from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree, sh


@pytest.mark.parametrize(
    "name, text",
    [
        (".moorage.toml", 'copy = [".env", "scratch/", "loose"]\n'),
        (".worktreeinclude", "\ufeff# Secrets\r\n\r\n.env \r\nscratch/\r\nloose\r\n"),
    ],
)
def test_chosen_ignored_files_are_copied_and_block_only_once_changed(agent, repo, name, text):
    (repo / name).write_bytes(text.encode())
    sh(repo, "mkdir -p api scratch node_modules/x; touch loose scratch/a api/.env node_modules/x/.env")
    sh(repo, "echo KEY=1 > .env; chmod 600 .env")
    made = agent.call("workspace.createWorktree", branch="work")
    assert made["copied"] == [".env", "api/.env", "scratch/a"]
    tree = Worktree.at(agent, repo.with_name("repo.worktrees") / "work")
    assert (tree.root / ".env").stat().st_mode & 0o777 == 0o600
    (repo / ".env").write_text("KEY=3\n")
    assert tree.inspect()["canCleanup"]
    (tree.root / ".env").write_text("KEY=2\n")
    assert tree.inspect()["blockers"][0]["paths"] == [".env"]


def test_a_copy_never_follows_a_link_or_lands_where_it_could_be_committed(agent, repo, tmp_path):
    (tmp_path / "outside").mkdir()
    sh(
        repo,
        "git checkout -qb old; ln -s ../../outside api; git rm -q .gitignore; git add api; git commit -qm x",
    )
    sh(repo, "git checkout -q main; mkdir api; touch .env api/.env; echo .env > .worktreeinclude")
    made = agent.call("workspace.createWorktree", branch="work", baseRef="old")
    assert "copied" not in made
    assert len(made["notes"]) == 2
    assert not list((tmp_path / "outside").iterdir())


def test_setup_and_caches_need_trust_and_later_commands_wait(agent, person, repo, tmp_path):
    command = f"until test -e {tmp_path}/go; do sleep 0.02; done; mkdir scratch; echo ready > scratch/f"
    (repo / ".moorage.toml").write_text(
        f'setup = "{command}"\ncaches = ["scratch"]\nworktree_directory = "../w"\n'
    )
    untrusted = agent.call("workspace.createWorktree", branch="one")
    assert "setupActivityId" not in untrusted
    assert "moorage init" in untrusted["notes"][0]
    assert agent.refused("workspace.trust").code == "PERMISSION_DENIED"
    assert person.refused("workspace.trust", digest="other").code == "STALE_CHECK"

    person.call("workspace.trust")
    tree = Worktree.create(agent, "two", continueHere=True)
    assert tree.root == tmp_path / "w/two"
    later = agent.call("activity.start", command="cat scratch/f")["activity"]
    (tmp_path / "go").touch()
    assert (
        agent.call("activity.wait", activityId=later["id"], waitSeconds=30)["tail"].strip().endswith("ready")
    )
    assert tree.inspect()["canCleanup"]

    (repo / ".moorage.toml").write_text('caches = ["scratch", ".env"]\n')
    assert tree.inspect()["blockers"][0]["paths"] == ["scratch/f"]


@pytest.mark.parametrize("text", ["copy = '.env'", "set_up = 'x'", "copy = [", "caches = ['!']"])
def test_a_faulty_file_is_named_and_nothing_is_made(agent, repo, text):
    (repo / ".moorage.toml").write_text(text)
    error = agent.refused("workspace.createWorktree", branch="work")
    assert error.code == "INVALID_ARGUMENT"
    assert ".moorage.toml" in error.message
    assert not error.side_effects


def test_init_drafts_once(person, repo):
    commit(
        repo,
        {
            "pnpm-lock.yaml": "",
            "package-lock.json": "",
            "uv.lock": "",
            "pyproject.toml": "",
            ".env.example": "",
        },
    )
    (repo / ".env").touch()
    drafted = person.call("workspace.init")
    setup = "uv sync --frozen && pnpm install --frozen-lockfile"
    assert tomllib.loads(drafted["text"]) == {"copy": ["/.env"], "setup": setup, "caches": [], "check": ""}
    assert drafted["trusted"]
    (repo / ".moorage.toml").write_text('setup = "make"\n')
    again = person.call("workspace.init")
    assert (again["text"], again["drafted"], again["trusted"]) == ('setup = "make"\n', False, False)


def test_a_copy_blocks_once_the_primary_has_lost_its_own(agent, repo):
    sh(repo, "echo KEY=1 > .env; echo .env > .worktreeinclude")
    tree = Worktree.create(agent, "work")
    sh(repo, "echo KEY=2 > .env")
    assert tree.inspect()["canCleanup"]
    sh(repo, "rm .env")
    assert tree.inspect()["blockers"][0]["paths"] == [".env"]


def test_a_virtual_environment_called_dot_env_is_not_drafted_as_a_secret(person, repo):
    sh(repo, "mkdir -p .env/bin; touch .env/pyvenv.cfg .env/bin/python")
    assert tomllib.loads(person.call("workspace.init")["text"])["copy"] == []
