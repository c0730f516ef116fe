"""Branches and other refs: reading them, and moving them."""

import re
from pathlib import Path

from mcp_server.vcs.run import as_lines, git

USUAL_DEFAULT_BRANCHES = ("main", "master")


def head(folder: Path) -> str | None:
    """The full name of the branch that is checked out."""
    return git(folder, "symbolic-ref", "-q", "HEAD", check=False).text or None


def symbolic_target(folder: Path, name: str) -> str | None:
    return git(folder, "symbolic-ref", "-q", name, check=False).text or None


def full_name(folder: Path, name: str) -> str:
    """The ref that `name` stands for. Nothing if it is no ref."""
    return git(folder, "rev-parse", "--verify", "--symbolic-full-name", name, check=False).text


def is_valid_branch_name(folder: Path, name: str) -> bool:
    return not (
        name in ("HEAD", "@")
        or name.startswith(("refs/", "-"))
        or any(len(part.encode()) > 250 for part in name.split("/"))
        or not git(folder, "check-ref-format", f"refs/heads/{name}", check=False).ok
    )


def containing(folder: Path, commit: str, *patterns: str) -> list[str]:
    """The refs, among these patterns, that lead to the commit."""
    return git(folder, "for-each-ref", "--format=%(refname)", "--contains", commit, *patterns).text.split()


def past_commits(folder: Path, ref: str) -> list[str]:
    """Every commit that the ref's own log names, newest first."""
    return git(folder, "rev-list", "-g", ref, "--", check=False).text.split()


def create(folder: Path, ref: str, commit: str, reason: str) -> None:
    """Fails if the ref exists."""
    git(folder, "update-ref", "-m", reason, ref, commit, "")


def delete_under(folder: Path, prefix: str) -> None:
    names = git(folder, "for-each-ref", "--format=%(refname)", prefix).text.split()
    git(folder, "update-ref", "--stdin", stdin=as_lines(f"delete {name}" for name in names))


def delete_branch(folder: Path, branch: str) -> bool:
    """Whether it is gone. Git refuses to delete a branch that is checked out."""
    return git(folder, "branch", "-D", "--", branch, check=False).ok


def remotes(folder: Path) -> list[str]:
    return git(folder, "remote").text.split()


def on_remote(folder: Path, remote: str, *patterns: str) -> dict[str, str]:
    """The remote's own refs, as it has them now."""
    listing = git(folder, "ls-remote", "--", remote, *patterns).text
    return {name: commit for commit, name in re.findall(r"(\w+)\t(.+)", listing)}


def fetch_ref(folder: Path, remote: str, name: str, seconds: float) -> None:
    git(folder, "fetch", "--quiet", "--", remote, name, timeout=seconds)


def commit_of(folder: Path, name: str) -> str | None:
    found = git(folder, "rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}", check=False)
    return found.text if found.ok and not found.text.startswith("^") else None


def listing(folder: Path, *prefixes: str) -> dict[str, str]:
    """Full ref names, with the objects that they point to."""
    lines = git(folder, "for-each-ref", "--format=%(refname) %(objectname)", *prefixes).text.split("\n")
    return {name: target for name, _, target in (line.partition(" ") for line in lines if line)}


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")


def fetch(common: Path, remote: str) -> dict[str, str]:
    """Returns the tracking refs whose branch has gone from the remote. They are not ours to prune."""
    prefix = f"refs/remotes/{remote}/"
    configured = git(common, "config", "--get-all", f"remote.{remote}.fetch", check=False).text.split()
    # A bare clone has no refspec, and a mirror's would overwrite local branches.
    refspecs = [each for each in configured if ":refs/remotes/" in each] or [f"+refs/heads/*:{prefix}*"]
    there = {name.removeprefix("refs/heads/") for name in on_remote(common, remote, "refs/heads/*")}
    if not any(
        "*" in each for each in refspecs
    ):  # A clone of one branch never learns that another was pushed.
        own = {short(name) for name in listing(common, "refs/heads")}
        refspecs += [f"+refs/heads/{name}:{prefix}{name}" for name in sorted(own & there)]
    options = ("--quiet", "--no-prune", "--no-auto-gc", "--no-write-fetch-head", "--refmap=")
    git(common, "fetch", *options, "--", remote, *refspecs, *(e for e in configured if e.startswith("^")))
    return {
        name: oid for name, oid in listing(common, prefix).items() if name.removeprefix(prefix) not in there
    }
