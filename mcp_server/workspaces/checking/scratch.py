"""The scratch checkout in which candidates are checked: a detached worktree in the state directory.

Between candidates it keeps only caches, such as installed packages, and it loses those too when a manifest changes.
"""

import json
import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mcp_server.activities import control, registry
from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, refs, status, worktrees
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.changes import sync
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.landing import publish
from mcp_server.workspaces.loss.caches import Caches
from mcp_server.workspaces.settings import RepositorySettings


@dataclass(frozen=True)
class Scratch:
    host: Host
    primary: Workspace
    workspace: Workspace
    settings: RepositorySettings

    @classmethod
    def open(
        cls, host: Host, primary: Workspace, target: str, commit: str, settings: RepositorySettings
    ) -> "Scratch":
        """Hold the queue's lock."""
        root = (
            host.home
            / discovery.SCRATCH_FOLDER
            / primary.project_id
            / publish.queue_name(target)
            / primary.root.name
        )
        common = repository.common_dir(primary)
        for known in worktree_store.workspaces_at(host.db, root):
            stop_everything(host, known)  # What a killed worker left running.
        found = checkouts.checkout_at(root) if root.is_dir() else None
        if not (
            found
            and found.git_dir
            and found.common_dir == common
            and not discovery.is_being_made(found.git_dir)
        ):
            with repository.exclusive(host, primary.project_id):
                disk.delete(root.parent, SLOW_SECONDS)
                worktrees.forget_scratch(primary.root, root)
                worktrees.add_scratch(primary.root, root, commit)
        workspace = workspaces.register(host.db, checkouts.checkout_at(root))
        worktree_store.mark_ephemeral(host.db, workspace.id)
        return cls(host, primary, workspace, settings)

    @property
    def _memo(self) -> Path:
        """The commit whose manifests the caches were filled from, and the set-up command if it need not run again."""
        return self.workspace.root.with_name(".caches.json")

    def fill_with(self, commit: str) -> bool:
        """Make it hold this commit and the copied files. Returns whether the set-up command must run."""
        root, git_dir = self.workspace.root, self.workspace.git_dir
        assert git_dir
        (git_dir / "index.lock").unlink(missing_ok=True)
        memo = json.loads(self._memo.read_bytes()) if self._memo.exists() else {}
        is_warm = (
            bool(memo)
            and bool(refs.commit_of(root, memo["commit"]))
            and not sync.needs_setup(root, memo["commit"], commit)
        )
        worktrees.switch_scratch(root, commit)
        if is_warm:
            for path in self._leftovers():
                disk.delete(root / path, SLOW_SECONDS) if (root / path).is_dir() and not (
                    root / path
                ).is_symlink() else (root / path).unlink()
        else:
            worktrees.wipe(root, commit)
        must_set_up = bool(self.settings.setup) and not (is_warm and memo.get("setup") == self.settings.setup)
        write_atomic(
            self._memo,
            json.dumps({"commit": commit, "setup": None if must_set_up else memo.get("setup")}),
            sync=False,
        )
        copied_files.copy_ignored_files(
            self.host.db,
            self.primary,
            self.workspace.id,
            WorkingTree(root, git_dir),
            self.settings.copy_files,
        )
        return must_set_up

    def after_setup(self, commit: str) -> None:
        """What a set-up command makes outside the caches may come from the candidate's source, so it is made anew."""
        copied = worktree_store.worktree(self.host.db, self.workspace.id).copied
        if not [path for path in self._leftovers() if path not in copied and "__pycache__" not in path]:
            write_atomic(self._memo, json.dumps({"commit": commit, "setup": self.settings.setup}), sync=False)
        worktrees.switch_scratch(self.workspace.root, commit)

    def _leftovers(self) -> list[str]:
        root = self.workspace.root
        seen, rules = status.read(root, ignored=True), Caches(root, self.settings.caches)

        @cache
        def stays(path: str) -> bool:
            # Python takes bytecode for current if its source has the same size and the same second.
            is_cache = rules.kind_of_folder(path, named_by_a_rule=True) == "cache" or os.path.isfile(
                root / path / "pyvenv.cfg"
            )
            return is_cache and os.path.isdir(root / path) and not path.endswith("__pycache__")

        found = (path.removesuffix("/") for path in (*seen.untracked, *seen.ignored))
        return [path for path in found if not any(map(stays, (*disk.parents(path), path)))]

    def altered(self, commit: str) -> list[str]:
        """The tracked files that are no longer the candidate's."""
        seen = status.read(self.workspace.root)
        return seen.changed or (["HEAD"] if seen.head != commit else [])


def stop_everything(host: Host, workspace_id: str) -> None:
    deadline = time.monotonic() + 90
    while (live := registry.live(host, workspace_id=workspace_id)) and time.monotonic() < deadline:
        for activity in live:
            control.stop(host, activity.id, 5)
        time.sleep(0.02)
