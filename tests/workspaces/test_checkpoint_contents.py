"""What a checkpoint holds, what it leaves out, and what it counts as lost."""

import json
import subprocess
import sys

import pytest

from mcp_server.host.records import workspaces
from mcp_server.workspaces.checkpoints.store import Checkpoints
from tests.soak.test_bad_disks import PRIVATE, behind
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

FLAGS = ["--assume-unchanged", "--skip-worktree"]


def save(tree):
    return tree.caller.call("workspace.checkpoint", workspaceId=tree.id)["checkpoint"]


def listed(tree):
    return tree.caller.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"]


def held(home, tree, checkpoint):
    (store,) = home.glob("checkpoints/*.git")
    return git(store, "ls-tree", "-r", "--name-only", f"refs/checkpoints/{tree.id}/{checkpoint['id']}:files")


@pytest.mark.parametrize("flag", FLAGS)
def test_an_edit_that_git_is_told_not_to_see_is_saved_before_a_command(agent, tree, flag):
    save(tree)
    tree.sh(f"git update-index {flag} README.md; echo mine > README.md")
    wreck = "git reset -q --hard; git show HEAD:README.md > README.md"
    agent.call("activity.start", workspaceId=tree.id, command=wreck, waitSeconds=30)
    wanted = listed(tree)[1]
    agent.call("workspace.undo", workspaceId=tree.id, checkpointId=wanted["id"], paths=["README.md"])
    assert tree.sh("cat README.md") == "mine"


@pytest.mark.parametrize("flag", FLAGS)
def test_such_an_edit_that_is_put_back_is_a_loss(tree, flag):
    tree.sh(f"git update-index {flag} README.md; echo mine > README.md")
    save(tree)
    tree.sh("git show HEAD:README.md > README.md")
    assert save(tree).get("lost") == 1


@pytest.mark.parametrize(
    ("make", "wreck"),
    [
        ("seq 1000 > big", "rm big"),
        ("mkdir scratch; touch scratch/{1..1001}", "rm -r scratch"),
        ("git init -q inner; touch inner/file", "rm -rf inner"),
        ("seq 1000 > big; git add big; git commit -qm Big; seq 2000 > big", "git reset -q --hard"),
    ],
)
def test_something_skipped_that_has_gone_is_a_loss(configure, tree, make, wreck):
    configure("[checkpoints]\nmax_file_bytes = 1000\n")
    tree.sh(make)
    save(tree)
    tree.sh(wreck)
    assert listed(tree)[0].get("lost") == 1


def test_a_file_that_grows_past_the_limit_is_no_loss(configure, tree):
    configure("[checkpoints]\nmax_file_bytes = 1000\n")
    tree.sh("echo 1 > grows")
    save(tree)
    tree.sh("seq 1000 > grows")
    assert "lost" not in save(tree)


def test_the_details_name_all_that_was_skipped_and_whether_git_has_it(configure, host, tree):
    configure("[checkpoints]\nmax_file_bytes = 1000\n")
    tree.sh("seq 1000 | tee committed edited; git add -A; git commit -qm Big; echo more >> edited")
    tree.sh("for n in {1..40}; do seq 1000 > new-$n; done")
    details = Checkpoints(host, workspaces.get(host.db, tree.id)).details(save(tree)["id"])
    expected = {"committed": True, "edited": False} | {f"new-{number}": False for number in range(1, 41)}
    assert dict(details.skipped) == expected


SERVICE = '[services.db]\ncommand = "sleep 120"\nport = false\ndata = ["db"]\n'


@pytest.mark.parametrize(
    ("edited", "is_trusted"),
    [
        ('setup = "true"\n' + SERVICE, False),
        (SERVICE + "this is no TOML", False),
        (SERVICE.replace('["db"]', '["elsewhere"]'), True),
    ],
)
def test_a_running_services_data_is_left_out_whatever_becomes_of_the_settings(
    home, person, repo, edited, is_trusted
):
    def trust():
        person.call("workspace.trust")

    commit(repo, {".moorage.toml": SERVICE})
    trust()
    tree = Worktree.create(person, "work")
    person.call("activity.up", workspaceId=tree.id)
    (repo / ".moorage.toml").write_text(edited)
    if is_trusted:
        trust()
    tree.sh("mkdir db; echo row > db/table; echo work > notes")
    assert "db/table" not in held(home, tree, save(tree))


CRAMPED = """
import json, os, shutil, sys
from mcp_server import open_host

with open_host() as host:
    caller = host.client(sys.argv[1], key="cramped")
    host.call(caller, "activity.start", {"command": "true", "waitSeconds": 30})
    for number in range(int(sys.argv[2])):
        with open(f"{sys.argv[1]}/noise-{number}", "wb") as file:
            file.write(os.urandom(9_000_000 // int(sys.argv[2])))
    free = shutil.disk_usage(host.home).free
    host.call(caller, "workspace.checkpoints")
    told = {"taken": free - shutil.disk_usage(host.home).free}
    told["tail"] = host.call(caller, "activity.start", {"command": "echo ran", "waitSeconds": 30})["tail"]
    told["unprotected"] = host.call(caller, "session.status")["unprotected"]
    os.system(f"rm {sys.argv[1]}/noise-*")
    told["afterwards"] = host.call(caller, "workspace.checkpoints").get("unprotected")
    print(json.dumps(told))
"""


@pytest.mark.skipif(
    sys.platform != "linux" or subprocess.run([*PRIVATE, "true"], capture_output=True).returncode != 0,
    reason="needs a mount namespace",
)
@pytest.mark.parametrize("file_count", [3, 300])
def test_a_checkpoint_that_does_not_fit_gives_the_space_back_and_says_so(home, repo, file_count):
    home.mkdir()
    program = [sys.executable, "-c", CRAMPED, str(repo), str(file_count)]
    done = subprocess.run(
        behind(f"mount -t tmpfs -o size=6m none {home}", program), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    told = json.loads(done.stdout)
    assert told["taken"] < 200_000
    assert told["tail"] == "ran\n"
    assert "no space" in told["unprotected"]
    assert told["afterwards"] is None


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_git_finds_a_stores_objects_sound(host, home, tmp_path, algorithm):
    repo = tmp_path / "other"
    git(tmp_path, "init", "-q", f"--object-format={algorithm}", repo)
    commit(repo, {"a": "committed\n"})
    (repo / "a").write_text("staged\n")
    git(repo, "add", "a")
    host.call(host.person(repo), "workspace.checkpoint", {})
    (store,) = home.glob("checkpoints/*.git")
    assert git(store, "fsck", "--strict", "--no-dangling") == ""
    assert "staged" in git(store, "log", "--all", "--name-only")
