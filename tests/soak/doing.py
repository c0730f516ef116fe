"""`do` under kills: what must hold of its tasks, how a person follows its advice, and killing it at random.

Each task here has one word for a title, and its agent makes a file of that name. It then makes another in the folder
`written`, which shows that there is work to lose.
"""

import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from mcp_server.base.errors import MoorageError
from tests.soak import landings
from tests.soak.audit import every, marked_processes
from tests.support.clients import eventually, moorage
from tests.support.repos import git

AT_REST = ("done", "held", "blocked", "interrupted")
"""The stages that a task of these may show once no worker has it."""
MOST_REPEATS = 3
"""How often a person may have to act, once the kills have ended: to go on, to go on after a dead agent, to approve."""


def work(name, written):
    return f"echo {name} > {name}; touch {written}/{name}"


def at_rest(person, task_id):
    """The task, or None while a worker has it."""
    person.call("task.runs")  # As `moorage status` does. It sets going what has had news.
    runs = person.call("task.runs", taskIds=[task_id])
    if runs["state"] == "running":
        return None
    return runs["tasks"][0]


def wrong_with(person, repo, task, written):
    """Of a task that is at rest."""
    name = task["title"]
    run = task["run"]
    landed = git(repo, "log", "--format=%s", "main", "--", name).split("\n").count(name)
    trees = [
        each
        for each in every(person, "workspace.list", "workspaces")
        if each.get("branch", "").startswith(f"{name}-")
    ]
    agents = [each for each in every(person, "agent.list", "agents") if each["title"] == name]
    for what, count in (("commits on main", landed), ("worktrees", len(trees)), ("agents", len(agents))):
        if count > 1 or (count == 0 and task["status"] == "done"):
            yield f"{name} is {task['status']}, and has {count} {what}: {run}"
    if (written / name).exists() and not landed and not any(_has_the_work(tree, name) for tree in trees):
        yield f"the work of {name} is lost: {run}"
    if run["stage"] not in AT_REST or not run.get("reason"):
        yield f"{name} has no worker, and shows {run}"


def _has_the_work(tree, name):
    """A sync that is under way may have put it aside, on its branch."""
    if tree["availability"] != "available":
        return False
    return Path(tree["root"], name).exists() or bool(git(tree["root"], "ls-tree", tree["branch"], name))


def advised(task):
    """The words of the command that takes an unfinished task on."""
    if task["run"]["stage"] == "held":
        return ["approve", task["run"]["requestId"]]
    return ["do", "--task", task["id"]]


def go_on(person, task):
    """As `advised` does, without waiting."""
    if task["run"]["stage"] == "held":
        person.call("approval.answer", requestId=task["run"]["requestId"], approve=True)
    else:
        person.call("task.run", taskIds=[task["id"]])


def tend(person, repo, task_id, written, faults):
    """Audit a task that is at rest, and set it going again. Returns whether it is done."""
    task = at_rest(person, task_id)
    if task is None:
        return False
    faults += wrong_with(person, repo, task, written)
    if task["run"]["stage"] == "done":
        return True
    try:
        go_on(person, task)
    except MoorageError:
        if at_rest(person, task_id) == task:  # Otherwise news has set it going meanwhile.
            raise
    return False


def finish(person, repo, task_id, written):
    """Once the kills have ended. Yields what is wrong."""
    faults = []
    for _ in range(MOST_REPEATS + 1):
        task = eventually(lambda: at_rest(person, task_id), 120)
        if tend(person, repo, task_id, written, faults):
            break
    else:
        faults.append(f"following the advice does not finish {task}")
    yield from faults
    yield from left_of(person, repo, task)


def left_of(person, repo, task):
    """Of a task that is done."""
    name = task["title"]
    if git(repo, "branch", "--list", f"{name}-*") or f"/{name}-" in git(repo, "worktree", "list"):
        yield f"{name} has left its branch or its worktree: {task['run']}"
    for entry in person.host.interrupted():
        yield from _left_to_settle(person, task, entry)


def _left_to_settle(person, task, entry):
    is_its_own = person.host.db.value("SELECT task_id FROM sessions WHERE id = ?", (entry.session_id,))
    if task["id"] in (is_its_own, *entry.data.get("taskIds", ())):
        yield f"{task['title']} has left {entry.name} to be settled, at {entry.stage!r}"


def leftovers(person, repo):
    """Once every task is done, where nothing else has run."""
    with suppress(AssertionError):  # A worker records its last word just before it exits.
        eventually(lambda: not marked_processes(person.host.home), 20)
    for pid in marked_processes(person.host.home):
        yield f"a process is left: {psutil.Process(pid).cmdline()}"
    for entry in person.call("operation.list")["operations"]:
        yield f"{entry['name']} is left to be settled, at {entry['stage']!r}"
    for request in person.call("approval.list")["approvals"]:
        yield f"a request is left: {request}"
    for command in ("status", "doctor"):
        said = moorage(command, cwd=repo, code=None).stdout
        yield from (f"{command} says: {line}" for line in said.splitlines() if "interrupted" in line.lower())
    if changed := git(repo, "status", "--short"):
        yield f"the primary's files differ from its branch: {changed}"


def do_under_fire(backlog, written, tasks, seed):
    """Workers, agents, landings and their keepers are killed. Returns what went wrong, and the kills by kind."""
    chance = random.Random(seed)
    person = backlog.person
    names = [f"task{number}" for number in range(tasks)]
    task_ids = [backlog.add(name, work(name, written)) for name in names]
    backlog.start(*task_ids)
    faults = []
    kills = Counter()
    pending = task_ids
    while pending and kills.total() < 5 * tasks:
        time.sleep(chance.uniform(0.1, 2))
        live = [each for each in person.call("activity.usage")["activities"] if each["kind"] != "process"]
        if live:
            kind = chance.choice(sorted({each["kind"] for each in live}))
            victim = chance.choice([each for each in live if each["kind"] == kind])
            which = chance.choice(["pid", "pid", "keeper"])
            kills[kind, which] += landings.kill(person.host.home, victim["id"], which)
        pending = [each for each in pending if not tend(person, backlog.repo, each, written, faults)]
    for task_id in task_ids:
        faults += finish(person, backlog.repo, task_id, written)
    return [*faults, *leftovers(person, backlog.repo)], kills
