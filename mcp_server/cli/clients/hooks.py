"""What the Claude Code plugin's hooks do. Each takes its event and returns what to print."""

import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.catalog.opening import open_host
from mcp_server.cli import login_path, quick_hook
from mcp_server.cli.clients import claude_worktrees
from mcp_server.cli.clients.conversations import Conversation, Json, find_server, join
from mcp_server.cli.clients.session_briefing import about_the_workspace, brief, quoted
from mcp_server.host.records import workspaces
from mcp_server.vcs import checkouts, refs
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.creation import placement


class HookEvent(BaseModel):
    hook_event_name: str
    session_id: str = Field(min_length=1)
    cwd: Path
    agent_id: str | None = None
    """Set inside a sub-agent."""

    @property
    def root(self) -> Path:
        """The client's checkout. Its folder may have been removed under it."""
        return checkouts.locate(next(each for each in (self.cwd, *self.cwd.parents) if each.is_dir())).root

    @property
    def primary_root(self) -> Path:
        return checkouts.primary_of(checkouts.locate(self.root)).root


class SessionStart(HookEvent):
    source: str = ""


class WorktreeCreate(HookEvent):
    name: str = Field(min_length=1)


class WorktreeRemove(HookEvent):
    worktree_path: Path


class PreToolUse(HookEvent):
    tool_name: str = ""
    tool_input: dict[str, Any] = Field(default_factory=dict)


class Destination(BaseModel):
    path: Path | None = None


class PermissionRequest(HookEvent):
    tool_name: str
    tool_input: Destination


class Moved(BaseModel):
    action: str | None = None
    worktree_path: Path | None = Field(None, alias="worktreePath")


class PostToolUse(HookEvent):
    tool_response: Moved


def session_start(event: SessionStart) -> str:
    with join(event.session_id, event.root, only_looking=True) as conversation:
        notes = []
        # Under `claude --worktree`, the session began in the primary. On a resume, `cwd` cannot be
        # believed: the client goes back into its worktree only after this hook.
        if event.source == "startup" and conversation.caller.key == event.session_id:
            notes = _follow(conversation, event.root)
        status = conversation.call("session.status")
        is_busy = any(each["activities"] for each in (status, *status["otherSessions"]))
        # Roots only say where activities run, and listing them costs a tenth of the hook's time.
        roots = {each["id"]: each["root"] for each in conversation.workspaces()} if is_busy else {}
    notes = [each for each in notes if each not in about_the_workspace(status)]
    return _context(event, [*notes, brief(status, roots, str(event.root))])


def pre_tool_use(event: PreToolUse) -> str:
    """Take a checkpoint, in the checkout that the tool works in. `cli/quick_hook.py` has found that one may be due."""
    checkout = checkouts.locate(quick_hook.folder_of(event.model_dump(mode="json")))
    home = find_server(event.session_id).home
    with open_host(home and os.path.expanduser(home)) as host:
        if checkout.git_dir and checkout.root != Path.home().resolve():
            workspace = workspaces.register(host.db, checkout)
            what = host.secrets(workspace).mask_command(
                str(event.tool_input.get("command", event.tool_name))[:5000]
            )
            triggers.take_or_record_problem(host, workspace, f"before {' '.join(what.split())}")
    return ""


def worktree_create(event: WorktreeCreate) -> str:
    """It moves no binding, since a sub-agent's worktree is made by the same event."""
    login_path.look_up()()  # For git's hooks and the set-up command.
    branch = f"worktree-{event.name}"  # As Claude Code itself names it.
    with join(event.session_id, event.root) as conversation:
        for each in conversation.workspaces():
            named = re.fullmatch(rf"{re.escape(branch)}(\.\d+)?", each.get("branch") or "")
            if (named or Path(each["root"]).name in (branch, event.name)) and _is_live_worktree(each):
                return str(each["root"])
        settings = claude_worktrees.settings(event.root, event.primary_root)
        base = claude_worktrees.base(event.root, event.name, settings.base_ref)
        made = conversation.call(
            "workspace.createWorktree",
            branch=_branch_for(event.root, branch, base),
            baseRef=base,
            sparsePaths=settings.sparse_paths,
            symlinkDirectories=settings.symlink_directories,
        )
        return str(made["workspace"]["root"])


def _is_live_worktree(workspace: Json) -> bool:
    return (workspace["source"], workspace["availability"]) == ("git-worktree", "available")


def _branch_for(root: Path, wanted: str, base: str) -> str:
    """Claude Code would reset a leftover branch to the base. Here it keeps its commits, and NAME.2 is used."""
    usable = (None, refs.commit_of(root, base))
    names = (wanted if number == 1 else f"{wanted}.{number}" for number in itertools.count(1))
    return next(name for name in names if refs.commit_of(root, f"refs/heads/{name}") in usable)


def permission_request(event: PermissionRequest) -> str:
    """Let EnterWorktree into a worktree that Moorage made in its default folder. Any other is the user's to allow."""
    if event.tool_name != "EnterWorktree" or event.tool_input.path is None:
        return ""
    path = (event.cwd / event.tool_input.path).resolve()
    if path.parent != placement.folder_beside(event.primary_root):
        return ""
    with join(event.session_id, event.root, only_looking=True) as conversation:
        workspace = conversation.workspace_at(path)
        if not (workspace and _is_live_worktree(workspace)):
            return ""
        if not workspaces.get(conversation.host.db, workspace["id"]).creator_session_id:
            return ""
    output = {"hookEventName": event.hook_event_name, "decision": {"behavior": "allow"}}
    return json.dumps({"hookSpecificOutput": output})


def worktree_remove(event: WorktreeRemove) -> str:
    """Whatever the client was told about discarding, work that exists only there is saved first."""
    with join(event.session_id, event.root) as conversation:
        workspace = conversation.workspace_at(event.worktree_path)
        if workspace is None:
            raise MoorageError(
                "NOT_FOUND",
                f"{event.worktree_path} is not a worktree of this project. Nothing was removed.",
                "See `moorage worktrees`.",
            )
        if workspace["availability"] == "removed" and not os.path.lexists(event.worktree_path):
            return ""
        check = conversation.call("workspace.inspectCleanup", workspaceId=workspace["id"])
        conversation.call(
            "workspace.cleanup",
            workspaceId=workspace["id"],
            checkVersion=check["checkVersion"],
            intent="remove-worktree",
            preserve=any(blocker["code"] == "UNRESOLVED_CHANGES" for blocker in check["blockers"]),
            releaseSessions=True,
        )
    return ""


def post_tool_use(event: PostToolUse) -> str:
    """After EnterWorktree or ExitWorktree. Sub-agents share the binding, so theirs must not move it."""
    if event.agent_id:
        return ""
    with join(event.session_id, event.root) as conversation:
        notes = _follow(conversation, event.root)
        if event.tool_response.action == "remove" and (path := event.tool_response.worktree_path):
            notes += _account_of_removal(conversation, path)
    return _context(event, notes)


def _follow(conversation: Conversation, root: Path) -> list[str]:
    """Bind the session where the client is. The agent reads the answer, so it counts as having looked."""
    binding = conversation.call("session.status")["binding"]
    if binding["root"] == str(root):
        return []
    stayed = f"Moorage still runs your commands in {quoted(binding['root'])}."
    if (target := conversation.workspace_at(root)) is None:
        return [f"{stayed} {quoted(str(root))} is not a workspace of its project."]
    try:
        moved = conversation.call("workspace.switch", targetWorkspaceId=target["id"])["binding"]
    except MoorageError as error:
        retry = f"To bring it here, call workspace_switch with targetWorkspaceId {target['id']}."
        return [f"{stayed} {error.code}: {error.message} {error.recovery} {retry}"]
    status = conversation.call("session.status")
    return [
        f"Moorage followed you: it now runs your commands in {quoted(moved['root'])} "
        f"(workspace {moved['workspaceId']}, revision {moved['revision']}).",
        *(
            f"Running here: {each['id']} {quoted(each['name'])}."
            for each in status["activities"]
            if each["workspaceId"] == target["id"]
        ),
        *about_the_workspace(status),
    ]


def _account_of_removal(conversation: Conversation, path: Path) -> list[str]:
    """Claude Code shows the agent nothing that the WorktreeRemove hook printed."""
    if (workspace := conversation.workspace_at(path)) is None:
        return []
    if workspace["availability"] == "removed":
        return [
            "Moorage removed that worktree. Its branch stays, and any work that existed only there was saved: "
            f"workspace_restore with workspaceId {workspace['id']} brings it back."
        ]
    blockers: list[Json] = conversation.call("workspace.inspectCleanup", workspaceId=workspace["id"])[
        "blockers"
    ]
    return [
        f"Moorage kept that worktree ({workspace['id']}); workspace_cleanup removes it once nothing blocks.",
        *(f"{blocker['code']}: {blocker['detail']}" for blocker in blockers),
    ]


def _context(event: HookEvent, notes: list[str]) -> str:
    text = "\n".join(filter(None, notes))
    output = {"hookEventName": event.hook_event_name, "additionalContext": text}
    return json.dumps({"hookSpecificOutput": output}) if text else ""


HOOKS: dict[str, Callable[[bytes], str]] = {
    "SessionStart": lambda raw: session_start(SessionStart.model_validate_json(raw)),
    "PreToolUse": lambda raw: pre_tool_use(PreToolUse.model_validate_json(raw)),
    "WorktreeCreate": lambda raw: worktree_create(WorktreeCreate.model_validate_json(raw)),
    "WorktreeRemove": lambda raw: worktree_remove(WorktreeRemove.model_validate_json(raw)),
    "PermissionRequest": lambda raw: permission_request(PermissionRequest.model_validate_json(raw)),
    "PostToolUse": lambda raw: post_tool_use(PostToolUse.model_validate_json(raw)),
}


def handle(raw: bytes) -> str:
    try:
        name = HookEvent.model_validate_json(raw).hook_event_name
        if name in HOOKS:
            return HOOKS[name](raw)
        problem = f"Moorage has no hook for {name[:80]!r}"
    except ValidationError as invalid:
        problem = describe(invalid)
    raise MoorageError(
        "INVALID_ARGUMENT",
        f"The hook's input is not as expected: {problem}.",
        "Update Moorage and its plugin together.",
    )
