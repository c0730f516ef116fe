"""Creating and inspecting a worktree of 20,000 files, with an ignored `node_modules` of 50,000."""

import subprocess
import time

from benchmarks.harness import Figure, in_turns, median_ms, sandbox
from mcp_server import open_host
from tests.support.repos import commit, git, make_repo


def fill(folder, count, per_folder):
    for number in range(count):
        path = folder / f"p{number // 500}" / f"d{number // per_folder}" / f"f{number}.js"
        if number % per_folder == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"export const value = {number};\n")


def run() -> list[Figure]:
    with sandbox() as folder, open_host() as host:
        repo = make_repo(folder / "repo", {".gitignore": "node_modules/\n"})
        git(repo, "config", "gc.auto", "0")
        fill(repo / "src", 20_000, 20)
        commit(repo, {})
        git(repo, "gc", "-q")
        caller, names = host.client(repo), (f"b{number}" for number in range(100))

        def create():
            return host.call(caller, "workspace.createWorktree", {"branch": next(names)})["workspace"]

        worktree = create()
        created, added = in_turns(create, lambda: git(repo, "worktree", "add", folder / next(names)), 5)

        root = folder / "repo.worktrees/b0"
        fill(root / "node_modules", 50_000, 10)
        # Git rereads files as new as its index. A worktree in use is past that.
        time.sleep(1.1)
        commit(root, {"feature.js": "1\n"})
        git(repo, "merge", "--squash", "b0")
        commit(repo, {}, "Squash")

        def inspect():
            found = host.call(caller, "workspace.inspectCleanup", {"workspaceId": worktree["id"]})
            assert found["canCleanup"], found
            assert found["delivery"]["state"] == "squashed", found

        def by_hand():
            git(root, "status", "--porcelain")
            subprocess.run(["find", root, "-name", ".git"], stdout=subprocess.DEVNULL, check=True)

        inspected, looked = in_turns(inspect, by_hand, 11)
        listed = median_ms(lambda: host.call(caller, "workspace.list"), 21)
        gits_list = median_ms(lambda: git(repo, "worktree", "list"), 21)
    return [
        Figure(
            "Create a worktree",
            created,
            "ms",
            added,
            "git worktree add",
            "≤ 1.25× + 100 ms",
            created <= 1.25 * added + 100,
        ),
        Figure(
            "Inspect a squashed worktree",
            inspected,
            "ms",
            looked,
            "git status, then find",
            "≤ 2×",
            inspected <= 2 * looked,
        ),
        Figure("List 12 workspaces", listed, "ms", gits_list, "git worktree list"),
    ]
