"""The promises, in projects with a SQLite database, a data set, a `develop` branch or unusual copied files."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mcp_server.base.errors import MoorageError
from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import FILES, Worktree, collect_garbage, sh

SERVICE = '[services.db]\ncommand = "sleep 600"\nport = false\nonce = false\n'
SMALL_STORE = "[checkpoints]\ntotal_bytes = 2_000_000\n"


@pytest.fixture
def trusted(repo, person):
    def write_and_trust(text, ignoring=""):
        commit(repo, {".moorage.toml": text, ".gitignore": FILES[".gitignore"] + ignoring})
        person.call("workspace.trust")

    return write_and_trust


def call(tree, operation, **arguments):
    return tree.caller.call(operation, workspaceId=tree.id, **arguments)


def save(tree):
    return call(tree, "workspace.checkpoint")["checkpoint"]["id"]


def files_on(repo, branch="main"):
    return set(git(repo, "ls-tree", "-r", "--name-only", f"refs/heads/{branch}").split())


def open_database(tree):
    database = sqlite3.connect(tree.root / "app.db", isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("CREATE TABLE IF NOT EXISTS orders (id)")
    return database


def orders_in(tree):
    with closing(open_database(tree)) as database:
        return database.execute("SELECT count(*) FROM orders").fetchone()[0]


def test_an_undo_puts_no_old_journal_beside_a_services_database(agent, trusted):
    trusted(SERVICE + 'data = ["app.db"]\n', ignoring="app.db*\n")
    tree = Worktree.create(agent, "work")
    with closing(open_database(tree)) as database:
        database.execute("INSERT INTO orders VALUES (1)")
        saved = save(tree)
        database.execute("INSERT INTO orders VALUES (2)")
    tree.sh("rm README.md")
    call(tree, "workspace.undo", checkpointId=saved)
    assert orders_in(tree) == 2


def test_an_undo_leaves_the_journal_of_a_live_database(agent, trusted):
    trusted(SERVICE + 'data = ["app.db"]\n', ignoring="*.db\n")
    tree = Worktree.create(agent, "work")
    saved = save(tree)
    with closing(open_database(tree)) as database:
        database.execute("INSERT INTO orders VALUES (1)")
        tree.sh("rm README.md")
        call(tree, "workspace.undo", checkpointId=saved)
        assert (tree.root / "app.db-wal").exists()


@pytest.mark.parametrize("data", ["node_modules/.cache/pglite", "tmp/db"])
def test_a_cleanup_saves_a_services_data_that_lies_in_a_cache(agent, trusted, data):
    trusted(f'caches = ["tmp/"]\n{SERVICE}data = ["{data}"]\n', ignoring="tmp/\n")
    tree = Worktree.create(agent, "work")
    tree.sh(f"mkdir -p {data}; echo rows > {data}/orders")
    tree.clean()
    tree.restore()
    assert (tree.root / data / "orders").exists()


def test_an_undo_brings_back_a_tracked_file_in_a_services_data_folder(repo, agent, trusted):
    commit(repo, {"db/schema.sql": "create table a;\n"})
    trusted(SERVICE + 'data = ["db"]\n', ignoring="*.sqlite3\n")
    tree = Worktree.create(agent, "work")
    tree.sh("echo 'create table b;' >> db/schema.sql")
    saved = save(tree)
    tree.sh("git reset -q --hard")
    call(tree, "workspace.undo", checkpointId=saved)
    assert "table b" in (tree.root / "db/schema.sql").read_text()


@pytest.fixture
def develop(repo):
    sh(repo, "git switch -qc develop")
    commit(repo, {"unreleased": "u\n"})
    sh(repo, "git switch -q main")


def test_a_worktree_that_git_cut_from_develop_does_not_land_develop_on_main(
    repo, agent, land, develop, tmp_path
):
    git(repo, "worktree", "add", "-q", "-b", "fix", tmp_path / "fix", "develop")
    commit(tmp_path / "fix", {"fix": "f\n"})
    land(Worktree.at(agent, tmp_path / "fix"))
    assert "unreleased" not in files_on(repo)


def test_a_branch_that_git_cut_from_develop_does_not_land_develop_on_main(repo, branch, land, develop):
    git(repo, "branch", "fix", "develop")
    land(branch("fix"))
    assert "unreleased" not in files_on(repo)


def test_the_child_of_a_landed_branch_called_release_notes_reaches_main(repo, branch, child, land):
    parent = branch("release-notes")
    stacked = child("typo", "release-notes")
    land(parent)
    parent.clean()
    assert land(stacked)["target"] == "main"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config/master.key", "{}\n"),
        (".vault-token", "{}\n"),
        (".pgpass", "localhost:5432:app:app:{}\n"),
        (".netrc", "machine example.com login app password {}\n"),
    ],
)
def test_the_value_in_a_secret_file_is_masked_in_a_log(tree, name, text):
    secret = "9f3b7c1e5a2d48f6b0c4e8a17d35f962"
    (tree.root / name).parent.mkdir(exist_ok=True)
    (tree.root / name).write_text(text.format(secret))
    started = call(tree, "activity.start", command=f"cat {name}", waitSeconds=30)
    assert secret not in str(tree.caller.call("activity.readLogs", activityId=started["activity"]["id"]))


def test_a_check_does_not_read_the_primarys_files_through_an_attached_option(repo, checked_by, branch, land):
    commit(repo, {"include/limit.h": "good\n"})
    (repo / ".env").write_text(f"CFLAGS=-I{repo}/include\n")
    checked_by('. ./.env; grep -q good "${CFLAGS#-I}/limit.h"', 'copy = [".env"]')
    assert land(branch("work", {"include/limit.h": "broken\n"}))["state"] == "failed"


@pytest.mark.parametrize("spelling", ['"$HOME/My Projects/shop/app.db"', "{home}/My\\ Projects/shop/app.db"])
def test_a_copy_leads_to_its_own_checkout_when_the_path_has_a_space(host, spelling):
    repo = make_repo(Path.home() / "My Projects/shop", {**FILES, ".moorage.toml": 'copy = [".env"]\n'})
    (repo / ".env").write_text(f"DB={spelling.format(home=Path.home())}\n")
    tree = Worktree.create(Direct(host, host.client(repo, key="agent")), "work")
    assert tree.sh('. ./.env; echo "$DB"') == f"{tree.root}/app.db"


def test_a_copied_link_to_an_ignored_file_can_be_read(repo, agent, trusted):
    trusted('copy = [".env"]\n', ignoring=".env.*\n")
    sh(repo, "echo A=1 > .env.development; ln -s .env.development .env")
    made = agent.call("workspace.createWorktree", branch="work")
    assert Path(made["workspace"]["root"], ".env").read_text() == "A=1\n"


def test_a_services_database_with_its_journal_does_not_block_a_landing(trusted, branch, land):
    trusted(SERVICE + 'data = ["app.db"]\n')
    tree = branch("work")
    with closing(open_database(tree)):
        assert land(tree)["state"] == "landed"


def test_a_branch_cut_after_a_switch_to_develop_does_not_land_develop_on_main(repo, branch, land, develop):
    tree = branch("first")
    land(tree)
    tree.sh("git switch -q develop; git switch -qc second")
    commit(tree.root, {"second": "s\n"})
    land(tree)
    assert "unreleased" not in files_on(repo)


def put_images(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(os.urandom(100_000))


def test_a_file_that_comes_back_beside_a_skipped_data_set_is_reported_as_restored(configure, tree):
    configure(SMALL_STORE)
    put_images(tree.root / "src/images", 8)
    tree.sh("echo mine >> src/app.py")
    saved = save(tree)
    tree.sh("rm -rf src")
    undone = call(tree, "workspace.undo", checkpointId=saved)
    assert "mine" in (tree.root / "src/app.py").read_text()
    assert "src/app.py" in undone["restored"], undone


def test_a_new_file_beside_a_skipped_data_set_comes_back(configure, tree):
    configure(SMALL_STORE)
    put_images(tree.root / "src/images", 8)
    tree.sh("echo mine > src/new.py; echo notes > notes.md")
    saved = save(tree)
    tree.sh("git clean -fdq")
    undone = call(tree, "workspace.undo", checkpointId=saved)
    assert (tree.root / "src/new.py").exists(), undone


@pytest.mark.parametrize("rules", ["data/*\n!data/.gitkeep\n", "*.jpg\n"], ids=["gitkeep", "extension"])
def test_an_ignored_data_set_does_not_cost_the_checkpoint(configure, repo, agent, rules):
    configure(SMALL_STORE)
    commit(repo, {"data/.gitkeep": "", ".gitignore": rules})
    tree = Worktree.create(agent, "work")
    put_images(tree.root / "data", 25)
    tree.sh("echo mine >> src/app.py")
    saved = save(tree)
    tree.sh("git reset -q --hard")
    call(tree, "workspace.undo", checkpointId=saved)
    assert "mine" in (tree.root / "src/app.py").read_text()


def test_a_large_tracked_file_in_a_data_folder_comes_back(repo, agent, trusted):
    commit(repo, {"db/seed.csv": "1,2,3\n" * 2_000_000, "db/schema.sql": "create table a;\n"})
    trusted(SERVICE + 'data = ["db"]\n', ignoring="*.sqlite3\n")
    tree = Worktree.create(agent, "work")
    tree.sh("echo rows > db/dev.sqlite3")
    saved = save(tree)
    tree.sh("rm db/seed.csv db/schema.sql")
    undone = call(tree, "workspace.undo", checkpointId=saved)
    assert (tree.root / "db/seed.csv").exists(), undone


def test_a_branch_cut_on_develop_still_lands_there_after_a_release(repo, agent, land, tmp_path):
    sh(repo, "git switch -qc develop")
    commit(repo, {"released": "r\n"})
    git(repo, "worktree", "add", "-q", tmp_path / "feature")
    commit(tmp_path / "feature", {"feature": "f\n"})
    sh(repo, "git switch -q main; git merge -q --no-ff -m Release develop; git switch -q develop")
    assert land(Worktree.at(agent, tmp_path / "feature"))["target"] == "develop"


def test_a_worktree_that_git_cut_on_a_maintenance_branch_does_not_land_that_on_main(
    repo, agent, land, tmp_path
):
    sh(repo, "git switch -qc 1.x")
    commit(repo, {"pinned-for-1.x": "r\n"})
    git(repo, "worktree", "add", "-q", tmp_path / "fix")
    commit(tmp_path / "fix", {"fix": "f\n"})
    land(Worktree.at(agent, tmp_path / "fix"))
    assert "pinned-for-1.x" not in files_on(repo)


def test_a_worktree_restored_at_another_path_does_not_lead_into_its_successor(repo, agent, trusted, tmp_path):
    trusted('copy = [".env"]\n')
    (repo / ".env").write_text(f"DATABASE={repo}/app.db\n")
    first = Worktree.create(agent, "work")
    first.sh("echo draft > draft")
    first.clean(preserve=True)
    successor = Worktree.create(agent, "work")
    assert successor.root == first.root
    restored = first.restore(path=str(tmp_path / "old"))
    assert f"{successor.root}/" not in (tmp_path / "old/.env").read_text(), restored


def test_a_rescue_restores_after_mains_last_commit_is_amended(repo, agent):
    commit(repo, {"base": "b\n"})
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"work": "w\n"})
    tree.clean(preserve=True)
    sh(repo, "git branch -qD work; git commit -q --amend -m Reworded")
    collect_garbage(repo)
    tree.restore()
    assert (tree.root / "work").exists()


def test_a_copied_database_has_the_rows_in_its_journal(repo, agent, trusted):
    trusted('copy = ["app.db"]\n', ignoring="app.db*\n")
    with closing(sqlite3.connect(repo / "app.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE orders (id); INSERT INTO orders VALUES (1)"
        )
        tree = Worktree.create(agent, "work")
    with closing(sqlite3.connect(tree.root / "app.db")) as copy:
        assert copy.execute("SELECT count(*) FROM orders").fetchone() == (1,)


def test_a_check_of_several_lines_fails_if_its_first_does(checked_by, branch, land):
    checked_by("test ! -e broken\necho linted")
    assert land(branch("broken"))["state"] == "failed"


def test_a_second_request_is_not_answered_with_a_landing_of_another_strategy(
    repo, checked_by, branch, gate, land
):
    checked_by(gate.command)
    tree = branch("a")
    commit(tree.root, {"b": "b\n"}, "wip")
    land(tree, waitSeconds=0)
    gate.await_check()
    with pytest.raises(MoorageError, match="being landed already"):
        land(tree, strategy="squash", message="One commit", waitSeconds=0)


def remove_with_its_branch(tree):
    tree.clean()
    with pytest.raises(MoorageError, match="alone holds"):
        call(tree, "workspace.deleteBranch")


def test_a_branch_that_alone_holds_a_commit_moved_off_main_is_kept(repo, agent):
    moved = commit(repo, {"feature": "f\n"}, "Meant for a branch")
    tree = Worktree.create(agent, "feature")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    remove_with_its_branch(tree)
    assert git(repo, "branch", "--contains", moved)


def test_a_landed_branch_that_alone_holds_a_left_out_commit_is_kept(repo, branch, land):
    moved = commit(repo, {"first-half": "f\n"}, "Meant for a branch")
    tree = branch("second-half")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert land(tree)["state"] == "landed"
    remove_with_its_branch(tree)
    assert git(repo, "branch", "--contains", moved)


def test_a_virtual_environment_that_git_does_not_ignore_does_not_block_a_landing(branch, land):
    tree = branch("work", {".gitignore": ""})
    tree.sh("mkdir -p .venv/bin; touch .venv/bin/python")
    assert land(tree)["state"] == "landed"
