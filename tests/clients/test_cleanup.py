"""The real Claude Code CLI cleans up the worktree that it works in. Only what it left running there blocks that."""

from pathlib import Path

import pytest

from examples.scripted_model import use
from tests.clients.claude import Claude
from tests.support.clients import moorage
from tests.support.repos import commit

pytestmark = pytest.mark.clients


def test_the_client_and_its_shell_raise_no_false_alarm(repo, model):
    moorage("install", "claude-code", "--root", repo)
    commit(repo, {".gitignore": "build/\n", "pyproject.toml": ""})
    claude = Claude(repo, model)

    def steps():
        made = yield from claude.tool("workspace.createWorktree", branch="work", continueHere=True)
        root, worktree = Path(made["binding"]["root"]), {"workspaceId": made["workspace"]["id"]}
        yield use("EnterWorktree", path=str(root))
        yield use(
            "Bash", command="mkdir build; echo mine > build/notes; sleep 60 >&- 2>&- & echo $! > build/pid"
        )
        (blocker,) = (yield from claude.tool("workspace.inspectCleanup", **worktree))["blockers"]
        assert f"there: sleep (pid {(root / 'build/pid').read_text().strip()})." in blocker["detail"]
        yield use("Bash", command=f"kill {(root / 'build/pid').read_text()}")
        yield from claude.tool("activity.start", command="true", waitSeconds=45)
        found = yield from claude.tool("workspace.inspectCleanup", **worktree)
        assert found["blockers"] == []
        cleaned = yield from claude.tool(
            "workspace.cleanup", **worktree, checkVersion=found["checkVersion"], intent="remove-worktree"
        )
        assert not root.exists()
        assert Path(cleaned["rescue"]["path"], "files/build/notes").read_text() == "mine\n"

    claude.run(steps())
