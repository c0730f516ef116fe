"""What those hooks do that need a Host: the briefing, the checkpoint, and the Claude Code plugin's worktrees.

`cli/quick_hook.py` decides which is due.
"""

import json
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from mcp_server.base import locks
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.state_directory import make_private
from mcp_server.catalog.opening import open_host
from mcp_server.cli import hook_events, hook_folders, login_path
from mcp_server.cli.clients import claude_worktrees
from mcp_server.cli.clients.conversations import Conversation, Json, find_server, join, join_shared
from mcp_server.cli.clients.session_briefing import about_the_workspace, brief, quoted
from mcp_server.host.records import workspaces
from mcp_server.vcs import checkouts, refs
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.creation import placement

SAME_START_SECONDS = 5
"""A hook that comes this soon after a conversation's briefing is taken for another copy of the hook that gave it."""


@dataclass(frozen=True)
class Start:
    """A conversation's start. `source` is the client's word for its cause, such as `startup` or `resume`."""

    client: str
    session_id: str
    folder: str
    source: str


class HookEvent(BaseModel):
    hook_event_name: str
    session_id: str = Field(min_length=1)
    cwd: Path
    agent_id: str | None = None
    """Set inside a sub-agent."""

    @property
    def root(self) -> Path:
        """The client's checkout. Its folder may have been removed under it."""
        return checkouts.locate(hook_folders.nearest_existing(self.cwd)).root

    @property
    def primary_root(self) -> Path:
        return checkouts.primary_of(checkouts.locate(self.root)).root


class WorktreeCreate(HookEvent):
    name: str = Field(min_length=1)


class WorktreeRemove(HookEvent):
    worktree_path: Path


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


def brief_once(home: str, start: Start, tell: Callable[[str], None], *, is_plugin: bool) -> None:
    """Copies of the hook take turns, and each tells the briefing only if no other has just done so."""
    make_private(Path(home))
    identity = json.dumps([start.client, start.session_id, start.source, os.environ.get("CLAUDE_PID")])
    last_told = Path(home, f"locks/briefings/{zlib.crc32(identity.encode()):08x}")
    teller = "plugin" if is_plugin else "installed"
    with locks.hold(last_told, seconds=30):
        last_teller = last_told.read_text()
        is_recent = abs(time.time() - last_told.stat().st_mtime) < SAME_START_SECONDS
        is_plugin_again = is_plugin and last_teller == teller  # The plugin has only one copy.
        if last_teller and is_recent and not is_plugin_again:
            return
        text = briefing(start)
        if text:
            tell(text)
            with suppress(OSError):  # On a full disk it is told twice.
                last_told.write_text(teller)


def briefing(start: Start) -> str:
    """It has no review comments, which come with the agent's next turn."""
    root = checkouts.locate(hook_folders.nearest_existing(Path(start.folder))).root
    if start.client != hook_events.CLAUDE_CODE.name:
        with join_shared(start.client, root) as conversation:
            # This acknowledges no revision, since the session's other conversations have not seen it.
            status = conversation.call("session.describe")
            status.pop("reviewComments", None)
            return brief(status, _roots(conversation, status), str(root), has_enter_worktree=False)
    with join(start.session_id, root, only_looking=True) as joined:
        conversation = replace(joined, takes_comments=False)
        notes = []
        # Under `claude --worktree`, the session began in the primary. On a resume, `cwd` cannot be
        # believed: the client goes back into its worktree only after this hook.
        if start.source == "startup" and conversation.caller.key == start.session_id:
            notes = _follow(conversation, root)
        status = conversation.call("session.status")
        report = brief(status, _roots(conversation, status), str(root), has_enter_worktree=True)
    in_the_report = about_the_workspace(status)
    notes = [note for note in notes if note not in in_the_report]
    return "\n".join([*notes, report]).strip()


def _roots(conversation: Conversation, status: Json) -> dict[str, str]:
    """Roots only say where activities run, and listing them costs a tenth of the hook's time."""
    if not any(session["activities"] for session in (status, *status["otherSessions"])):
        return {}
    return {workspace["id"]: workspace["root"] for workspace in conversation.workspaces()}


def take_checkpoint(checkout: checkouts.Checkout, session_id: str, action: str) -> None:
    """`cli/hook_checkpoints.py` has found that one may be due."""
    with open_host(find_server(session_id).home) as host:
        workspace = workspaces.register(host.db, checkout)
        masked = host.secrets(workspace).mask_command(action[:5000])
        on_one_line = " ".join(masked.split())
        triggers.take_or_record_problem(host, workspace, f"before {on_one_line}")


def worktree_create(event: WorktreeCreate) -> str:
    """It moves no binding, since a sub-agent's worktree is made by the same event."""
    adopt_login_path = login_path.look_up()
    adopt_login_path()  # For git's hooks and the set-up command.
    branch = f"worktree-{event.name}"  # As Claude Code itself names it.
    with join(event.session_id, event.root) as conversation:
        for workspace in conversation.workspaces():
            has_the_branch = re.fullmatch(rf"{re.escape(branch)}(\.\d+)?", workspace.get("branch") or "")
            has_the_folder = Path(workspace["root"]).name in (branch, event.name)
            if (has_the_branch or has_the_folder) and _is_live_worktree(workspace):
                return str(workspace["root"])
        settings = claude_worktrees.settings(event.root, event.primary_root)
        base = claude_worktrees.base(event.root, event.primary_root, event.name, settings.base_ref)
        if number := claude_worktrees.pull_request(event.name):
            _note_if_a_strangers(conversation, int(number), base)
        created = conversation.call(
            "workspace.createWorktree",
            branch=_branch_for(event.root, branch, base),
            baseRef=base,
            sparsePaths=settings.sparse_paths,
            symlinkDirectories=settings.symlink_directories,
        )
        return str(created["workspace"]["root"])


def _note_if_a_strangers(conversation: Conversation, number: int, head: str) -> None:
    from mcp_server.workspaces.forge import (
        fetching,
    )  # The hook before each command would pay for this import.

    db = conversation.host.db
    primary = workspaces.primary(db, next(conversation.workspaces())["projectId"])
    fetching.note_unless_a_branch(db, primary, "origin", number, head)


def _is_live_worktree(workspace: Json) -> bool:
    return bool(workspace["source"] == "git-worktree" and workspace["availability"] == "available")


def _branch_for(root: Path, wanted: str, base: str) -> str:
    """Claude Code would reset a leftover branch to the base. Here it keeps its commits, and NAME.2 is used."""
    base_commit = refs.commit_of(root, base)
    name = wanted
    number = 1
    while refs.commit_of(root, f"refs/heads/{name}") not in (None, base_commit):
        number += 1
        name = f"{wanted}.{number}"
    return name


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
        while not _clean_up(conversation, workspace["id"]):
            pass
    return ""


def _clean_up(conversation: Conversation, workspace_id: str) -> bool:
    """False if the teardown is still running. It has a time limit, and a repeat waits for it."""
    check = conversation.call("workspace.inspectCleanup", workspaceId=workspace_id)
    try:
        conversation.call(
            "workspace.cleanup",
            workspaceId=workspace_id,
            checkVersion=check["checkVersion"],
            intent="remove-worktree",
            preserve=any(blocker["code"] == "UNRESOLVED_CHANGES" for blocker in check["blockers"]),
            releaseSessions=True,
        )
    except MoorageError as error:
        if not error.details.get("tearingDown"):
            raise
        return False
    return True


def post_tool_use(event: PostToolUse) -> str:
    """After EnterWorktree or ExitWorktree. Sub-agents share the binding, so theirs must not move it."""
    if event.agent_id:
        return ""
    with join(event.session_id, event.root) as conversation:
        notes = _follow(conversation, event.root)
        response = event.tool_response
        if response.action == "remove" and response.worktree_path:
            notes += _account_of_removal(conversation, response.worktree_path)
    return _context(event, notes)


def _follow(conversation: Conversation, root: Path) -> list[str]:
    """Bind the session where the client is. The agent reads the answer, so it counts as having looked."""
    binding = conversation.call("session.status")["binding"]
    if binding["root"] == str(root):
        return []
    stayed = f"Moorage still runs your commands in {quoted(binding['root'])}."
    target = conversation.workspace_at(root)
    if target is None:
        return [f"{stayed} {quoted(str(root))} is not a workspace of its project."]
    try:
        moved = conversation.call("workspace.switch", targetWorkspaceId=target["id"])["binding"]
    except MoorageError as error:
        retry = f"To bring it here, call workspace_switch with targetWorkspaceId {target['id']}."
        return [f"{stayed} {error.code}: {error.message} {error.recovery} {retry}"]
    status = conversation.call("session.status")
    notes = [
        f"Moorage followed you: it now runs your commands in {quoted(moved['root'])} "
        f"(workspace {moved['workspaceId']}, revision {moved['revision']})."
    ]
    for activity in status["activities"]:
        if activity["workspaceId"] == target["id"]:
            notes.append(f"Running here: {activity['id']} {quoted(activity['name'])}.")
    return notes + about_the_workspace(status)


def _account_of_removal(conversation: Conversation, path: Path) -> list[str]:
    """Claude Code shows the agent nothing that the WorktreeRemove hook printed."""
    workspace = conversation.workspace_at(path)
    if workspace is None:
        return []
    if workspace["availability"] == "removed":
        return [
            "Moorage removed that worktree. Its branch stays, and any work that existed only there was saved: "
            f"workspace_restore with workspaceId {workspace['id']} brings it back. "
            "If work was saved, a teardown of the project's was not run, and the worktree's database stays."
        ]
    check = conversation.call("workspace.inspectCleanup", workspaceId=workspace["id"])
    lines = [
        f"Moorage kept that worktree ({workspace['id']}); workspace_cleanup removes it once nothing blocks."
    ]
    if check.get("teardownFailed"):
        lines.append("The project's teardown failed. Its log is among that worktree's activities.")
    return lines + [f"{blocker['code']}: {blocker['detail']}" for blocker in check["blockers"]]


def _context(event: HookEvent, notes: list[str]) -> str:
    text = "\n".join(note for note in notes if note)
    if not text:
        return ""
    output = {"hookEventName": event.hook_event_name, "additionalContext": text}
    return json.dumps({"hookSpecificOutput": output})


HOOKS: dict[str, Callable[[bytes], str]] = {
    "WorktreeCreate": lambda raw: worktree_create(WorktreeCreate.model_validate_json(raw)),
    "WorktreeRemove": lambda raw: worktree_remove(WorktreeRemove.model_validate_json(raw)),
    "PermissionRequest": lambda raw: permission_request(PermissionRequest.model_validate_json(raw)),
    "PostToolUse": lambda raw: post_tool_use(PostToolUse.model_validate_json(raw)),
}


def handle(raw: bytes) -> str:
    """What to print for an event that only the plugin has."""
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


@contextmanager
def failing_in_words() -> Iterator[None]:
    """Exit with 1 and a message, in place of a traceback."""
    try:
        yield
    except (MoorageError, OSError) as failure:
        from mcp_server.cli.shared import fail

        fail(explain(failure))
