"""Taking a checkpoint. It only reads the repository, and takes none of git's locks there.

    1. look      ask git what is tracked and what is uncommitted
    2. choose    decide what to hold and what to skip (contents.py), and stamp those files
    3. read      bring the store's index of this checkout up to date. Only files that may have changed are read
    4. describe  save the unpushed commits, and note what a tree cannot say
    5. record    if that is not the state of the last checkpoint, write a new one, with what has been lost since
    6. remember  write the last look (last_look.py), by which the next caller can tell that nothing has changed

Steps 3 to 5 write into a draft, which joins the store only once it is whole.
"""

import hashlib
import json
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.activities import store as activity_store
from mcp_server.base import clock, disk, generated, sqlite_files
from mcp_server.base.errors import MoorageError, explain
from mcp_server.host import checkpoint_settings
from mcp_server.host.records import workspaces
from mcp_server.host.wire import excerpt, printable
from mcp_server.vcs import checkouts, diffs, status
from mcp_server.vcs.snapshots import selection
from mcp_server.vcs.snapshots.index import Index
from mcp_server.vcs.snapshots.store import Draft
from mcp_server.vcs.status import Status
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import last_look, losses
from mcp_server.workspaces.checkpoints.contents import Contents
from mcp_server.workspaces.checkpoints.store import UNSAVED_COMMITS, Checkpoint, Checkpoints, Details, Skipped
from mcp_server.workspaces.loss.caches import Caches
from mcp_server.workspaces.services import wiring

SKIPPED_SHOWN = 30

Look = dict[str, Any]
"""See `last_look.read`."""


class Observed(NamedTuple):
    """What git says of the checkout."""

    index_stamp: list[int] | None
    tracked: status.Tracked
    plain: Status
    """As `git status` gives it."""
    seen: Status
    """With the edits of flagged files."""


class Files(NamedTuple):
    """The checkout's files, as the store now has them."""

    tree: str
    held: set[str]
    read: dict[str, os.stat_result]
    """Those that were read this time."""


def take(saved: Checkpoints, reason: str, *, always: bool = False) -> Checkpoint:
    """The checkpoint of the present state: the last one, if nothing has changed. Hold `saved.in_use()`.

    With `always`, there is a new one in any case. A failure is raised, and noted in the last look.
    """
    git_dir = repository.with_git(saved.workspace).git_dir
    look_file = last_look.file_of(saved.host.home, git_dir)
    try:
        checkpoint, look = _take(saved, git_dir, reason, always, last_look.read(look_file))
        last_look.write(look_file, look)
    except Exception as failure:
        last_look.record_problem(look_file, explain(failure).message)
        raise
    return checkpoint


def _take(
    saved: Checkpoints, git_dir: Path, reason: str, always: bool, last: Look
) -> tuple[Checkpoint, Look]:
    root = saved.workspace.root
    if not saved.store.exists:
        saved.store.create_for(root)
    previous, last = _previous(saved, last)

    began = time.time()
    observed = _look(root, git_dir)
    data = _services_data(saved, last)
    contents = _choose(saved, observed, data)

    with saved.store.draft(saved.workspace.id, root) as draft:
        files = _read(saved, draft.index, contents, last)
        details = _describe(saved, observed, contents, files, data, last)
        state = _digest(observed.seen, contents, files, details)
        if previous and state == last.get("state") and not always:
            checkpoint = previous
        else:
            checkpoint = _summary(previous, reason, observed.seen, contents, files)
            if previous:
                checkpoint = _compared(saved, draft, checkpoint, previous, observed.seen, files, last)
            _record(saved, draft, checkpoint, files, details)

    return checkpoint, {
        "id": checkpoint.id,
        "state": state,
        "status": repr(observed.plain),
        "stamps": contents.stamps,
        "index": observed.index_stamp,
        "dirty": [*observed.seen.changed, *observed.seen.untracked],
        # Git compares times in whole seconds, so it will not notice a chmod of these in the same second.
        "recent": [path for path, facts in files.read.items() if facts.st_ctime > began - 1.1],
        "modes": details.modes,
        "data": details.data,
    }


def _previous(saved: Checkpoints, last: Look) -> tuple[Checkpoint | None, Look]:
    """The newest checkpoint, and as much of the last look as still holds."""
    listed = saved.listed(last.get("id", "")) or saved.listed()
    previous = next(iter(listed), None)
    if previous and previous.id == last.get("id"):
        return previous, last
    # The look is not of that checkpoint, so the index may name objects that have been pruned.
    saved.store.drop_index(saved.workspace.id)
    return previous, {name: last[name] for name in ("data", "problem") if name in last}


def _look(root: Path, git_dir: Path) -> Observed:
    # First, so that a flag set from now on is seen next time.
    index_stamp = last_look.stamp(git_dir, "index")
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(status.tracked, root)
        plain = status.read(root, ignored=True)
    tracked = listing.result()
    seen = plain
    if tracked.flagged:
        seen = selection.uncommitted(root, git_dir, ignored=True, tracked=tracked)
    return Observed(index_stamp, tracked, plain, seen)


def _services_data(saved: Checkpoints, last: Look) -> set[str]:
    """The paths that services keep their data in. An undo must not rewind those under a running service."""
    db = saved.host.db
    remembered = set(last.get("data", ()))
    try:
        data = wiring.data_paths(_settings_in_force(saved))
    except MoorageError:
        return remembered
    # What runs was started under the settings of its time, whatever they have become.
    if not remembered <= data and activity_store.unfinished(db, workspace_id=saved.workspace.id):
        data |= remembered
    return data


def _settings_in_force(saved: Checkpoints) -> project_settings.InForce:
    db = saved.host.db
    primary = workspaces.primary(db, saved.workspace.project_id)
    try:
        return project_settings.in_force(db, primary)
    except MoorageError:
        # A faulty .moorage.toml must not cost the protection.
        trusted_text = project_settings.trusted_text(db, primary)
        if trusted_text is None:
            raise
        return project_settings.InForce(project_settings.parse(trusted_text, primary.root), [])


def _choose(saved: Checkpoints, observed: Observed, data: set[str]) -> Contents:
    root = saved.workspace.root
    never = set(data)
    if saved.host.home.is_relative_to(root):
        never.add(str(saved.host.home.relative_to(root)))
    own_caches = []
    with suppress(MoorageError):
        own_caches = _settings_in_force(saved).settings.caches
    contents = Contents(root, Caches(root, own_caches), never, checkpoint_settings.of(saved.host))
    contents.choose(observed.seen, observed.tracked)
    return contents


def _read(saved: Checkpoints, index: Index, contents: Contents, last: Look) -> Files:
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(index.paths)
        suspect = set(index.changed())
    held = set(listing.result())
    # The index goes by whole seconds, so it may miss a change to a file that was being worked on.
    suspect.update(contents.stamps, last.get("dirty", ()), last.get("recent", ()))
    to_read = (contents.files - held) | (contents.files & suspect)

    admitted = {}
    for path in to_read:
        facts = contents.admit(path)
        if facts:
            admitted[path] = facts
    _require_room(saved, contents, admitted, held, last)

    still_held = (held & contents.files) - to_read
    now_held = still_held | admitted.keys()
    tree = index.update(add=admitted, remove=held - now_held)
    return Files(tree, now_held, admitted)


def _require_room(
    saved: Checkpoints, contents: Contents, admitted: dict[str, os.stat_result], held: set[str], last: Look
) -> None:
    if sum(facts.st_size for facts in admitted.values()) > contents.settings.total_bytes:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            "Its files are larger than `total_bytes` under [checkpoints] in config.toml.",
            "Raise that limit.",
        )
    # Files shrink in the store, so a first attempt is always made. But each one that fails fills the disk for a
    # moment, and other programs' writes fail with it.
    has_failed = last.get("problem") not in (None, last_look.SLOW)
    new_bytes = sum(facts.st_size for path, facts in admitted.items() if path not in held)
    if has_failed and new_bytes > shutil.disk_usage(saved.store.folder).free:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"There is no space on the disk of {saved.host.home} for {new_bytes:,} bytes of new files.",
            "Free some space, then try again.",
        )


def _describe(
    saved: Checkpoints, observed: Observed, contents: Contents, files: Files, data: set[str], last: Look
) -> Details:
    workspace = saved.workspace
    seen = observed.seen
    clean = observed.tracked.paths.difference(seen.changed)
    skipped = [Skipped(path, in_git=path in clean) for path in sorted(contents.skipped)]
    if seen.head:
        most_bytes = contents.settings.total_bytes // 4
        if not saved.store.save_commits(
            workspace.root, repository.common_dir(workspace), seen.head, most_bytes
        ):
            contents.skipped.add(UNSAVED_COMMITS)
    umask = ~workspace.root.stat().st_mode & 0o077
    doing = checkouts.operation_in(workspace.git_dir)
    return Details(
        staged=seen.staged,
        ignored=[path.removesuffix("/") for path in seen.ignored],
        left_out=sorted(
            path.removesuffix("/") for path in contents.skipped | contents.unwanted | contents.never
        ),
        umask=umask,
        modes=_unusual_modes(files, umask, last.get("modes", {})),
        operation=doing.name if doing else None,
        skipped=skipped,
        data=sorted(data),
        data_present=_data_present(workspace.root, data),
    )


def _data_present(root: Path, data: set[str]) -> list[str]:
    """Without a database's companions, which come and go with its connections."""
    declared = [path for path in data if sqlite_files.database_of(path) not in data]
    return sorted(path for path in declared if not disk.is_gone(root, path))


def _unusual_modes(files: Files, umask: int, known: dict[str, int]) -> dict[str, int]:
    """A tree tells only whether a file is executable. These are the files whose permissions that does not give."""
    modes = {path: mode for path, mode in known.items() if path in files.held and path not in files.read}
    for path, facts in files.read.items():
        usual = 0o666 & ~umask
        if facts.st_mode & stat.S_IXUSR:
            usual = 0o777 & ~umask
        if stat.S_ISREG(facts.st_mode) and stat.S_IMODE(facts.st_mode) != usual:
            modes[path] = stat.S_IMODE(facts.st_mode)
    return dict(sorted(modes.items()))


def _digest(seen: Status, contents: Contents, files: Files, details: Details) -> str:
    """Of all that makes a state a new one. Caches come and go, and that alone is no reason for a checkpoint."""
    state: list[object] = [
        files.tree,
        seen.head,
        seen.branch,
        seen.staged,
        details.modes,
        sorted(contents.skipped),
    ]
    state += [skipped.path for skipped in details.skipped if skipped.in_git]
    # An undo tells when these have gone, so it must know that they were there.
    state += details.data_present
    state += [path for path in details.left_out if generated.holds_installed_packages(path)]
    return hashlib.sha256(repr(tuple(state)).encode()).hexdigest()


def _summary(
    previous: Checkpoint | None, reason: str, seen: Status, contents: Contents, files: Files
) -> Checkpoint:
    # Ids are times in milliseconds, and must rise even if the clock is set back.
    number = time.time_ns() // 10**6
    if previous:
        number = max(number, int(previous.id.removeprefix("cp-"), 16) + 1)
    return Checkpoint(
        id=f"cp-{number:011x}",
        at=clock.now(),
        reason=excerpt(printable(reason), 200),
        head=seen.head,
        branch=seen.branch and printable(seen.branch),
        files=len(files.held),
        skipped=[printable(path) for path in sorted(contents.skipped)[:SKIPPED_SHOWN]] or None,
    )


def _compared(
    saved: Checkpoints,
    draft: Draft,
    checkpoint: Checkpoint,
    previous: Checkpoint,
    seen: Status,
    files: Files,
    last: Look,
) -> Checkpoint:
    """The checkpoint, with how much has changed and how much was lost since the previous one."""
    changes = diffs.entries(draft.place, saved.files(previous.id), files.tree)
    was_skipped = []
    if previous.skipped:
        was_skipped = saved.details(previous.id).skipped
    lost = losses.count(
        saved.workspace.root,
        seen,
        changes,
        old_head=previous.head,
        was_dirty=last.get("dirty", ()),
        was_skipped=was_skipped,
    )
    return checkpoint.model_copy(update={"changed": len(changes), "lost": lost or None})


def _record(saved: Checkpoints, draft: Draft, checkpoint: Checkpoint, files: Files, details: Details) -> None:
    """Write the checkpoint's commit, as store.py lays it out."""
    folders = {"files": files.tree}
    staged = details.staged_blobs()
    if staged:
        draft.copy_blobs(repository.common_dir(saved.workspace), staged)
        folders["staged"] = draft.objects.tree({}, {oid: oid for oid in staged})
    notes = {name: draft.objects.blob(content) for name, content in details.as_files().items()}
    draft.record(
        saved.ref(checkpoint.id), draft.objects.tree(folders, notes), json.dumps(checkpoint.to_wire())
    )
