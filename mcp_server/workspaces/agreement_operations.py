"""A person's agreement to run a stranger's code: see `strangers`."""

from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model
from mcp_server.workspaces import repository, set_up, strangers
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.strangers import Stranger


class PreviewArguments(Arguments):
    number: int


class Agreement(Model):
    heads: list[str]
    copied: list[str]
    commands: dict[str, str]


@operation("workspace.previewAgree", effect="read", risk="person")
def preview_agreement(call: Call, args: PreviewArguments) -> Agreement:
    """The files that a pull request from a fork would get, and the commands that would run its code."""
    waiting = _waiting(call, args.number)
    primary = workspaces.primary(call.db, call.session.project_id)
    in_force = project_settings.in_force(call.db, primary)
    settings = in_force.withheld or in_force.settings
    commands = {"set-up": settings.setup, "check": settings.check, "teardown": settings.teardown}
    for name, service in settings.services.items():
        commands[f"service {name}"] = service.command
    return Agreement(
        heads=[stranger.head for stranger in waiting],
        copied=list(copied_files.ignored_matching(primary, settings.copy_files)),
        commands={name: call.secrets.mask_command(command) for name, command in commands.items() if command},
    )


class AgreeArguments(PreviewArguments):
    heads: list[str]
    """As the preview showed them. What has been fetched since is not agreed to."""


class Agreed(Model):
    setup_activity_ids: list[str]
    notes: list[str]


@operation("workspace.agree", effect="once", risk="person")
def agree(call: Call, args: AgreeArguments) -> Agreed:
    """Treat a pull request from a fork as the project's own code. Its worktrees get their copied files and set-up."""
    workspace_ids = []
    for stranger in _waiting(call, args.number):
        if stranger.head in args.heads:
            strangers.agree(call.db, stranger)
            workspace_ids += stranger.workspace_ids
    agreed = Agreed(setup_activity_ids=[], notes=[])
    for workspace_id in dict.fromkeys(workspace_ids):
        workspace = workspaces.get(call.db, workspace_id)
        if availability.observe(workspace).availability == "available":
            _furnish(call, workspace, agreed)
    return agreed


def _furnish(call: Call, workspace: Workspace, agreed: Agreed) -> None:
    if objection := strangers.note_on(call.db, workspace):
        agreed.notes.append(f"{workspace.root}: {objection}")
        return
    primary = workspaces.primary(call.db, workspace.project_id)
    in_force = project_settings.in_force(call.db, primary)
    settings = in_force.settings
    with call.host.occupy(workspace):
        tree = repository.with_git(workspace).working_tree()
        _, notes = copied_files.copy_ignored_files(call.db, primary, workspace.id, tree, settings.copy_files)
    agreed.notes += [*notes, *in_force.notes]
    call.note("setting-up", setupActivityId=new_id("act"))
    if activity_id := set_up.start(call, workspace, settings.setup):
        agreed.setup_activity_ids.append(activity_id)


def _waiting(call: Call, number: int) -> list[Stranger]:
    of_project = strangers.of_project(call.db, call.session.project_id)
    waiting = [stranger for stranger in of_project if stranger.number == number]
    if not waiting:
        raise MoorageError(
            "NOT_FOUND",
            f"No pull request #{number} waits for your agreement here.",
            f'`moorage new "#{number}"` makes a worktree of it, and says if it does.',
        )
    return waiting
