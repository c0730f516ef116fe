"""Moving the target to a candidate that has passed, recovering from a kill in the middle of that, and pushing."""

import hashlib
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import diffs, index_entries, move_plans, moving_files, objects, refs
from mcp_server.workspaces import discovery, landing_records, repository
from mcp_server.workspaces.changes import target_moves
from mcp_server.workspaces.changes.target_moves import Blocked
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.forge import leaks
from mcp_server.workspaces.landing_records import Landing


def queue_name(target: str) -> str:
    return hashlib.sha256(target.encode()).hexdigest()[:12]


def queue_lock(host: Host, landing: Landing) -> Path:
    """Whoever holds it works on the queue of this repository and target."""
    return host.lock("landing", f"{landing.project_id}-{queue_name(landing.target)}")


def publish(host: Host, primary: Workspace, target: Target, members: dict[str, str], candidate: str) -> None:
    """`members` gives each landing's own commit. Raises Blocked, or `refs.Moved`, with nothing changed."""
    root = target_moves.checkout_to_update(primary, target, candidate)
    checkout = str(root) if root else None
    plan = {"old": target.local, "new": candidate, "checkout": checkout}
    with host.db.transaction(durable=True):
        for landing_id, commit in members.items():
            landing_records.change(host.db, landing_id, commit_id=commit, publishing=plan)
    try:
        target_moves.move(primary, target, candidate, root, "land")
    except (MoorageError, OSError) as failure:
        error = explain(failure)
        raise Blocked(f"{error.message} {error.recovery}") from None
    finally:
        _record_outcomes(host, primary.project_id, target.name)


def recover(host: Host, project_id: str, target: str) -> None:
    """Settle each move that was begun, and end the landings whose worker has gone. Hold the queue's lock."""
    for landing in landing_records.unfinished(host.db, project_id, target):
        if landing.publishing:
            _settle_files(host, landing, **landing.publishing)
    _record_outcomes(host, project_id, target)


def _record_outcomes(host: Host, project_id: str, target: str) -> None:
    for landing in landing_records.unfinished(host.db, project_id, target):
        if landing_records.has_reached_target(host, landing):
            with host.db.transaction(durable=True):
                landing_records.change(host.db, landing.id, state="landed", publishing=None)
            continue
        if landing.publishing:
            landing_records.change(host.db, landing.id, publishing=None, commit_id=None)
        observed = landing_records.ended_if_abandoned(host, landing)
        # One that is checked aside is changed without the queue's lock, so only an ending is written here.
        if observed.state == "failed":
            landing_records.change(host.db, landing.id, state="failed", reason=observed.reason)


def recover_unless_busy(host: Host, landing: Landing) -> None:
    descriptor = locks.acquire(queue_lock(host, landing))
    if descriptor is not None:
        try:
            recover(host, landing.project_id, landing.target)
        finally:
            locks.release(descriptor)


def _settle_files(host: Host, landing: Landing, old: str | None, new: str, checkout: str | None) -> None:
    ref = f"refs/heads/{landing.target}"
    primary = workspaces.primary(host.db, landing.project_id)
    root = Path(checkout or primary.root)
    git_dir = discovery.git_dir_at(root) if checkout else None
    refs.drop_abandoned_lock(git_dir, repository.common_dir(primary), ref, new)
    if git_dir is None:
        return
    if moving_files.is_unfinished(git_dir):
        moving_files.settle(root, git_dir)
    elif old and refs.head(root) == ref and refs.commit_of(root, ref) == old:
        _take_back_unjournalled(root, git_dir, old, new)


def _take_back_unjournalled(root: Path, git_dir: Path, old: str, new: str) -> None:
    """Reverse whatever a worker of 0.2.0, which kept no journal of the files, had moved."""
    entries = index_entries.read(root).entries
    arrived = index_entries.after(diffs.entries(root, old, new))
    before = index_entries.after(diffs.entries(root, new, old))
    with moving_files.moving(root, git_dir) as move, move_plans.trial_in(root) as trial:
        move_plans.plan_rest_of_unjournalled(move, trial, new, old)
        move.plan_index({path: before[path] for path in before if entries.get(path, []) == arrived[path]})
        move.carry_out(around_edits=True)


def destination(root: Path, target: str) -> tuple[str, str]:
    remote_and_ref = refs.push_destination(root, target)
    if remote_and_ref:
        return remote_and_ref
    raise MoorageError(
        "INVALID_STATE",
        "This repository has no remote to push to.",
        "Add one with `git remote add`, or land without pushing.",
    )


def push(root: Path, landing: Landing, approved_destination: str | None, secrets: Secrets) -> str | None:
    """Push the target as far as this landing took it. Returns why that did not happen, if it did not."""
    assert landing.commit_id
    remote, ref = destination(root, landing.target)
    if approved_destination not in (None, refs.digest_of_destination(root, landing.target)):
        return f"{landing.target} now goes to another remote than the approval named. Ask for the push again."
    if (
        landing.approved_tip
        and landing.onto
        and objects.commits(root, landing.onto, landing.approved_tip, f"--remotes={remote}")
    ):
        return f"{landing.target} has gained commits that the approval did not list. Ask for the push again."
    as_last_fetched = refs.commit_of(root, f"refs/remotes/{remote}/{landing.target}")
    try:
        leaks.refuse_in_commits(secrets, root, landing.commit_id, list(filter(None, [as_last_fetched])))
    except MoorageError as error:
        return f"{error.message} {error.recovery}"
    return refs.push(root, remote, landing.commit_id, ref)
