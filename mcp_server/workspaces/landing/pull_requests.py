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
    needs_check = bool(in_force.settings.check) or in_force.is_check_in_doubt
    if needs_check and not _has_passed(call, workspace, head, target.name):
        raise MoorageError(
            "STALE_CHECK",
            f"{branch} has changed since it was checked. Nothing was pushed.",
            "Run the command again.",
        )
    remote, ref = publish.destination(root, branch)
    words = _command(call, setting(root, f"remote.{remote}.url"), branch, target.name)
    if refusal := refs.push(root, remote, head, ref):
        raise MoorageError("GIT_FAILED", refusal, "Nothing was forced. Mend that, and run the command again.")
    return _open_request(call, root, words, f"{branch} was pushed to {remote}.")


def _has_passed(call: Call, workspace: Workspace, head: str, target: str) -> bool:
    """Whether this very commit has passed the check on top of this target."""
    landings = landing_records.latest(call.db, "workspace_id", workspace.id)
    return any(
        (landing.head, landing.target, landing.state) == (head, target, "passed") for landing in landings
    )


def _open_request(call: Call, root: Path, words: list[str], done_so_far: str) -> str:
    """Run `gh` or `glab`, and return the address that it prints."""
    finished = subprocess.run(
        words,
        cwd=root,
        env=call.caller.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    output = call.secrets.mask(f"{finished.stdout}\n{finished.stderr}").strip()
    urls = re.findall(r"https?://\S+", finished.stdout or output)
    # Both programs refuse a second request for one branch. gh then names the first, which the push has updated.
    is_open = finished.returncode == 0 or "already exists" in output
    if urls and is_open:
        return str(urls[-1])
    raise MoorageError(
        "INVALID_STATE",
        f"{Path(words[0]).name} opened no request: {excerpt(output, 1000)}",
        "Mend that, and run the command again.",
        side_effects=[done_so_far],
    )


def _programs_for(remote_url: str) -> list[str]:
    if "gitlab" in remote_url:
        return ["glab"]
    if "github" in remote_url:
        return ["gh"]
    return ["gh", "glab"]


def _command(call: Call, remote_url: str, branch: str, target: str) -> list[str]:
    arguments = {
        "gh": ["pr", "create", "--fill", "--base", target, "--head", branch],
        "glab": ["mr", "create", "--fill", "--yes", "--target-branch", target, "--source-branch", branch],
    }
    for name in _programs_for(remote_url):
        program = shutil.which(name, path=call.caller.environment.get("PATH"))
        if program:
            return [program, *arguments[name]]
    raise MoorageError(
        "INVALID_STATE",
        "Opening a pull request needs `gh` (GitHub) or `glab` (GitLab).",
        "Install it, and log in with it.",
    )
