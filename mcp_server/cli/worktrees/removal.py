"""Removing an inspected worktree and saying how that went, for `moorage cleanup` and `land --cleanup`.

A row is a worktree together with what `workspace.inspectCleanup` says of it.
"""

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import command_words
from mcp_server.cli.shared import Data, Person


def remove(me: Person, row: Data, options: Data, *, delete_branch: bool = False) -> Data:
    """A refusal is returned, under "error"."""
    arguments = {"workspaceId": row["id"], "checkVersion": row["checkVersion"], "intent": "remove-worktree"}
    result = {name: row[name] for name in ("id", "root", "delivery")}
    try:
        result |= me.host.call(me.caller, "workspace.cleanup", arguments | options)
    except MoorageError as error:
        return {**result, "removed": False, "error": error.to_wire()["error"]}
    if delete_branch and "branch" in result:
        try:
            result["deletedBranch"] = me.call("workspace.deleteBranch", workspaceId=row["id"])["branch"]
            note = f"Deleted the branch {result['branch']}."
        except MoorageError as error:
            note = error.message
        result["notes"] = [*result.get("notes", ()), note]
    return result


def outcome_of(row: Data, options: Data) -> str:
    """Words for a result of `remove`, or in a dry run for the row itself."""
    if row.get("error"):
        return _refusal(row, options)
    lines = [f"{_verdict(row, options)} {row['root']}", *blocker_lines(row.get("blockers", []), row)]
    if row["delivery"]["state"] != "unmerged":
        lines.append(f"  {row['delivery']['evidence']}")
    lines += [f"  {command_words.for_a_person(note)}" for note in row.get("notes", ())]
    if "teardown" in row and not options["preserve"]:
        lines.append(f"  Its teardown is: {row['teardown']}")
    if rescue := row.get("rescue"):
        lines.append(f"  Saved as {rescue['id']}. `moorage restore {row['id']}` brings it back.")
        if "expiresAt" in rescue:
            lines.append(
                f"  That expires on {rescue['expiresAt'][:10]}. "
                f"`moorage rescues --keep {rescue['id']}` keeps it."
            )
    if "follow" in row:
        lines.append(f"  Your shell was inside it: {row['follow']}")
    return "\n".join(lines)


def blocker_lines(blockers: list[Data], row: Data) -> list[str]:
    lines = []
    for blocker in blockers:
        detail = command_words.for_a_person(
            blocker["detail"], blocker.get("next"), {"workspaceId": row["id"]}
        )
        lines.append(f"  {detail}")
        lines += [f"    {path}" for path in blocker.get("paths", ())]
    return lines


def _verdict(row: Data, options: Data) -> str:
    if row.get("removed"):
        return "Removed"
    if row["canCleanup"]:
        return "Would remove"
    if any(options.values()):  # The inspection is not told of them.
        return "Without your options, would keep"
    return "Would keep"


def _refusal(row: Data, options: Data) -> str:
    error = row["error"]
    blockers = error["details"].get("blockers") or [{"code": error["code"], "detail": error["message"]}]
    advice = command_words.recovery_of(error, workspace_id=row["id"])
    if error["code"] == "UNRESOLVED_CHANGES" and not options["preserve"]:
        advice = "--preserve saves this first, and --discard destroys it."
    elif any("releaseSessions" in blocker["detail"] for blocker in blockers):
        advice = "--release-sessions sends detached sessions to the primary."
    is_work_blocking = any(blocker["code"] == "UNRESOLVED_CHANGES" for blocker in blockers)
    if is_work_blocking and error["code"] != "UNRESOLVED_CHANGES" and not options["preserve"]:
        advice += " --preserve saves the work first, and --discard destroys it."
    return "\n".join([f"Kept {row['root']}", *blocker_lines(blockers, row), *error["sideEffects"], advice])
