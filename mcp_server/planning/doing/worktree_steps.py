"""The two ends of a task's worktree: making it and setting it up, and removing it once its work has landed."""

import os
import re
import time
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from mcp_server.activities import registry, verdicts, workers
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.base import generated
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.planning.doing import leftovers
from mcp_server.planning.doing.course import Course
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks import run_views
from mcp_server.planning.tasks.run_records import WORKTREE_STAYS
from mcp_server.vcs import refs
from mcp_server.workspaces import repository, set_up

CHORES_SECONDS = 120
"""How long a cleanup waits for a finished agent's lessons to be proposed."""


def start(course: Course, base: str) -> Event:
    root = workspaces.primary(course.host.db, course.run.home_id).root
    taken = {refs.local_name(ref).casefold() for ref in refs.branches(root).tips}
    usual = branch_name(course.title, course.run.id)
    branch = usual
    number = 1
    while branch in taken:
        number += 1
        branch = f"{usual}-{number}"
    return Event("started", facts={"branch": branch, "base": base})


def branch_name(title: str, task_id: str) -> str:
    """The first words of a task's title, and the end of its id."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", plain.lower().replace("'", ""))
    beginning = "-".join(words[:5])[:40].strip("-")
    return f"{beginning or 'task'}-{task_id[-4:].lower()}"


def prepare(course: Course) -> Event:
    progress = course.progress
    if progress.workspace_id is None:
        created = course.call_once(
            "workspace.createWorktree",
            branch=progress.branch,
            baseRef=progress.base,
            fetch=course.run.options.pr,
        )
        workspace = repository.with_git(workspaces.get(course.host.db, created["workspace"]["id"]))
        made = {}
        if not progress.is_resumed:  # Nobody has been there yet, so these are a hook's or a filter's.
            made = leftovers.uncommitted_now(workspace)
        return Event("noted", facts={"workspace_id": workspace.id, "made_by_setup": made})
    made = await_set_up(course)
    if set_up.failure(course.host, course.workspace) is None:
        return Event("prepared", facts={"made_by_setup": made})
    # Once more, since a kill or a registry may be why.
    command = course.in_force.settings.setup
    work_before = somebodys_work(course, made)
    started = course.call("activity.start", workspaceId=progress.workspace_id, command=command, waitSeconds=0)
    again = _await_end(course, started["activity"]["id"])
    facts = {"made_by_setup": made | _written_by(course, again, work_before)}
    verdict = verdicts.of(again)
    if verdict.outcome == "passed":
        return Event("prepared", facts=facts)
    return Event(
        "blocked", f"Its worktree's set-up {verdict.how}. See `moorage logs {again.id}`.", facts=facts
    )


def somebodys_work(course: Course, made_by_setup: Mapping[str, str] | None = None) -> set[str]:
    """The uncommitted files that no set-up has made. They stay work, whatever a later set-up does to them."""
    made = made_by_setup or course.progress.made_by_setup
    now = leftovers.uncommitted_now(repository.with_git(course.workspace))
    return {path for path, content in now.items() if made.get(path) != content}


def await_set_up(course: Course, work_before: Collection[str] = ()) -> dict[str, str]:
    """Wait for the worktree's latest set-up. Returns all that its set-ups have left uncommitted."""
    workspace = course.workspace
    row = activity_store.latest_setup(course.host.db, workspace.project_id, workspace.id)
    if row is None:
        return course.progress.made_by_setup
    return course.progress.made_by_setup | _written_by(course, _await_end(course, row.id), work_before)


def _await_end(course: Course, activity_id: str) -> Activity:
    course.wait(lambda: verdicts.is_due(registry.get(course.host, activity_id)))
    return registry.get(course.host, activity_id)


def _written_by(course: Course, activity: Activity, work_before: Collection[str]) -> dict[str, str]:
    """The uncommitted files that were last written while it ran. An earlier or a later edit is somebody's work."""
    if activity.command_exit is None:  # Its end was not seen, so there is no telling.
        return {}
    began = datetime.fromisoformat(activity.started_at).timestamp()
    ended = (
        datetime.fromisoformat(activity.command_exit.observed_at).timestamp() + 0.001
    )  # It is in milliseconds.
    workspace = repository.with_git(course.workspace)
    return {
        path: content
        for path, content in leftovers.uncommitted_now(workspace).items()
        if content and path not in work_before and began <= os.lstat(workspace.root / path).st_ctime <= ended
    }


def clean_up(course: Course) -> Event:
    """A worktree that cannot go stays, and the task is done all the same."""
    progress = course.progress
    sentences = [progress.outcome or ""]
    if progress.left_out:
        sentences.append(f"Left out of its commit: {', '.join(progress.left_out[:10])}.")
    try:
        sentences += _remove(course)
    except MoorageError as error:
        course.wait(lambda: True)  # A stop may be why.
        why = error.message.removeprefix("Nothing was removed. ")
        sentences.append(f"{WORKTREE_STAYS} {why} `moorage cleanup {progress.branch}` shows the ways on.")
    tokens = run_views.tokens_of(course.host, progress)
    return Event("cleaned", " ".join(sentences), facts={"tokens": tokens, "made_by_setup": {}})


def _remove(course: Course) -> list[str]:
    """Returns what to say of it."""
    sentences = []
    workspace = course.workspace
    if workspace.state in ("active", "removing"):
        if workspace.state == "active" and workspace.root.exists():
            _await_chores(course)
            course.call("activity.down", workspaceId=workspace.id, waitSeconds=120)
            if course.progress.made_by_setup:
                course.host.checkpoint(workspace, "before the set-up's files were removed")
            leftovers.remove_what_setup_made(repository.with_git(workspace), course.progress.made_by_setup)
        inspected = course.call("workspace.inspectCleanup", workspaceId=workspace.id)
        lock_files = _lock_files_in_the_way(inspected)
        course.call(
            "workspace.cleanup",
            workspaceId=workspace.id,
            checkVersion=inspected["checkVersion"],
            intent="remove-worktree",
            preserve=bool(lock_files),
        )
        if lock_files:
            sentences.append(
                f"Saved {', '.join(lock_files)}: `moorage restore {workspace.id}` brings it back."
            )
    with suppress(MoorageError):  # A branch that holds more than has landed is kept.
        course.call("workspace.deleteBranch", workspaceId=workspace.id)
    return sentences


def _lock_files_in_the_way(inspected: Mapping[str, Any]) -> list[str]:
    """Empty unless nothing else keeps the worktree. A cleanup that saves files would leave a teardown out."""
    if inspected.get("teardown"):
        return []
    lock_files = []
    for blocker in inspected.get("blockers", ()):
        paths = blocker.get("paths")
        if blocker["code"] != "UNRESOLVED_CHANGES" or not paths:
            return []
        if not all(generated.LOCK_FILES.fullmatch(os.path.basename(path)) for path in paths):
            return []
        lock_files += paths
    return lock_files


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
