"""What an undo changes, what it leaves alone, and what it cannot bring back. Nothing here writes to the checkout."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcp_server.base import disk, generated, spellings, sqlite_files
from mcp_server.host.records import workspaces
from mcp_server.vcs import diffs, ignore_rules, index_entries, move_plans, objects, refs
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.index_entries import Entries, Entry
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints, Details
from mcp_server.workspaces.services import wiring


@dataclass
class Plan:
    write: list[FileChange] = field(default_factory=list)
    remove: list[FileChange] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)
    from_git: Entries = field(default_factory=dict)
    """Files that are gone, that the checkpoint skipped, and that git has."""
    missing: list[str] = field(default_factory=list)
    """Those that git lacks too, or has without their edit."""
    index: Entries = field(default_factory=dict)
    to_keep_ignored: list[str] = field(default_factory=list)
    """Ignored paths that the checkpoint's `.gitignore` files would show to `git add -A`."""
    has_lost_packages: bool = False
    """No checkpoint holds installed packages, so only the project's set-up can bring them back."""

    def leave(self, paths: Iterable[str]) -> None:
        """Keep these files as they are after all."""
        self.kept.update(paths)
        self.write = [change for change in self.write if change.path not in self.kept]
        self.remove = [change for change in self.remove if change.path not in self.kept]
        self.from_git = {path: entries for path, entries in self.from_git.items() if path not in self.kept}


def make(saved: Checkpoints, chosen: Checkpoint, before: Checkpoint, paths: list[str] | None) -> Plan:
    """The plan that leads from `before`, the checkpoint of the present state, to `chosen`."""
    workspace = repository.with_git(saved.workspace)
    undo = _Undo(saved, workspace.root, workspace.git_dir, chosen, before, set(paths or ()))
    plan = Plan(index=_wanted_index(undo))
    for skipped in undo.now.skipped:
        if undo.covers(skipped.path.removesuffix("/")):
            plan.kept.add(skipped.path)
    for change in undo.changes:
        if _is_left_out_by_sparse_checkout(undo, change):
            continue
        if _must_stay(undo, change):
            plan.kept.add(change.path)
        elif change.status == "deleted":
            plan.remove.append(change)
        else:
            plan.write.append(change)
    _drop_other_spellings_of_kept(undo, plan)
    plan.leave(_companions_of_staying_databases(undo, plan))
    _plan_for_skipped(undo, plan)
    _plan_for_ignored(undo, plan)
    gone = [path for path in undo.then.left_out if undo.covers(path) and disk.is_gone(undo.root, path)]
    plan.missing += [path for path in gone if path in undo.then.data_present]
    plan.has_lost_packages = any(map(generated.holds_installed_packages, gone))
    return plan


@dataclass(frozen=True)
class _Undo:
    """What is known about one undo. "Then" is at the chosen checkpoint."""

    saved: Checkpoints
    root: Path
    git_dir: Path
    chosen: Checkpoint
    before: Checkpoint
    asked: set[str]
    """The paths that the caller named. With none, the undo is of everything."""

    def covers(self, path: str) -> bool:
        return not self.asked or "." in self.asked or disk.is_under(self.name(path), self.asked_names)

    def name(self, path: str) -> str:
        """What the disk knows the file by: the same for all spellings of a path, if it ignores case."""
        return spellings.folded(path) if self.ignores_case else path

    @cached_property
    def ignores_case(self) -> bool:
        return spellings.ignores_case(self.root)

    @cached_property
    def asked_names(self) -> set[str]:
        return set(map(self.name, self.asked))

    @cached_property
    def then(self) -> Details:
        return self.saved.details(self.chosen.id)

    @cached_property
    def now(self) -> Details:
        return self.saved.details(self.before.id)

    @cached_property
    def changes(self) -> list[FileChange]:
        saved = self.saved
        changes = diffs.entries(saved.store.folder, saved.files(self.before.id), saved.files(self.chosen.id))
        changes += _changes_of_mode_alone(self, {change.path for change in changes})
        return [change for change in changes if self.covers(change.path)]

    @cached_property
    def left_out_then(self) -> set[str]:
        return set(self.then.left_out)

    @cached_property
    def private(self) -> set[str]:
        """What a person keeps out of git's sight: ignored paths, and edits under a flag such as assume-unchanged."""
        hidden = move_plans.hidden_edits(self.root, self.git_dir, {change.path for change in self.changes})
        return {*self.then.ignored, *self.now.ignored, *hidden}

    @cached_property
    def named_private(self) -> set[str]:
        private_names = set(map(self.name, self.private))
        return {name for name in self.asked_names if disk.is_under(name, private_names)}

    @cached_property
    def index_now(self) -> index_entries.Index:
        return index_entries.read(self.root)

    @cached_property
    def index_then(self) -> Entries:
        """Without the commit's files if the repository has lost that commit."""
        head = self.chosen.head and refs.commit_of(self.root, self.chosen.head)
        return index_entries.of_tree(self.root, head) | self.staged_then

    @cached_property
    def staged_then(self) -> Entries:
        entries: Entries = {}
        for staged in self.then.staged:
            entries.setdefault(staged.path, [])
            if int(staged.mode):
                entries[staged.path].append(Entry(staged.mode, staged.oid, staged.stage))
        return entries

    @cached_property
    def has_been_sparse(self) -> bool:
        """Git leaves the patterns behind when a sparse checkout is switched off."""
        return (self.git_dir / "info/sparse-checkout").exists()

    @cached_property
    def service_data(self) -> set[str]:
        """A checkpoint may hold files from before they were declared as data."""
        return {*self.then.data, *self.now.data, *_trusted_data(self.saved)}


def _trusted_data(saved: Checkpoints) -> set[str]:
    """By the text that a person last trusted, which holds even while `.moorage.toml` cannot be read."""
    primary = workspaces.primary(saved.host.db, saved.workspace.project_id)
    text = project_settings.trusted_text(saved.host.db, primary)
    trusted = project_settings.parse(text or "", primary.root)
    return wiring.data_paths(project_settings.InForce(trusted, []))


def _changes_of_mode_alone(undo: _Undo, changed: set[str]) -> list[FileChange]:
    """Git's trees tell only whether a file can be run. The other permissions are in the details."""
    then = undo.then.modes
    now = undo.now.modes
    paths = [path for path in (then.keys() | now.keys()) - changed if then.get(path) != now.get(path)]
    if not paths:
        return []
    blobs = undo.saved.store.object_ids([f"{undo.saved.files(undo.chosen.id)}/{path}" for path in paths])
    changes = []
    for path, blob in zip(paths, blobs, strict=True):
        is_executable = (then.get(path) or now[path]) & 0o100
        git_mode = "100755" if is_executable else "100644"
        if blob:
            changes.append(FileChange(path, "modified", None, git_mode, git_mode, blob, blob))
    return changes


def _is_left_out_by_sparse_checkout(undo: _Undo, change: FileChange) -> bool:
    """Whether the file is absent on purpose, and git holds the very bytes that it had."""
    if change.status != "added" or not undo.has_been_sparse:
        return False
    if index_entries.SKIP_WORKTREE not in undo.index_now.flags.get(change.path, ()):
        return False
    return undo.index_now.entries[change.path][0].oid == change.new_id


def _must_stay(undo: _Undo, change: FileChange) -> bool:
    path = change.path
    if _is_services_data(undo, path) or _is_in_another_repository(undo.root, path):
        return True
    if change.status == "added":
        return False
    if disk.is_under(path, undo.private) and not disk.is_under(undo.name(path), undo.named_private):
        return True
    if change.status != "deleted":
        return False
    # The checkpoint lacks the file. That it was not there does not follow, if it was skipped or not checked out.
    may_have_been_sparse = undo.has_been_sparse and bool(undo.index_then.get(path))
    return may_have_been_sparse or disk.is_under(path, undo.left_out_then)


def _drop_other_spellings_of_kept(undo: _Undo, plan: Plan) -> None:
    """If `Notes.log` stays, `notes.log` cannot come back on a disk that takes them for one."""
    kept_names = set(map(undo.name, plan.kept))
    plan.write = [change for change in plan.write if undo.name(change.path) not in kept_names]


def _is_services_data(undo: _Undo, path: str) -> bool:
    """A tracked file in a folder of data is a person's work, unless it is a database."""
    if not disk.is_under(path, undo.service_data):
        return False
    if path in undo.service_data or not undo.index_then.get(path):
        return True
    return sqlite_files.is_database(undo.root / path)


def _companions_of_staying_databases(undo: _Undo, plan: Plan) -> list[str]:
    """An old journal beside a database that stays would corrupt it, and the present one holds its newest rows."""
    changing = {change.path for change in (*plan.write, *plan.remove)}
    companions = []
    for path in changing:
        database = sqlite_files.database_of(path)
        if database is None or database in changing:
            continue
        if database in plan.kept or sqlite_files.is_database(undo.root / database):
            companions.append(path)
    return companions


def _is_in_another_repository(root: Path, path: str) -> bool:
    for parent in disk.parents(path):
        if (root / parent).is_symlink():
            return False
        if os.path.lexists(root / parent / ".git"):
            return True
    return False


def _wanted_index(undo: _Undo) -> Entries:
    if not undo.asked:
        return {path: [] for path in undo.index_now.entries} | undo.index_then
    # HEAD may have moved, and stays where it is. So only what is or was staged changes.
    committed = index_entries.of_tree(undo.root, refs.commit_of(undo.root, "HEAD"))
    unstaged = {staged.path: committed.get(staged.path, []) for staged in undo.now.staged}
    return {path: entries for path, entries in (unstaged | undo.staged_then).items() if undo.covers(path)}


def _plan_for_skipped(undo: _Undo, plan: Plan) -> None:
    """Of what the checkpoint skipped and is gone, take from git what it has, and name the rest."""
    skipped_by_place = {
        skipped.path.removesuffix("/"): skipped
        for skipped in undo.then.skipped
        if not _is_services_data(undo, skipped.path.removesuffix("/"))
    }
    if not skipped_by_place:
        return
    held = {change.path for change in plan.write}
    for path, entries in undo.index_then.items():
        if path in held:
            continue
        is_file = len(entries) == 1 and not index_entries.is_submodule(entries)
        if is_file and disk.is_under(path, skipped_by_place) and _is_wanted_back(undo, path):
            plan.from_git[path] = [entries[0]._replace(stage=0)]
    for place, skipped in skipped_by_place.items():
        # Git's version of a file that had been edited comes back, but the edit does not.
        comes_back = place in plan.from_git and skipped.in_git is not False
        if _is_wanted_back(undo, place) and not comes_back:
            plan.missing.append(skipped.path)
    _name_reverted_edits(undo, plan)
    for path in sorted(undo.asked.difference(skipped_by_place, plan.from_git)):
        if disk.is_under(path, skipped_by_place) and disk.is_gone(undo.root, path):
            plan.missing.append(path)


def _name_reverted_edits(undo: _Undo, plan: Plan) -> None:
    """A skipped file is there, but its edit has gone, as after `git reset --hard`."""
    edited_then = {skipped.path for skipped in undo.then.skipped if skipped.in_git is False}
    as_in_git_now = {skipped.path for skipped in undo.now.skipped if skipped.in_git}
    for path in sorted(edited_then & as_in_git_now):
        # If the index has another version by now, that may be the edit.
        if undo.covers(path) and undo.index_now.entries.get(path) == undo.index_then.get(path):
            plan.missing.append(path)


def _is_wanted_back(undo: _Undo, path: str) -> bool:
    is_absent_on_purpose = undo.has_been_sparse and path in undo.index_now.flags
    return undo.covers(path) and disk.is_gone(undo.root, path) and not is_absent_on_purpose


def _plan_for_ignored(undo: _Undo, plan: Plan) -> None:
    """What is ignored may be a secret, so it stays ignored whatever the undo does to a `.gitignore`."""
    rule_changes = [
        change for change in (*plan.write, *plan.remove) if os.path.basename(change.path) == ignore_rules.FILE
    ]
    ignored = _ignored_coming_back(undo, plan)
    if rule_changes:
        ignored |= _ignored_staying(undo, plan)
    if not ignored:
        return
    rules = {change.path: _content_then(undo, change.path) for change in rule_changes}
    exposed = ignore_rules.not_ignored(undo.root, undo.git_dir, ignored, rules)
    if exposed and ignore_rules.not_ignored(undo.root, undo.git_dir, exposed, rules, if_excluded=True):
        plan.leave(rules)  # A `!` rule would show it in any case, so the present rules stay.
        exposed = ignore_rules.not_ignored(undo.root, undo.git_dir, ignored, {})
    plan.to_keep_ignored = exposed


def _content_then(undo: _Undo, path: str) -> bytes:
    return objects.content(undo.saved.store.folder, undo.saved.ref(undo.chosen.id), f"files/{path}") or b""


def _ignored_coming_back(undo: _Undo, plan: Plan) -> set[str]:
    ignored_then = set(undo.then.ignored)
    paths: set[str] = set()
    for change in plan.write:
        paths.update(f"{parent}/" for parent in disk.parents(change.path) if parent in ignored_then)
        if change.path in ignored_then:
            paths.add(change.path)
    return paths


def _ignored_staying(undo: _Undo, plan: Plan) -> set[str]:
    removed = {change.path for change in plan.remove}
    paths = set()
    for path in set(undo.now.ignored) - removed:
        if plan.index.get(path):  # It is tracked again.
            continue
        if disk.is_storable(undo.root, path):
            paths.add(path)
        else:
            paths.add(f"{path}/")
    return paths
