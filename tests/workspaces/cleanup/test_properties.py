"""After any sequence of edits and git commands, cleanup either refuses or loses nothing.

The oracle knows nothing of how cleanup decides. Every text that is written is unique, and one is lost if
it was in the worktree before and cannot be found after git has collected its garbage.
"""

import random
import re
import subprocess

import pytest

from mcp_server.base.errors import MoorageError
from tests.workspaces.worktrees import collect_garbage, gits_view, picture

PATHS = ["README.md", "src/app.py", "new", "src/deep/new", ".env", "scratch/notes", "src/build/x", "'a b'"]
WRITE = "mkdir -p $(dirname {path}); echo {text} >> {path}"
STEPS = [
    *[WRITE] * 3,
    *[f"{WRITE}; git add -A; git commit -m step"] * 3,
    "git add -A",
    "git add -f {path}",
    "git add -N {path}",
    "git commit -am step",
    "git commit -a --amend -m again",
    "rm -f {path}",
    "chmod +x {path}",
    "git mv {path} moved",
    "git rm --cached {path}",
    "git update-index --assume-unchanged {path}",
    "git update-index --skip-worktree {path}",
    "git checkout --detach",
    "git checkout work",
    "git checkout -f work",
    "git reset --hard",
    "git reset --soft HEAD~",
    "git clean -fd",
    "git stash -u",
    "git stash pop",
    "git rebase main",
    "git merge main",
    "git sparse-checkout set docs",
    f"cd $MAIN; {WRITE}; git add -A; git commit -m theirs",
    *["git -C $MAIN merge $(git rev-parse HEAD) || git -C $MAIN merge --abort"] * 2,
    "git -C $MAIN merge --squash work && git -C $MAIN commit -m squash || git -C $MAIN reset --hard",
]


def texts(folder, script):
    found = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True).stdout
    return set(re.findall(rb"text-\d+-", found))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 60))]
)
def test_cleanup_refuses_or_loses_nothing(seed, tree, repo):
    chance = random.Random(seed)
    steps = [
        chance.choice(STEPS).format(path=chance.choice(PATHS), text=f"text-{number}-")
        for number in range(chance.randint(1, 12))
    ]
    texts(tree.root, f"MAIN='{repo}'; GIT_EDITOR=true\n" + "\n".join(f"({step})" for step in steps))
    everything = "grep -rh text- --exclude-dir=.git .; git grep --cached text-;"
    held = texts(tree.root, f"{everything} git grep text- HEAD")
    before = picture(tree.root), gits_view(tree.root)
    try:
        tree.clean()
    except MoorageError as error:
        assert error.code == "UNRESOLVED_CHANGES", steps
        assert "check itself" not in error.message, steps
        tree.clean(preserve=True)
        collect_garbage(repo)
        tree.restore()
        assert (picture(tree.root), gits_view(tree.root)) == before, steps
    else:
        collect_garbage(repo)
        assert held <= texts(repo, f"{everything} git cat-file --batch --batch-all-objects"), steps
