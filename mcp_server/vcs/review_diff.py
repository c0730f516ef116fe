"""The changes that an AI node reviews: which commit they are measured from, and their whole diff."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.vcs.objects import empty_tree, merge_base
from mcp_server.vcs.run import git

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative")
_SUBMODULES = ("--submodule=short", "--ignore-submodules=none")


def last_commit_before(root: Path, moment: str) -> str:
    """The commit that `root` had at `moment`, or the empty tree. One made in that very second counts as later."""
    second = int(datetime.fromisoformat(moment).timestamp()) - 1
    found = git(root, "rev-list", "-1", "--first-parent", f"--min-age={second}", "HEAD", "--", check=False)
    return found.text or empty_tree(root)


def diff(root: Path, since: str, room: int) -> str:
    """All that differs from `since`, committed or not. It stops soon after `room` characters."""
    fork = merge_base(root, since, "HEAD")
    base = fork or git(root, "rev-parse", "--verify", "--end-of-options", f"{since}^{{tree}}").text
    text = ""
    for paths, arguments in _changed_files(root, base):
        text += _diff_of_file(root, paths, arguments)
        if len(text) > room:
            break
    return text


def _changed_files(root: Path, base: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each file's path (two for a rename), and the arguments that make `git diff` show it."""
    fields = iter(git(root, *_DIFF, *_SUBMODULES, "-M", "--name-status", "-z", base, "--").fields)
    for status in fields:
        paths = [next(fields) for _ in range(2 if status[0] in "RC" else 1)]
        yield paths, [*_SUBMODULES, "-M", base, "--", *paths]
    for path in git(root, "ls-files", "-z", "--others", "--exclude-standard").fields:
        yield [path], ["--no-index", "--", "/dev/null", f"./{path}"]


def _diff_of_file(root: Path, paths: list[str], arguments: list[str]) -> str:
    path, file = paths[-1], root / paths[-1]
    if any(map(is_secret_file, paths)):
        return f"{path} changed. It is a file of secrets, so its text is withheld.\n"
    if file.is_symlink():
        return f"{path} is now a link to {file.readlink()}\n"
    if (file / ".git").exists() and (path.endswith("/") or git(file, "status", "--porcelain").text):
        raise MoorageError(
            "INVALID_STATE",
            f"{path} is a repository of its own, so the work in it cannot be shown to the model.",
            "Commit that work there and add it as a submodule, or have git ignore the folder.",
        )
    if file.is_file() and _is_binary(file):
        return f"{path} changed. It is a binary file.\n"
    # An attribute such as `-diff` must not hide a text file. Of a deleted file there is nothing to hide.
    as_text = ["--text"] if file.is_file() else []
    shown = git(root, *_DIFF, *as_text, *arguments, check=False, env={"GIT_LITERAL_PATHSPECS": "1"})
    if shown.code > 1 or (shown.code and not shown.stdout):
        raise MoorageError("GIT_FAILED", f"git could not show {path}: {shown.stderr}", "Check that file.")
    return shown.stdout.decode(errors="replace")


def _is_binary(file: Path) -> bool:
    """As git judges, except that one stray NUL does not make source code binary."""
    with file.open("rb") as opened:
        start = opened.read(8000)
    return b"\0" in start and (start.count(b"\0") > 8 or "\ufffd" in start.decode(errors="replace")[:-1])
