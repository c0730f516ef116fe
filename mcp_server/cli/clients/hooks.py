"""What the Claude Code plugin's hooks do. Each takes its event and returns what to print."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from mcp_server.base import login_path
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.cli.clients.briefing import brief, quoted
from mcp_server.cli.clients.conversations import Conversation, Json, join
from mcp_server.host import checkouts


class Event(BaseModel):
    hook_event_name: str
    session_id: str = Field(min_length=1)
    cwd: Path
    agent_id: str | None = None
    """Set inside a sub-agent."""

    @property
    def root(self) -> Path:
        """The client's checkout. Its folder may have been removed under it."""
        return checkouts.locate(next(each for each in (self.cwd, *self.cwd.parents) if each.is_dir())).root


class SessionStart(Event):
    source: str = ""


class WorktreeCreate(Event):
    name: str = Field(min_length=1)


class WorktreeRemove(Event):
    worktree_path: Path


class Moved(BaseModel):
    action: str | None = None
    worktree_path: Path | None = Field(None, alias="worktreePath")


class PostToolUse(Event):
    tool_response: Moved


def session_start(event: SessionStart) -> str:
    with join(event.session_id, event.root, only_looking=True) as conversation:
        status, notes = conversation.call("session.status"), []
        # Under `claude --worktree`, the session began in the primary. On a resume, `cwd` cannot be
        # believed: the client goes back into its worktree only after this hook.
        if event.source == "startup" and conversation.caller.key == event.session_id:
            notes = _follow(conversation, event.root)
            status = conversation.call("session.status")
        roots = {each["id"]: each["root"] for each in conversation.workspaces()}
    return _context(event, [*notes, brief(status, roots, str(event.root))])


def worktree_create(event: WorktreeCreate) -> str:
    """It moves no binding, since a sub-agent's worktree is made by the same event."""
    login_path.look_up()()  # For git's hooks and the set-up command.
    branch = f"worktree-{event.name}"  # As Claude Code itself names it.
    with join(event.session_id, event.root) as conversation:
        for each in conversation.workspaces():
            named = each.get("branch") == branch or Path(each["root"]).name in (branch, event.name)
            if named and (each["source"], each["availability"]) == ("git-worktree", "available"):
                return str(each["root"])
        base = {}
        if conversation.call("session.describe")["binding"]["root"] != str(event.root):
            name = git(event.root, "symbolic-ref", "-q", "HEAD", check=False).text
            base["baseRef"] = name or git(event.root, "rev-parse", "HEAD").text
        return str(conversation.call("workspace.createWorktree", branch=branch, **base)["workspace"]["root"])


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
    return [
        f"Moorage followed you: it now runs your commands in {quoted(moved['root'])} "
        f"(workspace {moved['workspaceId']}, revision {moved['revision']}).",
        *(
            f"Running here: {each['id']} {quoted(each['name'])}."
            for each in conversation.call("session.status")["activities"]
            if each["workspaceId"] == target["id"]
        ),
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


def _context(event: Event, notes: list[str]) -> str:
    text = "\n".join(filter(None, notes))
    output = {"hookEventName": event.hook_event_name, "additionalContext": text}
    return json.dumps({"hookSpecificOutput": output}) if text else ""


HOOKS: dict[str, Callable[[bytes], str]] = {
    "SessionStart": lambda raw: session_start(SessionStart.model_validate_json(raw)),
    "WorktreeCreate": lambda raw: worktree_create(WorktreeCreate.model_validate_json(raw)),
    "WorktreeRemove": lambda raw: worktree_remove(WorktreeRemove.model_validate_json(raw)),
    "PostToolUse": lambda raw: post_tool_use(PostToolUse.model_validate_json(raw)),
}


def handle(raw: bytes) -> str:
    try:
        name = Event.model_validate_json(raw).hook_event_name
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
