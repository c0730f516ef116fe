"""Between a task's agent and its check: committing what the agent left, and taking the target in."""

import hashlib
from dataclasses import replace
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import availability
from mcp_server.planning.doing import leftovers, messages, news, worktree_steps
from mcp_server.planning.doing.course import Course
from mcp_server.planning.doing.stages import Event
from mcp_server.vcs import checkouts, diffs, objects, refs, resolving
from mcp_server.vcs.objects import Commit
from mcp_server.workspaces import committed_secrets, repository, sync_record
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.changes.own_commits import OwnCommits

MERGED_UNCHECKED = (
    "Its commits are on its target already, though not by a landing. "
    "Look at them, revert them if need be, and cancel the task."
)


def commit(course: Course) -> Event:
    availability.require(course.workspace)
    workspace = repository.with_git(course.workspace)
    facts: dict[str, Any] = {}
    if sync_record.exists(workspace):
        work_before = worktree_steps.somebodys_work(course)
        try:
            result = _sync(course)
        except MoorageError as error:
            if "secretIn" not in error.details:
                raise
            return _rejection_for_a_secret(error.details["secretIn"])
        if result["state"] == "conflict":
            return _conflict(course, result)
        facts = _after_a_sync(course, work_before)
    if astray := _gone_astray(course):
        return astray
    progress = replace(course.progress, **facts)
    found = news.sort_leftovers(course, progress)
    facts["left_out"] = found.left_out[:50]
    own = _own_commits(course)
    rejection = _commit_work(course, own, found)
    if rejection is None:
        own = _own_commits(course)
        rejection = _why_not_to_check(course, own) or _undone_bump(own, progress.stale_submodules)
    if rejection:
        return Event(rejection.kind, rejection.reason, rejection.message, {**facts, **rejection.facts})
    facts |= {"head": own.head, "is_landing_due": True, "message": None}
    if course.run.options.pr:  # Its base may have been merged, or a reviewer may have pushed.
        return Event("behind", facts=facts)
    return Event("ready-to-check", facts=facts)


def _own_commits(course: Course) -> OwnCommits:
    workspace = course.workspace
    head = refs.commit_of(workspace.root, "HEAD") or ""
    target = targets.of(course.host.db, workspace)
    return own_commits.of(course.host.db, workspace.root, workspace, head, target)


def _gone_astray(course: Course) -> Event | None:
    git_dir = course.workspace.git_dir
    branch = course.progress.branch
    if operation := checkouts.operation_in(git_dir):
        reason = f"Git is {operation.name} in its worktree."
        return Event("rejected", reason, f"{reason} Finish or abort that.")
    if checkouts.branch_of(git_dir) != branch:
        reason = f"Its worktree is no longer on the branch {branch}."
        return Event(
            "rejected", reason, f"Your work must be on the branch {branch}. Bring it there, and stay there."
        )
    return None


def _commit_work(course: Course, own: OwnCommits, found: leftovers.Sorted) -> Event | None:
    """Returns a rejection, if nothing could be committed."""
    paths = found.work
    if not paths:
        return None
    workspace = repository.with_git(course.workspace)
    if marked := resolving.with_markers(workspace.root, paths, [_base_of(own), own.tip]):
        return _rejection_for_markers(marked)
    secrets = course.host.secrets(workspace, search_afresh=True)
    title = course.title
    with leftovers.draft(workspace, own.head, found) as draft:
        if holding := committed_secrets.in_tree(secrets, draft.place, [own.head], draft.tree):
            return _rejection_for_a_secret(holding)
        try:
            draft.commit(course.progress.branch or "", title, _earlier_attempt(course, own, title))
        except refs.Moved:
            raise MoorageError("STALE_CHECK", "Somebody else is committing in its worktree.", "") from None
    return None


def _earlier_attempt(course: Course, own: OwnCommits, title: str) -> Commit | None:
    """The host's own last commit, which the next replaces, so that no failed attempt lands. Nothing pushed is."""
    if not own.commits or course.run.options.pr:
        return None
    last = own.commits[-1]
    if last.message.strip() != title or len(last.parents) != 1:
        return None
    holders = refs.containing(course.workspace.root, last.id, "refs/heads", "refs/remotes", "refs/tags")
    return last if len(holders) == 1 else None


def _base_of(own: OwnCommits) -> str:
    """Where the branch's own changes begin."""
    if not own.commits:
        return own.head
    return objects.merge_base(own.folder, own.head, own.known_tip) or own.tip


def _rejection_for_a_secret(paths: list[str]) -> Event:
    reason = f"A known secret is in {', '.join(paths[:10])}, so nothing was committed."
    return Event("rejected", reason, messages.secret_in_files(paths))


def _rejection_for_markers(paths: list[str]) -> Event:
    return Event(
        "rejected", f"Conflict markers are left in {', '.join(paths[:10])}.", messages.markers(paths)
    )


def _why_not_to_check(course: Course, own: OwnCommits) -> Event | None:
    workspace = course.workspace
    base = _base_of(own)
    changed = objects.changes(workspace.root, base, own.head)
    if not changed:
        if landed := news.has_landed(course):
            return landed
        if news.delivered_head(course):
            if parent := news.unmerged_parent(course):
                return news.awaiting_its_parent(course, parent)
            return Event("blocked", MERGED_UNCHECKED)
        return Event("rejected", f"Its agent changed nothing.{_last_words(course)}", messages.NOTHING_CHANGED)
    if own.head == course.progress.failed_head:
        reason = f"Its check failed, and its agent changed nothing after that.{_last_words(course)}"
        return Event("rejected", reason, messages.NOTHING_NEW)
    if marked := resolving.with_markers(workspace.root, changed, [base, own.tip]):
        return _rejection_for_markers(marked)
    secrets = course.host.secrets(workspace, search_afresh=True)
    if places := committed_secrets.in_commits(secrets, workspace.root, own.head, [own.tip, *own.fork_points]):
        reason = f"One of its commits holds a known secret, in {', '.join(places[:10])}."
        return Event("rejected", reason, messages.secret_in_commits(places, base))
    return None


def _undone_bump(own: OwnCommits, stale_submodules: dict[str, str]) -> Event | None:
    """An agent's `git commit -a` takes a stale submodule along."""
    if not stale_submodules:
        return None
    base = _base_of(own)
    for change in diffs.entries(own.folder, base, own.head):
        if change.new_id == stale_submodules.get(change.path):
            reason = f"One of its commits takes back the target's bump of the submodule {change.path}."
            return Event("rejected", reason, messages.undone_bump(change.path, base))
    return None


def _last_words(course: Course) -> str:
    """Marked as the agent's: they may well be untrue."""
    said = course.progress.agent_says
    if not said:
        return ""
    return f' It said: "{said}".'


def sync(course: Course) -> Event:
    progress = course.progress
    work_before = worktree_steps.somebodys_work(course)
    result = _sync(course)
    if result["state"] == "conflict":
        return _conflict(course, result)
    facts = _after_a_sync(course, work_before)
    head = refs.commit_of(course.workspace.root, "HEAD")
    if progress.message:
        return Event("synced-for-agent", progress.reason, facts={**facts, "failed_head": head})
    if not progress.is_landing_due and head == progress.head and not progress.is_resumed:
        return Event("blocked", f"{progress.reason} A sync changed nothing.", facts=facts)
    return Event("ready-to-check", facts={**facts, "head": head, "is_landing_due": True})


def _sync(course: Course) -> dict[str, Any]:
    workspace = course.workspace
    fetch = course.run.options.pr and not sync_record.exists(workspace)
    return course.call("workspace.sync", workspaceId=workspace.id, resolve=True, fetch=fetch)


def _after_a_sync(course: Course, work_before: set[str]) -> dict[str, Any]:
    """A sync that brings a manifest runs the set-up again. If that fails, the check will say so."""
    progress = course.progress
    made = worktree_steps.await_set_up(course, work_before)
    bumped = leftovers.left_behind_by_a_sync(repository.with_git(course.workspace), progress.head or "HEAD")
    return {"made_by_setup": made, "stale_submodules": progress.stale_submodules | bumped}


def _conflict(course: Course, result: dict[str, Any]) -> Event:
    """One that its agent has been given before spends a retry."""
    progress = course.progress
    workspace = course.workspace
    paths = result.get("paths", [])
    under_way = sync_record.read(workspace)
    target_tip = under_way.tip if under_way else ""
    identity = repr([target_tip, objects.tree_of(workspace.root, "HEAD"), paths])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    reason = f"It conflicts with {result['target']} in {', '.join(paths[:10])}."
    message = messages.conflict(result["target"], paths, progress.message)
    if digest in progress.conflicts:
        return Event("rejected", f"{reason} Its agent has not resolved that.", message)
    return Event(
        "conflict", reason, message, {"conflicts": [*progress.conflicts, digest], "failed_head": None}
    )
