"""The hooks that come at each of an agent's steps, beside an empty Python. Both are timed by the processor."""

import json
import os
import resource
import statistics
import subprocess
import sys

from benchmarks.harness import Figure, sandbox
from mcp_server.cli.clients.known import program
from tests.support.repos import make_repo

ROUNDS = 41


def processor_ms(command, stdin=b""):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, input=stdin, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def beside_python(measure, event, repo):
    payload = json.dumps({"hook_event_name": event, "session_id": "bench", "cwd": str(repo)}).encode()
    ours = []
    empty = []
    for _ in range(ROUNDS):
        ours.append(processor_ms([*program(), "hook", "codex"], payload))
        empty.append(processor_ms([sys.executable, "-c", ""]))
    value = statistics.median(ours)
    baseline = statistics.median(empty)
    return Figure(measure, value, "ms", baseline, "an empty Python", "≤ 3×", value <= 3 * baseline)


def run():
    with sandbox() as folder:
        del os.environ["MOORAGE_HOME"]  # Most people have none. The state is then in the throwaway HOME.
        repo = make_repo(folder / "repo")
        subprocess.run([*program(), "status"], cwd=repo, check=True, capture_output=True)
        return [
            beside_python("a hook that notes a state", "Stop", repo),
            beside_python("one that also finds no review comment", "UserPromptSubmit", repo),
        ]
