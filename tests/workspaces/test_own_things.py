"""A worktree, and a landing's check, reach their own files and containers and no other checkout's."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from mcp_server import open_host
from mcp_server.base.database import MIGRATIONS
from tests.support.clients import Direct
from tests.support.repos import commit, make_repo
from tests.workspaces.worktrees import Worktree, sh

COMPOSE = shutil.which("docker-compose")
SHOP = "name: shop\nservices:\n  db:\n    image: postgres\n"


@pytest.fixture(autouse=True)
def copy_settings(repo):
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text(".moorage.toml\n.mcp.json\n")
    (repo / ".moorage.toml").write_text('copy = [".env", "scratch/"]\n')


def output_of(caller, command, **options):
    return caller.call("activity.start", command=command, waitSeconds=30, **options)["tail"].strip()


def compose_name(tree):
    return output_of(tree.caller, "echo $COMPOSE_PROJECT_NAME", workspaceId=tree.id)


def land_with_check(person, repo, check):
    (repo / ".moorage.toml").write_text(f'copy = [".env"]\ncheck = {json.dumps(check)}\n')
    person.call("workspace.trust")
    tree = Worktree.create(person, "work")
    commit(tree.root, {"work": "1"})
    landing = person.call("workspace.land", workspaceId=tree.id, waitSeconds=90)["landing"]
    assert landing["state"] == "landed"


@pytest.mark.parametrize(
    ("written", "copied"),
    [
        ("DB={repo}/dev.db", "DB={own}/dev.db"),
        ('DB="sqlite:///{repo}/dev.db?mode=rw"\r', 'DB="sqlite:///{own}/dev.db?mode=rw"\r'),
        ("DIRS={repo}:{repo}/lib:/usr/lib", "DIRS={own}:{own}/lib:/usr/lib"),
        ("DB=${{DB:-{repo}/dev.db}}", "DB=${{DB:-{own}/dev.db}}"),
        ("DB={home}/code/dev.db", "DB={own}/dev.db"),
        ("DB=~/code/dev.db $HOME/code/a ${{HOME}}/code/b", "DB={own}/dev.db {own}/a {own}/b"),
        ("DB={repo}-old/db {repo}.bak /mnt{repo}/db http:/{repo}", None),
        ("HOOKS={repo}/.git/hooks {repo}/../shared", None),
    ],
)
def test_a_copied_path_into_the_primary_leads_into_the_worktree(agent, repo, tmp_path, written, copied):
    places = {"repo": repo, "home": tmp_path / "user"}
    (tmp_path / "user/code").symlink_to(repo)
    (repo / ".env").write_bytes(f"{written.format(**places)}\n".encode() + b"NAME=caf\xe9")
    tree = Worktree.create(agent, "work")
    expected = (copied or written).format(own=tree.root, **places)
    assert (tree.root / ".env").read_bytes() == f"{expected}\n".encode() + b"NAME=caf\xe9"


def test_a_primary_with_a_space_in_its_name(host, tmp_path):
    repo = make_repo(tmp_path / "my shop", {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (repo / ".env").write_text(f'A="{repo}/db"\nB=file://{tmp_path}/my%20shop/db\n')
    tree = Worktree.create(Direct(host, host.person(repo)), "work")
    own_url = str(tree.root).replace(" ", "%20")
    assert (tree.root / ".env").read_text() == f'A="{tree.root}/db"\nB=file://{own_url}/db\n'


def test_a_repointed_copy_keeps_its_mode_and_blocks_no_cleanup(agent, repo):
    sh(repo, "echo DB=$PWD/dev.db > .env; chmod 600 .env")
    tree = Worktree.create(agent, "work")
    assert (tree.root / ".env").stat().st_mode & 0o777 == 0o600
    assert tree.inspect()["canCleanup"]


def test_a_binary_file_is_copied_whole_and_named(agent, repo):
    sh(repo, r"mkdir scratch; printf 'head\n\0%s/uploads' $PWD > scratch/db")
    made = agent.call("workspace.createWorktree", branch="work")
    sh(repo, f"cmp scratch/db {made['workspace']['root']}/scratch/db")
    assert "scratch/db" in made["notes"][0]


@pytest.mark.parametrize("text", ["{repo}/scratch/db", "../../repo/scratch/db", "db"])
def test_a_copied_link_into_the_primary_leads_into_the_worktree(agent, repo, text):
    sh(repo, f"mkdir scratch; touch scratch/db; ln -s {text.format(repo=repo)} scratch/link")
    tree = Worktree.create(agent, "work")
    assert (tree.root / "scratch/link").resolve() == tree.root / "scratch/db"


def test_a_link_to_an_outside_file_that_names_the_primary_becomes_a_copy(agent, repo, tmp_path):
    sh(repo, "echo DB=$PWD/dev.db > ../shared.env; ln -s ../shared.env .env")
    tree = Worktree.create(agent, "work")
    assert (tree.root / ".env").read_text() == f"DB={tree.root}/dev.db\n"
    assert (tmp_path / "shared.env").read_text() == f"DB={repo}/dev.db\n"


def test_a_clients_other_servers_work_in_the_worktree_and_keep_their_programs(agent, repo):
    server = {"command": f"{repo}/.venv/bin/files", "args": [str(repo)]}
    (repo / ".mcp.json").write_text(json.dumps({"mcpServers": {"files": server}}))
    tree = Worktree.create(agent, "work")
    copied = json.loads((tree.root / ".mcp.json").read_text())["mcpServers"]["files"]
    assert copied == {"command": server["command"], "args": [str(tree.root)]}


def test_a_check_that_resets_its_database_leaves_the_primarys(person, repo):
    sh(repo, "mkdir scratch; echo orders > scratch/db; echo DB=$PWD/scratch/db > .env")
    land_with_check(person, repo, '. ./.env; mkdir -p scratch; : > "$DB"')
    assert (repo / "scratch/db").read_text() == "orders\n"


def test_an_inherited_path_into_the_primary_leads_into_the_worktree(repo, monkeypatch):
    monkeypatch.setenv("SHOP_DB", f"{repo}/dev.db")
    with open_host() as host:
        person = Direct(host, host.person(repo))
        tree = Worktree.create(person, "work")
        assert output_of(person, "echo $SHOP_DB", workspaceId=tree.id) == f"{tree.root}/dev.db"


def test_worktrees_of_one_name_have_compose_projects_of_their_own(host, tree, tmp_path):
    other = Worktree.create(Direct(host, host.person(make_repo(tmp_path / "other"))), "work")
    assert len({compose_name(tree), compose_name(other), ""}) == 3


def test_a_compose_project_keeps_its_name_through_a_restore_elsewhere(tree, tmp_path):
    name = compose_name(tree)
    tree.clean()
    tree.restore(path=str(tmp_path / "elsewhere"))
    assert compose_name(tree) == name != ""


def test_the_primary_keeps_composes_own_choice(agent):
    assert output_of(agent, "echo ${COMPOSE_PROJECT_NAME-none}") == "none"


def test_a_worktrees_name_does_not_follow_a_command_into_the_primary(agent, tree, repo):
    inner = f"{sys.executable} -m mcp_server run --root {repo} 'echo ${{COMPOSE_PROJECT_NAME-none}}'"
    assert output_of(agent, inner, workspaceId=tree.id) == "none"


def test_a_copied_env_file_names_the_worktrees_own_compose_project(agent, repo):
    (repo / ".env").write_text("export COMPOSE_PROJECT_NAME=shop\n")
    tree = Worktree.create(agent, "work")
    assert tree.sh(". ./.env; echo $COMPOSE_PROJECT_NAME") == compose_name(tree) != "shop"


def test_a_check_has_a_compose_project_of_its_own(person, repo, tmp_path):
    land_with_check(person, repo, f"echo ${{COMPOSE_PROJECT_NAME:-${{PWD##*/}}}} > {tmp_path}/name")
    assert (tmp_path / "name").read_text().strip() != repo.name


@pytest.mark.skipif(not COMPOSE, reason="needs docker-compose")
def test_compose_itself_takes_each_worktree_for_another_project(agent, repo):
    commit(repo, {"compose.yaml": SHOP})
    places = [{}, *({"workspaceId": Worktree.create(agent, name).id} for name in ("one", "Two.2"))]
    names = [output_of(agent, f"{COMPOSE} config | grep ^name:", **place) for place in places]
    assert names[0] == "name: shop"
    assert len({name for name in names if name.startswith("name: ")}) == 3


def migrate_as_if_made_earlier(home):
    (migration,) = (path for path in MIGRATIONS if "compose_projects" in path.read_text())
    with closing(sqlite3.connect(home / "moorage.db")) as connection:
        connection.executescript("DROP TABLE compose_projects; DROP INDEX activities_failed_or_timed_out;")
        connection.executescript(migration.read_text())


@pytest.mark.parametrize(
    ("script", "name"), [(":", "work"), ("echo COMPOSE_PROJECT_NAME=mine > .env", "mine")]
)
def test_a_worktree_from_an_earlier_release_keeps_its_compose_project(tree, home, script, name):
    tree.sh(script)
    migrate_as_if_made_earlier(home)
    assert compose_name(tree) == name


@pytest.mark.parametrize(("branch", "files"), [("work", {"compose.yaml": SHOP}), ("repo", {"other": ""})])
def test_a_worktree_from_an_earlier_release_leaves_a_shared_compose_project(agent, repo, home, branch, files):
    commit(repo, files)
    tree = Worktree.create(agent, branch)
    migrate_as_if_made_earlier(home)
    assert compose_name(tree) not in ("", "shop", "repo")


def test_each_workspace_has_a_short_name(agent, tree):
    names = {output_of(agent, "echo $MOORAGE_WORKSPACE", **place) for place in ({}, {"workspaceId": tree.id})}
    assert len({name for name in names if name.isidentifier() and name.islower()}) == 2
