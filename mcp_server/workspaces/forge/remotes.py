"""Which forge and repository a remote stands for, and which remote takes the requests."""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.vcs import refs
from mcp_server.vcs.run import setting
from mcp_server.workspaces.forge.github import GitHub
from mcp_server.workspaces.forge.gitlab import GitLab
from mcp_server.workspaces.forge.program import Program
from mcp_server.workspaces.forge.protocol import Forge

_HOST = r"(?:[^/]*@)?(?P<host>[A-Za-z0-9][A-Za-z0-9._-]*)"
_PATH = r"(?P<path>[\w.-]+(?:/[\w.-]+?)+?)(?:\.git)?/?"
_WEB_ADDRESS = re.compile(rf"https?://{_HOST}(?P<port>:\d+)?/{_PATH}", re.ASCII)
_SSH_ADDRESS = re.compile(rf"(?:ssh://)?{_HOST}(?::\d+/|:/?|(?<=.)/){_PATH}", re.ASCII)
_PROGRAMS = {"github.com": "gh", "gitlab.com": "glab"}
_OTHER_NAMES = {
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
}
_HOST_VARIABLES = {"GH_HOST": "gh", "GITLAB_HOST": "glab"}


@dataclass(frozen=True)
class Remote:
    name: str
    host: str
    repository: str


def find(root: Path, name: str, environment: Mapping[str, str], *, to_push: bool = False) -> Remote | None:
    """None if its address is no forge's. `insteadOf` may lead to a forge's address, or from it to a mirror."""
    as_written = setting(root, f"remote.{name}.url")
    if to_push:
        as_written = setting(root, f"remote.{name}.pushurl") or as_written
    for address in (refs.address_of(root, name, to_push=to_push), as_written):
        if web := _WEB_ADDRESS.fullmatch(address):
            host = web["host"].lower() + (web["port"] or "")
            return Remote(name, _OTHER_NAMES.get(host, host), web["path"])
        if ":" in address and (ssh := _SSH_ADDRESS.fullmatch(address)):
            host = _behind_alias(ssh["host"], environment).lower()
            return Remote(name, _OTHER_NAMES.get(host, host), ssh["path"])
    return None


def _behind_alias(host: str, environment: Mapping[str, str]) -> str:
    """People with two accounts name a forge as their SSH configuration does. `ssh -G` only prints that."""
    if host in _PROGRAMS:
        return host
    with suppress(OSError, subprocess.TimeoutExpired):
        shown = subprocess.run(
            ["ssh", "-G", host], env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
        if named := re.search(rb"^hostname ([\w.-]+)$", shown.stdout, re.MULTILINE):
            return named[1].decode()
    return host


def pushed_to(root: Path, branch: str, environment: Mapping[str, str]) -> Remote:
    destination = refs.push_destination(root, branch)
    if destination is None:
        raise MoorageError(
            "INVALID_STATE",
            "This repository has no remote for pull requests.",
            "Add one with `git remote add`.",
        )
    remote = find(root, destination[0], environment, to_push=True)
    if remote is None:
        raise MoorageError(
            "INVALID_STATE",
            f"The remote {destination[0]} is not on GitHub or GitLab.",
            "Give it such an address with `git remote set-url`.",
        )
    return remote


def possible_parents(root: Path, own: Remote, environment: Mapping[str, str]) -> list[Remote]:
    """The remotes that `own` may be a fork of."""
    if setting(root, f"remote.{own.name}.gh-resolved") == "base":  # As `gh repo set-default` writes it.
        return []
    present = refs.remotes(root)
    others = [find(root, name, environment) for name in ("upstream", "origin") if name in present]
    return [
        other for other in others if other and other.host == own.host and other.repository != own.repository
    ]


def taking_requests(root: Path, own: Remote, forge: Forge, environment: Mapping[str, str]) -> Remote:
    """A name is not enough: a private copy may have an `upstream` too, which must not get its work."""
    others = possible_parents(root, own, environment)
    if not others:
        return own
    parent = forge.parent_of(own.repository) or ""
    for other in others:
        if other.repository.lower() == parent.lower():
            return other
    return own


def program_for(host: str, environment: Mapping[str, str]) -> str:
    """Either would send a token from its variables to any host that it was told to, so none is tried on a guess."""
    if host in _PROGRAMS:
        return _PROGRAMS[host]
    for variable, name in _HOST_VARIABLES.items():
        if environment.get(variable, "").split("://")[-1].strip("/").lower() == host:
            return name
    for name in _PROGRAMS.values():
        if Program(name, host, environment).knows_host():
            return name
    raise MoorageError(
        "INVALID_STATE",
        f"Neither `gh` (GitHub) nor `glab` (GitLab) has a login to {host}.",
        f"Install one, and run its `auth login --hostname {host}`.",
    )


def forge_at(host: str, program_name: str, environment: Mapping[str, str]) -> Forge:
    program = Program(program_name, host, environment)
    program.require()
    if program_name == "gh":
        return GitHub(program)
    return GitLab(program)
