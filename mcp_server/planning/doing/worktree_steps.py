"""The two ends of a task's worktree: making it and setting it up, and removing it once its work has landed."""

import re
import time
import unicodedata
from contextlib import suppress

from mcp_server.activities import registry, verdicts, workers
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.planning.doing import leftovers
from mcp_server.planning.doing.course import Course
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks import run_views
from mcp_server.planning.tasks.models import Task
from mcp_server.vcs import refs
from mcp_server.workspaces import repository, set_up

CHORES_SECONDS = 120
"""How long a cleanup waits for a finished agent's lessons to be proposed."""


def start(course: Course, base: str) -> Event:
    root = workspaces.primary(course.host.db, course.run.home_id).root
    taken = {refs.local_name(ref).casefold() for ref in refs.branches(root).tips}
    usual = branch_name(course.task)
    branch = usual
    number = 1
    while branch in taken:
        number += 1
        branch = f"{usual}-{number}"
    return Event("started", facts={"branch": branch, "base": base})


def branch_name(task: Task) -> str:
    """The first words of its title, and the end of its id."""
    plain = unicodedata.normalize("NFKD", task.title).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", plain.lower().replace("'", ""))
    beginning = "-".join(words[:5])[:40].strip("-")
    return f"{beginning or 'task'}-{task.id[-4:].lower()}"


def prepare(course: Course) -> Event:
    progress = course.progress
    if progress.workspace_id is None:
        created = course.call_once(
            "workspace.createWorktree",
            branch=progress.branch,
            baseRef=progress.base,
            fetch=course.run.options.pr,
        )
        return Event("noted", facts={"workspace_id": created["workspace"]["id"]})
    require_set_up(course)
    made = leftovers.uncommitted_now(repository.with_git(course.workspace))
    return Event("prepared", facts={"made_by_setup": made})


def require_set_up(course: Course) -> None:
    """Wait for the worktree's set-up. One that did not pass runs once more, since a kill or a registry may be why."""
    host = course.host
    workspace = course.workspace
    course.wait(lambda: not set_up.is_running(host, workspace))
    if set_up.failure(host, workspace) is None:
        return
    command = course.in_force.settings.setup
    started = course.call("activity.start", workspaceId=workspace.id, command=command, waitSeconds=0)
    activity_id = started["activity"]["id"]
    course.wait(lambda: verdicts.is_due(registry.get(host, activity_id)))
    verdict = verdicts.of(registry.get(host, activity_id))
    if verdict.outcome != "passed":
        raise MoorageError(
            "INVALID_STATE", f"Its worktree's set-up {verdict.how}.", f"See `moorage logs {activity_id}`."
        )


def clean_up(course: Course) -> Event:
    """A worktree that cannot go stays, and the task is done all the same."""
    progress = course.progress
    sentences = [progress.outcome or ""]
    if progress.left_out:
        sentences.append(f"Left out of its commit: {', '.join(progress.left_out[:10])}.")
    try:
        _remove(course)
    except MoorageError as error:
        course.wait(lambda: True)  # A stop may be why.
        why = error.message.removeprefix("Nothing was removed. ")
        sentences.append(f"Its worktree stays: {why} `moorage cleanup {progress.branch}` shows the ways on.")
    tokens = run_views.tokens_of(course.host, progress)
    return Event("cleaned", " ".join(sentences), facts={"tokens": tokens, "made_by_setup": {}})


def _remove(course: Course) -> None:
    workspace = course.workspace
    if workspace.state in ("active", "removing"):
        if workspace.state == "active" and workspace.root.exists():
            _await_chores(course)
            course.call("activity.down", workspaceId=workspace.id, waitSeconds=120)
            leftovers.remove_what_setup_made(repository.with_git(workspace), course.progress.made_by_setup)
        inspected = course.call("workspace.inspectCleanup", workspaceId=workspace.id)
        course.call(
            "workspace.cleanup",
            workspaceId=workspace.id,
            checkVersion=inspected["checkVersion"],
            intent="remove-worktree",
        )
    with suppress(MoorageError):  # A branch that holds more than has landed is kept.
        course.call("workspace.deleteBranch", workspaceId=workspace.id)


def _await_chores(course: Course) -> None:
    agent = run_views.agent_of(course.host, course.progress)
    if agent is None or agent.state != "finished":
        return
    deadline = time.monotonic() + CHORES_SECONDS

    def has_ended() -> bool:
        return workers.observe(course.host, agent.activity_id) != "alive"

    course.wait(lambda: has_ended() or time.monotonic() > deadline)
    if not has_ended():
        course.call("activity.stop", activityId=agent.activity_id)
        course.wait(has_ended)
