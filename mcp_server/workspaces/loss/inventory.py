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
from mcp_server.workspaces import (
    fork_points,
    landing_records,
    pull_request_records,
    repository,
    store,
    sync_record,
)
from mcp_server.workspaces import settings as project_settings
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
    """What a worktree holds. A blocker is *savable* if a rescue would lift it."""

    version: str = ""
    """The fingerprint: it changes with anything that could be lost."""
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
    commit_facts: object = None

    def has_no_work_beyond(self, earlier: "Inventory") -> bool:
        """Whether all that it holds was there earlier, as it is now. Build output and services' data don't count."""
        if self.unsaved is None or earlier.unsaved is None or self.commit_facts != earlier.commit_facts:
            return False
        known = earlier.unsaved.facts
        return all(
            (path in known and known[path] == fact) or disk.is_under(path, self.output)
            for path, fact in self.unsaved.facts.items()
        )

    @property
    def output(self) -> dict[str, int]:
        """The folders of build output and services' data, with their sizes in bytes."""
        return self.unsaved.output if self.unsaved else {}


def unresolved(detail: str, paths: list[str] | None = None) -> Blocker:
    paths = paths or []
    shown = paths[:PATHS_SHOWN]
    while len(shown) > 1 and sum(map(len, shown)) > PATHS_LENGTH:
        shown.pop()
    if len(paths) > len(shown):
        detail += f" ({len(paths):,} in all)"
    return Blocker(code="UNRESOLVED_CHANGES", detail=f"{detail}.", paths=shown or None)


def own_git_dir(workspace: Workspace) -> Path | None:
    """Its administrative folder, unless git has dropped that or given its name to another worktree."""
    git_dir = workspace.git_dir
    if git_dir is None or not git_dir.is_dir():
        return None
    identity = checkouts.identity_of(checkouts.Checkout(workspace.root, workspace.source, git_dir))
    if identity != workspace.identity:
        return None
    return git_dir


def take(db: Database, workspace: Workspace, folder: Path | None) -> Inventory:
    """Look at the worktree, whose files are in `folder`; None if they have been deleted."""
    held = Inventory()
    facts: list[object] = [workspace.id, workspace.identity]
    primary = workspaces.primary(db, workspace.project_id)
    record = store.worktree(db, workspace.id)
    in_force = project_settings.in_force(db, primary)
    if folder is None:
        held.notes.append(
            "Its folder is gone, with any uncommitted work. If it was only moved, don't clean up: "
            "run `git worktree repair` in it."
        )
    # Each `_add_` step adds blockers and notes to `held`, and returns its facts for the fingerprint.
    try:
        git_dir = own_git_dir(workspace)
        if git_dir is None:
            held.delivery = of_branch_alone(db, workspace, record)
        elif folder is None:
            of_commits = _add_commits(db, held, workspace, git_dir, record)
            of_index = _add_staged(held, git_dir)
            facts += [of_commits, of_index]
        else:
            data = wiring.data_paths(in_force)
            unsaved = UnsavedFiles(
                folder, git_dir, primary.root, record.copied, in_force.settings.caches, data
            )
            with ThreadPoolExecutor(1) as pool:
                survey = pool.submit(unsaved.take)
                of_commits = _add_commits(db, held, workspace, git_dir, record)
                of_files = _add_files(held, survey.result())
            held.commit_facts = of_commits
            facts += [of_commits, of_files]
            if unsaved.by_kind["ignored"]:  # Settings that are not trusted may name them as caches.
                held.notes += in_force.notes
    except (MoorageError, OSError) as problem:
        held.unsavable.append(unresolved(f"The check itself failed: {str(problem).rstrip('.')}"))
    held.version = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
    return held


def _add_files(held: Inventory, unsaved: UnsavedFiles) -> object:
    held.unsaved = unsaved
    repositories = unsaved.by_kind["repository"] | unsaved.by_kind["foreign"]
    savable: list[Blocker] = []
    for kind, detail in DETAILS.items():
        paths = sorted(unsaved.by_kind[kind])
        if repositories and kind in ("untracked", "ignored"):  # A repository is reported whole.
            paths = [path for path in paths if repositories.isdisjoint([*disk.parents(path), path])]
        if not paths:
            continue
        if kind == "foreign":
            held.unsavable.append(unresolved(detail, paths))
        else:
            savable.append(unresolved(detail, paths))
    held.savable = [*savable, *held.savable]
    return unsaved.facts


def _add_staged(held: Inventory, git_dir: Path) -> object:
    """The index outlives a deleted folder."""
    if not (git_dir / "index").exists():
        return None
    staged = WorkingTree(git_dir, git_dir).staged()
    if staged:
        held.savable.insert(0, unresolved("Git still holds changes that were staged there", list(staged)))
    return staged


def _add_commits(
    db: Database, held: Inventory, workspace: Workspace, git_dir: Path, record: store.WorktreeRecord
) -> object:
    common = repository.common_dir(workspace)
    past = worktree_history.read(git_dir, common)
    held.past = past
    judged = _as_before_a_rebase(past, git_dir)
    held.delivery = _by_git(db, workspace, judged, record)
    if held.delivery.state in ("unmerged", "pushed") and judged.head:
        held.delivery = _by_landing(db, workspace, judged) or held.delivery
    note_on_sync = sync_record.note_on(replace(workspace, git_dir=git_dir))
    if note_on_sync:
        held.notes.append(note_on_sync)
    if past.operations:
        held.savable.append(unresolved(f"Git is in the middle of {' and '.join(past.operations)}"))
    if held.delivery.state == "unmerged":
        blocker = unresolved(f"{held.delivery.evidence} If a remote has it, fetch first")
        held.savable.append(blocker)
        if judged.head:
            held.unmerged = (judged.head, blocker)
    strays = merge_evidence.undelivered_strays(
        common, past, record, store.withdrawn(db, workspace.project_id)
    )
    if strays:
        names = ", ".join(tip[:10] for tip in strays[:PATHS_SHOWN])
        held.savable.append(unresolved(f"No branch holds these commits, which were left there: {names}"))
    submodule_work = worktree_history.submodule_work(git_dir, common)
    if submodule_work:
        held.savable.append(
            unresolved("Submodules hold commits or operations found nowhere else", list(submodule_work))
        )
    if "refs/stash" in past.refs:
        held.notes.append("The repository has a stash. All worktrees share it, and it is kept.")
    return [past.head, past.branch, past.operations, past.strays, submodule_work]


def _by_git(db: Database, workspace: Workspace, past: History, record: store.WorktreeRecord) -> Delivery:
    common = repository.common_dir(workspace)
    withdrawn = store.withdrawn(db, workspace.project_id)
    points = fork_points.of(db, common, record)
    delivery = merge_evidence.judge(common, past, record, withdrawn, points)
    if delivery.state == "none" and pull_request_records.find(
        db, workspace.id, repository.recordable(past.branch)
    ):
        return merge_evidence.of_merged_request(common, past, record, withdrawn, points) or delivery
    return delivery


def _as_before_a_rebase(past: History, git_dir: Path) -> History:
    """A rebase that is under way has moved HEAD off the branch's commits, and those are the ones to judge."""
    branch = checkouts.branch_in_use(git_dir)
    ref = f"refs/heads/{branch}"
    if branch != past.branch and ref in past.refs:
        return replace(past, branch=branch, head=past.refs[ref])
    return past


def of_branch_alone(db: Database, workspace: Workspace, record: store.WorktreeRecord) -> Delivery:
    """With the folder and git's record of it both gone, there is nothing left to lose."""
    common = repository.common_dir(workspace)
    refs = worktree_history.refs_of(WorkingTree(common, common))
    if head := refs.get(f"refs/heads/{record.branch}"):
        past = History(head, record.branch, refs, [], [], [])
        return _by_landing(db, workspace, past) or _by_git(db, workspace, past, record)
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
        if not (landing.commit_id and tip):
            continue
        if objects.is_ancestor(repository.common_dir(workspace), landing.commit_id, tip):
            evidence = f"It landed on {landing.target} as {landing.commit_id[:10]}."
            if landing.strategy == "squash":
                return Delivery(state="squashed", evidence=evidence)
            return Delivery(state="merged", evidence=evidence)
    return None
