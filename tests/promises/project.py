"""The sample project: its files, its check, and the changes that people make to it."""

import re
from pathlib import Path

SETTINGS = ".moorage.toml"
LOCAL_FILE = "local.cfg"
"""Tracked, and only changed on main. A person may hide an edit of it from git."""

_TEXTS = ("src/a.txt", "src/b.txt", "docs/guide.txt", "schema.txt", LOCAL_FILE)
# Unchanged lines lie between the two that are edited, so that edits of one file need not conflict.
_BLANK = "".join(f"{number} original\n" for number in range(1, 8))

GENERATE = "mkdir -p node_modules && cp schema.txt node_modules/client.txt"
_PAUSE = '[ ! -p "$HOME/pause" ] || cat "$HOME/pause"'
_NOT_BOTH_FLAGS = "! { [ -e src/left.flag ] && [ -e src/right.flag ]; }"
CHECK = f"{_PAUSE}; ! grep -rqs BROKEN src docs node_modules && {_NOT_BOTH_FLAGS}"
"""It waits while `~/pause` is a named pipe, so that somebody can act in the middle of a landing."""

FILES = {
    **dict.fromkeys(_TEXTS, _BLANK),
    "package.json": "{}\n",
    ".gitignore": "node_modules/\nout/\n*.private\n",
}


def settings(*, generates_code):
    text = f"check = '{CHECK}'\n"
    if generates_code:
        text += f"setup = '{GENERATE}'\n"
    return text


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def set_line(path, number, words):
    lines = _BLANK.splitlines()
    if path.exists():
        lines = path.read_text().splitlines()
    others = [line for line in lines if not line.startswith(f"{number} ")]
    _write(path, "\n".join(sorted([*others, f"{number} {words}"])) + "\n")


CHANGES = {
    "add a file": lambda root, mark: _write(root / f"src/{mark}.txt", f"{mark}\n"),
    "edit the top of a": lambda root, mark: set_line(root / "src/a.txt", 1, mark),
    "edit the end of a": lambda root, mark: set_line(root / "src/a.txt", 7, mark),
    "edit b": lambda root, mark: set_line(root / "src/b.txt", 1, mark),
    "delete b": lambda root, mark: (root / "src/b.txt").unlink(missing_ok=True),
    "edit the guide": lambda root, mark: set_line(root / "docs/guide.txt", 1, mark),
    "edit the schema": lambda root, mark: set_line(root / "schema.txt", 1, mark),
    "break a": lambda root, mark: set_line(root / "src/a.txt", 1, f"BROKEN {mark}"),
    "break the guide": lambda root, mark: set_line(root / "docs/guide.txt", 1, f"BROKEN {mark}"),
    "break the schema": lambda root, mark: set_line(root / "schema.txt", 1, f"BROKEN {mark}"),
    "raise the left flag": lambda root, mark: _write(root / "src/left.flag", "left\n"),
    "raise the right flag": lambda root, mark: _write(root / "src/right.flag", "right\n"),
    "weaken the check": lambda root, mark: _write(root / SETTINGS, "check = 'true'\n"),
    "delete the settings": lambda root, mark: (root / SETTINGS).unlink(missing_ok=True),
    "write an ignored note": lambda root, mark: _write(root / "notes.private", f"{mark}\n"),
    "write among build output": lambda root, mark: _write(root / "out/by-hand.txt", f"{mark}\n"),
    "edit the local file": lambda root, mark: set_line(root / LOCAL_FILE, 1, mark),
}
"""Each takes a checkout and a *mark*: a word that is written only once, so that its loss cannot be overlooked."""


def marks_in(files):
    return {mark for content in files.values() for mark in re.findall(rb"mark-\d+", content)}


def resolve(path: Path):
    """Keep both sides of a conflict, sorted, so that it does not matter which side git calls ours."""
    if not path.is_file() or "<<<<<<<" not in path.read_text():
        return
    lines = {line for line in path.read_text().splitlines() if not re.match("[<=>]{7}", line)}
    path.write_text("\n".join(sorted(lines)) + "\n")
