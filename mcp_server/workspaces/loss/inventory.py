"""Everything that removing a worktree would destroy, and a fingerprint of it."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, worktree_history
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.vcs.worktree_history import History
from mcp_server.workspaces import landing_records, repository, store
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import sync_record
from mcp_server.workspaces.loss import merge_evidence
from mcp_server.workspaces.loss.unsaved_files import Kind, UnsavedFiles
from mcp_server.workspaces.models import Blocker, Delivery
from mcp_server.workspaces.services import wiring

PATHS_SHOWN = 30
PATHS_LENGTH = 2500
"""In characters, for each blocker, so that all of them fit in one result."""

DETAILS: dict[Kind, str] = {
    "changed": "Tracked files have changes that are not committed",
    "untracked": "Files are untracked",
    "hidden": "Tracked files have edits that `git status` does not show",
    "ignored": "Ignored files are new or changed, and are not known caches",
    "repository": "Other git repositories lie inside it",
    "foreign": "Linked worktrees lie inside it, and cannot be saved",
}


@dataclass
class Inventory:
    version: str = ""
    delivery: Delivery = field(
        default_factory=lambda: Delivery(
            state="unmerged", evidence="Its commits could not be checked.", checked=False
        )
    )
    savable: list[Blocker] = field(default_factory=list)
    unsavable: list[Blocker] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    past: History | None = None
    unmerged: tuple[str, Blocker] | None = None
    """The commit that no other branch has, and its blocker among the savable."""
    unsaved: UnsavedFiles | None = None

    @property
    def output(self) -> dict[str, int]:
        """The folders of build output and services' data, with their sizes in bytes."""
        return self.unsaved.output if self.unsaved else {}


def unresolved(detail: str, paths: list[str] | None = None) -> Blocker:
    shown = (paths or [])[:PATHS_SHOWN]
    while len(shown) > 1 and sum(map(len, shown)) > PATHS_LENGTH:
        shown.pop()
    if paths and len(paths) > len(shown):
        detail += f" ({len(paths):,} in all)"
    return Blocker(code="UNRESOLVED_CHANGES", detail=f"{detail}.", paths=shown or None)


def own_git_dir(workspace: Workspace) -> Path | None:
    """Its administrative folder, unless git has dropped that or given its name to another worktree."""
    git_dir = workspace.git_dir
    if git_dir is None or not git_dir.is_dir():
        return None
    found = checkouts.identity_of(checkouts.Checkout(workspace.root, workspace.source, git_dir))
    return git_dir if found == workspace.identity else None


def take(db: Database, workspace: Workspace, folder: Path | None) -> Inventory:
    """Look at the worktree, whose files are in `folder`; None if they have been deleted."""
    held, facts = Inventory(), list[object]([workspace.id, workspace.identity])
    primary = workspaces.primary(db, workspace.project_id)
    known, in_force = store.worktree(db, workspace.id), project_settings.in_force(db, primary)
    if folder is None:
        held.notes.append(
            "Its folder is gone, with any uncommitted work. If it was only moved, don't clean up: "
            "run `git worktree repair` in it."
        )
    try:
        if (git_dir := own_git_dir(workspace)) is None:
            held.delivery = of_branch_alone(db, workspace, known)
        elif folder is None:
            facts += [_commits(db, held, workspace, git_dir, known), _staged(held, git_dir)]
        else:
            with ThreadPoolExecutor(1) as pool:
                unsaved = UnsavedFiles(
                    folder,
                    git_dir,
                    primary.root,
                    known.copied,
                    in_force.settings.caches,
                    wiring.data_paths(in_force),
                )
                files = pool.submit(unsaved.take)
                facts += [_commits(db, held, workspace, git_dir, known), _files(held, files.result())]
            if unsaved.found["ignored"]:
                held.notes += in_force.notes
    except (MoorageError, OSError) as problem:
        held.unsavable.append(unresolved(f"The check itself failed: {str(problem).rstrip('.')}"))
    held.version = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
    return held


def _files(held: Inventory, unsaved: UnsavedFiles) -> object:
    held.unsaved = unsaved
    whole = unsaved.found["repository"] | unsaved.found["foreign"]
    blockers: list[Blocker] = []
    for kind, detail in DETAILS.items():
        paths = sorted(unsaved.found[kind])
        if whole and kind in ("untracked", "ignored"):
            paths = [path for path in paths if whole.isdisjoint([*disk.parents(path), path])]
        if paths:
            (held.unsavable if kind == "foreign" else blockers).append(unresolved(detail, paths))
    held.savable[:0] = blockers
    return unsaved.seen


def _staged(held: Inventory, git_dir: Path) -> object:
    """The index outlives a deleted folder."""
    if not (git_dir / "index").exists():
        return None
    staged = WorkingTree(git_dir, git_dir).staged()
    if staged:
        held.savable.insert(0, unresolved("Git still holds changes that were staged there", list(staged)))
    return staged


def _commits(
    db: Database, held: Inventory, workspace: Workspace, git_dir: Path, known: store.WorktreeRecord
) -> object:
    common = repository.common_dir(workspace)
    past = held.past = worktree_history.read(git_dir, common)
    judged, branch = past, checkouts.branch_in_use(git_dir)
    if (
        branch != past.branch and f"refs/heads/{branch}" in past.refs
    ):  # A rebase has moved HEAD off its commits.
        judged = replace(past, branch=branch, head=past.refs[f"refs/heads/{branch}"])
    held.delivery = merge_evidence.judge(common, judged, known, store.withdrawn(db, workspace.project_id))
    if held.delivery.state in ("unmerged", "pushed") and judged.head:
        held.delivery = _by_landing(db, workspace, judged) or held.delivery
    if note := sync_record.note_on(replace(workspace, git_dir=git_dir)):
        held.notes.append(note)
    if past.operations:
        held.savable.append(unresolved(f"Git is in the middle of {' and '.join(past.operations)}"))
    if held.delivery.state == "unmerged":
        held.savable.append(unresolved(f"{held.delivery.evidence} If a remote has it, fetch first"))
        held.unmerged = (judged.head, held.savable[-1]) if judged.head else None
    if strays := merge_evidence.undelivered_strays(common, past, known):
        names = ", ".join(tip[:10] for tip in strays[:PATHS_SHOWN])
        held.savable.append(unresolved(f"No branch holds these commits, which were left there: {names}"))
    if modules := worktree_history.submodule_work(git_dir, common):
        held.savable.append(
            unresolved("Submodules hold commits or operations found nowhere else", [*modules])
        )
    if "refs/stash" in past.refs:
        held.notes.append("The repository has a stash. All worktrees share it, and it is kept.")
    return [past.head, past.branch, past.operations, past.strays, modules]


def of_branch_alone(db: Database, workspace: Workspace, known: store.WorktreeRecord) -> Delivery:
    """With the folder and git's record of it both gone, there is nothing left to lose."""
    common = repository.common_dir(workspace)
    refs = worktree_history.refs_of(WorkingTree(common, common))
    if head := refs.get(f"refs/heads/{known.branch}"):
        past = History(head, known.branch, refs, [], [], [])
        return _by_landing(db, workspace, past) or merge_evidence.judge(common, past, known, set())
    return Delivery(
        state="unmerged", evidence="Nothing remains to show what became of its commits.", checked=False
    )


def _by_landing(db: Database, workspace: Workspace, past: History) -> Delivery | None:
    """A landing may have merged its changes with others in the same files, which no comparison would recognise."""
    if past.head is None:
        return None
    # From whichever worktree, as for a branch's own commits. This also holds once the folder has been moved aside.
    for landing in landing_records.landed_among(db, workspace.project_id, [past.head]):
        tip = past.refs.get(f"refs/heads/{landing.target}")
        if (
            landing.commit_id
            and tip
            and objects.is_ancestor(repository.common_dir(workspace), landing.commit_id, tip)
        ):
            return Delivery(
                state="squashed" if landing.strategy == "squash" else "merged",
                evidence=f"It landed on {landing.target} as {landing.commit_id[:10]}.",
            )
    return None
