"""`project.*`."""

from functools import partial
from typing import Annotated

from pydantic import Field

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.concurrent_edits import Was, refuse_if_changed
from mcp_server.host.declaration import operation
from mcp_server.host.grants import Risk
from mcp_server.host.records import relocation
from mcp_server.host.wire import (
    Arguments,
    Model,
    PageArguments,
    excerpt,
    last_key,
    page_after,
    page_of_list,
    printable,
)
from mcp_server.planning.fields import Labels, editable, edits, nothing_to_change
from mcp_server.planning.projects import describing, discovery, folders, importing, manifests, scope, store
from mcp_server.planning.projects.describing import Findings
from mcp_server.planning.projects.importing import ImportReport
from mcp_server.planning.projects.store import Lifecycle, Plan, Project
from mcp_server.planning.settings import settings

PathText = Annotated[str, Field(min_length=1, max_length=4096)]

_PROSE = ("name", "description", "stack")


class OneProject(Model):
    project: Project
    note: str | None = None


def shown(db: Database, plan: Plan) -> Project:
    path, availability = folders.whereabouts(db, plan)
    completion = store.completion(db, plan.id)
    return Project(
        **vars(plan),
        path=path,
        availability=availability,
        host_project_id=plan.home_id,
        completion=completion,
    )


class ListArguments(PageArguments):
    lifecycle: Lifecycle = Field(default="active", description="Default active.")


class ProjectList(Model):
    projects: list[Project]
    next_cursor: str | None = None


@operation("project.list", effect="read")
def list_projects(call: Call, args: ListArguments) -> ProjectList:
    """This project, its packages and the projects made from it, each with its completion and whether its
    folder is still there. `lifecycle: trashed` lists the trash (default: active)."""

    def brief(plan: Plan) -> Project:
        return shown(call.db, plan).model_copy(update={"description": excerpt(plan.description)})

    after = last_key(args.cursor, str, str)
    plans = store.listed(call.db, scope.visible(call), args.lifecycle, after, args.limit + 1)
    projects, cursor = page_after(plans, args, brief)
    return ProjectList(projects=projects, next_cursor=cursor)


class GetArguments(Arguments):
    project_id: scope.OwnProjectId = None


@operation("project.get", effect="read")
def get(call: Call, args: GetArguments) -> OneProject:
    """One project, with its completion: how many of its tasks are done, open and blocked."""
    return OneProject(project=shown(call.db, scope.find(call, args.project_id)))


class CreateArguments(editable(Project)):  # type: ignore[misc]
    path: PathText | None = None
    describe: bool = Field(default=False, description="Have a model describe it.")


@operation(
    "project.create",
    reaches_out=True,
    prose=_PROSE,
    effect="resumable",
    risk_of=lambda call, args: folders.risk_of_taking(call, args.path),
)
def create(call: Call, args: CreateArguments) -> OneProject:
    """Make a project, from a `name`, a folder's `path`, or both. Its stack is detected from the folder's
    manifests. `describe: true` sends those and the README to a model for a description (default false)."""
    if call.stage:
        return OneProject(project=shown(call.db, store.get(call.db, call.noted["projectId"])))
    if not (args.name or args.path):
        raise MoorageError("INVALID_ARGUMENT", "A project needs a name or a path.", "Pass one, or both.")
    place = None
    findings = Findings(edits(args, Project))
    if args.path:
        place = folders.locate(call, args.path)
        seconds = None
        if args.describe and args.description is None:
            seconds = settings(call.host).model_timeout_seconds
        findings = folders.examine(call, place, findings.values, seconds)
    with call.db.transaction():
        plan = folders.create(call, place, findings.values)
        call.note("created", projectId=plan.id)
    return OneProject(project=shown(call.db, plan), note=findings.note)


class UpdateArguments(editable(Project)):  # type: ignore[misc]
    project_id: scope.OwnProjectId = None
    was: Was = Field(default_factory=dict)


@operation(
    "project.update",
    never_empty=("was",),
    may_be_empty=("description",),
    prose=_PROSE,
    effect="transaction",
    destructive=True,
)
def update(call: Call, args: UpdateArguments) -> OneProject:
    """Edit a project's fields. Its folder is not one of them: use project.bind."""
    plan = scope.active(scope.find(call, args.project_id))
    refuse_if_changed(shown(call.db, plan), args.was)
    values = edits(args, Project)
    if not values:
        raise nothing_to_change()
    return OneProject(project=shown(call.db, store.change(call.db, plan, **values)))


class BindArguments(Arguments):
    project_id: scope.ProjectId
    path: PathText
    stack: Labels | None = Field(default=None, description="Languages and frameworks.")


@operation(
    "project.bind",
    effect="resumable",
    destructive=True,
    risk_of=lambda call, args: folders.risk_of_taking(call, args.path),
)
def bind(call: Call, args: BindArguments) -> OneProject:
    """Give a project its folder, or its new one after a move, and detect its stack again unless `stack` is
    given. It moves no file, but a moved repository's worktrees are reconnected."""
    place = folders.locate(call, args.path)
    stack = args.stack
    if stack is None:
        stack = manifests.survey(place.path).stack
    with call.db.transaction():
        before = scope.active(store.get(call.db, args.project_id))
        plan = store.change(call.db, folders.bind(call.db, before, place), stack=stack)
        if not call.stage:
            call.note("bound", formerHomeId=before.home_id or plan.home_id)
    assert plan.home_id
    repaired = relocation.repair_worktrees(call.db, plan.home_id, call.noted["formerHomeId"])
    note = None
    if repaired:
        note = f"Reconnected worktrees: {', '.join(repaired)}."
    return OneProject(project=shown(call.db, plan), note=note)


class DiscoverArguments(PageArguments):
    path: PathText


class Candidate(Model):
    path: str
    stack: list[str]
    package_of: str | None = None
    bound: bool
    project_id: str | None = None
    problem: str | None = None


class Candidates(Model):
    candidates: list[Candidate]
    next_cursor: str | None = None


def _risk_of_looking(call: Call, args: DiscoverArguments) -> Risk:
    if call.opened and folders.folder_named(call, args.path).is_relative_to(call.workspace.root):
        return "low"
    return "medium"


def _candidate(call: Call, project: discovery.Found) -> Candidate:
    candidate = Candidate(path=printable(str(project.path)), stack=project.stack, bound=False)
    if project.package_of:
        candidate.package_of = printable(str(project.package_of))
    if project.problem:
        candidate.problem = printable(project.problem)
    try:
        occupant = folders.occupant(call.db, folders.locate(call, project.path))
    except MoorageError as error:  # One odd folder must not hide the rest.
        candidate.problem = printable(error.message)
        return candidate
    if occupant and occupant.planned:
        candidate.bound = True
        if scope.sees(call, occupant.id):
            candidate.project_id = occupant.id
    return candidate


@operation("project.discover", effect="read", risk_of=_risk_of_looking)
def discover(call: Call, args: DiscoverArguments) -> Candidates:
    """Find the projects in a folder and directly under it, and a monorepo's packages, by their manifests. It
    stores nothing and asks no model. Give the paths that you want to project.import."""
    projects = discovery.discover(folders.folder_named(call, args.path))
    candidates, cursor = page_of_list(projects, args, key=discovery.key_of, show=partial(_candidate, call))
    return Candidates(candidates=candidates, next_cursor=cursor)


class ImportArguments(Arguments):
    paths: Annotated[list[PathText], Field(min_length=1, max_length=50)]
    describe: bool = Field(default=False, description="Have a model describe it.")


@operation(
    "project.import",
    reaches_out=True,
    effect="resumable",
    risk_of=lambda call, args: folders.risk_of_taking(call, *args.paths),
)
def import_projects(call: Call, args: ImportArguments) -> ImportReport:
    """Make a project of each folder, as project.create would. One that is bound already or cannot be read is
    skipped with its reason, and the rest go in. `describe` defaults to false."""
    return importing.import_all(call, args.paths, args.describe)


class TrashArguments(Arguments):
    project_id: scope.ProjectId
    restore: bool = Field(default=False, description="Take it out of the trash.")


@operation("project.trash", effect="transaction", destructive=True)
def trash(call: Call, args: TrashArguments) -> OneProject:
    """Put a project in the trash, or with `restore: true` take it out again with all of its tasks. No file,
    workspace or activity is touched."""
    plan = store.get(call.db, args.project_id)
    lifecycle = "active" if args.restore else "trashed"
    plan = store.change(call.db, plan, lifecycle=lifecycle)
    return OneProject(project=shown(call.db, plan))


class PurgeArguments(Arguments):
    project_id: scope.ProjectId


class Purged(Model):
    project_id: str
    tasks_removed: int


def _risk_of_purging(call: Call, args: PurgeArguments) -> Risk:
    """High. Checked here too, so that nobody is asked to approve a call that would be refused."""
    _purgeable(call, args.project_id)
    return "high"


def _purgeable(call: Call, project_id: str) -> Plan:
    from mcp_server.planning.workflow_liveness import running_in

    plan = store.get(call.db, project_id)
    if plan.lifecycle != "trashed":
        raise MoorageError("INVALID_STATE", f"{plan.name} is not in the trash.", "Use project.trash first.")
    running = running_in(call.host, project_id=plan.id)
    if running:
        raise MoorageError(
            "ACTIVITIES_RUNNING",
            f"{plan.name} has workflows that are still running: {', '.join(running)}.",
            "Wait for those activities, or stop them.",
            details={"activityIds": running},
        )
    return plan


@operation("project.purge", effect="transaction", risk="high", destructive=True, risk_of=_risk_of_purging)
def purge(call: Call, args: PurgeArguments) -> Purged:
    """Delete a trashed project's plan, tasks and workflow records for good. Its files, worktrees, sessions and
    logs stay."""
    plan = _purgeable(call, args.project_id)
    return Purged(project_id=plan.id, tasks_removed=store.purge(call.db, plan))


class PreviewArguments(Arguments):
    path: str


class Preview(Model):
    description: str | None = None
    stack: list[str]
    note: str | None = None


@operation("project.preview", effect="read", risk="person")
def preview(call: Call, args: PreviewArguments) -> Preview:
    """How a model would describe a folder. Nothing is stored."""
    folder = folders.locate(call, args.path).path
    seconds = settings(call.host).model_timeout_seconds
    findings = describing.by_model(call.host, folder, describing.by_rules(folder, {}), seconds)
    values = findings.values
    return Preview(description=values.get("description"), stack=values["stack"], note=findings.note)
