"""Moving a session's binding, telling its client how to follow, and leaving a workspace that is out of reach."""

import os
import shlex
from typing import TypeVar

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import availability, bindings, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments
from mcp_server.workspaces import discovery, store
from mcp_server.workspaces.models import Restored, Switched

Result = TypeVar("Result", Switched, Restored)


def forget(call: Call, workspace: Workspace) -> list[str]:
    """Returns the folder that an interrupted cleanup left, which nothing else would lead a person to."""
    if availability.observe(workspace).availability == "available":
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} is available, so it would only be found again.",
            "To remove a worktree, use `moorage cleanup`.",
        )
    primary = workspaces.primary(call.db, workspace.project_id)
    can_return = availability.observe(primary).availability == "available"
    with call.db.transaction():
        if can_return:
            for session in sessions.bound_to(call.db, workspace.id):
                bindings.move(call.db, session, primary, "fallback")
        workspaces.set_state(call.db, workspace.id, "forgotten")
    place = store.worktree(call.db, workspace.id).aside
    if place and os.path.lexists(place):
        return [place]
    return []


def is_claude_code(call: Call) -> bool:
    if call.caller.kind != "client":
        return False
    client_name = call.caller.client_name or ""
    return client_name.startswith("claude-code") or "CLAUDE_CODE_SESSION_ID" in call.caller.environment


def follow(call: Call, target: Workspace) -> str:
    if call.caller.kind == "agent":
        return f"Your tools now work in {target.root}."
    cd_command = f"cd {shlex.quote(str(target.root))}"
    if call.is_person:
        return cd_command
    if not is_claude_code(call):
        return f"Your own shell and editor have not moved. Run `{cd_command}`, and edit only files under that folder."
    if target.source == "git-worktree":
        # From one worktree, Claude Code goes straight to another only under .claude/worktrees.
        first = 'If you are in a worktree, call ExitWorktree with action "keep" first.'
        return f'Your own Bash and Edit have not moved. Call EnterWorktree with path "{target.root}". {first}'
    return f'If you used EnterWorktree, call ExitWorktree with action "keep"; otherwise run `{cd_command}`.'


def switch(call: Call, target: Workspace, *, cancel_approvals: bool = False) -> Switched:
    run = call.switch(target, cancel_approvals=cancel_approvals)
    reached = workspaces.get(call.db, run.workspace_id)
    return Switched(
        workspace=discovery.view(call.db, reached),
        run_id=run.id,
        continuation_of_run_id=run.continuation_of_run_id,
        follow=follow(call, reached),
    )


def require_not_gone(call: Call, workspace_id: str) -> Workspace:
    """For a repeated call, whose recorded result names a workspace that may have been removed since."""
    workspace = workspaces.get(call.db, workspace_id)
    observation = availability.observe(workspace)
    if observation.availability in ("removed", "missing") or observation.replaced:
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"This call succeeded earlier, but its workspace {workspace.root} {observation.why}.",
            advice(
                "Use a new operationId to create a worktree again, or to bring this one back with {}.",
                NextStep("workspace.restore"),
            ),
            details={"workspaceId": workspace.id, "availability": observation.availability},
        )
    return workspace


def require_result_not_gone(call: Call, _: Arguments, result: Result) -> Result:
    require_not_gone(call, result.workspace.id)
    return result
