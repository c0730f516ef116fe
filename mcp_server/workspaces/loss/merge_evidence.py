"""Evidence that a worktree's commits have gone somewhere that lasts."""

from pathlib import Path

from mcp_server.vcs import checkouts, reflog, squash_detection, worktree_history
from mcp_server.vcs.refs import USUAL_DEFAULT_BRANCHES, containing, local_name, past_commits, short
from mcp_server.vcs.worktree_history import History
from mcp_server.workspaces.models import Delivery
from mcp_server.workspaces.store import WorktreeRecord

Withdrawn = set[tuple[str, str]]


def targets(refs: dict[str, str], own: str | None, base_ref: str | None, primary: str | None) -> list[str]:
    """The branches that count as delivered: the base, the primary's and the default, here and on remotes."""
    remotes = sorted({name.split("/")[2] for name in refs if name.startswith("refs/remotes/")})
    heads = [refs.get(f"refs/remotes/{remote}/HEAD", "") for remote in remotes]
    defaults = [head.split("/", 3)[3] for head in heads if head.startswith("refs/remotes/")]
    defaults = defaults or list(USUAL_DEFAULT_BRANCHES)
    base = base_ref and local_name(base_ref)
    names = [name for name in (base, primary) if name and name != own] + defaults
    places = ["refs/heads", *(f"refs/remotes/{remote}" for remote in remotes)]
    wanted = dict.fromkeys(f"{place}/{name}" for name in names for place in places)
    return [ref for ref in wanted if ref in refs and not refs[ref].startswith("refs/")]


def judge(common_dir: Path, past: History, known: WorktreeRecord, withdrawn: Withdrawn) -> Delivery:
    if past.head is None:
        return Delivery(state="none", evidence="Its branch has no commit.")
    if past.branch and past.head == known.base_commit:
        return Delivery(state="none", evidence=f"It is still at {past.head[:10]}, where it was cut.")
    against = _against(common_dir, past, known)
    delivery = _of_commit(common_dir, past.head, against, past.refs, withdrawn)
    if not reflog.made(past.moves) and _only_visits(common_dir, past, known, delivery):
        return Delivery(state="none", evidence="It has no commits of its own.")
    return delivery


def undelivered_strays(common_dir: Path, past: History, known: WorktreeRecord) -> list[str]:
    """A stray that was copied to the worktree's own branch shares that branch's fate."""
    against = _against(common_dir, past, known) + ([past.head] if past.head else [])
    checked, rest = past.strays[:20], past.strays[20:]
    return [
        tip
        for tip in checked
        if not any(squash_detection.find(common_dir, tip, target) for target in against)
    ] + rest


def _against(common_dir: Path, past: History, known: WorktreeRecord) -> list[str]:
    return targets(past.refs, past.branch, known.base_ref, checkouts.branch_of(common_dir))


def _only_visits(common_dir: Path, past: History, known: WorktreeRecord, delivery: Delivery) -> bool:
    """For a worktree in which no commit was made: whether its HEAD is somebody else's work."""
    assert past.head
    if past.branch is None:
        return not worktree_history.unreferenced(common_dir, [past.head])
    if delivery.state == "merged":
        return bool(past.moves) and (known.base_commit is not None or past.moves[0].new == past.head)
    own = f"refs/heads/{past.branch}"
    if known.base_ref or past_commits(common_dir, own) != [past.head]:
        return False
    return bool(set(containing(common_dir, past.head, "refs/heads", "refs/tags")) - {own})


def _of_commit(
    common_dir: Path, head: str, against: list[str], refs: dict[str, str], withdrawn: Withdrawn
) -> Delivery:
    holders = containing(common_dir, head, "refs/remotes", *against)
    if target := next((ref for ref in against if ref in holders), None):
        return Delivery(state="merged", evidence=f"{short(target)} contains its last commit, {head[:10]}.")
    for target in {refs[ref]: ref for ref in reversed(against)}.values():
        if match := squash_detection.find(common_dir, head, refs[target]):
            where = f"{short(target)}, as {match.commit[:10]}"
            if match.one_by_one:
                return Delivery(state="merged", evidence=f"Its commits were rebased into {where} and before.")
            return Delivery(state="squashed", evidence=f"Its changes are in {where}.")
    for ref in holders:
        if not ref.endswith("/HEAD") and (ref, refs.get(ref)) not in withdrawn:
            return Delivery(state="pushed", evidence=f"{short(ref)} contains its last commit, {head[:10]}.")
    places = ", ".join(map(short, against)) or "another branch"
    return Delivery(
        state="unmerged",
        evidence=f"Its last commit, {head[:10]}, is not in {places}, nor known to be pushed.",
    )
