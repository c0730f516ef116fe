"""Fetching a pull request by its number, for a worktree."""

import re
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects, refs
from mcp_server.workspaces import repository, strangers
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.forge import remotes
from mcp_server.workspaces.forge.protocol import Request
from mcp_server.workspaces.forge.pull_requests import FETCH_SECONDS


@dataclass(frozen=True)
class Fetched:
    request: Request
    head: str
    branch: str
    """The local one. A stranger chooses no name here."""
    tracks: str | None
    base_ref: str | None
    """The remote's copy of its base. None if that has been deleted."""


def number_in(name: str | None) -> int | None:
    """GitHub writes a request's number as #12, and GitLab as !12."""
    named = re.fullmatch(r"[#!]([0-9]{1,9})", name or "")
    return int(named[1]) if named else None


def fetch(call: Call, primary: Workspace, number: int) -> Fetched:
    """One from somebody else's fork is on record as a stranger before any branch has its commits."""
    root = primary.root
    environment = call.caller.environment
    own = remotes.pushed_to(root, "HEAD", environment)
    forge = remotes.forge_at(own.host, remotes.program_for(own.host, environment), environment)
    base_remote = remotes.taking_requests(root, own, forge, environment)
    found = forge.find({base_remote.repository: [number]}, [])
    if not found or found[0].head is None:
        raise MoorageError(
            "NOT_FOUND", f"{base_remote.repository} has no pull request #{number}.", "Check its number."
        )
    request = found[0]
    head = found[0].head
    if error := repository.fetch(call.host, primary).get(base_remote.name):
        raise error
    if refs.commit_of(root, head) is None:
        refs.fetch_ref(root, base_remote.name, request.seen.head_ref, FETCH_SECONDS)
    if refs.commit_of(root, head) is None:
        raise MoorageError("STALE_CHECK", f"#{number} was pushed to while it was fetched.", "Try again.")
    branches = refs.branches(root)
    base_ref = f"refs/remotes/{base_remote.name}/{request.base}"
    known_base = base_ref if base_ref in branches.tips else None
    home = next((remote for remote in (own, base_remote) if request.comes_from(remote.repository)), None)
    if home is None:
        strangers.record(call.db, primary, number, head, base_remote.name, request.base)
    else:
        tracks = f"refs/remotes/{home.name}/{request.branch}"
        if branches.tips.get(tracks) == head and _can_have_its_name(root, branches, request.branch, head):
            return Fetched(request, head, request.branch, tracks, known_base)
    name = f"pr-{number}"
    earlier = branches.tips.get(f"refs/heads/{name}")
    if earlier and not objects.is_ancestor(root, head, earlier):  # It has been pushed to since.
        name += f"-{head[:7]}"
    return Fetched(request, head, name, None, known_base)


def _can_have_its_name(root: Path, branches: refs.Branches, branch: str, head: str) -> bool:
    if branch.startswith("-") or targets.LASTING_NAME.fullmatch(branch):
        return False
    local = branches.tips.get(f"refs/heads/{branch}")
    return local is None or objects.is_ancestor(root, head, local)


def note_unless_a_branch(db: Database, primary: Workspace, remote: str, number: int, head: str) -> None:
    """For a request that was fetched with git alone. It is a stranger, unless the remote has it as a branch."""
    if head not in refs.on_remote(primary.root, remote, "refs/heads/*").values():
        strangers.record(db, primary, number, head, remote, None)
