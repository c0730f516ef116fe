"""The scratch checkout in which a commit is checked: a detached worktree in the state directory.

It is emptied for each commit, so that a check goes as it would in a fresh clone. Only a project that sets
`setup_when` has what its set-up made kept, for as long as those files stay the same.

It is *soiled* while a check may have left something outside it under its name, such as a database. A teardown
that passes ends that. Otherwise the checkout is made anew, and so gets another name.

The copied files, such as `.env`, are there only during a check, and for as long as its teardown is still to run.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_server.activities import control, registry, workers
from mcp_server.activities import store as activity_store
from mcp_server.base import disk, locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.host.host import Host
from mcp_server.host.records import journal, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, diffs, refs, status, submodules, worktrees
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import discovery, outside_data, repository, test_files
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.checking import conditions
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.services import wiring
from mcp_server.workspaces.settings import RepositorySettings

STOP_SECONDS = 90
FIRST_PORT_THAT_SYSTEMS_CHOOSE = 32_768
_SOILED_MARK = "moorage-soiled"
_MEMO = ".setup.json"


@dataclass(frozen=True)
class Scratch:
    host: Host
    primary: Workspace
    workspace: Workspace
    git_dir: Path
    settings: RepositorySettings

    @classmethod
    def open(
        cls, host: Host, primary: Workspace, name: str, commit: str, settings: RepositorySettings
    ) -> "Scratch":
        """The project's scratch checkout of this name. Its users take turns."""
        root = host.home / discovery.SCRATCH_FOLDER / primary.project_id / name / primary.root.name
        return cls._at(host, primary, root, commit, settings)

    def renewed(self, commit: str) -> "Scratch":
        """Another checkout in its place, with a `$MOORAGE_WORKSPACE` and a Compose project of its own."""
        _discard(self.root)
        workspaces.set_state(self.host.db, self.workspace.id, "forgotten")
        return self._at(self.host, self.primary, self.root, commit, self.settings)

    @classmethod
    def _at(
        cls, host: Host, primary: Workspace, root: Path, commit: str, settings: RepositorySettings
    ) -> "Scratch":
        for workspace_id in worktree_store.workspaces_at(host.db, root):
            stop_everything(host, workspace_id)  # What a killed worker left running.
        if not _is_whole(root, repository.common_dir(primary)):
            with repository.exclusive(host, primary.project_id):
                _discard(root)
                worktrees.forget_scratch(primary.root, root)
                worktrees.add_scratch(primary.root, root, commit)
        workspace = workspaces.register(host.db, checkouts.checkout_at(root))
        worktree_store.mark_ephemeral(host.db, workspace.id)
        return cls(host, primary, workspace, repository.with_git(workspace).git_dir, settings)

    @property
    def root(self) -> Path:
        return self.workspace.root

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the length of a check. Afterwards its copied files are removed."""
        with locks.hold(_lock_of(self.root)):
            try:
                yield
            finally:
                _remove_copies(self.host, self.root)

    @property
    def reports_folder(self) -> Path:
        """Outside the checkout, so that a report is no change to it."""
        return self.root.with_name(".reports")

    def empty_reports_folder(self) -> None:
        _discard(self.reports_folder)
        self.reports_folder.mkdir()

    @property
    def _soiled_mark(self) -> Path:
        return self.git_dir / _SOILED_MARK

    @property
    def is_soiled(self) -> bool:
        return self._soiled_mark.exists()

    def note_torn_down(self) -> None:
        self._soiled_mark.unlink(missing_ok=True)

    def fill_with(self, commit: str) -> bool:
        """Make it hold this commit and the copied files. Returns whether the set-up command must run."""
        project_settings.pin(self.workspace, self.settings)
        to_copy = copied_files.ignored_matching(self.primary, self.settings.copy_files)
        copied = [self.primary.root / path for path in to_copy]
        reaches_outside = outside_data.may_exist(self.settings, self.root, commit, copied)
        if reaches_outside:
            self._soiled_mark.touch()
        (self.git_dir / "index.lock").unlink(missing_ok=True)
        # What the set-up made outside the checkout has gone with the last check.
        made_by_setup = None if reaches_outside else self._reusable_setup(commit)
        if made_by_setup is None:
            self._memo.unlink(missing_ok=True)
            self._empty()
            worktrees.switch_scratch(self.root, commit)
        else:
            worktrees.switch_scratch(self.root, commit)
            for path in self._untracked().difference(made_by_setup):
                disk.delete(self.root / path, SLOW_SECONDS)
        tree = WorkingTree(self.root, self.git_dir)
        # First, so that they are found after a kill in the middle of the copying.
        worktree_store.record(self.host.db, self.workspace.id, copied=dict.fromkeys(to_copy, ""))
        copied_files.copy_ignored_files(
            self.host.db, self.primary, self.workspace.id, tree, self.settings.copy_files
        )
        return bool(self.settings.setup) and made_by_setup is None

    def use_own_submodule_addresses(self) -> dict[str, str]:
        """Returns the variables under which git takes the commit's addresses, as in a fresh clone.

        A worktree shares the repository's configuration, which has those of the primary's submodules.
        """
        addresses = submodules.changed_addresses(self.root, self.primary.root)
        if addresses or self._has_other_addresses.exists():
            disk.delete(self.git_dir / "modules", SLOW_SECONDS)
            self._has_other_addresses.unlink(missing_ok=True)
        if not addresses:
            return {}
        self._has_other_addresses.touch()
        variables = {"GIT_CONFIG_COUNT": str(len(addresses))}
        for number, (name, url) in enumerate(addresses.items()):
            variables[f"GIT_CONFIG_KEY_{number}"] = f"submodule.{name}.url"
            variables[f"GIT_CONFIG_VALUE_{number}"] = url
        return variables

    @property
    def _has_other_addresses(self) -> Path:
        """Exists while the submodules' repositories, which are kept between commits, come from another address."""
        return self.git_dir / "moorage-other-addresses"

    def _empty(self) -> None:
        """`git clean` would leave submodules' files, and the flags that a check has set in the index."""
        pointer = (self.root / ".git").read_bytes()
        _discard(self.root)
        self.root.mkdir()
        (self.root / ".git").write_bytes(pointer)
        (self.git_dir / "index").unlink(missing_ok=True)

    @property
    def _memo(self) -> Path:
        """Names the last set-up that can be reused: its commit, its other inputs, and the paths that it made."""
        return self.root.with_name(_MEMO)

    def _reusable_setup(self, commit: str) -> list[str] | None:
        """The paths that the last set-up made, if `setup_when` lets this commit go without its own."""
        if not self.settings.land.setup_when or not self._memo.exists():
            return None
        memo = json.loads(self._memo.read_bytes())
        if memo["inputs"] != self._setup_inputs() or not refs.commit_of(self.root, memo["commit"]):
            return None
        watched = project_settings.patterns(self.settings.land.setup_when)
        made: list[str] = memo["made"]
        made_folders = {
            top for top in (path.partition("/")[0] for path in made) if test_files.is_output(f"{top}/")
        }
        made_paths = set(made)
        for change in diffs.entries(self.root, memo["commit"], commit):
            # To add or delete a tracked file among what the set-up made would damage that.
            is_among_made = change.path.partition("/")[0] in made_folders or disk.is_under(
                change.path, made_paths
            )
            if is_among_made and change.status != "modified":
                return None
            is_submodule = change.path == ".gitmodules" or diffs.SUBMODULE_MODE in (
                change.old_mode,
                change.new_mode,
            )
            if is_submodule or watched.match_file(change.path):
                return None
        if not all(os.path.lexists(self.root / path) for path in made):  # A check has cleaned up.
            return None
        data = wiring.data_of(self.settings.services.values())
        if any(disk.is_under(path, data) for path in made):  # The last check has written to that.
            return None
        if any(disk.is_under(path, made) for path in data):
            return None
        return made

    def _setup_inputs(self) -> str:
        land = self.settings.land
        contents = conditions.of_copied_files(self.primary, self.settings)
        inputs = [self.settings.setup, land.setup_when, land.environment, self.settings.env, contents]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def note_setup(self, commit: str) -> None:
        """After a set-up has passed. What it did to tracked files cannot be carried to another commit."""
        if not self.settings.land.setup_when or status.read(self.root).changed:
            return
        copied = worktree_store.worktree(self.host.db, self.workspace.id).copied
        # Python takes bytecode for current if its source has the same size and the same second.
        made = [path for path in self._untracked() if path not in copied and "__pycache__" not in path]
        memo = {"commit": commit, "inputs": self._setup_inputs(), "made": made}
        write_atomic(self._memo, json.dumps(memo), sync=False)

    def _untracked(self) -> set[str]:
        seen = status.read(self.root, ignored=True)
        return {path.removesuffix("/") for path in (*seen.untracked, *seen.ignored)}

    def differences_from(self, commit: str) -> dict[str, str]:
        """The tracked files that are not the commit's, each with a digest of what is there instead."""
        seen = status.read(self.root)
        differences = dict.fromkeys(seen.changed, "")
        for path in seen.changed:
            if disk.is_storable(self.root, path):
                differences[path] = disk.blob_id(self.root / path)
        if seen.head != commit:
            differences["HEAD"] = seen.head or ""
        return differences


def _lock_of(root: Path) -> Path:
    return root.with_name(".in-use")


def remove_abandoned_copies(host: Host) -> None:
    """Remove the copied files that killed workers left in any scratch checkout."""
    for pointer in (host.home / discovery.SCRATCH_FOLDER).glob("*/*/*/.git"):
        root = pointer.parent
        descriptor = locks.acquire(_lock_of(root))
        if descriptor is None:
            continue
        try:
            _remove_copies(host, root)
        finally:
            locks.release(descriptor)


def _remove_copies(host: Host, root: Path) -> None:
    """What cannot be removed now stays on record, and is tried again before the next check."""
    for workspace_id in worktree_store.workspaces_at(host.db, root):
        copies = worktree_store.worktree(host.db, workspace_id).copied
        if not copies or registry.live(host, workspace_id=workspace_id):
            continue
        with suppress(OSError, MoorageError):
            if not _awaits_teardown(host, workspaces.get(host.db, workspace_id)):
                _unlink_copies(root, copies)
                worktree_store.record(host.db, workspace_id, copied={})


def _awaits_teardown(host: Host, workspace: Workspace) -> bool:
    """A teardown needs the very files that the check had. A new copy might name the primary's database."""
    if not (repository.with_git(workspace).git_dir / _SOILED_MARK).exists():
        return False
    settings = project_settings.pinned(host.db, workspace)
    return settings is not None and bool(settings.teardown)


def _unlink_copies(root: Path, copies: dict[str, str]) -> None:
    """`copies` has the id of each one's content as it was copied. The next check copies them again."""
    memo = root.with_name(_MEMO)
    made = set(json.loads(memo.read_bytes())["made"]) if memo.exists() else set()
    for path, content in copies.items():
        if not disk.is_storable(root, path):  # Gone, or behind a link that may lead anywhere.
            continue
        is_the_setups = disk.is_under(path, made) and disk.blob_id(root / path) != content
        if is_the_setups and not is_secret_file(path):
            continue
        if is_the_setups:
            memo.unlink(missing_ok=True)
        (root / path).unlink()


def _discard(root: Path) -> None:
    """Free the checkout's place. What a container has left there as another user cannot be deleted, only moved."""
    with suppress(FileNotFoundError):
        root.rename(root.with_name(new_id(".discarded")))
    for discarded in root.parent.glob(".discarded*"):
        with suppress(OSError):
            disk.delete(discarded, SLOW_SECONDS)


def _is_whole(root: Path, common_dir: Path) -> bool:
    if not root.is_dir():
        return False
    checkout = checkouts.checkout_at(root)
    if checkout.git_dir is None or checkout.common_dir != common_dir:
        return False
    return not discovery.is_being_made(checkout.git_dir)


def fixed_ports_of_other_checks(scratch: Scratch) -> set[int]:
    """Those that their commands listen on now. A service has a port of its own, and so is not asked."""
    host = scratch.host
    rows = activity_store.unfinished(host.db, name="landing check")
    others = registry.observe_all(host, (row for row in rows if row.workspace_id != scratch.workspace.id))
    return {port for activity in others for port in activity.ports if port < FIRST_PORT_THAT_SYSTEMS_CHOOSE}


def stop_orphans(host: Host) -> None:
    """Stop what killed workers left running in any scratch checkout. It may hold a port that a check needs.

    The calls by which they were starting it are closed too. Nobody will repeat those, and no person need settle them.
    """
    for row in activity_store.unfinished(host.db, kind="process"):
        owner = sessions.get(host.db, row.owner_session_id)
        if owner.kind != "landing" or row.parent_activity_id is None:
            continue
        if workers.observe(host, row.parent_activity_id) != "alive":
            control.stop(host, row.id, 0)
            _await_end(host, row.id)
    for entry in host.interrupted():
        caller = sessions.find(host.db, entry.session_id)
        if caller and caller.kind == "landing" and entry.name.startswith("activity."):
            journal.settle(host.db, entry, "its landing's worker has gone")


def _await_end(host: Host, activity_id: str) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    while registry.get(host, activity_id).state == "stopping" and time.monotonic() < deadline:
        time.sleep(0.02)


def stop_everything(host: Host, workspace_id: str) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    while (live := registry.live(host, workspace_id=workspace_id)) and time.monotonic() < deadline:
        for activity in live:
            control.stop(host, activity.id, 5)
        time.sleep(0.02)
