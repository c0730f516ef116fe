"""Seeing, landing, checkpoints and services. `jj` is measured if it is on PATH."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from functools import partial

import psutil

from benchmarks.harness import Figure, compared, in_turns, median_ms, sandbox
from benchmarks.servers import moorage
from benchmarks.workspaces import fill
from mcp_server import open_host
from mcp_server.host.records import workspaces
from mcp_server.workspaces.checkpoints.retention import maintain_if_due
from mcp_server.workspaces.checkpoints.triggers import take_if_changed
from tests.support.clients import MOORAGE, Direct, eventually
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree

SERVICES = """
services.db = { command = "echo ready; sleep 600", port = false, ready_pattern = "ready" }
services.api = { command = "echo ready; sleep 600", port = false, ready_pattern = "ready", needs = ["db"] }
services.web = { command = "echo ready; sleep 600", port = false, ready_pattern = "ready", needs = ["api"] }
"""
NUMBERS = itertools.count()


def run():
    with sandbox() as folder, open_host() as host:
        large = make_repo(folder / "large", {".gitignore": "node_modules/\n"})
        git(large, "config", "gc.auto", "0")
        fill(large / "src", 20_000, 20)
        commit(large, {})
        git(large, "gc", "-q")
        fill(large / "node_modules", 50_000, 10)
        return [
            *landing(host, folder),
            *verdicts(host, folder),
            *services(host, folder),
            *shared_file(host, folder),
            drafting(large),
            *checkpoints(host, large),
            *seeing(host, large),
        ]


def trusting(host, repo):
    person = Direct(host, host.person(repo))
    person.call("workspace.trust")
    return person


def branch_with_a_commit(person):
    name = f"b{next(NUMBERS)}"
    tree = Worktree.create(person, name)
    commit(tree.root, {name: name})
    return tree


def landing(host, folder):
    runs, gate = folder / "check-runs", folder / "gate"
    check = f"until test -e {gate}; do sleep 0.05; done; echo >> {runs}"
    repo = make_repo(folder / "landed-on", {".moorage.toml": f"check = {json.dumps(check)}\n"})
    person = trusting(host, repo)
    for tree in [branch_with_a_commit(person) for _ in range(8)]:
        person.call("workspace.land", workspaceId=tree.id, waitSeconds=0)
    gate.touch()
    eventually(lambda: not person.call("activity.usage")["activities"], 120)
    assert len(list(repo.glob("b*"))) == 8
    count = len(runs.read_text())
    yield Figure(
        "runs of the check for eight branches queued together", count, "", target="≤ 3", met=count <= 3
    )

    trees = [branch_with_a_commit(person) for _ in range(14)]

    def land():
        assert person.call("workspace.land", workspaceId=trees.pop().id)["landing"]["state"] == "landed"

    def by_hand():
        git(root := trees.pop().root, "rebase", "main")
        git(repo, "merge", "--ff-only", root.name)

    ours, theirs = in_turns(land, by_hand, 7)
    yield Figure(
        "one landing", ours, "ms", theirs, "git rebase, git merge", "≤ 2× + 1 s", ours <= 2 * theirs + 1000
    )


def verdicts(host, folder):
    runs = folder / "reported-runs"
    report = "<testsuite><testcase name='one'/></testsuite>"
    check = f'git rev-parse HEAD >> {runs}; echo "{report}" > $MOORAGE_JUNIT/a.xml; [ ! -e bad ]'
    repo = make_repo(folder / "judged", {".moorage.toml": f"check = {json.dumps(check)}\n"})
    person = trusting(host, repo)
    by_hand = git(repo, "rev-parse", "HEAD")
    rounds = 5
    for _ in range(rounds):
        bad = branch_with_a_commit(person)
        commit(bad.root, {"bad": ""})
        assert person.call("workspace.land", workspaceId=bad.id)["landing"]["cause"] == "branch"
        good = branch_with_a_commit(person)
        person.call("workspace.land", workspaceId=good.id, checkOnly=True)
        assert person.call("workspace.land", workspaceId=good.id)["landing"]["state"] == "landed"
    checked = runs.read_text().split()
    landed = git(repo, "rev-list", f"{by_hand}..main").split()
    for measure, count in (
        ("runs of a commit that is checked, landed, and then built on", max(map(checked.count, landed))),
        ("runs of a target's commit that was made by hand", checked.count(by_hand)),
    ):
        yield Figure(measure, count, "", target="1", met=count == 1)


def services(host, folder):
    person = trusting(host, make_repo(folder / "served", {".moorage.toml": SERVICES}))

    def cold():
        person.call("activity.down", waitSeconds=10)
        return median_ms(lambda: person.call("activity.up"), 1) / 3

    step = sorted(cold() for _ in range(7))[3]
    warm = median_ms(lambda: person.call("activity.up"), 21)
    yield Figure(
        "a cold up, for each step of a chain of three", step, "ms", target="≤ 100 ms", met=step <= 100
    )
    yield Figure("up of three services that are up", warm, "ms", target="≤ 50 ms", met=warm <= 50)


def drafting(repo):
    def init():
        subprocess.run(
            [*MOORAGE, "init"], cwd=repo, check=True, stdin=subprocess.DEVNULL, capture_output=True
        )
        (repo / ".moorage.toml").unlink()

    def least_command():
        subprocess.run([*MOORAGE, "ps"], cwd=repo, check=True, capture_output=True)

    ours, theirs = in_turns(init, least_command, 7)
    return Figure("moorage init on 20,000 files", ours, "ms", theirs, "moorage ps", "< 1 s", ours < 1000)


def shared_file(host, folder):
    """Each worktree edits other lines of one file."""

    def listing_of(count):
        lines = [f"{number}\n" for number in range(400)]
        repo = make_repo(folder / f"changelog-{count}", {"CHANGELOG": "".join(lines)})
        person = Direct(host, host.person(repo))
        for number in range(count):
            own = [*lines[: number * 10], "new\n", *lines[number * 10 :]]
            commit(Worktree.create(person, f"b{number}").root, {"CHANGELOG": "".join(own)})
        return partial(person.call, "workspace.list", work=True, limit=100)

    yield compared(
        "the work of 30 worktrees that edit one file", listing_of(30), listing_of(3), "that of 3", 12, 5
    )


def edit(root, count):
    for number in range(count):
        with open(root / f"src/p0/d0/f{number}.js", "a") as file:
            file.write(f"// {next(NUMBERS)}\n")


def size_of(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*")) / 1e6


def checkpoints(host, repo):
    person = Direct(host, host.person(repo))
    workspace = workspaces.get(host.db, person.call("session.status")["binding"]["workspaceId"])

    def take():
        take_if_changed(host, workspace, "benchmark")

    def status():
        git(repo, "status", "--porcelain")

    def hook():
        event = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(repo)}
        subprocess.run([*MOORAGE, "hook"], input=json.dumps(event), text=True, check=True)

    def three_pythons():
        status()
        for _ in range(3):
            subprocess.run([sys.executable, "-c", ""], check=True)

    time.sleep(2.1)  # Git rereads files as new as its index, and so does a checkpoint.
    status()
    take()
    yield compared("a checkpoint, nothing changed", take, status, "git status", 1.5, 21)
    yield compared(
        "the PreToolUse hook, nothing changed", hook, three_pythons, "git status, 3 empty Pythons", 1, 21
    )
    if shutil.which("jj"):
        twin = shutil.copytree(repo, repo.with_name("twin"))
        subprocess.run(["jj", "git", "init"], cwd=twin, check=True, capture_output=True)

        def jj():
            edit(twin, 10)
            subprocess.run(["jj", "status"], cwd=twin, check=True, capture_output=True)

        yield compared(
            "a checkpoint, ten files changed", lambda: (edit(repo, 10), take()), jj, "jj status", 1
        )
    maintain_if_due(host, workspace.project_id)
    before = size_of(host.home / "checkpoints")
    for number in range(1000):
        if number % 10 == 0:
            maintain_if_due(host, workspace.project_id)  # As a server's timer does.
        edit(repo, 1)
        take()
    grown = size_of(host.home / "checkpoints") - before
    yield Figure("1,000 checkpoints of a small edit", grown, "MB", target="< 20 MB", met=grown < 20)

    with subprocess.Popen(moorage(repo), stdin=subprocess.PIPE) as server:
        time.sleep(15)
        process = psutil.Process(server.pid)
        began = sum(process.cpu_times()[:4])
        time.sleep(120)
        share = (sum(process.cpu_times()[:4]) - began) / 1.2
    yield Figure("an idle server, of one core", share, "%", target="< 1%", met=share < 1)


def seeing(host, repo):
    person, roots = Direct(host, host.person(repo)), [repo]
    git(repo, "checkout", ".")
    for count in (10, 50):
        while len(roots) <= count:
            roots.append(Worktree.create(person, f"b{next(NUMBERS)}").root)
            (roots[-1] / f"src/p1/d25/f{500 + len(roots) % 20}.js").write_text(f"// {len(roots)}\n")
        time.sleep(1.1)

        def by_hand():
            for root in roots:
                git(root, "status", "--porcelain")

        by_hand()
        listing = partial(person.call, "workspace.list", work=True, limit=100)
        yield compared(f"the work of {count} worktrees", listing, by_hand, "git status in each", 2.5, 3)
