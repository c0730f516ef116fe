"""Landing by pull request: pushing a checked branch, and handing it to the user's own `gh` or `glab`."""

import re
import shutil
import subprocess
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import excerpt
from mcp_server.vcs import refs
from mcp_server.vcs.run import setting
from mcp_server.workspaces import landing_records
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.landing import proposal, publish


def open_for(call: Call, workspace: Workspace, asked_target: str | None) -> str:
    """Returns the request's address."""
    root = workspace.root
    in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
    branch, head = proposal.committed_head(workspace, in_force)
    target = targets.of(call.db, workspace, asked_target)
    if branch in ("HEAD", target.name) or not own_commits.of(call.db, root, workspace, head, target).commits:
        raise MoorageError(
            "INVALID_STATE",
            f"A pull request needs a branch with commits that {target.name} lacks.",
            "Commit the work on a branch.",
        )
    has_passed = any(
        (landing.head, landing.target, landing.state) == (head, target.name, "passed")
        for landing in landing_records.latest(call.db, "workspace_id", workspace.id)
    )
    if (in_force.settings.check or in_force.is_check_in_doubt) and not has_passed:
        raise MoorageError(
            "STALE_CHECK",
            f"{branch} has changed since it was checked. Nothing was pushed.",
            "Run the command again.",
        )
    remote, ref = publish.destination(root, branch)
    words = _command(call, setting(root, f"remote.{remote}.url"), branch, target.name)
    if refusal := refs.push(root, remote, head, ref):
        raise MoorageError("GIT_FAILED", refusal, "Nothing was forced. Mend that, and run the command again.")
    done = subprocess.run(
        words,
        cwd=root,
        env=call.caller.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    said = call.secrets.mask(f"{done.stdout}\n{done.stderr}").strip()
    # Both programs refuse a second request for one branch. gh then names the first, which the push has updated.
    if (urls := re.findall(r"https?://\S+", done.stdout or said)) and (
        done.returncode == 0 or "already exists" in said
    ):
        return str(urls[-1])
    raise MoorageError(
        "INVALID_STATE",
        f"{Path(words[0]).name} opened no request: {excerpt(said, 1000)}",
        "Mend that, and run the command again.",
        side_effects=[f"{branch} was pushed to {remote}."],
    )


def _command(call: Call, remote_url: str, branch: str, target: str) -> list[str]:
    arguments = {
        "gh": ["pr", "create", "--fill", "--base", target, "--head", branch],
        "glab": ["mr", "create", "--fill", "--yes", "--target-branch", target, "--source-branch", branch],
    }
    for name in ["glab"] if "gitlab" in remote_url else ["gh"] if "github" in remote_url else arguments:
        if program := shutil.which(name, path=call.caller.environment.get("PATH")):
            return [program, *arguments[name]]
    raise MoorageError(
        "INVALID_STATE",
        "Opening a pull request needs `gh` (GitHub) or `glab` (GitLab).",
        "Install it, and log in with it.",
    )
