"""Seeing all of a project's pull requests anew, with one call to each forge."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, fetching, objects, refs
from mcp_server.workspaces import pull_request_records, repository, store
from mcp_server.workspaces.forge import program, remotes
from mcp_server.workspaces.forge.protocol import Request
from mcp_server.workspaces.forge.remotes import Remote
from mcp_server.workspaces.pull_request_records import Recorded


@dataclass(frozen=True)
class _Branch:
    workspace: Workspace
    name: str
    remote: Remote
    recorded: Recorded | None


def renew(
    db: Database, of_project: Sequence[Workspace], environment: Mapping[str, str]
) -> list[MoorageError]:
    """Returns why some were not renewed."""
    problems = []
    by_host = defaultdict(list)
    by_name: dict[str, Remote] = {}
    for workspace in of_project:
        if workspace.source != "git-worktree" or availability.observe(workspace).availability != "available":
            continue
        name = repository.recordable(checkouts.branch_in_use(workspace.git_dir))
        if name is None:
            continue
        try:
            remote = _remote_of(workspace.root, name, by_name, environment)
        except MoorageError as error:
            problems.append(error)
            continue
        recorded = pull_request_records.find(db, workspace.id, name)
        by_host[remote.host].append(_Branch(workspace, name, remote, recorded))
    for host, branches in by_host.items():
        try:
            _renew_on(db, host, branches, environment)
        except MoorageError as error:
            problems.append(error)
    return problems


def _remote_of(root: Path, branch: str, by_name: dict[str, Remote], environment: Mapping[str, str]) -> Remote:
    """Most branches share a remote, so `by_name` keeps those that have been read."""
    name, _ = refs.push_destination(root, branch) or ("", "")
    if name not in by_name:
        by_name[name] = remotes.pushed_to(root, branch, environment)
    return by_name[name]


def _renew_on(db: Database, host: str, branches: list[_Branch], environment: Mapping[str, str]) -> None:
    root = branches[0].workspace.root
    numbers: dict[str, list[int]] = {}
    for own in dict.fromkeys(branch.remote for branch in branches):
        for remote in (own, *remotes.possible_parents(root, own, environment)):
            numbers[remote.repository] = []
    for branch in branches:
        if branch.recorded:
            numbers.setdefault(branch.recorded.repository, []).append(branch.recorded.seen.number)
    forge = remotes.forge_at(host, remotes.program_for(host, environment), environment)
    found = forge.find(numbers, [branch.name for branch in branches])
    newest_first = sorted(found, key=lambda request: -request.seen.number)
    _fetch_merged_heads(branches, newest_first)
    for branch in branches:
        if request := _request_of(db, branch, newest_first):
            pull_request_records.put(db, branch.workspace.id, branch.name, request.repository, request.seen)


def _fetch_merged_heads(branches: list[_Branch], newest_first: list[Request]) -> None:
    """A request may be opened, pushed to and merged between two looks. Only its commits tell whose it was."""
    deadline = time.monotonic() + program.MOST_SECONDS
    for branch in branches:
        by_name = [
            request for request in newest_first if request.is_of(branch.remote.repository, branch.name)
        ]
        if not by_name or _is_recorded(branch, by_name[0]):
            continue
        latest = by_name[0]
        if latest.seen.state != "merged" or latest.is_from_a_fork or latest.head is None:
            continue
        root = branch.workspace.root
        seconds_left = deadline - time.monotonic()
        if seconds_left > 0 and refs.commit_of(root, latest.head) is None:
            with suppress(MoorageError):  # The forge may have dropped that ref.
                fetching.fetch_commits(root, branch.remote.name, latest.seen.head_ref, seconds_left)


def _request_of(db: Database, branch: _Branch, found: list[Request]) -> Request | None:
    known = [request for request in found if _is_recorded(branch, request)]
    by_name = [request for request in found if request.is_of(branch.remote.repository, branch.name)]
    still_open = [request for request in (*known, *by_name) if request.seen.is_open]
    if still_open:
        return still_open[0]
    for request in by_name:
        if _is_recorded(branch, request) or _was_of_this_work(db, branch.workspace, request):
            return request
    return next(iter(known), None)


def _is_recorded(branch: _Branch, request: Request) -> bool:
    if branch.recorded is None:
        return False
    return (request.repository, request.seen.number) == (
        branch.recorded.repository,
        branch.recorded.seen.number,
    )


def _was_of_this_work(db: Database, workspace: Workspace, request: Request) -> bool:
    """A request that has ended may be that of an earlier branch with the same name."""
    if request.head is None or refs.commit_of(workspace.root, request.head) is None:
        return False
    cut_from = store.worktree(db, workspace.id).base_commit
    if not objects.is_ancestor(workspace.root, request.head, "HEAD"):
        return _shares_a_commit(workspace.root, request.head, request.base, cut_from)
    if cut_from is None:
        return request.head == refs.commit_of(workspace.root, "HEAD")
    return not objects.is_ancestor(workspace.root, request.head, cut_from)


def _shares_a_commit(root: Path, head: str, base: str, cut_from: str | None) -> bool:
    """Whether a request's head and the worktree's have a commit in common that neither was built on."""
    branches = refs.branches(root)
    built_on = [tip for ref, tip in branches.tips.items() if refs.local_name(ref) in (base, branches.default)]
    if cut_from:
        built_on.append(cut_from)
    return not objects.commit_ids(root, [head], built_on).isdisjoint(
        objects.commit_ids(root, ["HEAD"], built_on)
    )
