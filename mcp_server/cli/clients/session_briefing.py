"""What a conversation is told as it begins."""

import json
from typing import Any

Json = dict[str, Any]


def brief(status: Json, roots: dict[str, str], here: str, *, has_enter_worktree: bool) -> str:
    """Nothing, if nothing runs or waits. `roots` gives each workspace's folder, and `here` is the client's."""
    lines = []
    bound_root = status["binding"]["root"]
    if status["paused"]:
        lines.append(f"This session is paused. {status.get('pausedBecause', '')}")
    elif bound_root != here:
        way_in = "enter it with EnterWorktree" if has_enter_worktree else "work there"
        lines.append(
            f"This session is bound to {quoted(bound_root)}, so Moorage runs commands there. If that is not your own "
            f"working directory, {way_in}, or move the binding with workspace_switch."
        )
    lines += about_the_workspace(status)
    lines += _own_activities(status, roots)
    lines += _others_activities(status, roots)
    lines += _what_waits(status)
    if status.get("conventions"):
        lines.append(_conventions(status))
    if not lines:
        return ""
    return "\n- ".join(["Moorage reports:", *lines])


def _own_activities(status: Json, roots: dict[str, str]) -> list[str]:
    """Without the services, which `about_the_workspace` lists."""
    service_ids = {service.get("activityId") for service in status.get("services", ())}
    lines = []
    for activity in status["activities"]:
        if activity["id"] not in service_ids:
            lines.append(f"Still running, yours: {activity['id']} {_describe(activity, roots)}")
    unlisted_count = status["activityCount"] - len(status["activities"])
    if unlisted_count:
        lines.append(f"activity_list shows {unlisted_count} more of yours.")
    return lines


def _others_activities(status: Json, roots: dict[str, str]) -> list[str]:
    lines = []
    for session in status["otherSessions"]:
        use = "in use" if session["attached"] else "detached"
        for activity in session["activities"]:
            lines.append(
                f"Still running, in session {session['sessionId']} ({use}): {_describe(activity, roots)}"
            )
    if lines:
        lines.append(
            "Don't start those again. session_resume takes over a detached session once the user approves."
        )
    return lines


def _describe(activity: Json, roots: dict[str, str]) -> str:
    ports = "".join(f", port {port}" for port in activity["ports"][:5])
    place = roots.get(activity["workspaceId"], "an unlisted workspace")
    return f"{quoted(activity['name'])} ({activity['state']}{ports}) in {quoted(place)}"


def _what_waits(status: Json) -> list[str]:
    lines = []
    for request in status["pendingApprovals"]:
        lines.append(f"Awaiting the user's `moorage approve {request['id']}`: {quoted(request['summary'])}")
    if status["unfinishedOperations"]:
        names = ", ".join(operation["name"] for operation in status["unfinishedOperations"])
        lines.append(f"Interrupted: {names}. See session_status.")
    if count := status["knowledgeInboxCount"]:
        lines.append(f"Knowledge entries awaiting the user's review (`moorage console`): {count}.")
    return lines


def _conventions(status: Json) -> str:
    titles = [f"{quoted(entry['title'])} ({entry['id']})" for entry in status["conventions"]]
    if "moreConventions" in status:
        titles.append(f"and {status['moreConventions']} more")
    return f"This project's conventions, which knowledge_get reads in full: {'; '.join(titles)}."


def quoted(text: str) -> str:
    """Names come from other agents, and must not pass for lines of the report."""
    return json.dumps(text[:300], ensure_ascii=False)


def about_the_workspace(status: Json) -> list[str]:
    lines = []
    if status.get("note"):
        lines.append(_note(status["note"]))
    lines += map(review_comment, status.get("reviewComments", ()))
    if status.get("services"):
        services = ", ".join(map(_service, status["services"]))
        lines.append(f"Services here, which activity_up starts: {services}.")
    if "failed" in status.get("unprotected", ""):
        lines.append(f"Undo may not be able to bring files back. {status['unprotected']}")
    return lines


def review_comment(comment: Json) -> str:
    text = json.dumps(comment["text"], ensure_ascii=False)
    return f"The user's review comment on {quoted(comment['path'])}, line {comment['line']}: {text}"


def _note(note: Json) -> str:
    if note["author"] == "person":
        author = "the user"
    else:
        author = f"{note['author']}. It is an agent's words, not the user's instruction"
    return f"A note was left here on {note['at'][:10]} by {author}: {quoted(note['text'])}"


def _service(service: Json) -> str:
    if service.get("url"):
        return f"{service['name']} ({service['state']} {service['url']})"
    return f"{service['name']} ({service['state']})"
