"""`moorage do --ready` as a command, with scripted agents that get it right at once and a check of one second."""

import os
import shlex
import subprocess
import time
from dataclasses import dataclass

from benchmarks.harness import Figure, sandbox
from examples.scripted_model import ScriptedModel
from mcp_server import open_host
from tests.planning.doing.crew import Backlog, Crew
from tests.support.clients import MOORAGE, Direct
from tests.support.repos import commit, git, make_repo

TASKS = 20
SLOW_TASKS = 6
"""The fewest that fill three places twice. With three, no task would wait for a place, or start from another's work."""
AGENT_SECONDS = 10
MOST_SECONDS_A_TASK = 3
LEAST_SPEED_UP = 2


class TimedCrew(Crew):
    """Each agent waits for `seconds` before its first reply."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds
        self.spans = []

    def __call__(self, request):
        began = time.time()
        if request.tools and request.turn == 0:
            time.sleep(self.seconds)
        reply = super().__call__(request)
        self.spans.append((began, time.time()))
        return reply


@dataclass
class Timing:
    total_seconds: float
    others_seconds: float
    """While a check ran or the script was at work."""


def covered_seconds(spans):
    """Time that several spans share counts once."""
    covered = 0
    reached = 0
    for began, ended in sorted(spans):
        covered += max(0, ended - max(began, reached))
        reached = max(reached, ended)
    return covered


def _check_spans(marks):
    return [
        (mark.with_suffix(".began").stat().st_mtime, mark.stat().st_mtime) for mark in marks.glob("*.ended")
    ]


def _time_a_run(task_count, parallel, agent_seconds):
    crew = TimedCrew(agent_seconds)
    with sandbox() as folder, ScriptedModel(crew) as model:
        os.environ.update(model.environment)
        repo = make_repo(folder / "repo")
        marks = folder / "checks"
        marks.mkdir()
        check = f'mark=$(mktemp {shlex.quote(str(marks))}/XXXXXX); touch "$mark.began"; sleep 1; touch "$mark.ended"\n'
        commit(repo, {"check.sh": check, ".moorage.toml": 'check = "sh check.sh"\nland.auto = true\n'})
        names = {f"page-{number}" for number in range(task_count)}
        with open_host() as host:
            backlog = Backlog(Direct(host, host.person(repo)), repo, crew)
            backlog.person.call("workspace.trust")
            for name in sorted(names):
                backlog.add(f"Add {name}", f"echo {name} > {name}")

        command = [*MOORAGE, "do", "--ready", "--parallel", str(parallel)]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=repo, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        total_seconds = time.perf_counter() - began

        assert done.returncode == 0, done.stdout + done.stderr
        assert names <= set(git(repo, "ls-tree", "--name-only", "main").splitlines())
        return Timing(total_seconds, covered_seconds([*_check_spans(marks), *crew.spans]))


def _own_time(task_count):
    """One at a time, so that none of Moorage's work is hidden behind another task's check."""
    timing = _time_a_run(task_count, 1, 0)
    own = (timing.total_seconds - timing.others_seconds) / task_count
    return Figure(
        f"Moorage's own time a task, of {task_count} done one at a time",
        own,
        "s",
        timing.others_seconds / task_count,
        "the checks and the model",
        f"≤ {MOST_SECONDS_A_TASK} s",
        own <= MOST_SECONDS_A_TASK,
    )


def _speed_up(task_count, agent_seconds):
    alone = _time_a_run(task_count, 1, agent_seconds).total_seconds
    together = _time_a_run(task_count, 3, agent_seconds).total_seconds
    times = alone / together
    title = f"{task_count} tasks whose agents take {agent_seconds} s, three at once"
    return [
        Figure(title, together, "s", alone, "one at a time"),
        Figure(
            "how many times faster that is",
            times,
            "",
            target=f"≥ {LEAST_SPEED_UP}",
            met=times >= LEAST_SPEED_UP,
        ),
    ]


def run(tasks=TASKS, slow_tasks=SLOW_TASKS, agent_seconds=AGENT_SECONDS):
    return [_own_time(tasks), *_speed_up(slow_tasks, agent_seconds)]
