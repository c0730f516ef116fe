"""A worktree as the tests handle it."""

import os
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.repos import git

LINES = "".join(f"line {number}\n" for number in range(1, 31))
FILES = {
    "README.md": "# Sample\n",
    "src/app.py": LINES,
    "package.json": "{}\n",
    ".gitignore": ".env\nnode_modules/\nscratch/\nbuild/\n*.pyc\n",
}


def sh(folder, script):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def picture(root, skip=("node_modules", ".git")):
    """Every path under `root`, with its type, mode and content."""
    seen = {}
    for folder, folders, files in os.walk(root):
        if Path(folder) == root:
            folders[:], files = [n for n in folders if n not in skip], [n for n in files if n not in skip]
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            seen[str(path.relative_to(root))] = mode, content
    return seen


def gits_view(root):
    return sh(
        root,
        "export GIT_OPTIONAL_LOCKS=0; git status --long --branch; git ls-files -sv; git diff; git diff --cached;"
        "git rev-parse HEAD || true; git for-each-ref refs/worktree refs/bisect",
    )


def collect_garbage(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


@dataclass
class Worktree:
    caller: object
    id: str
    root: Path

    @classmethod
    def create(cls, caller, branch, **options):
        made = caller.call("workspace.createWorktree", branch=branch, **options)["workspace"]
        return cls(caller, made["id"], Path(made["root"]))

    @classmethod
    def at(cls, caller, root):
        listed = caller.call("workspace.list")["workspaces"]
        return cls(caller, next(w["id"] for w in listed if w["root"] == str(root)), root)

    def sh(self, script):
        return sh(self.root, script)

    def listed(self):
        return next(w for w in self.caller.call("workspace.list")["workspaces"] if w["id"] == self.id)

    def inspect(self, **options):
        return self.caller.call("workspace.inspectCleanup", workspaceId=self.id, **options)

    def request(self, **options):
        version = options.pop("checkVersion", None) or self.inspect()["checkVersion"]
        return {"workspaceId": self.id, "checkVersion": version, "intent": "remove-worktree", **options}

    def clean(self, **options):
        result = self.caller.call("workspace.cleanup", **self.request(**options))
        assert result["removed"]
        assert not self.root.exists()
        assert not list(self.root.parent.glob(".removing-*"))
        return result

    def refused(self, **options):
        return self.caller.refused("workspace.cleanup", **self.request(**options))

    def restore(self, **options):
        return self.caller.call("workspace.restore", workspaceId=self.id, **options)
