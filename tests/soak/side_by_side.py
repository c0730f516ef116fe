"""Checks that run side by side, under kills: never more than `[land] parallel`, and each with its own verdict."""

from mcp_server.activities import store
from mcp_server.activities.models import HELD_EXIT_CODE
from tests.soak import landings
from tests.soak.spare_worktrees import commit_only, spare_worktree
from tests.support.repos import git

PARALLEL = 2
CONFIG = f"[land]\nparallel = {PARALLEL}\n"
EXPECTED = ("checks side by side", "check passed", "check failed")


def check_command(ledger):
    """The project's check. It notes when it begins and ends, and takes longer over a file named `…slow…`."""
    note = f"$MOORAGE_ACTIVITY_ID >> {ledger.check_runs}"
    verdict = landings.check_command(ledger.passed_trees)
    return f"echo begin {note}; trap 'echo end {note}' EXIT; if ls *slow* 2>/dev/null; then sleep 1; fi; {verdict}"


def check_side_by_side(me):
    """Ask for more checks than may run at once, unless some that were asked for are still to end."""
    for landing_id in list(me.ledger.checks)[-PARALLEL:]:
        if me.read("workspace.landing", landingId=landing_id)["landing"]["state"] in ("queued", "checking"):
            return
    workspace_id = spare_worktree(me, "checked worktree")
    for _ in range(PARALLEL + 1):
        name = me.random.choice(["bad", "", "", ""]) + f"slow{me.token()}"
        commit_only(me.root(workspace_id), name)
        landing = me.change("workspace.land", workspaceId=workspace_id, checkOnly=True, waitSeconds=0)[
            "landing"
        ]
        me.ledger.checks[landing["id"]] = name


def each_check_has_its_own_verdict(person, ledger, home):
    """`landings_end` sees to it that the target moves only to trees that passed."""
    primary = person.call("session.status")["binding"]["root"]
    for landing_id, name in ledger.checks.items():
        landing = landings.at_its_end(person, landing_id)
        if landing["state"] == "failed" and "Land it again" in landing["reason"]:  # It was killed.
            continue
        ledger.outcomes[f"check {landing['state']}"] += 1
        if landing["state"] != ("failed" if name.startswith("bad") else "passed"):
            yield f"the check of {name} ended as {landing}"
    if landed := git(primary, "log", "--format=%h %s", "main", "--", "*slow*", "bad*"):
        yield f"main has had what failed, or was only to be checked: {landed}"


def _held_a_slot_throughout(person, activity_id):
    """A loop runs the project's check too, in no slot. A worker that is killed loses its slot before its check ends."""
    run = store.get(person.host.db, activity_id)
    if run.name != "landing check":
        return False
    worker = person.call("activity.wait", activityId=run.parent_activity_id, waitSeconds=20)["activity"]
    return worker.get("exit", {}).get("code") in (0, 1, HELD_EXIT_CODE)


def the_limit_holds(person, ledger, home):
    """A run that a kill has cut short has no end on record, and is left out."""
    notes = [line.split() for line in ledger.check_runs.read_text().splitlines()]
    ended = {activity_id for event, activity_id in notes if event == "end"}
    counted = {activity_id for activity_id in ended if _held_a_slot_throughout(person, activity_id)}
    running = set()
    for event, activity_id in notes:
        if event == "end":
            running.discard(activity_id)
        elif activity_id in counted:
            running.add(activity_id)
            ledger.outcomes["checks side by side"] += len(running) > 1
            if len(running) > PARALLEL:
                yield f"these checks ran at once: {sorted(running)}"


CHECKS = (each_check_has_its_own_verdict, the_limit_holds)
