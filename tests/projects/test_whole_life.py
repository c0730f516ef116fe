"""A worktree's whole life, through a real client, in projects that the real tools have made."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.clients import moorage
from tests.support.repos import git
from tests.workspaces.worktrees import Worktree, sh

pytestmark = pytest.mark.projects

COMMON_SETTINGS = """
    submodule.recurse=true safe.bareRepository=explicit color.ui=always core.autocrlf=input core.untrackedCache=true
    core.quotePath=false status.showUntrackedFiles=no status.short=true diff.noprefix=true diff.renames=copies
    diff.algorithm=histogram diff.external=false diff.submodule=log merge.conflictStyle=diff3 merge.ff=only
    pull.rebase=true rebase.autoStash=true rebase.autoSquash=true rebase.updateRefs=true rerere.enabled=true
    fetch.prune=true push.default=current push.autoSetupRemote=true feature.manyFiles=true log.showSignature=true
    log.decorate=full branch.sort=-committerdate column.ui=always commit.verbose=true format.pretty=oneline
    worktree.useRelativePaths=true worktree.guessRemote=true
"""
PYTHON_PACKAGE = f"""
    uv init -q --lib --name shop --build-backend hatchling --python {sys.executable} .
    echo 'WORD = "old"' > src/shop/__init__.py
"""
SAYS_NEW = "-c 'import shop; assert shop.WORD == \"new\"'"
SERVE_FILES = f"{sys.executable} -m http.server --bind 127.0.0.1 $PORT"


@dataclass
class Project:
    make: str
    source: str
    """A file in which the work changes "old" to "new"."""
    test: str
    """Passes only with that change."""
    serve: str = SERVE_FILES


PROJECTS = {
    "pip": Project(
        f"{PYTHON_PACKAGE}\n{sys.executable} -m venv .venv; .venv/bin/pip install -qe .",
        "src/shop/__init__.py",
        f"$PRIMARY/.venv/bin/python {SAYS_NEW}",
    ),
    "uv": Project(f"{PYTHON_PACKAGE}\nuv sync -q", "src/shop/__init__.py", f"uv run python {SAYS_NEW}"),
    "pnpm": Project(
        """
        mkdir -p packages/web packages/words; printf 'node_modules\\ndist\\n' > .gitignore
        echo 'packages: ["packages/*"]' > pnpm-workspace.yaml; echo '{"private": true}' > package.json
        echo '{"name": "words", "type": "module", "main": "index.js"}' > packages/words/package.json
        echo 'export default "old";' > packages/words/index.js
        echo '{"name": "web", "type": "module", "dependencies": {"words": "workspace:*"}}' > packages/web/package.json
        echo '<script type="module">import word from "words"; alert(word)</script>' > packages/web/index.html
        pnpm add -wD husky; pnpm --filter web add -D vite; pnpm exec husky init
        echo 'touch "$(git rev-parse --git-dir)/hook-ran"' > .husky/pre-commit
        """,
        "packages/words/index.js",
        "cd packages/web && pnpm exec vite build && grep -rq 'alert(.new' dist && ls `git rev-parse --git-dir`/hook-*",
        "cd packages/web && pnpm exec vite --port $PORT --strictPort",
    ),
    "gradle": Project(
        """
        gradle init --no-daemon --type basic --dsl groovy --project-name shop --use-defaults < /dev/null || true
        printf '.gradle\\nbuild\\n' > .gitignore; mkdir -p src/main/java; echo 'plugins { id "java" }' > build.gradle
        echo 'class Shop { public static void main(String[] a) { System.out.print("old"); } }' > src/main/java/Shop.java
        """,
        "src/main/java/Shop.java",
        "gradle --offline jar && java -cp build/classes/java/main Shop | grep new",
    ),
    "cargo": Project(
        """cargo init -q --name shop; echo 'fn main() { print!("old"); }' > src/main.rs; cargo build -q""",
        "src/main.rs",
        "cargo run -q | grep new",
    ),
    "filters": Project(
        """
        git-crypt init; git lfs install; git lfs track '*.bin'; head -c 99999 /dev/urandom > data.bin
        echo 'key.txt filter=git-crypt diff=git-crypt' >> .gitattributes; echo old > key.txt
        git init -q ../library; echo 1 > ../library/one; git -C ../library add .; git -C ../library commit -qm One
        git config --global protocol.file.allow always; git submodule add -q "$PWD/../library"
        """,
        "key.txt",
        "grep new key.txt && [ $(wc -c < data.bin) = 99999 ] && [ -e library/one ]",
    ),
    "shallow": Project(
        """
        for n in 1 2 3; do echo "old $n" > word; git add .; git commit -qm $n; done
        cd ..; mv repo upstream; git clone -q --depth 1 "file://$PWD/upstream" repo
        """,
        "word",
        "grep new word",
    ),
}


@pytest.fixture(params=["the system's git", "the newest git, with common settings"], autouse=True)
def users_git(request, tmp_path, monkeypatch, home):
    if request.param == "the system's git":
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/git").symlink_to(os.environ["SYSTEM_GIT"])
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    else:
        for setting in COMMON_SETTINGS.split():
            git(tmp_path, "config", "--global", *setting.split("="))


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q", "repo")
    return tmp_path / "repo"


@pytest.mark.parametrize("name", PROJECTS)
def test_a_worktrees_whole_life(connect, repo, name):
    project = PROJECTS[name]
    sh(repo, project.make)
    moorage("init", "--yes", cwd=repo)
    sh(repo, "git add -A; git commit -qm Start")
    client = connect(stdio=True)

    def run(command, **options):
        result = client.call(
            "activity.start", command=command, env={"PRIMARY": str(repo)}, waitSeconds=45, **options
        )
        while result["timedOut"]:
            result = client.call("activity.wait", activityId=result["activity"]["id"], until="command")
        return result["activity"], result["tail"]

    tree = Worktree.create(client, "work", continueHere=True)
    assert run(project.test)[0]["commandExit"]["code"] != 0
    activity, tail = run(f"sed -i s/old/new/ {project.source} && git commit -qam New && {project.test}")
    assert activity["commandExit"]["code"] == 0, tail
    activity, tail = run(project.serve, name="web", allocatePort=True)
    assert activity["readiness"] == "ready", tail
    for activity in client.call("activity.list", state="running")["activities"]:
        stopped = client.call("activity.stop", activityId=activity["id"], waitSeconds=45)["activity"]
        assert stopped["state"] == "stopped"

    assert [blocker["code"] for blocker in tree.inspect()["blockers"]] == ["UNRESOLVED_CHANGES"]
    git(repo, "merge", "-q", "work")
    assert tree.inspect()["blockers"] == []
    tree.clean()
    assert "new" in Path(repo, project.source).read_text()
    assert git(repo, "status", "--porcelain", "-uall") == ""
