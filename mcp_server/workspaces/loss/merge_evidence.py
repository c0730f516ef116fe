"""Evidence that a worktree's commits have gone somewhere that lasts."""

from itertools import product
from pathlib import Path

from mcp_server.vcs import checkouts, objects, reflog, squash_detection, worktree_history
from mcp_server.vcs.refs import USUAL_DEFAULT_BRANCHES, containing, local_name, past_commits, short
from mcp_server.vcs.worktree_history import History
from mcp_server.workspaces import deliveries
from mcp_server.workspaces.fork_points import ForkPoint
from mcp_server.workspaces.models import Delivery
from mcp_server.workspaces.store import WorktreeRecord

Withdrawn = set[tuple[str, str]]
"""Remote-tracking refs, each with its commit, that their remote no longer had at the last fetch."""

MOST_STRAYS_COMPARED = 20


def _lasting_refs(common_dir: Path, past: History, record: WorktreeRecord, withdrawn: Withdrawn) -> list[str]:
    """The branches that count as delivered: the base, the primary's and the default, here and on remotes."""
    refs = past.refs
    remotes = sorted({name.split("/")[2] for name in refs if name.startswith("refs/remotes/")})
    base_branch = local_name(record.base_ref) if record.base_ref else None
    primary_branch = checkouts.branch_of(common_dir)
    names = [name for name in (base_branch, primary_branch) if name and name != past.branch]
    names += _default_branches(refs, remotes)
    prefixes = ["refs/heads", *(f"refs/remotes/{remote}" for remote in remotes)]
    candidates = dict.fromkeys(f"{prefix}/{name}" for name in names for prefix in prefixes)
    # A symbolic ref's value is another ref's name.
    present = [ref for ref in candidates if ref in refs and not refs[ref].startswith("refs/")]
    live_tips = {refs[ref] for ref in present if (ref, refs[ref]) not in withdrawn}
    return [ref for ref in present if _lasts(common_dir, refs[ref], live_tips)]


def _lasts(common_dir: Path, tip: str, live_tips: set[str]) -> bool:
    """A branch that its remote has deleted goes with the next prune, unless it has been delivered itself."""
    if tip in live_tips:
        return True
    return any(
        objects.is_ancestor(common_dir, tip, live) or deliveries.copy_in(common_dir, tip, live)
        for live in live_tips
    )


def _default_branches(refs: dict[str, str], remotes: list[str]) -> list[str]:
    """The names that the remotes' HEADs point to; or, with none, the usual names."""
    heads = [refs.get(f"refs/remotes/{remote}/HEAD", "") for remote in remotes]
    names = [head.split("/", 3)[3] for head in heads if head.startswith("refs/remotes/")]
    return names or list(USUAL_DEFAULT_BRANCHES)


def judge(
    common_dir: Path, past: History, record: WorktreeRecord, withdrawn: Withdrawn, points: list[ForkPoint]
) -> Delivery:
    if past.head is None:
        return Delivery(state="none", evidence="Its branch has no commit.")
    if past.branch and past.head == record.base_commit:
        return Delivery(state="none", evidence=f"It is still at {past.head[:10]}, where it was cut.")
    lasting_refs = _lasting_refs(common_dir, past, record, withdrawn)
    delivery = _of_head(common_dir, past, lasting_refs, withdrawn, _lower_ends(past, points))
    if not reflog.made(past.moves) and _only_visits(common_dir, past, record, delivery):
        return Delivery(state="none", evidence="It has no commits of its own.")
    return delivery


def of_merged_request(
    common_dir: Path, past: History, record: WorktreeRecord, withdrawn: Withdrawn, points: list[ForkPoint]
) -> Delivery | None:
    """A pull request's commits are its worktree's own, wherever they were made. None unless git finds them merged."""
    if past.head is None:
        return None
    lasting_refs = _lasting_refs(common_dir, past, record, withdrawn)
    delivery = _of_head(common_dir, past, lasting_refs, withdrawn, _lower_ends(past, points))
    if delivery.state in ("merged", "squashed"):
        return delivery
    return None


def _lower_ends(past: History, points: list[ForkPoint]) -> list[str]:
    return deliveries.lower_ends(
        points, {local_name(ref) for ref in past.refs if ref.startswith("refs/heads/")}
    )


def undelivered_strays(
    common_dir: Path, past: History, record: WorktreeRecord, withdrawn: Withdrawn
) -> list[str]:
    """A stray that was copied to the worktree's own branch shares that branch's fate."""
    holders = _lasting_refs(common_dir, past, record, withdrawn)
    if past.head:
        holders.append(past.head)
    undelivered = []
    for tip in past.strays[:MOST_STRAYS_COMPARED]:
        if not any(squash_detection.find(common_dir, tip, holder) for holder in holders):
            undelivered.append(tip)
    return undelivered + past.strays[MOST_STRAYS_COMPARED:]


def _only_visits(common_dir: Path, past: History, record: WorktreeRecord, delivery: Delivery) -> bool:
    """For a worktree in which no commit was made: whether its HEAD is somebody else's work."""
    assert past.head
    if past.branch is None:
        return not worktree_history.unreferenced(common_dir, [past.head])
    if delivery.state == "merged":
        return bool(past.moves) and (record.base_commit is not None or past.moves[0].new == past.head)
    own = f"refs/heads/{past.branch}"
    if record.base_ref or past_commits(common_dir, own) != [past.head]:
        return False
    return bool(set(containing(common_dir, past.head, "refs/heads", "refs/tags")) - {own})


def _as_a_copy(match: squash_detection.Match, target: str) -> Delivery:
    where = f"{short(target)}, as {match.commit[:10]}"
    if match.is_presumed:
        return Delivery(
            state="squashed",
            evidence=f"Its remote has deleted it, and merging in {short(target)} left it with no change of its own.",
        )
    if match.one_by_one:
        return Delivery(state="merged", evidence=f"Its commits were rebased into {where} and before.")
    return Delivery(state="squashed", evidence=f"Its changes are in {where}.")


def _of_head(
    common_dir: Path, past: History, lasting_refs: list[str], withdrawn: Withdrawn, lower_ends: list[str]
) -> Delivery:
    assert past.head
    head = past.head
    refs = past.refs
    is_withdrawn = any(local_name(ref) == past.branch and refs.get(ref) == tip for ref, tip in withdrawn)
    if (
        lasting_refs and refs[lasting_refs[0]] == head
    ):  # The first holder is the answer, so git need not search.
        holders = lasting_refs[:1]
    else:
        holders = containing(common_dir, head, "refs/remotes", *lasting_refs)
    for target in lasting_refs:
        if target in holders:
            return Delivery(
                state="merged", evidence=f"{short(target)} contains its last commit, {head[:10]}."
            )
    # Refs that are at the same commit are compared once, under the name of the first.
    ref_by_commit = {refs[ref]: ref for ref in reversed(lasting_refs)}
    for target in ref_by_commit.values():
        match = deliveries.copy_in(common_dir, head, refs[target], lower_ends, is_withdrawn=is_withdrawn)
        if match:
            return _as_a_copy(match, target)
    # Others may have pushed to the branch before it was squashed.
    later_copies = [ref for ref in holders if local_name(ref) == past.branch and refs.get(ref, head) != head]
    for copy, target in product(later_copies, ref_by_commit.values()):
        match = deliveries.copy_in(common_dir, refs[copy], refs[target], lower_ends)
        if match:
            where = f"{short(target)}, as {match.commit[:10]}"
            return Delivery(state="squashed", evidence=f"The changes of {short(copy)} are in {where}.")
    for ref in holders:
        if not ref.endswith("/HEAD") and (ref, refs.get(ref)) not in withdrawn:
            return Delivery(state="pushed", evidence=f"{short(ref)} contains its last commit, {head[:10]}.")
    places = ", ".join(map(short, lasting_refs)) or "another branch"
    return Delivery(
        state="unmerged",
        evidence=f"Its last commit, {head[:10]}, is not in {places}, nor known to be pushed.",
    )
