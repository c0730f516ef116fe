"""Run one operation again and again on a small volume that fills just before its 1st, 2nd, ... write.

`python -m tests.soak.filling_disk VOLUME SCENARIO bytes|inodes`, where VOLUME is an empty file system of its own.
The state directory, the repository and the worktree all lie there. A write is a file opened for writing, a new
folder or link, a rename, a database transaction or a child process. The last word says what runs out.
"""

import os
import shutil
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from mcp_server import open_host
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from tests.support.clients import Direct
from tests.support.repos import git, make_repo
from tests.workspaces.worktrees import FILES, Worktree, gits_view, picture

WRITES = ("os.mkdir", "os.rename", "os.link", "os.symlink", "subprocess.Popen")
GIT_READS = {
    "rev-parse",
    "rev-list",
    "cat-file",
    "for-each-ref",
    "ls-files",
    "status",
    "merge-base",
    "remote",
}
WORK = """seq 9000 > committed; git add committed; git commit -qm Work; seq 8000 > staged; git add staged
    rm staged; seq 7000 > new; ln -s new link; echo more >> src/app.py"""
OUTPUT = "mkdir build; seq 9000 > build/notes"
SCENARIOS = {
    "cleanup": ("true", {}),
    "cleanup of build output": (OUTPUT, {}),
    "cleanup with preserve": (WORK, {"preserve": True}),
    "restore": ("true", {}),
    "restore of a rescue": (WORK, {"preserve": True}),
}


class Volume:
    def __init__(self, root, lacking):
        self.ballast, self.lacking, self.writes_left = root / "ballast", lacking, None

    def count_a_write(self):
        if self.writes_left == 0:
            self.writes_left = None
            self.fill()
        elif self.writes_left:
            self.writes_left -= 1

    def fill(self):
        self.ballast.mkdir()
        with suppress(OSError):
            for number in count():
                (self.ballast / str(number)).write_bytes(bytes(1 << 20 if self.lacking == "bytes" else 0))

    def audit(self, event, arguments):
        if event == "subprocess.Popen" and GIT_READS.intersection(map(str, arguments[1])):
            return
        if event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            self.count_a_write()

    @contextmanager
    def filling_after(self, writes):
        self.writes_left = writes
        try:
            yield
        finally:
            self.writes_left = None


def attempt(volume, folder, scenario, writes):
    """Whether the volume filled, and whether the operation failed."""
    script, options = SCENARIOS[scenario]
    repo = make_repo(folder / "repo", FILES)
    with open_host(folder / "state") as host:
        tree = Worktree.create(Direct(host, host.client(repo, key="agent")), "work")
        tree.sh(script)
        before = picture(tree.root), gits_view(tree.root)
        name, request = "workspace.cleanup", tree.request(**options)
        if is_restore := scenario.startswith("restore"):
            tree.caller.call(name, **request)
            name, request = "workspace.restore", {"workspaceId": tree.id}
        host.db.run("PRAGMA wal_checkpoint(TRUNCATE)")  # So that every commit needs room.
        failure = None
        try:
            with volume.filling_after(writes):
                tree.caller.call(name, **request)
        except MoorageError as error:
            failure = error
            assert "Unexpected" not in error.message, error.message
        if failure and not is_restore and list(tree.root.parent.iterdir()):
            # While the disk is still full, the cleanup has been undone whole.
            assert os.listdir(tree.root.parent) == ["work"], failure
            assert not list(folder.glob("state/rescues/*")), failure
            assert not {"prunable", "locked"}.intersection(git(repo, "worktree", "list").split()), failure
        filled = volume.ballast.exists()
        shutil.rmtree(volume.ballast, ignore_errors=True)
        git(repo, "worktree", "prune")
        if not is_restore:
            if failure and tree.root.exists():
                tree.inspect()
                assert (picture(tree.root), gits_view(tree.root)) == before, failure
                tree.clean(**options)
            tree.restore()
        elif failure:
            try:
                tree.restore()
            except MoorageError as error:  # Only the record of its result had found no room.
                assert "nothing to restore" in error.message, (failure, error)
        assert (picture(tree.root), gits_view(tree.root)) == before, failure
        assert tree.listed()["availability"] == "available", failure
        assert "locked" not in git(repo, "worktree", "list").split(), failure
    return filled, failure is not None


def main(root, scenario, lacking):
    volume, transaction = Volume(root, lacking), Database.transaction

    def counted(db, **options):
        volume.count_a_write()
        return transaction(db, **options)

    Database.transaction = counted
    sys.addaudithook(volume.audit)
    failures = 0
    for writes in count():
        print(f"full after {writes} writes", flush=True)
        filled, failed = attempt(volume, root / str(writes), scenario, writes)
        shutil.rmtree(root / str(writes))
        failures += failed
        if not filled:
            assert failures
            assert not failed
            print(f"{failures} of {writes} failed, and nothing was lost")
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
