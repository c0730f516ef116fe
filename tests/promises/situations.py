"""Repositories in the situations that real ones are in. Each mix is made once, and then copied."""

import shutil
import subprocess

from tests.promises import project
from tests.support.repos import commit, git, make_repo

SUBMODULE = "library"


def _remote_ahead(repo):
    remote = repo.with_name("remote.git")
    git(repo, "init", "-q", "--bare", "--template=", remote)
    git(repo, "remote", "add", "origin", remote)
    commit(repo, {"src/colleague.txt": "From the remote.\n"}, "By a colleague")
    git(repo, "push", "-qu", "origin", "refs/heads/main")
    git(repo, "reset", "-q", "--hard", "HEAD~")


def _tags_named_like_branches(repo):
    for name in ("main", "topic-1", "topic-2"):
        git(repo, "tag", name, "refs/heads/old")


def _rerere(repo):
    git(repo, "config", "rerere.enabled", "true")
    git(repo, "config", "rerere.autoUpdate", "true")


def _rebase_settings(repo):
    for name in ("rebase.autoStash", "rebase.autoSquash", "rebase.updateRefs"):
        git(repo, "config", name, "true")
    git(repo, "config", "merge.ff", "only")


def _hooks(repo):
    scripts = {
        "post-checkout": "mkdir -p node_modules && echo ran > node_modules/hook.log",
        "prepare-commit-msg": 'echo "Hooked: yes" >> "$1"',
        "pre-commit": "echo linted",
    }
    (repo / ".git/hooks").mkdir()
    for name, script in scripts.items():
        (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        (repo / ".git/hooks" / name).chmod(0o755)


def _submodule(repo):
    library = make_repo(repo.with_name(SUBMODULE))
    for version in range(1, 4):
        commit(library, {"version.txt": f"{version}\n"})
    git(repo, "submodule", "-q", "add", library, SUBMODULE)
    commit(repo, {}, "Add the library")


def _sparse_primary(repo):
    git(repo, "sparse-checkout", "set", "src")


_ARRANGE = {
    "a submodule": _submodule,
    "a remote that is ahead": _remote_ahead,
    "tags named like branches": _tags_named_like_branches,
    "rerere": _rerere,
    "rebase settings": _rebase_settings,
    "hooks": _hooks,
    "a sparse primary": _sparse_primary,
}
SITUATIONS = ("generated code", "assume-unchanged", "sparse worktrees", *_ARRANGE)
"""The first is in the settings, and the next two come about as each worktree is made."""


class Templates:
    def __init__(self, folder):
        self.folder = folder
        self.made = {}

    def copy(self, situations, destination):
        key = frozenset(situations)
        if key not in self.made:
            self.made[key] = _make(self.folder / str(len(self.made)) / "repo", key)
        shutil.copytree(self.made[key], destination, symlinks=True)
        for checkout in (destination, destination / SUBMODULE):
            if (checkout / ".git").exists():  # A copy's files have other inodes than its index knows.
                subprocess.run(["git", "-C", checkout, "update-index", "-q", "--refresh"], check=True)


def _make(repo, situations):
    """Its branch `old` is from before the project had settings."""
    make_repo(repo, project.FILES)
    git(repo, "branch", "old")
    settings = project.settings(generates_code="generated code" in situations)
    commit(repo, {project.SETTINGS: settings}, "Add the settings")
    for name, arrange in _ARRANGE.items():
        if name in situations:
            arrange(repo)
    return repo
