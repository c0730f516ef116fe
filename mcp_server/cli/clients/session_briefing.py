"""What a conversation is told as it begins."""

import json
from typing import Any

Json = dict[str, Any]


def brief(status: Json, roots: dict[str, str], here: str) -> str:
    """Nothing, if nothing runs or waits. `roots` gives each workspace's folder, and `here` is the client's."""

    def running(activity: Json) -> str:
        ports = "".join(f", port {port}" for port in activity["ports"][:5])
        place = roots.get(activity["workspaceId"], "an unlisted workspace")
        return f"{quoted(activity['name'])} ({activity['state']}{ports}) in {quoted(place)}"

    lines = []
    if status["paused"]:
        lines.append(f"This session is paused. {status.get('pausedBecause', '')}")
    elif (root := status["binding"]["root"]) != here:
        lines.append(
            f"This session is bound to {quoted(root)}, so Moorage runs commands there. If that is not your own "
            "working directory, enter it with EnterWorktree, or move the binding with workspace_switch."
        )
    lines += [f"Still running, yours: {each['id']} {running(each)}" for each in status["activities"]]
    if more := status["activityCount"] - len(status["activities"]):
        lines.append(f"activity_list shows {more} more of yours.")
    busy = [other for other in status["otherSessions"] if other["activities"]]
    for other in busy:
        held = "in use" if other["attached"] else "detached"
        lines += [
            f"Still running, in session {other['sessionId']} ({held}): {running(each)}"
            for each in other["activities"]
        ]
    if busy:
        lines.append(
            "Don't start those again. session_resume takes over a detached session once the user approves."
        )
    lines += [
        f"Awaiting the user's `moorage approve {each['id']}`: {quoted(each['summary'])}"
        for each in status["pendingApprovals"]
    ]
    if interrupted := status["unfinishedOperations"]:
        lines.append(f"Interrupted: {', '.join(each['name'] for each in interrupted)}. See session_status.")
    if count := status["knowledgeInboxCount"]:
        lines.append(f"Knowledge entries awaiting the user's review (`moorage console`): {count}.")
    return "\n- ".join(["Moorage reports:", *lines]) if lines else ""


def quoted(text: str) -> str:
    """Names come from other agents, and must not pass for lines of the report."""
    return json.dumps(text[:300], ensure_ascii=False)
