"""The tools that show a worktree's changes, and that sync it with its target."""

from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import (
    Arguments,
)
from mcp_server.workspaces.changes import catching_up, diff, sync, sync_run
from mcp_server.workspaces.loss import still_in_use


@operation("workspace.diff", effect="read")
def show_diff(call: Call, args: diff.DiffArguments) -> diff.Diff:
    """A workspace's changed files, uncommitted and untracked too, and with patch: true their text. against: "target"
    (default; the branch that it lands on), "head", or a checkpoint's id."""
    return diff.diff(call, args)


def _any_path(_: Call, args: Arguments) -> list[str]:
    return ["."]


@operation(
    "workspace.sync",
    effect="resumable",
    reaches_out=True,
    idempotent=True,
    risk_of=still_in_use.risk_of_changing_files,
    writes=_any_path,
)
def sync_with_target(call: Call, args: sync_run.SyncArguments) -> sync_run.Synced:
    """Bring a worktree up to date with its target, keeping uncommitted work. Rebases, or merges if pushed. A conflict
    changes nothing, unless resolve: true leaves markers; remove them and sync again, or abort."""
    return sync.sync(call, args)


@operation("workspace.catchUp", effect="resumable", risk="person", reaches_out=True, idempotent=True)
def catch_up(call: Call, args: catching_up.CatchUpArguments) -> catching_up.CaughtUp:
    """Fetch every remote. With moveTargets, bring each target that is only behind its remote up to it."""
    return catching_up.for_the_project(call, args)
