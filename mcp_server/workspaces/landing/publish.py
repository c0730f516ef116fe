"""Moving the target to a candidate that has passed, recovering from a kill in the middle of that, and pushing."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from mcp_server.activities import workers
from mcp_server.base import disk, locks
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, diffs, moving_files, objects, refs, status
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.landing import store
from mcp_server.workspaces.landing.store import Landing


class Blocked(Exception):
    def __init__(self, reason: str, paths: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.paths = sorted(paths)


def queue_name(target: str) -> str:
    return hashlib.sha256(target.encode()).hexdigest()[:12]


def queue_lock(host: Host, landing: Landing) -> Path:
    """Whoever holds it works on the queue of this repository and target."""
    return host.lock("landing", f"{landing.project_id}-{queue_name(landing.target)}")


def checkout_to_update(primary: Workspace, target: Target, candidate: str) -> Path | None:
    """Where the target is checked out, if it is. Raises Blocked if the target cannot move now."""
    root = discovery.checked_out_at(primary, target.name)
    if root is None:
        return None
    if (git_dir := checkouts.git_dir_of(root) if root.is_dir() else None) is None:
        raise Blocked(f"{target.name} is checked out at {root}, which cannot be reached.")
    if doing := checkouts.operation_in(git_dir):
        raise Blocked(f"Git is {doing.name} {target.name} in {root}. Finish or abort that, and land again.")
    changes = diffs.entries(root, target.local or objects.empty_tree(root), candidate)
    touched = {each.path for each in changes}
    near = touched | {
        parent for each in changes if each.status == "added" for parent in disk.parents(each.path)
    }
    in_the_way = {path for path in status.read(root).changed if path in near or disk.is_under(path, touched)}
    if in_the_way := in_the_way.union(moving_files.unknown_files_in_the_way(root, changes)):
        raise Blocked(f"Files in {root} are in the way. Commit or move them, and land again.", in_the_way)
    return root


def publish(host: Host, primary: Workspace, target: Target, members: dict[str, str], candidate: str) -> None:
    """`members` gives each landing's own commit. Raises Blocked, or `refs.Moved`, with nothing changed."""
    root = checkout_to_update(primary, target, candidate)
    with host.db.transaction(durable=True):
        for landing_id, commit in members.items():
            plan = {"old": target.local, "new": candidate, "checkout": root and str(root)}
            store.change(host.db, landing_id, commit_id=commit, publishing=plan)
    try:
        with refs.moving(root or primary.root, target.ref, candidate, target.local, "moorage: land"):
            if discovery.checked_out_at(primary, target.name) != root:
                raise refs.Moved
            if root:
                moving_files.move(root, target.local or objects.empty_tree(root), candidate)
    except MoorageError as error:
        raise Blocked(error.message) from None
    finally:
        recover(host, primary.project_id, target.name)


def recover(host: Host, project_id: str, target: str) -> None:
    """Record what became of each move that was begun, and end the landings whose worker has gone. Hold the lock."""
    for landing in store.unfinished(host.db, project_id, target):
        if store.has_reached_target(host, landing):
            with host.db.transaction(durable=True):
                store.change(host.db, landing.id, state="landed", publishing=None)
            continue
        if landing.publishing:
            _put_files_back(host, landing, **landing.publishing)
            store.change(host.db, landing.id, publishing=None, commit_id=None)
        if (worker := workers.observe(host, landing.id)) != "alive":
            store.change(host.db, landing.id, **store.ending_without_worker(host, landing, worker))


def recover_unless_busy(host: Host, landing: Landing) -> None:
    if (descriptor := locks.acquire(queue_lock(host, landing))) is not None:
        try:
            recover(host, landing.project_id, landing.target)
        finally:
            locks.release(descriptor)


def _put_files_back(host: Host, landing: Landing, old: str | None, new: str, checkout: str | None) -> None:
    primary, ref = workspaces.primary(host.db, landing.project_id), f"refs/heads/{landing.target}"
    common, root = repository.common_dir(primary), Path(checkout or primary.root)
    git_dir = checkouts.git_dir_of(root) if checkout and root.is_dir() else None
    refs.drop_abandoned_lock(git_dir, common, ref, new)
    # Once the person has committed or switched there, the files are theirs.
    if git_dir and old and refs.head(root) == ref and refs.commit_of(root, ref) == old:
        moving_files.take_back(root, git_dir, common, old, new)


def destination(root: Path, target: str) -> tuple[str, str]:
    if found := refs.push_destination(root, target):
        return found
    raise MoorageError(
        "INVALID_STATE",
        "This repository has no remote to push to.",
        "Add one with `git remote add`, or land without pushing.",
    )


def push(root: Path, landing: Landing) -> str | None:
    """Push the target as far as this landing took it. Returns why that did not happen, if it did not."""
    assert landing.commit_id
    remote, ref = destination(root, landing.target)
    if (
        landing.approved_tip
        and landing.onto
        and objects.commits(root, landing.onto, landing.approved_tip, f"--remotes={remote}")
    ):
        return f"{landing.target} has gained commits that the approval did not list. Ask for the push again."
    return refs.push(root, remote, landing.commit_id, ref)
