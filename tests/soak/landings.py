"""Many landings at once, with outside commits to the target, and workers and keepers killed at random."""

import json
import os
import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from mcp_server.activities.keeper import record
from mcp_server.catalog.opening import open_host
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree


def land_under_fire(folder, branches, seed):
    """Returns what went wrong, and how many processes were killed."""
    chance, passed = random.Random(seed), folder / "passed-trees"
    repo = make_repo(
        folder / "landed-on",
        {".moorage.toml": f"check = {json.dumps(check_command(passed))}\nland.auto = true\n", "mine": "1\n"},
    )
    (repo / "mine").write_text("an uncommitted edit\n")
    outside, kills = [], 0
    with open_host() as host:
        person = Direct(host, host.person(repo))
        person.call("workspace.trust")
        trees = {
            name: Worktree.create(person, name)
            for name in (f"{'bad' if n % 5 == 4 else 'good'}{n}" for n in range(branches))
        }
        for name, tree in trees.items():
            commit(tree.root, {name: name}, name)
        pending, patience = dict.fromkeys(trees), 4 * branches
        while pending:
            for name, landing_id in list(pending.items()):
                landing = landing_id and person.call("workspace.landing", landingId=landing_id)["landing"]
                if landing and (
                    landing["state"] == "landed"
                    or (landing["state"] == "failed" and "exited" in landing["reason"])
                ):
                    del pending[name]
                elif not landing or landing["state"] not in ("queued", "checking"):
                    asked = {
                        "workspaceId": trees[name].id,
                        "strategy": chance.choice(["rebase", "squash", "merge"]),
                    }
                    pending[name] = person.call("workspace.land", **asked, waitSeconds=0)["landing"]["id"]
            time.sleep(chance.uniform(0, 0.5))
            if (patience := patience - 1) > 0 and chance.random() < 0.25:
                outside += _commit_from_outside(repo, f"outside{patience}")
            elif patience > 0 and pending:
                kills += kill(
                    host.home, chance.choice([*pending.values()][:2]), chance.choice(["pid", "pid", "keeper"])
                )
        for each in person.call("activity.usage")["activities"]:
            person.call("activity.stop", activityId=each["id"], graceSeconds=0, waitSeconds=30)
    return list(_audit(repo, trees, outside, passed)), kills


def _commit_from_outside(repo, name):
    (repo / name).write_text(name)
    for command in (("add", name), ("commit", "-qm", name, name)):
        git(repo, *command, check=False)  # It may meet a landing's lock, as a person's would.
    if name in git(repo, "log", "--format=%s").split():
        return [name]
    eventually(lambda: not (repo / ".git/index.lock").exists())
    git(repo, "rm", "-qf", "--ignore-unmatch", name, check=False)
    (repo / name).unlink(missing_ok=True)
    return []


def kill(home, activity_id, which):
    with suppress(KeyError, psutil.Error):
        process = psutil.Process(int(record.read(f"{home}/activities/{activity_id}")[which]))
        if activity_id in (
            process.environ().get("MOORAGE_ACTIVITY_ID"),
            os.path.basename(process.cmdline()[-1]),
        ):
            process.kill()
            return 1
    return 0


def at_its_end(person, landing_id):
    """The landing, once it is neither queued nor being checked."""

    def ending():
        landing = person.call("workspace.landing", landingId=landing_id)["landing"]
        return landing["state"] not in ("queued", "checking") and landing

    return eventually(ending, 120)


def check_command(passed):
    """A project's check, which fails on a file named `bad…`, and adds each tree that passes to the file `passed`."""
    return f"sleep 0.1; ! ls bad* 2>/dev/null && git rev-parse HEAD^{{tree}} >> {passed}"


def unchecked_moves(repo, passed):
    trees = passed.read_text().split() if passed.exists() else []
    for line in git(repo, "log", "-g", "--format=%T %gs", "main").split("\n"):
        if "moorage" in line and line.split()[0] not in trees:
            yield f"the target was moved to a tree that never passed: {line}"


def _audit(repo, trees, outside, passed):
    yield from unchecked_moves(repo, passed)
    subjects = Counter(git(repo, "log", "--format=%s", "main").split("\n"))
    for name in (*trees, *outside):
        if subjects[name] != (not name.startswith("bad")):
            yield f"{name} is on the target {subjects[name]} times"
    changed = [line for line in git(repo, "status", "--short").split("\n") if "outside" not in line]
    if changed != ["M mine"] or (repo / "mine").read_text() != "an uncommitted edit\n":
        yield f"the primary's files are not as the person left them: {changed}"
