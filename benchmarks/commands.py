"""Commands, hooks and one activity, beside release 0.2.0, which is taken from this repository's history."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyio

from benchmarks.harness import Figure, compared, sandbox
from benchmarks.servers import call, connected, medians, moorage
from tests.support.clients import MOORAGE
from tests.support.repos import git, make_repo

RELEASE = "5db5963"


def run():
    with sandbox() as folder:
        old = folder / "release"
        git(Path(__file__).parents[1], "clone", "--quiet", ".", old)
        git(old, "checkout", "--quiet", RELEASE)
        subprocess.run([sys.executable, "-m", "compileall", "-q", old / "mcp_server"], check=True)
        as_old = [
            "env",
            f"PYTHONPATH={old}",
            "PYTHONSAFEPATH=1",
            f"MOORAGE_HOME={os.environ['MOORAGE_HOME']}-old",
        ]
        repo = make_repo(folder / "repo")

        def both(measure, *arguments, stdin="", most=1, rounds=15):
            options = {"cwd": repo, "input": stdin, "text": True, "check": True, "capture_output": True}
            ours, theirs = (
                partial(subprocess.run, [*way, *MOORAGE, *arguments], **options) for way in ([], as_old)
            )
            return compared(measure, ours, theirs, "0.2.0", most, rounds)

        async def echo():
            async with (
                connected(moorage(repo)) as (ours, _),
                connected([*as_old, *moorage(repo)]) as (theirs, _),
            ):
                start = partial(call, command="echo hi", waitSeconds=10)
                return await medians([partial(start, each, "activity_start") for each in (ours, theirs)], 50)

        now, then = anyio.run(echo)
        event = {
            "hook_event_name": "SessionStart",
            "session_id": "bench",
            "cwd": str(repo),
            "source": "startup",
        }
        figures = [
            Figure("echo, start to result", now, "ms", then, "0.2.0", "≤ 1×", now <= then),
            both("moorage ps", "ps", most=0.7),
            both("moorage status", "status"),
            both("the SessionStart hook", "hook", stdin=json.dumps(event)),
        ]
        for number in range(50):
            git(repo, "worktree", "add", folder / f"w{number}")
        return [*figures, both("moorage worktrees, with 50", "worktrees", rounds=5)]
