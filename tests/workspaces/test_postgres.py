"""One application with PostgreSQL and a migration, in three worktrees at once and in a landing's check."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

BIN = max(glob("/usr/lib/postgresql/*/bin"), default="")
pytestmark = pytest.mark.skipif(not os.path.exists(f"{BIN}/postgres"), reason="PostgreSQL is not installed")

# It refuses to run as root. The capability lets `nobody` reach pytest's private folders.
AS_A_USER = ""
if os.geteuid() == 0:
    AS_A_USER = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    AS_A_USER += " --inh-caps=+dac_override --ambient-caps=+dac_override"
INITDB = f"{AS_A_USER} {BIN}/initdb -U app -A trust --no-sync"
OPTIONS = "-c fsync=off -c unix_socket_directories= -c listen_addresses=127.0.0.1 -c shared_buffers=1MB"

APPLICATION = {
    ".gitignore": ".data/\n",
    "migrate.sql": "create table if not exists notes (text text);\n",
    "app": 'psql -qAt "$DATABASE_URL" -c "insert into notes values (\'$1\')" -c "select * from notes"\n',
}
CHECK = 'check = "test $(sh app check) = check"\n'


@pytest.fixture(autouse=True)
def application(repo, monkeypatch):
    # Otherwise initdb, which cannot enter the worktree, puts its data beside its own program.
    if subprocess.run(f"{AS_A_USER} ls {repo}", shell=True, capture_output=True).returncode:
        pytest.skip("this disk is closed to other users, as that of `make test-mac` is")
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    commit(repo, APPLICATION)


@pytest.fixture
def shared_server():
    folder = tempfile.mkdtemp()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    control = f"{AS_A_USER} {BIN}/pg_ctl -D {folder}/data -w"
    start = f"{INITDB} {folder}/data && {control} -l {folder}/log -o '{OPTIONS} -p {port}' start"
    subprocess.run(start, shell=True, check=True, stdout=subprocess.DEVNULL)
    yield port
    subprocess.run(f"{control} -m immediate stop", shell=True, check=True)
    shutil.rmtree(folder)


def write_a_note_in_each(agent):
    """Returns three worktrees, and what each then reads in its database."""
    trees = [Worktree.create(agent, name) for name in ("one", "two", "three")]
    with ThreadPoolExecutor() as pool:
        ups = list(pool.map(lambda tree: agent.call("activity.up", workspaceId=tree.id), trees))
    assert [service for up in ups for service in up["services"] if "problem" in service] == []
    runs = [
        agent.call("activity.start", command=f"sh app {tree.root.name}", workspaceId=tree.id, waitSeconds=30)
        for tree in trees
    ]
    return trees, [run["tail"].strip() for run in runs]


def land_two(repo, trees):
    """The check passes only if its note is the only one."""
    for tree in trees[:2]:
        commit(tree.root, {tree.root.name: "work"})
        moorage("land", tree.root.name, "--cleanup", cwd=repo)


def test_with_a_server_for_each_worktree(agent, repo, declare):
    declare(f"""{CHECK}
[env]
DATABASE_URL = "postgresql://app@127.0.0.1:${{db.port}}/postgres"
[land]
services = ["migrate"]
[services.db]
command = "[ -d .data ] || {INITDB} .data; exec {AS_A_USER} postgres -D .data -p $PORT {OPTIONS}"
ready_command = "pg_isready -d $DATABASE_URL"
data = [".data"]
[services.migrate]
command = "psql $DATABASE_URL -f migrate.sql"
once = true
needs = ["db"]
""")
    trees, notes = write_a_note_in_each(agent)
    assert notes == ["one", "two", "three"]
    land_two(repo, trees)
    moorage("down", "--reset", cwd=trees[2].root)
    moorage("up", cwd=trees[2].root)
    assert moorage("run", "sh app afresh", cwd=trees[2].root, own_process=True).stdout == "afresh\n"


def test_with_one_shared_server(agent, repo, declare, shared_server):
    declare(f"""{CHECK}
teardown = "dropdb --if-exists app_$MOORAGE_WORKSPACE"
[env]
PGHOST = "127.0.0.1"
PGPORT = "{shared_server}"
PGUSER = "app"
DATABASE_URL = "postgresql:///app_$MOORAGE_WORKSPACE"
[land]
services = ["migrate"]
[services.migrate]
command = "createdb app_$MOORAGE_WORKSPACE; psql $DATABASE_URL -f migrate.sql"
once = true
""")
    trees, notes = write_a_note_in_each(agent)
    assert notes == ["one", "two", "three"]
    land_two(repo, trees)
    listing = "psql -At postgres -c \"select datname from pg_database where datname like 'app%'\""
    assert moorage("run", listing, cwd=repo, own_process=True).stdout.split() == [
        f"app_{trees[2].id.replace('-', '_')}"
    ]
