"""Each operation is killed just before its first write, then before its second, and so on until it gets through.

A write is a commit to the database, a change to the file system, or the start of a program that may make one.
After each kill the call is repeated under its `operationId`, as a client would, and the result is checked.
"""

import itertools
import os
import signal
from pathlib import Path

import pytest

from mcp_server.catalog.toolsets import ALL
from tests.soak.audit import every
from tests.soak.forks import PROCESSES
from tests.soak.killed_call import call_and_die
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import FILES, Worktree, gits_view, picture

DIRTY = "echo staged >> README.md; git add .; echo edited >> src/app.py; echo new > notes; echo secret > .env"


def create_worktree(me, repo, name):
    yield "workspace.createWorktree", {"branch": name}
    (made,) = [each for each in every(me, "workspace.list", "workspaces") if each.get("branch") == name]
    assert made["availability"] == "available"
    assert git(made["root"], "status", "--short") == ""
    assert Path(made["root"], "src/app.py").read_text() == FILES["src/app.py"]


def clean_up(me, repo, name):
    tree = Worktree.create(me, name)
    tree.sh(DIRTY)
    before = picture(tree.root), gits_view(tree.root)
    yield "workspace.cleanup", tree.request(preserve=True)
    assert not tree.root.exists()
    tree.restore()
    assert (picture(tree.root), gits_view(tree.root)) == before


def restore(me, repo, name):
    tree = Worktree.create(me, name)
    tree.sh(DIRTY)
    before = picture(tree.root), gits_view(tree.root)
    tree.clean(preserve=True)
    yield "workspace.restore", {"workspaceId": tree.id}
    assert (picture(tree.root), gits_view(tree.root)) == before


def sync(me, repo, name):
    tree = Worktree.create(me, name)
    commit(tree.root, {f"{name}.mine": "1\n"}, name)
    tree.sh(DIRTY)
    before = picture(tree.root), git(tree.root, "status", "--short")
    commit(repo, {name: "theirs\n"})
    yield "workspace.sync", {"workspaceId": tree.id}
    after = picture(tree.root)
    assert after.pop(name)[1] == b"theirs\n"
    assert (after, git(tree.root, "status", "--short")) == before
    assert git(tree.root, "log", "--format=%s", "main..") == name
    assert git(tree.root, "branch", "--show-current") == name


def conflicting(me, repo, name, strategy, committed):
    """A worktree with uncommitted work, whose sync meets a conflict in a commit or in that work."""
    commit(repo, {name: "base\n"})
    tree = Worktree.create(me, name)
    tree.sh(f"echo ours > {name}" + "; git commit -qam Ours" * committed)
    tree.sh(f"touch {name}.mine; git add {name}.mine; git commit -qm Later {name}.mine")
    tree.sh(DIRTY.replace("git add .", "git add README.md"))
    commit(repo, {name: "theirs\n"})
    return tree, {"workspaceId": tree.id, "strategy": strategy}


def conflict_scenario(step, strategy, committed):
    def scenario(me, repo, name):
        tree, request = conflicting(me, repo, name, strategy, committed)
        before = picture(tree.root), gits_view(tree.root)
        if step == "resolve":
            yield "workspace.sync", {**request, "resolve": True}
        else:
            me.call("workspace.sync", **request, resolve=True)
        assert "<<<<<<<" in (tree.root / name).read_text()
        if step == "continue":
            tree.sh(f"echo ours > {name}")
            yield "workspace.sync", {**request}
            assert tree.sh("git rev-list HEAD..main; git branch --show-current") == name
            assert "Later" in tree.sh("git log --format=%s main..")
            assert picture(tree.root) == before[0]
        else:
            if step == "abort":
                yield "workspace.sync", {**request, "abort": True}
            else:
                me.call("workspace.sync", **request, abort=True)
            assert (picture(tree.root), gits_view(tree.root)) == before
        assert me.refused("workspace.sync", **request, abort=True).message == "No sync is under way there."

    scenario.__name__ = f"{step}_a_{strategy}_of_{'a_commit' if committed else 'uncommitted_work'}"
    return scenario


CONFLICTS = [
    conflict_scenario(step, *kind)
    for step in ("resolve", "continue", "abort")
    for kind in (("rebase", True), ("merge", True), ("rebase", False))
]


def undo(me, repo, name):
    tree = Worktree.create(me, name)
    tree.sh("echo edited >> src/app.py; echo new > notes")
    before = picture(tree.root)
    me.call("activity.start", command="true", workspaceId=tree.id, waitSeconds=20)
    wanted = me.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"][0]["id"]
    tree.sh("rm -rf src notes; echo later > later; git add -A; git commit -qm Later")
    yield "workspace.undo", {"workspaceId": tree.id, "checkpointId": wanted, "moveBranch": True}
    assert picture(tree.root) == before
    assert git(tree.root, "log", "--format=%s", "main..") == ""
    assert me.call("workspace.checkpoints", workspaceId=tree.id, path="later")["checkpoints"]


def land(me, repo, name):
    tree = Worktree.create(me, name)
    commit(tree.root, {name: "1\n"}, name)
    yield "workspace.land", {"workspaceId": tree.id, "waitSeconds": 0}
    eventually(lambda: not me.call("activity.usage")["activities"])
    if not (repo / name).exists():  # Its worker was never started, and the landing says that it failed.
        assert me.call("workspace.land", workspaceId=tree.id)["landing"]["state"] == "landed"
    assert git(repo, "log", "--format=%s").split("\n").count(name) == 1
    assert git(repo, "status", "--short") == ""


def start_activity(me, repo, name):
    effect = repo.parent / name
    yield "activity.start", {"command": f"echo x >> {effect}", "name": name, "waitSeconds": 20}
    eventually(lambda: not me.call("activity.usage")["activities"])
    runs = me.call("activity.list", name=name)["activities"]
    assert (effect.read_text() if effect.exists() else "") == "x\n" * sum(
        run["state"] == "exited" for run in runs
    )
    assert len(runs) == 1


def bring_up(me, repo, name):
    tree = Worktree.create(me, name)
    yield "activity.up", {"workspaceId": tree.id}
    me.call("activity.up", workspaceId=tree.id)
    assert sorted(each["name"] for each in me.call("activity.usage")["activities"]) == ["api", "web"]
    me.call("activity.down", workspaceId=tree.id, waitSeconds=20)


def switch(me, repo, name):
    tree = Worktree.create(me, name)
    before = me.call("session.status")["binding"]["revision"]
    yield "workspace.switch", {"targetWorkspaceId": tree.id}
    binding = me.call("session.status")["binding"]
    assert (binding["workspaceId"], binding["revision"]) == (tree.id, before + 1)


def write_file(me, repo, name):
    yield "files.write", {"path": f"{name}/file", "content": name}
    assert {path.name: path.read_text() for path in (repo / name).glob("[!.]*")} == {"file": name}


def propose(me, repo, name):
    yield (
        "knowledge.createCandidate",
        {"title": name, "content": os.urandom(40).hex(" "), "kind": "convention"},
    )
    entries = every(Direct(me.host, me.host.person(repo)), "knowledge.list", "entries")
    assert [each["title"] for each in entries].count(name) == 1


def create_task(me, repo, name):
    yield "task.create", {"title": name}
    assert [each["title"] for each in every(me, "task.list", "tasks")].count(name) == 1


def create_loop(me, repo, name):
    yield (
        "devloop.create",
        {"name": name, "requirement": "Count.", "testCommand": "true {junit}", "prd": "brief"},
    )
    stored = me.host.home.glob("data/companies/*/projects/*/project.json")
    assert sum(f'"{name}"' in path.read_text() for path in stored) == 1


SCENARIOS = (
    *(create_worktree, clean_up, restore, sync, undo, land, start_activity, bring_up),
    *(switch, write_file, propose, create_task, create_loop),
    *CONFLICTS,
)
SETTINGS = """check = "true"
services.api = { command = "sleep 600", port = false, once = false }
services.web = { command = "sleep 600", port = false, needs = ["api"] }
"""


def kill_at_each(writes, scenario, folder, host):
    """Returns how many kills there were."""
    repo = make_repo(folder / "killed", {**FILES, ".moorage.toml": SETTINGS})
    person = Direct(host, host.person(repo))
    person.call("workspace.trust")
    me = Direct(host, host.client(repo, key="k", allow="high", toolsets=ALL))
    for kills, write in enumerate(writes):
        steps = scenario(me, repo, f"w{write}")
        operation, arguments = next(steps)
        arguments["operationId"] = f"w{write}"
        child = PROCESSES.Process(
            target=call_and_die, args=(dict(os.environ), repo, operation, arguments, write)
        )
        child.start()
        child.join()
        print(f"write {write}")
        assert child.exitcode in (0, -signal.SIGKILL)
        me.call(operation, **arguments)
        next(steps, None)
        assert person.call("operation.list")["operations"] == []
        if child.exitcode == 0:
            return kills
    return len(writes)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_kill_at_every_write_loses_nothing_and_doubles_nothing(scenario, tmp_path, host, record_property):
    kills = kill_at_each(itertools.count(1), scenario, tmp_path, host)
    record_property("kills", kills)
    assert kills


@pytest.mark.parametrize("scenario", [clean_up, sync, undo, CONFLICTS[6]])
def test_a_kill_at_a_sample_of_writes(scenario, tmp_path, host):
    assert kill_at_each([12, 24], scenario, tmp_path, host)
