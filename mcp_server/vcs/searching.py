"""Looking for words in a checkout's tracked files."""

from collections.abc import Iterable
from pathlib import Path

from mcp_server.vcs.run import git


def words_found(root: Path, words: Iterable[str], pathspecs: Iterable[str]) -> set[str]:
    """Those of the words that some text file among the pathspecs holds. Outside a repository, none."""
    patterns = [f"-e{word}" for word in words]
    plain = ("--no-color", "--no-line-number", "--no-column")  # Whatever the user's `grep.*` settings say.
    outcome = git(root, "grep", "-FIoh", *plain, *patterns, "--", *pathspecs, check=False)
    return set(outcome.stdout.decode(errors="replace").splitlines())
