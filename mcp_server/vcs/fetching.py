"""Updating one remote's tracking refs. Nobody is asked for a password, and a failure is told in one line."""

import math
import re
import time
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.vcs import refs
from mcp_server.vcs.run import git

TRANSFER_SECONDS = 600

_WANTS_A_LOGIN = re.compile(
    r"could not read (Username|Password)|Authentication failed|Permission denied \(|Host key verification failed"
)
_OPTIONS = (
    "--quiet",
    "--no-prune",
    "--no-auto-gc",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--refmap=",
)
_ASKING_NOTHING = {"GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}


def fetch(folder: Path, remote: str, most_seconds: float) -> dict[str, str]:
    """Returns the tracking refs whose branch has gone from the remote. They are not ours to prune."""
    deadline = time.monotonic() + most_seconds
    prefix = f"refs/remotes/{remote}/"
    configured = git(folder, "config", "--get-all", f"remote.{remote}.fetch", check=False).text.split()
    # A bare clone has no refspec, and a mirror's would overwrite local branches.
    refspecs = [refspec for refspec in configured if ":refs/remotes/" in refspec]
    if not refspecs:
        refspecs.append(f"+refs/heads/*:{prefix}*")
    known_before = refs.listing(folder, prefix)
    listing = _ask(
        folder, remote, min(refs.ANSWER_SECONDS, most_seconds), "ls-remote", "--heads", "--", remote
    )
    remote_branches = set(re.findall(r"\trefs/heads/(.+)", listing))
    # A clone of one branch never learns that another was pushed.
    if not any("*" in refspec for refspec in refspecs):
        local_branches = {refs.short(name) for name in refs.listing(folder, "refs/heads")}
        for branch in sorted(local_branches & remote_branches):
            refspecs.append(f"+refs/heads/{branch}:{prefix}{branch}")
    exclusions = [refspec for refspec in configured if refspec.startswith("^")]
    seconds_left = math.ceil(deadline - time.monotonic())
    _ask(folder, remote, seconds_left, "fetch", *_OPTIONS, "--", remote, *refspecs, *exclusions)
    # A ref that has come or moved meanwhile was pushed after the remote listed its branches.
    unmoved = known_before.items() & refs.listing(folder, prefix).items()
    return {ref: oid for ref, oid in unmoved if ref.removeprefix(prefix) not in remote_branches}


def move_forward(folder: Path, remote: str, remote_ref: str, tracking_ref: str, seconds: float) -> None:
    """Move a tracking ref to another of the remote's refs. Raises unless that leads to where it is."""
    _ask(
        folder,
        remote,
        seconds,
        "fetch",
        *_OPTIONS,
        "--no-tags",
        "--",
        remote,
        f"{remote_ref}:{tracking_ref}",
    )


def fetch_commits(folder: Path, remote: str, remote_ref: str, seconds: float) -> None:
    """Fetch what one of the remote's refs leads to, and keep it under no ref."""
    _ask(folder, remote, seconds, "fetch", *_OPTIONS, "--no-tags", "--", remote, remote_ref)


def _ask(folder: Path, remote: str, seconds: float, *arguments: str) -> str:
    try:
        return git(folder, *arguments, env=_ASKING_NOTHING, timeout=seconds, without_terminal=True).text
    except MoorageError as error:
        raise _in_one_line(remote, error) from None


def _in_one_line(remote: str, error: MoorageError) -> MoorageError:
    lines = re.sub(r"^git \S+ failed: ", "", error.message).splitlines()
    login_lines = [line for line in lines if _WANTS_A_LOGIN.search(line)]
    if login_lines:
        return MoorageError(
            "GIT_FAILED",
            f"{remote} could not be fetched, since it asks for a login: {_gist(login_lines)}",
            "Make `git fetch` work without a question, as with `ssh-add` or a credential helper. Then try again.",
            details=error.details,
        )
    causes = [line for line in lines if line.strip() and not line.lower().startswith(("warning:", "hint:"))]
    return MoorageError(
        "GIT_FAILED",
        f"{remote} could not be fetched: {_gist(causes or lines)}",
        "Try again once it can be reached, or go on without fetching.",
        details=error.details,
    )


def _gist(lines: list[str]) -> str:
    return lines[0].removeprefix("fatal: ").strip().rstrip(".")[:300] + "."
