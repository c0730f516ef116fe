"""The tools that list, create and switch between workspaces, and that leave a note in one."""

from typing import Annotated

from pydantic import Field

from mcp_server.base import clock
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import (
    Arguments,
    Key,
    Model,
    PageArguments,
    at_most,
    last_key,
    page_after,
)
from mcp_server.workspaces import discovery, notes, set_up, store, strangers, switching
from mcp_server.workspaces.changes import work
from mcp_server.workspaces.cleanup import rescue
from mcp_server.workspaces.creation import create
from mcp_server.workspaces.creation.create import CreateArguments
from mcp_server.workspaces.landing import recovery
from mcp_server.workspaces.models import (
    Created,
    FailedSetup,
    Note,
    OnlyAgents,
    OptionalWorkspaceId,
    Switched,
    Work,
    WorkspaceId,
    WorkspaceView,
)


class ListArguments(PageArguments):
    work: bool = Field(default=False, description="Add each one's progress.")


class ListedWorkspace(WorkspaceView):
    work: Work | OnlyAgents | None = None
    failed_setup: FailedSetup | None = None
    stranger: str | None = None
    """What it does not get, while it holds a stranger's code."""


class WorkspaceList(Model):
    workspaces: list[ListedWorkspace]
    next_cursor: str | None = None


@operation("workspace.list", effect="read")
def list_workspaces(call: Call, args: ListArguments) -> WorkspaceList:
    """List the project's primary checkout and its git worktrees, whoever made them. With work: true, also
    each one's work, agents, note and conflicts."""
    if call.opened:
        project_ids = [call.opened.project_id]
    else:
        project_ids = store.project_ids(call.db)
    for project_id in project_ids:
        recovery.settle_project(call, project_id)
    present: list[Workspace] = []
    for project_id in project_ids:
        present += discovery.refresh(call.db, project_id)
    remaining = _after_cursor(call, present, args)
    work_by_id: dict[str, Work] = {}
    if args.work:
        on_this_page = {workspace.id for _, workspace in remaining[: args.limit]}
        for project_id in project_ids:
            of_project = [workspace for workspace in present if workspace.project_id == project_id]
            work_by_id |= work.of_project(call.host, of_project, on_this_page)

    def show(workspace: Workspace) -> ListedWorkspace:
        return ListedWorkspace(
            **dict(discovery.view(call.db, workspace)),
            work=work_by_id.get(workspace.id),
            failed_setup=set_up.failure(call.host, workspace),
            stranger=strangers.note_on(call.db, workspace) if workspace.state == "active" else None,
        )

    listed, cursor = page_after(remaining, args, show)
    return WorkspaceList(workspaces=listed, next_cursor=cursor)


def _after_cursor(call: Call, present: list[Workspace], args: PageArguments) -> list[tuple[Key, Workspace]]:
    """What is left to list, with its keys: the present workspaces by project, and then a page of removed ones."""
    last = last_key(args.cursor, str, int, int) or ("present", 0, 0)
    keyed: list[tuple[Key, Workspace]] = []
    for workspace in present:
        project_number = workspaces.number_of_project(call.db, workspace.project_id)
        key = ("present", project_number, workspaces.number_of(call.db, workspace.id))
        if key > last:
            keyed.append((key, workspace))
    last_removed = 0
    if last[0] == "removed":
        last_removed = int(last[2])
    project_id = call.opened.project_id if call.opened else None
    for workspace in workspaces.removed_from(call.db, project_id, last_removed, args.limit + 1):
        keyed.append((("removed", 0, workspaces.number_of(call.db, workspace.id)), workspace))
    return keyed


@operation(
    "workspace.createWorktree",
    reaches_out=True,
    effect="resumable",
    binding="acts",
    then=create.require_still_there,
)
def create_worktree(call: Call, args: CreateArguments) -> Created:
    """Create a git worktree, to work apart from the user's checkout. `branch`: new, existing, or a PR (#12).
    A new one starts at baseRef (default: the bound HEAD); fetch (default false) updates remotes first. Copies
    chosen ignored files and starts the set-up. Pass continueHere: true (default false) to also switch there,
    then do what `follow` says. ephemeral: for one job at baseRef; nothing in it blocks cleanup."""
    rescue.delete_expired(call.host)
    return create.create(call, args)


class ReturnArguments(Arguments):
    cancel_approvals: bool = Field(default=False, description="Withdraw pending approvals.")


class SwitchArguments(ReturnArguments):
    target_workspace_id: WorkspaceId


@operation(
    "workspace.switch",
    idempotent=True,
    effect="resumable",
    binding="moves",
    then=switching.require_result_not_gone,
)
def switch(call: Call, args: SwitchArguments) -> Switched:
    """Move this session to another workspace, then do what `follow` says. Running activities stay where they
    began. A pending approval blocks it, unless cancelApprovals (default false) withdraws that."""
    target = call.find_workspace(args.target_workspace_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)


@operation("workspace.returnToPrimary", idempotent=True, effect="resumable", binding="moves")
def return_to_primary(call: Call, args: ReturnArguments) -> Switched:
    """Switch back to the project's primary checkout. Nothing is merged, stopped or removed."""
    target = discovery.primary(call.db, call.session.project_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)


class NoteArguments(Arguments):
    text: Annotated[str, at_most(4096)]
    workspace_id: OptionalWorkspaceId = None


class Noted(Model):
    note: Note | None = None


@operation("workspace.note", effect="transaction", binding="acts", idempotent=True, prose=("text",))
def write_note(call: Call, args: NoteArguments) -> Noted:
    """Before you stop, leave where the work has got to, for the user and the next session there. Empty clears it."""
    text = args.text.strip()
    note = None
    if text:
        note = Note(text=text, at=clock.now(), author=notes.author_of(call))
    notes.put(call.db, args.workspace_id or call.workspace.id, note)
    return Noted(note=note)
