"""A hosted agent fixes a bug in a worktree of its own, and asks a person before it changes anything.

    python examples/hosted_agent.py

It needs no key: the model is a script, served on loopback. Everything else is real, and is kept
in a temporary folder.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripted_model import Reply, Request, ScriptedModel, use

from mcp_server import open_host

STEPS = [
    use("files_read", path="add.py"),
    Reply("It subtracts.", [("files_edit", {"path": "add.py", "old": "a - b", "new": "a + b"})]),
    use(
        "activity_start", command=f"'{sys.executable}' -Bc 'import add; print(add.add(2, 3))'", waitSeconds=30
    ),
    "add() subtracted. It now adds, and add(2, 3) prints 5.",
]


def script(request: Request) -> Reply | str:
    # The request without tools comes after the work, and looks for lessons worth keeping.
    return STEPS[request.turn] if request.tools else "[]"


def make_repository(folder: Path) -> None:
    folder.mkdir()
    (folder / "add.py").write_text("def add(a, b):\n    return a - b\n")
    git = ["git", "-C", str(folder), "-c", "user.name=Example", "-c", "user.email=example@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add add()", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model:
        os.environ.update(model.environment)
        repository = Path(scratch, "calculator")
        make_repository(repository)
        with open_host(Path(scratch, "state")) as host:
            client, person = host.client(repository), host.person(guarded=False)
            worktree = host.call(client, "workspace.createWorktree", {"branch": "fix-add"})["workspace"]
            task = {
                "prompt": "add(2, 3) gives -1. Fix it.",
                "workspaceId": worktree["id"],
                "name": "Fix add()",
            }
            agent = {"activityId": host.call(client, "agent.start", task)["activity"]["id"]}
            while (waited := host.call(client, "activity.wait", {**agent, "waitSeconds": 0.2}))["timedOut"]:
                # At a terminal, these two are `moorage approvals` and `moorage approve ID`.
                for request in host.call(person, "approval.list")["approvals"]:
                    print(f"A person approves {request['operation']}.")
                    host.call(person, "approval.answer", {"requestId": request["id"], "approve": True})
            print(f"\n{host.call(client, 'activity.readLogs', agent)['text']}")
            print(f"The agent {waited['activity']['state']}.")
            for place, root in (("worktree", Path(worktree["root"])), ("primary", repository)):
                print(f"In the {place}: {(root / 'add.py').read_text().splitlines()[-1].strip()}")


if __name__ == "__main__":
    main()
