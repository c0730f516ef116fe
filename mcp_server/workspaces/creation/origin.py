"""Where a new worktree's branch comes from: the commit that it starts at, its target and its fork points."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_server.base import disk, spellings
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.call import Call
from mcp_server.vcs import objects, refs
from mcp_server.vcs.refs import Branches
from mcp_server.vcs.run import setting
from mcp_server.workspaces import fork_points, repository, store
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.fork_points import ForkPoint


@dataclass(frozen=True)
class Origin:
    start: str
    """What the worktree starts from, as a person would name it."""
    commit: str
    base_ref: str | None = None
    """The full name of the branch that is its target. None stands for the default branch."""
    new_branch: bool = False
    notes: list[str] = field(default_factory=list)
    tracks: str | None = None
    """The remote's branch, for a branch that exists only there."""
    fork_points: list[ForkPoint] = field(default_factory=list)


@dataclass(frozen=True)
class _Base:
    """What `baseRef` names."""

    name: str
    commit: str
    ref: str | None
    """The branch, if it names one."""


def of_detached(here: Path, base_name: str | None) -> Origin:
    base = _find_base(here, refs.branches(here), base_name or "HEAD")
    return Origin(base_name or "HEAD", base.commit)


def of_branch(call: Call, branch: str, base_name: str | None) -> Origin:
    here = call.workspace.root
    branches = refs.branches(here)
    _require_no_clash(here, branches, branch)
    if f"refs/heads/{branch}" in branches.tips:
        return _of_existing_branch(call, branches, branch, base_name)
    on_remotes = [
        ref for ref in branches.tips if re.fullmatch(rf"refs/remotes/[^/]+/{re.escape(branch)}", ref)
    ]
    if on_remotes and not base_name:
        return _of_remote_branch(here, branches, on_remotes)
    base = _find_base(here, branches, base_name or "HEAD")
    start = refs.short(base.ref or base.name)
    if base_name not in (None, "HEAD") and call.session.kind != "loop":
        start, base = _as_far_as_its_remote(call, start, base)
    if not base_name and call.workspace.source == "git-worktree":
        # Another worktree's branch is a target only if it was named. Otherwise the new one goes on with its work.
        record = store.worktree(call.db, call.workspace.id)
        inherited = fork_points.of(call.db, here, record)
        return Origin(start, base.commit, record.base_ref, new_branch=True, fork_points=inherited)
    return Origin(start, base.commit, base.ref, new_branch=True, fork_points=_forks_at(call, base))


def _as_far_as_its_remote(call: Call, start: str, base: _Base) -> tuple[str, _Base]:
    """A local branch that is only behind its remote's stands for that one, as it does when it is a target."""
    if base.ref is None or not base.ref.startswith("refs/heads/"):
        return start, base
    branches = targets.branches_of(call.db, call.workspace)
    target = targets.named(call.workspace.root, base.ref, branches)
    if target.tip == target.local:
        return start, base
    return refs.short(branches.upstream_of(target.name) or start), replace(base, commit=target.tip)


def _of_remote_branch(here: Path, branches: Branches, on_remotes: list[str]) -> Origin:
    """For a branch that only remotes have. Of several, origin's is taken."""
    on_origin = [ref for ref in on_remotes if ref.startswith("refs/remotes/origin/")]
    ref = (on_origin or on_remotes)[0]
    note = f"The branch tracks {refs.short(ref)}."
    points = _meeting_points(here, ref, branches.ref_named(branches.default or ""))
    return Origin(
        refs.short(ref), branches.tips[ref], new_branch=True, notes=[note], tracks=ref, fork_points=points
    )


def _of_existing_branch(call: Call, branches: Branches, branch: str, base_name: str | None) -> Origin:
    here = call.workspace.root
    tip = branches.tips[f"refs/heads/{branch}"]
    notes = [f"The branch {branch} existed already, and was checked out as it stood."]
    if base_name:
        base = _find_base(here, branches, base_name)
        # A loop makes a deleted worktree again on its old branch, and then writes out the commit that it wants.
        if base.commit != tip and call.session.kind != "loop":
            raise MoorageError(
                "INVALID_STATE",
                f"The branch {branch} already exists at {tip}, but {base_name} is at {base.commit}.",
                f"To start from {base_name}, choose another branch name. To go on with the branch, give no base.",
                details={"branchCommit": tip, "baseCommit": base.commit},
            )
        if base.ref and refs.local_name(base.ref) != branch:
            return Origin(branch, tip, base.ref, notes=notes, fork_points=_forks_at(call, base))
    earlier = store.last_worktree_on(call.db, call.workspace.project_id, branch)
    if earlier and earlier.head and objects.is_ancestor(here, earlier.head, tip):
        inherited = fork_points.of(call.db, here, earlier)
        return Origin(branch, tip, earlier.base_ref, notes=notes, fork_points=inherited)
    base_ref = _usual_target(call)
    parent = targets.parent_by_gits_log(here, branch, branches)
    if parent:
        base_ref = branches.ref_named(parent) or branches.upstream_of(parent)
    if base_ref is None or base_ref not in branches.tips or refs.local_name(base_ref) == branch:
        return Origin(branch, tip, notes=notes)
    return Origin(branch, tip, base_ref, notes=notes, fork_points=_meeting_points(here, tip, base_ref))


def _meeting_points(here: Path, tip: str, target_ref: str | None) -> list[ForkPoint]:
    """The fork points of a branch that was cut without Moorage."""
    if target_ref is None:
        return []
    return [
        ForkPoint(refs.local_name(target_ref), commit)
        for commit in objects.merge_bases(here, tip, target_ref)
    ]


def _usual_target(call: Call) -> str | None:
    """In a worktree, that one's target; in the primary, the branch that is checked out."""
    if call.workspace.source == "git-worktree":
        return store.worktree(call.db, call.workspace.id).base_ref
    return repository.recordable(refs.head(call.workspace.root))


def _forks_at(call: Call, base: _Base) -> list[ForkPoint]:
    """The fork points of a branch that is cut from this base: the base's own, and then the base."""
    here = call.workspace.root
    if base.ref is None:
        # A commit that no ref holds is being rescued, so it is the new branch's own.
        if not refs.containing(here, base.commit, "refs/heads", "refs/remotes", "refs/tags"):
            return []
        return [ForkPoint("", base.commit)]
    parent = refs.local_name(base.ref)
    points = []
    parents_record = store.last_worktree_on(call.db, call.workspace.project_id, parent)
    if parents_record:
        points = fork_points.of(call.db, here, parents_record)
    return [*points, ForkPoint(parent, base.commit)]


def _find_base(here: Path, branches: Branches, name: str) -> _Base:
    ref = branches.ref_named(name)
    if name == "HEAD" and ref is None:
        ref = _as_listed(branches, refs.head(here) or "")
    commit = branches.tips.get(ref or "") or refs.commit_of(here, ref or name)
    if commit is None and name == "HEAD":
        raise MoorageError(
            "INVALID_STATE",
            f"{here} has no commit yet, and a worktree needs one to start from.",
            advice("Make a first commit, or name one with {}.", argument("baseRef")),
        )
    if commit is None and (on_remote := branches.upstream_of(name)):
        return _Base(name, branches.tips[on_remote], repository.recordable(on_remote))
    if commit is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The base {name[:200]!r} names no commit in this repository.",
            advice(
                "Check its spelling. For a branch that is new on the remote, pass {}.",
                argument("fetch", True),
            ),
        )
    ref = ref or _as_listed(branches, refs.full_name(here, name))
    return _Base(name, commit, repository.recordable(ref))


def _as_listed(branches: Branches, ref: str) -> str | None:
    """Where names ignore case, git finds a branch under any spelling, and repeats the one that it was given."""
    if ref in branches.tips:
        return ref
    return next(
        (listed for listed in branches.tips if spellings.folded(listed) == spellings.folded(ref)), None
    )


def _require_no_clash(here: Path, branches: Branches, branch: str) -> None:
    """Refuse a name that git could not store beside the existing branches, or that would stand for one of them."""
    own = f"refs/heads/{branch}"
    if own in branches.aliases:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{branch} is only another name for the branch {refs.short(branches.aliases[own])}.",
            "Choose another branch name.",
        )
    if own in branches.tips:
        return
    _require_same_folder_spelling(here, branches, branch)
    for ref in branches.tips:
        if _clash(own, ref) or (
            _clash(spellings.folded(own), spellings.folded(ref)) and _ignores_case(here, own)
        ):
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"Git cannot have both {branch} and the existing branch {refs.short(ref)}.",
                "Choose another branch name.",
            )


def _require_same_folder_spelling(here: Path, branches: Branches, branch: str) -> None:
    """Beside `fix/one`, a disk that ignores case stores `Fix/two` as `fix/two`, and git lists it so."""
    refs_by_folder = {folder: ref for ref in branches.tips for folder in disk.parents(ref)}
    own_folders = set(disk.parents(f"refs/heads/{branch}"))
    new_folders = set(map(spellings.folded, own_folders - refs_by_folder.keys()))
    for folder, ref in refs_by_folder.items():
        if spellings.folded(folder) in new_folders and spellings.ignores_case(here):
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"On this disk, git cannot have both {branch} and the existing branch {refs.short(ref)}.",
                f"Begin the name with {refs.short(folder)}/, or choose another.",
            )


def _clash(one_ref: str, other_ref: str) -> bool:
    """Git stores refs as files, so no name can also be the folder of another."""
    return f"{one_ref}/".startswith(f"{other_ref}/") or other_ref.startswith(f"{one_ref}/")


def _ignores_case(here: Path, unlisted_ref: str) -> bool:
    if setting(here, "core.ignoreCase").lower() == "true":
        return True
    # If git finds a ref that it does not list, the file system has matched another spelling of it.
    return refs.commit_of(here, unlisted_ref) is not None
