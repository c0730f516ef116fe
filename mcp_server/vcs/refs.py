"""Branches and other refs: reading them, and moving them."""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.run import SLOW_SECONDS, Outcome, as_lines, converse, failure, git, setting

USUAL_DEFAULT_BRANCHES = ("main", "master")
ANSWER_SECONDS = 30
"""For a remote to list its refs."""
_FOLLOWS = "moorage-follows"
_FOLLOWING = re.compile(r"branch: (Created|Reset)|reset:|rebase.*\(finish\)|moorage: sync|.*: Fast-forward")
"""In a branch's log, a move that gave it no commit of its own."""


def head(folder: Path) -> str | None:
    """The full name of the branch that is checked out."""
    return git(folder, "symbolic-ref", "-q", "HEAD", check=False).text or None


def symbolic_target(folder: Path, name: str) -> str | None:
    return git(folder, "symbolic-ref", "-q", name, check=False).text or None


def full_name(folder: Path, name: str) -> str:
    """The ref that `name` stands for. Nothing if it is no ref."""
    return git(folder, "rev-parse", "--verify", "--symbolic-full-name", name, check=False).text


def is_valid_branch_name(folder: Path, name: str) -> bool:
    if name in ("HEAD", "@") or name.startswith(("refs/", "-")):
        return False
    if any(len(part.encode()) > 250 for part in name.split("/")):
        return False
    return git(folder, "check-ref-format", f"refs/heads/{name}", check=False).ok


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
    listing = git(folder, "ls-remote", "--", remote, *patterns, timeout=ANSWER_SECONDS).text
    return {name: commit for commit, name in re.findall(r"(\w+)\t(.+)", listing)}


def fetch_ref(folder: Path, remote: str, name: str, seconds: float) -> None:
    git(folder, "fetch", "--quiet", "--", remote, name, timeout=seconds)


def commit_of(folder: Path, name: str) -> str | None:
    parsed = git(folder, "rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}", check=False)
    if not parsed.ok or parsed.text.startswith("^"):  # Git also verifies `^NAME`, which excludes a commit.
        return None
    return parsed.text


def listing(folder: Path, *prefixes: str) -> dict[str, str]:
    """Full ref names, with the objects that they point to."""
    return parse_listing(git(folder, "for-each-ref", "--format=%(refname) %(objectname)", *prefixes).text)


def parse_listing(text: str) -> dict[str, str]:
    """Each ref's target, from lines of `NAME TARGET`."""
    targets = {}
    for line in text.split("\n"):
        if line:
            name, _, target = line.partition(" ")
            targets[name] = target
    return targets


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")


class Moved(Exception):
    """The ref is no longer where it was expected."""


@contextmanager
def moving(folder: Path, ref: str, new: str, old: str | None, reason: str) -> Iterator[None]:
    """Lock the ref at `old` for the block, and move it when that ends well. So no commit can come in between.

    If this process is killed, git sees its input end, and lets go.
    """
    with converse(folder, "update-ref", "-m", reason, "--stdin") as process:

        def ask(*lines: str) -> None:
            assert process.stdin
            assert process.stdout
            assert process.stderr
            process.stdin.write(as_lines(lines))
            process.stdin.flush()
            confirmation = f"{lines[-1]}: ok\n".encode()
            for answer in iter(process.stdout.readline, b""):
                if answer == confirmation:
                    return
            problem = Outcome(process.wait(), b"", process.stderr.read().decode(errors="replace"))
            if commit_of(folder, ref) != old:
                raise Moved
            raise failure(problem, "update-ref")

        expected = old or "0" * len(new)  # With zeros, git requires that the ref does not exist.
        ask("start", f"update {ref} {new} {expected}", "prepare")
        yield
        ask("commit")


def drop_abandoned_lock(git_dir: Path | None, common_dir: Path, ref: str, new: str) -> None:
    """Remove what `moving` leaves if git itself is killed. The lock's content shows that it is that one's."""
    with suppress(OSError):
        if (common_dir / f"{ref}.lock").read_text().strip() == new:
            (common_dir / f"{ref}.lock").unlink()
            if git_dir:
                (git_dir / "HEAD.lock").unlink()


def set_to(folder: Path, ref: str, commit: str | None) -> None:
    """For Moorage's own refs. None deletes it."""
    if commit:
        git(folder, "update-ref", ref, commit)
    else:
        git(folder, "update-ref", "-d", ref)


class Branches(NamedTuple):
    """Every local and remote-tracking branch, from one look."""

    tips: dict[str, str]
    upstreams: dict[str, str]
    """For a local branch, the ref that it tracks, or that `follow` has named in its place."""
    aliases: dict[str, str]
    """For a symbolic ref, such as a remote's HEAD, the ref that it stands for."""
    withdrawn: Mapping[str, str] = {}
    """The remote-tracking refs that `without` has taken out of `tips`, since their remote has deleted the branch."""

    def upstream_of(self, branch: str) -> str | None:
        """The remote's copy of this branch. A branch that tracks one of another name was only cut from that."""
        for ref in (self.upstreams.get(f"refs/heads/{branch}", ""), f"refs/remotes/origin/{branch}"):
            if ref.startswith("refs/remotes/") and ref in self.tips and local_name(ref) == branch:
                return ref
        return None

    def has(self, branch: str) -> bool:
        """Whether a branch of this name exists, here or on its remote."""
        return f"refs/heads/{branch}" in self.tips or self.upstream_of(branch) is not None

    def without(self, withdrawn: Collection[tuple[str, str]]) -> "Branches":
        """As if these remote-tracking refs, where each is still at this commit, had been pruned."""
        if not withdrawn:
            return self
        default = self.default
        gone = {
            ref: tip
            for ref, tip in withdrawn
            if self.tips.get(ref) == tip and ref not in self.aliases and local_name(ref) != default
        }
        tips = {ref: tip for ref, tip in self.tips.items() if ref not in gone}
        return self._replace(tips=tips, withdrawn={**self.withdrawn, **gone})

    def ref_named(self, name: str) -> str | None:
        """The branch that a person means by this name. Git itself would prefer a tag of the same name."""
        for ref in (name, f"refs/heads/{name}", f"refs/remotes/{name}"):
            if ref in self.tips:
                return self.aliases.get(ref, ref)
        return None

    @property
    def default(self) -> str | None:
        heads = [ref for ref in self.aliases if re.fullmatch("refs/remotes/[^/]+/HEAD", ref)]
        if heads:
            origins_first = min(heads, key=lambda ref: "/origin/" not in ref)
            return local_name(self.aliases[origins_first])
        for name in USUAL_DEFAULT_BRANCHES:
            ref = self.ref_named(f"refs/heads/{name}")
            if ref:
                return local_name(ref)
        return None


def branches(folder: Path) -> Branches:
    shape = "--format=%(refname) %(objectname) %(upstream) %(symref)"
    tips = {}
    upstreams = {}
    aliases = {}
    for line in git(folder, "for-each-ref", shape, "refs/heads", "refs/remotes").text.split("\n"):
        if not line:
            continue
        ref, tip, upstream, stands_for = line.split(" ")
        tips[ref] = tip
        if upstream:
            upstreams[ref] = upstream
        if stands_for:
            aliases[ref] = stands_for
    if len({ref.split("/")[2] for ref in tips if ref.startswith("refs/remotes/")}) > 1:
        upstreams |= {branch: ref for branch, ref in _followed(folder).items() if ref in tips}
    return Branches(tips, upstreams, aliases)


def _followed(folder: Path) -> dict[str, str]:
    listed = git(folder, "config", "--get-regexp", rf"^branch\..*\.{_FOLLOWS}$", check=False).text
    pairs = re.findall(rf"(?m)^branch\.(.+)\.{_FOLLOWS} (.+)$", listed)
    return {f"refs/heads/{branch}": f"refs/remotes/{remote}/{branch}" for branch, remote in pairs}


def track_unless_tracking(folder: Path, branch: str, remote: str) -> None:
    """Let plain `git push` and `git pull` work on a branch that has been pushed. A choice that was made stays."""
    if not setting(folder, f"branch.{branch}.remote"):
        git(folder, "branch", f"--set-upstream-to=refs/remotes/{remote}/{branch}", "--", branch, check=False)


def follow(folder: Path, branch: str, remote: str | None) -> None:
    """Have Moorage take this remote's branch for the one that `branch` tracks, or with None, no longer.

    What `git pull` and `git push` do stays as it is.
    """
    name = f"branch.{branch}.{_FOLLOWS}"
    if remote is None:
        git(folder, "config", "--unset", name, check=False)
    elif setting(folder, name) != remote:
        git(folder, "config", name, remote, check=False)


def commit_meant_by(folder: Path, name: str) -> str | None:
    """As `commit_of`, for a name that a person gave: a branch comes before a tag of the same name."""
    return commit_of(folder, branches(folder).ref_named(name) or name)


def new_name_of(folder: Path, old_name: str) -> str | None:
    """The branch that `git branch --move` made of one that is gone."""
    wanted = f"--grep-reflog=Branch: renamed refs/heads/{old_name} to "
    entries = git(
        folder, "log", "-g", "--branches", "--fixed-strings", wanted, "--format=%gD", "--", check=False
    )
    if not entries.text:
        return None
    return entries.text.partition("@{")[0].removeprefix("refs/heads/")


def _log_of(folder: Path, ref: str) -> list[tuple[str, str]]:
    """Each commit that the ref has moved to, with git's message for the move, newest first."""
    entries = git(folder, "log", "-g", "--format=%H %gs", ref, "--", check=False).text
    return re.findall(r"(?m)^(\w+) (.*)$", entries)


def has_never_held(folder: Path, ref: str, commit: str) -> bool:
    """Whether the ref's log is whole, and shows that it never led to the commit."""
    log = _log_of(folder, ref)
    if not log:
        return False
    _, oldest_message = log[-1]
    if not oldest_message.startswith("branch: Created"):
        return False
    lines = as_lines([commit, *(f"^{tip}" for tip, _ in log)])
    return bool(git(folder, "rev-list", "--ignore-missing", "--max-count=1", "--stdin", stdin=lines).text)


def has_only_followed(folder: Path, ref: str) -> bool:
    """Whether the ref's log shows that it was made and brought up to date, and never got a commit of its own."""
    log = _log_of(folder, ref)
    return bool(log) and all(_FOLLOWING.match(message) for _, message in log)


def work_left_by_reset(folder: Path, ref: str) -> str | None:
    """Where the branch was before its first reset since it last got a commit of its own.

    None if there was no such reset, or if the branch is now at an earlier commit of its own.
    """
    log = _log_of(folder, ref)
    if any(commit == log[0][0] and not _FOLLOWING.match(message) for commit, message in log):
        return None
    left = None
    for (_, message), (before, _) in pairwise(log):
        if not _FOLLOWING.match(message):
            break
        if message.startswith(("reset:", "branch: Reset")):
            left = before
    return left


def was_pushed_to(folder: Path, tracking_ref: str) -> bool:
    """Whether the ref's log shows a push from this repository."""
    return bool(tips_pushed_to(folder, tracking_ref))


def tips_pushed_to(folder: Path, tracking_ref: str) -> list[str]:
    """The commits that this repository has pushed there, by the ref's log."""
    return [commit for commit, message in _log_of(folder, tracking_ref) if message == "update by push"]


class Creation(NamedTuple):
    start: str
    """The name that the branch was started from, as it was typed."""
    commit: str


def creation_of(folder: Path, ref: str) -> Creation | None:
    """None if the ref's log does not go back so far."""
    log = _log_of(folder, ref)
    if not log:
        return None
    commit, oldest_message = log[-1]
    if not oldest_message.startswith("branch: Created from "):
        return None
    return Creation(oldest_message.removeprefix("branch: Created from "), commit)


class PastTip(NamedTuple):
    commit: str
    until: float
    """When the ref left it, in seconds since 1970. Infinity for where it is now."""


def past_tips(folder: Path, ref: str, most: int) -> list[PastTip]:
    """Where the ref has been, by its own log, newest first."""
    words = ("log", "-g", f"--max-count={most}", "--date=unix", "--format=%H %gd", ref, "--")
    tips = []
    until = math.inf
    for commit, since in re.findall(r"(?m)^(\w+) .*@\{(\d+)\}$", git(folder, *words, check=False).text):
        tips.append(PastTip(commit, until))
        until = int(since)
    return tips


def local_name(ref: str) -> str:
    """`X`, for both `refs/heads/X` and `refs/remotes/origin/X`."""
    if ref.startswith("refs/remotes/"):
        return ref.split("/", 3)[-1]
    return ref.split("/", 2)[-1]


def push_destination(folder: Path, branch: str) -> tuple[str, str] | None:
    """The remote that a branch is pushed to, and its ref there."""
    existing = remotes(folder)
    tracked = setting(folder, f"branch.{branch}.remote")
    by_preference = (
        setting(folder, f"branch.{branch}.pushRemote"),
        setting(folder, "remote.pushDefault"),
        tracked,
        "origin",
        *existing,
    )
    for remote in by_preference:
        if remote in existing:
            return remote, f"refs/heads/{branch}"
    return None


def address_of(folder: Path, remote: str, *, to_push: bool = False) -> str:
    """After `insteadOf` has been applied."""
    options = ["--push"] if to_push else []
    return git(folder, "remote", "get-url", *options, "--", remote, check=False).text


def digest_of_destination(folder: Path, branch: str) -> str:
    """Changes with where the branch is pushed to. A remote's address may hold a password."""
    remote, ref = push_destination(folder, branch) or ("", "")
    addresses = git(folder, "remote", "get-url", "--push", "--all", "--", remote, check=False).text
    return hashlib.sha256(repr([remote, ref, addresses]).encode()).hexdigest()


def where_it_is_pushed(folder: Path, remote: str, ref: str) -> str | None:
    """The ref's commit at the remote's address for pushing, which may not be the one that it is fetched from."""
    address = address_of(folder, remote, to_push=True)
    if address == address_of(folder, remote):
        address = remote
    return on_remote(folder, address, ref).get(ref)


def note_pushed(folder: Path, remote: str, branch: str, commit: str) -> None:
    """Make the tracking ref that git leaves out in a clone of one branch. A push has been made, so this never fails."""
    git(folder, "update-ref", "-m", "update by push", f"refs/remotes/{remote}/{branch}", commit, check=False)


def push(folder: Path, remote: str, commit: str, ref: str) -> str | None:
    """Never with force, and with the user's hooks. Returns why the remote does not hold the commit, if it does not."""
    options = ("--quiet", "--no-force", "--no-follow-tags", "--recurse-submodules=check")
    words = ("push", *options, "--", remote, f"{commit}:{ref}")
    pushed = git(folder, *words, check=False, hooks=True, timeout=SLOW_SECONDS)
    if not pushed.ok:
        return failure(pushed, "push").message
    remote_tip = where_it_is_pushed(folder, remote, ref)
    if remote_tip and git(folder, "merge-base", "--is-ancestor", commit, remote_tip, check=False).ok:
        return None
    return f"git reported a push, but {remote} has {short(ref)} at {remote_tip or 'no commit'}."


def put_head(folder: Path, branch: str | None, commit: str | None, reason: str) -> None:
    """Put HEAD on this branch, or detach it, at this commit. No file changes."""
    if branch is None:
        git(folder, "update-ref", "--no-deref", "-m", reason, "HEAD", commit or "HEAD")
        return
    git(folder, "symbolic-ref", "-m", reason, "HEAD", f"refs/heads/{branch}")
    if commit:
        git(folder, "update-ref", "-m", reason, "HEAD", commit)
    else:
        git(folder, "update-ref", "-m", reason, "-d", f"refs/heads/{branch}")
