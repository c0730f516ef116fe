"""Reading a loop's files by their paths, and never anything outside its folder."""

import gzip
import json
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from mcp_server.base.errors import MoorageError
from mcp_server.devloop.documents.history import SHELVES
from mcp_server.devloop.store import logs
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host import wire

_SHORT_NAMES = {
    "timeline": logs.TIMELINE,
    "bugs": logs.BUGS,
    "changelog": logs.CHANGELOG,
    "spec": SHELVES["spec"].path,
    "sdd.html": "sdd/index.html",
}
_LISTED = (
    "requirement.md",
    "prd/**/*.html",
    "sdd/**/*.html",
    "units.json",
    "integration/spec.json",
    "*.ndjson",
    "stream.log",
    "integration/runs/*/*",
    "units/*/contract.json",
    "units/*/runs/*/*",
    "undone/*",
)


def read(
    loop: Loop, path: str, rev: int | None, cursor: str | None, *, article: bool = False
) -> tuple[str, str | None]:
    """A page of the file, and the next cursor. A folder reads as the list of what it holds."""
    name = _SHORT_NAMES.get(path, PurePosixPath(path).as_posix())
    parts = PurePosixPath(name).parts
    if name.startswith("/") or any(part.startswith(".") or len(part.encode()) > 250 for part in parts):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{path[:200]!r} is not a path inside the loop.",
            'Read "." for what it holds.',
        )
    file = loop.folder / name
    if rev is not None:
        file = loop.folder / _archived(loop, name, rev)
    if name == "sdd/index.html" and rev is None and not file.exists():
        file = loop.folder / "sdd.html"
    if not file.resolve().is_relative_to(loop.folder.resolve()):
        raise _not_found(path)
    if name in (logs.TIMELINE, logs.BUGS, logs.CHANGELOG):
        return _page_of_lines(file, cursor)
    text = _text(loop, file, path)
    if article and name.startswith(("prd/", "sdd/")) and name.endswith(".html"):
        from mcp_server.devloop.documents import writing

        doc, _, page_path = name.partition("/")
        text = writing.article_of(page_path, text, doc)
    if name.lower() == "loop.json":
        text = loop.secrets.hide(text)
    return wire.page_of_text(text, cursor)


def _archived(loop: Loop, name: str, rev: int) -> str:
    for doc, shelf in SHELVES.items():
        if name == shelf.path or (shelf.path.endswith("/") and f"{name}/".startswith(shelf.path)):
            newest = getattr(loop.state.revisions, doc)
            if not 0 < rev <= newest:
                raise MoorageError(
                    "NOT_FOUND", f"{shelf.path} has no revision {rev}.", f"Its newest is {newest}."
                )
            return shelf.archive.format(rev) + name[len(shelf.path) :]
    raise MoorageError("INVALID_ARGUMENT", f"{name[:200]} has no revisions.", "Leave rev out.")


def _listing(loop: Loop, folder: Path) -> str:
    is_site = (folder / "assets").is_dir()
    entries = folder.rglob("*.html") if is_site else folder.glob("[!.]*")
    lines = []
    for entry in sorted(entries):
        slash = "/" if entry.is_dir() else ""
        lines.append(f"{entry.relative_to(loop.folder)}{slash}\n")
    return "".join(lines)


def _text(loop: Loop, file: Path, path: str) -> str:
    if file.is_dir():
        return _listing(loop, file)
    for packed in (file, file.with_name(file.name + ".gz")):
        if packed.suffix == ".gz" and packed.is_file():
            return gzip.decompress(packed.read_bytes()).decode(errors="replace")
    if not file.is_file():
        raise _not_found(path)
    return read_text(file) or ""


def _not_found(path: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This loop has no {path[:200]!r}.",
        'Read a folder, such as ".", "prd" or "sdd", for its files.',
    )


def _page_of_lines(file: Path, cursor: str | None) -> tuple[str, str | None]:
    """Whole lines from a byte offset, without those that were torn."""
    position = wire.offset(cursor)
    room = wire.PAGE_CHARACTERS
    taken: list[str] = []
    for line, after in logs.lines_from(file, position):
        try:
            text = line.decode()
            json.loads(text)
        except ValueError:
            text = ""
        room -= len(wire.dumps(text))
        if room < 0 and taken:
            return "".join(taken), str(position)
        taken.append(wire.fitting(text))
        position = after
    return "".join(taken), None


def key_of(path: str) -> tuple[int, str]:
    """Sorts the paths of `catalogue`: by kind of document, and then by name."""
    kinds = [number for number, pattern in enumerate(_LISTED) if fnmatch(path, pattern.replace("**/", ""))]
    return kinds[0], path


def catalogue(loop: Loop) -> Iterator[tuple[str, int | None]]:
    """Each document's path, with its newest revision if it has revisions."""
    for pattern in _LISTED:
        for file in sorted(loop.folder.glob(pattern)):
            if not file.name.startswith("."):
                name = file.relative_to(loop.folder).as_posix()
                yield name, _newest_revision(loop, name)


def _newest_revision(loop: Loop, name: str) -> int | None:
    for doc, shelf in SHELVES.items():
        if name.startswith(shelf.path):
            return getattr(loop.state.revisions, doc) or None
    return None
