"""A bare repository of Moorage's own, which holds the files of checkouts byte for byte.

It borrows no object, so `git gc` in the user's repository cannot harm it. No filter or line-ending rule applies.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import objects
from mcp_server.vcs.objects import AS_STORED
from mcp_server.vcs.run import SLOW_SECONDS, Place, as_lines, git
from mcp_server.vcs.snapshots import index
from mcp_server.vcs.snapshots.index import Index
from mcp_server.vcs.snapshots.loose_objects import LooseObjects

FORMAT = 1
_SETTINGS = f"""
[moorage]
format = {FORMAT}
[core]
autocrlf = false
fileMode = true
symlinks = true
ignoreCase = false
ignoreStat = false
trustCtime = true
checkStat = default
fsmonitor = false
splitIndex = false
sparseCheckout = false
protectNTFS = false
protectHFS = false
precomposeUnicode = false
logAllRefUpdates = false
[gc]
auto = 0
cruftPacks = false
[repack]
writeBitmaps = false
"""


@dataclass(frozen=True)
class SnapshotStore:
    folder: Path

    @property
    def exists(self) -> bool:
        """Raises for a store of a newer format."""
        try:
            written = re.search(r"\[moorage\]\s+format = (\d+)", (self.folder / "config").read_text())
        except FileNotFoundError:
            return False
        if not written or int(written[1]) > FORMAT:
            raise MoorageError(
                "INVALID_STATE",
                f"{self.folder} was written by a newer Moorage, and was left untouched.",
                "Upgrade Moorage.",
            )
        return True

    @property
    def _algorithm(self) -> str:
        if "objectformat = sha256" in (self.folder / "config").read_text():
            return "sha256"
        return "sha1"

    def create_for(self, root: Path) -> None:
        """With the repository's kind of object id, so that the two can exchange objects."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix=".new-") as scratch:
            draft = Path(scratch, "store")
            kind = git(root, "rev-parse", "--show-object-format").text
            git(scratch, "init", "--quiet", "--bare", "--template=", f"--object-format={kind}", "store")
            with (draft / "config").open("a") as config:
                config.write(_SETTINGS)
            (draft / "info").mkdir(exist_ok=True)
            (draft / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
            try:
                draft.rename(self.folder)
            except OSError:
                if not self.exists:  # Otherwise another process was quicker.
                    raise

    @contextmanager
    def draft(self, name: str, root: Path) -> Iterator["Draft"]:
        """Write a snapshot of the checkout at `root`, whose index here is called `name`. Callers take turns.

        All that is written goes to a folder of its own, and joins the store only if the block ends well. So a snapshot
        that fails, as on a full disk, gives its space back.
        """
        drafts = self.folder / "drafts" / name
        shutil.rmtree(drafts, ignore_errors=True)  # What a killed process has left.
        # A git that the killed process started may still be writing, so its folder's name is not used again.
        folder = drafts / os.urandom(4).hex()
        kept_index = self.folder / "indexes" / name
        try:
            (folder / "objects/pack").mkdir(parents=True)
            with suppress(FileNotFoundError):
                shutil.copy2(kept_index, folder / "index")
            env = {
                "GIT_DIR": str(self.folder),
                "GIT_WORK_TREE": str(root),
                "GIT_OBJECT_DIRECTORY": str(folder / "objects"),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects.as_alternates(self.folder / "objects"),
            }
            draft = Draft(
                index.at(Place(root, env), folder / "index"),
                LooseObjects(folder / "objects", self._algorithm),
            )
            yield draft
            # In this order, so that a ref holds every object that the kept index names.
            _move_objects(folder / "objects", self.folder / "objects")
            for ref, commit in draft.refs.items():
                git(self.folder, "update-ref", ref, commit)
            kept_index.parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # A checkout with no file has no index.
                (folder / "index").rename(kept_index)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def drop_index(self, name: str) -> None:
        (self.folder / "indexes" / name).unlink(missing_ok=True)

    def messages(self, pattern: str) -> dict[str, str]:
        """The first line of each matching ref's message, in falling order of the refs' names."""
        listed = git(
            self.folder, "for-each-ref", "--sort=-refname", "--format=%(refname) %(subject)", pattern
        ).text
        return dict(line.split(" ", 1) for line in listed.split("\n") if line)

    def object_ids(self, names: list[str]) -> list[str | None]:
        """For names such as `REF:PATH`."""
        if any("\n" in name for name in names):
            return [
                git(self.folder, "rev-parse", "-q", "--verify", name, check=False).text or None
                for name in names
            ]
        batch = git(self.folder, "cat-file", "--batch-check=%(objectname)", stdin=as_lines(names))
        answers = batch.text.split("\n")
        # Git answers with an id alone, or with `NAME missing`.
        return [None if " " in answer else answer for answer in answers[: len(names)]]

    def delete(self, refs: Iterable[str]) -> None:
        git(self.folder, "update-ref", "--stdin", stdin=as_lines(f"delete {ref}" for ref in refs))

    def pack(self, *, pruning: bool) -> None:
        """`pruning` frees the space of what was deleted. Nobody else may write meanwhile."""
        for abandoned in self.folder.glob("*.lock"):
            abandoned.unlink()
        shutil.rmtree(self.folder / "drafts", ignore_errors=True)
        git(self.folder, "pack-refs", "--all")
        try:
            if pruning:
                git(self.folder, "repack", "-adq", timeout=SLOW_SECONDS)
                git(self.folder, "prune", "--expire=now", timeout=SLOW_SECONDS)
            else:
                git(self.folder, "repack", "-dq", "--geometric=2", timeout=SLOW_SECONDS)
        finally:
            # Git leaves a pack that did not fit on the disk.
            for pattern in ("objects/pack/tmp_*", "objects/pack/.tmp-*", "commits/pack/tmp_*"):
                for unfinished in self.folder.glob(pattern):
                    unfinished.unlink()

    def size(self) -> int:
        return sum(facts.st_size for _, facts in disk.walk(self.folder))

    # Commits lie in packs of their own, in `commits/`. They build on pushed commits that the store lacks, so git
    # would take the store itself for damaged if it held them.

    def _with_commits(self, root: Path) -> Place:
        borrowed = objects.as_alternates(self.folder / "commits")
        return Place(root, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed, **AS_STORED})

    def _saved_tips(self) -> list[str]:
        file = self.folder / "commits/tips"
        if not file.exists():
            return []
        return file.read_text().split()

    def save_commits(self, root: Path, common_dir: Path, head: str, most_bytes: int) -> bool:
        """Save the commits under `head` that no remote has. False if they are over `most_bytes`."""
        tips = self._saved_tips()
        if head in tips:
            return True
        (self.folder / "commits/pack").mkdir(parents=True, exist_ok=True)
        new = [head, *(f"^{tip}" for tip in tips)]
        wanted = self._unpushed_objects(root, new).split()
        if wanted:
            if int(self._unpushed_objects(root, new, "--disk-usage")) > most_bytes:
                return False
            self._add_commits(common_dir, wanted)
        with (self.folder / "commits/tips").open("a") as file:
            file.write(f"\n{head}")
        return True

    def _add_commits(self, common_dir: Path, object_ids: list[str]) -> str:
        """Returns the name of their pack. One that does not fit on the disk leaves nothing behind."""
        (self.folder / "drafts").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder / "drafts") as scratch:
            draft = Path(scratch)
            (draft / "pack").mkdir()
            # The repository may have collected some of these objects, which only our older packs still hold.
            (draft / "info").mkdir()
            (draft / "info/alternates").write_text("../../commits\n")
            name = objects.add_pack(common_dir, object_ids, draft)
            (draft / "info/alternates").unlink()
            _move_objects(draft, self.folder / "commits")
        return name

    def _unpushed_objects(self, root: Path, tips: list[str], *options: str) -> str:
        walk = ("--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any")
        words = ("rev-list", *options, *walk, "--stdin", "--not", "--remotes")
        return git(self._with_commits(root), *words, stdin=as_lines(tips), timeout=SLOW_SECONDS).text

    def keep_only_commits(self, root: Path, common_dir: Path, heads: set[str]) -> None:
        """Join the packs of commits into one that holds only these heads' commits."""
        tips = [tip for tip in dict.fromkeys(self._saved_tips()) if tip in heads]
        old = set(self.folder.glob("commits/pack/*"))
        if len(tips) == len(self._saved_tips()) and len(old) < 60:
            return
        write_atomic(self.folder / "commits/tips", "\n".join(tips))
        wanted = self._unpushed_objects(root, tips).split()
        name = "none"
        if wanted:
            name = self._add_commits(common_dir, wanted)
        for path in old:
            if name not in path.name:
                path.unlink()

    def give_back_commits(self, root: Path, common_dir: Path, head: str) -> None:
        """Write into the repository whatever it has lost of `head`."""
        walk = ("rev-list", "--objects", "--no-object-names", head, "--not", "--all", "--")
        is_whole = git(root, *walk, check=False).ok
        if is_whole:
            return
        place = self._with_commits(root)
        object_ids = git(place, *walk).stdout
        pack = git(place, "pack-objects", "-q", "--stdout", stdin=object_ids, timeout=SLOW_SECONDS)
        git(common_dir, "index-pack", "--stdin", stdin=pack.stdout, timeout=SLOW_SECONDS)


def _move_objects(source: Path, destination: Path) -> None:
    # Git knows a pack by its .idx file, so that comes last.
    for file in sorted(source.glob("*/*"), key=lambda file: file.suffix == ".idx"):
        folder = destination / file.parent.name
        folder.mkdir(exist_ok=True)
        # Nothing here is synced, so a power cut may empty a new file. That must not befall an older object.
        if not (folder / file.name).exists() or not (folder / file.name).stat().st_size:
            file.rename(folder / file.name)


@dataclass(frozen=True)
class Draft:
    """A snapshot that is being written."""

    index: Index
    objects: LooseObjects
    refs: dict[str, str] = field(default_factory=dict)
    """To be set when it joins the store."""

    @property
    def place(self) -> Place:
        """Where git finds both the draft's objects and the store's."""
        return self.index.place

    def copy_blobs(self, common_dir: Path, object_ids: Collection[str]) -> None:
        """Take in those of the repository's blobs that the store lacks."""
        answers = git(self.place, "cat-file", "--batch-check", stdin=as_lines(object_ids)).text
        lacking = re.findall(r"(\w+) missing", answers)
        if lacking:
            objects.transfer(common_dir, self.place, lacking)

    def record(self, ref: str, tree: str, message: str) -> None:
        self.refs[ref] = self.objects.commit(tree, message)
