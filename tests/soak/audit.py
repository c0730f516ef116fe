"""What must hold afterwards. Each check yields what it finds wrong."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from mcp_server.activities.keeper import orders
from tests.support.clients import eventually
from tests.support.repos import git


def every(person, operation, field, **arguments):
    page = person.call(operation, **arguments)
    while True:
        yield from page[field]
        if "nextCursor" not in page:
            return
        page = person.call(operation, **arguments, cursor=page["nextCursor"])


def marked_processes(home):
    """The activity id of each living process that an activity of this state directory started."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            environment = process.environ()
            if environment.get("MOORAGE_HOME") == str(home) and "MOORAGE_ACTIVITY_ID" in environment:
                found[process.pid] = environment["MOORAGE_ACTIVITY_ID"]
    return found


def processes_are_accounted_for(person, ledger, home):
    listed = {each["id"]: each for each in every(person, "activity.list", "activities")}
    yield from (f"activity {each} is missing" for each in ledger.activities - set(listed))
    yield from (
        f"{each} runs after its stop" for each in ledger.stopped if listed[each]["state"] == "running"
    )
    for pid, activity_id in marked_processes(home).items():
        if "exit" in listed.get(activity_id, {}):
            yield f"process {pid} lives, but {activity_id} is {listed[activity_id]['state']}"
    for activity in listed.values():
        kept = orders.has_keeper(f"{home}/activities/{activity['id']}")
        if (
            not kept
            and person.call("activity.status", activityId=activity["id"])["activity"]["state"] == "running"
        ):
            yield f"{activity['id']} is shown running with no keeper"

    def all_stopped():
        live = person.call("activity.usage")["activities"]
        for activity in live:
            person.call("activity.stop", activityId=activity["id"], graceSeconds=0.5)
        return not live

    eventually(all_stopped, 120)
    yield from (f"process {pid} of {owner} was left behind" for pid, owner in marked_processes(home).items())


def effects_happened_once(person, ledger, home):
    yield from (
        f"{path.name} ran twice" for path in ledger.effects.iterdir() if path.read_text() not in ("x\n", "")
    )
    for activity_id, (token, code) in ledger.commands.items():
        ending = person.call("activity.status", activityId=activity_id)["activity"]["exit"]
        if ending["reason"] == "exit" and (
            ending.get("code") != code or not (ledger.effects / token).exists()
        ):
            yield f"{activity_id} has a false exit: {ending}"


def records_are_there_once(person, ledger, home):
    loops = list(home.glob("data/companies/*/projects/*/project.json"))
    stored = Counter(
        [
            *((each["title"], "entry") for each in every(person, "knowledge.list", "entries")),
            *((each["title"], "task") for each in every(person, "task.list", "tasks")),
            *((each["name"], "project") for each in every(person, "project.list", "projects")),
            *((json.loads(path.read_text())["name"], "loop") for path in loops),
            *(
                (path.stem, "memory")
                for path in home.glob("data/companies/*/memory/repositories/*/coder/*.md")
            ),
        ]
    )
    yield from (
        f"{record} is stored {stored[record]} times"
        for record in ledger.records.items()
        if stored[record] != 1
    )
    for entry_id, count in ledger.reuses.items():
        offers = "SELECT count(*) FROM knowledge_events WHERE entry_id = ? AND type = 'injected'"
        uses = count + person.host.db.value(offers, (entry_id,))
        if (found := person.call("knowledge.get", id=entry_id)["entry"]["reuseCount"]) != uses:
            yield f"{entry_id} was reused or offered {uses} times, and says {found}"
    for path in loops:
        changes = [json.loads(line) for line in path.with_name("changelog.ndjson").read_text().splitlines()]
        revisions = [change["rev"] for change in changes if change["kind"] == "sdd_rev"]
        if revisions != list(range(1, ledger.moves.pop(path.parent.name, 0) + 1)):
            yield f"{path.parent.name} has the SDD revisions {revisions}"
    for task_id, count in ledger.moves.items():
        status = person.call("task.get", taskId=task_id)["task"]["status"]
        if status != ("in_progress" if count % 2 else "in_review"):
            yield f"{task_id} is {status} after {count} moves"


def no_work_is_lost(person, ledger, home):
    def listed():
        return {each["id"]: each for each in every(person, "workspace.list", "workspaces")}

    before = listed()
    for workspace_id in ledger.worktrees:
        state = before[workspace_id]["availability"]
        if state != ("removed" if workspace_id in ledger.removed else "available"):
            yield f"{workspace_id} is {state}"
        if state == "removed":
            if Path(before[workspace_id]["root"]).exists():
                yield f"{workspace_id} is shown removed, and its folder is there"
            person.call("workspace.restore", workspaceId=workspace_id)
    after = listed()
    for workspace_id, name, text in ledger.files:
        path = Path(after[workspace_id]["root"], name)
        if not path.exists() or path.read_text().split().count(text) != 1:
            yield f"{path} does not hold {text} once"
    for where, acknowledged, command in (
        ("index", ledger.staged, ["ls-files"]),
        ("commits", ledger.committed, ["ls-tree", "--name-only", "HEAD"]),
    ):
        for workspace_id, name in acknowledged:
            if not git(after[workspace_id]["root"], *command, name):
                yield f"{name} has left the {where} of {workspace_id}"
    primary = person.call("session.status")["binding"]["root"]
    git(primary, "fsck", "--no-dangling")
    branches = Counter(each.get("branch") for each in after.values())
    yield from (
        f"{branch} has {branches[branch]} worktrees"
        for branch in ledger.worktrees.values()
        if branches[branch] != 1
    )


def the_store_is_sound(person, ledger, home):
    if (verdict := person.host.db.value("PRAGMA integrity_check")) != "ok":
        yield verdict
    yield from (f"a dangling reference in {row[0]}" for row in person.host.db.all("PRAGMA foreign_key_check"))
    for entry in every(person, "operation.list", "operations"):
        # Nothing can show whether input arrived, and a killed worker repeats nothing.
        if entry["name"] != "activity.write" and entry["operationId"].startswith("t"):
            yield f"{entry['name']} was repeated and is still unfinished: {entry}"


CHECKS = (
    processes_are_accounted_for,
    effects_happened_once,
    records_are_there_once,
    no_work_is_lost,
    the_store_is_sound,
)
