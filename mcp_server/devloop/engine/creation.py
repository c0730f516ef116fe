"""A new loop: its files, its session and its branch. The user's own branch is never touched."""

import getpass
import re
import secrets
import string
from pathlib import Path

from mcp_server.activities.environments import settings as environments
from mcp_server.base import clock, locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.devloop.arguments import CreateArguments
from mcp_server.devloop.documents import api_reference, writing
from mcp_server.devloop.engine import project_defaults, session, worktrees
from mcp_server.devloop.judge import existing_tests, ownership
from mcp_server.devloop.models import DevLoopSettings, LoopProject, Source, Units, settings
from mcp_server.devloop.state import Commands, State
from mcp_server.devloop.store import loops, progress
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.vcs import objects
from mcp_server.vcs.refs import commit_meant_by
from mcp_server.workspaces import strangers
from mcp_server.workspaces.checking import configuration
from mcp_server.workspaces.settings import RepositorySettings

SMALL_REQUIREMENT = 300
"""In characters."""


def create(call: Call, args: CreateArguments) -> str:
    host = call.host
    here = call.workspace
    if here.git_dir is None:
        raise MoorageError(
            "INVALID_STATE", f"{here.root} is not a git repository.", "Run `git init` there first."
        )
    chosen = settings(host)
    if not call.stage:
        call.note("creating", base=_base(here.root, args.base_ref), loopId=_new_id(call))
    loop_id: str = call.noted["loopId"]
    folder = loops.companies(host) / chosen.company / "projects" / loop_id
    with locks.hold(host.lock("loop", loop_id)):
        with loops.steady(host, folder):
            if (folder / "project.json").exists():  # An earlier attempt of this call got that far.
                return loop_id
        state, api = _first_state(call, args, loop_id, call.noted["base"])
        project = _project(args, loop_id, chosen)
        units = Units(
            project_id=loop_id, prd_rev="prd@rev0", sdd_rev="sdd@rev0", units=[], l2_budget=chosen.l2_budget
        )
        loop = Loop(host, folder, project, units, state)
        loop.write(api_reference.PATH, api)
        protect_judges(loop)
        _furnish(loop, args.requirement, progress.source_of_caller(call))
    return loop_id


def _first_state(call: Call, args: CreateArguments, loop_id: str, base: str) -> tuple[State, str | None]:
    """The state, and the OpenAPI document if there is one. The session is opened once both have been checked."""
    host = call.host
    here = call.workspace
    strangers.require_none_in_commit(host.db, here.project_id, base)
    tree = objects.tree_of(here.root, base)
    is_empty = tree == objects.empty_tree(here.root)
    project_file = project_defaults.in_force(host, here.project_id).settings
    commands = _commands(args, project_file, here.root, base)
    api = None
    if args.openapi:
        api = api_reference.read_at(here.root, base, args.openapi)
    project_service = project_defaults.service_to_call(project_file)
    can_serve = bool(commands.serve or project_service)
    if api and not can_serve:
        raise MoorageError(
            "INVALID_ARGUMENT",
            "openapi needs a service to check.",
            advice("Give {} too.", argument("serveCommand")),
        )
    if commands.acceptance and can_serve and environments.mandatory(host, here.project_id):
        raise MoorageError(
            "PERMISSION_DENIED",
            "An acceptance command that calls the service runs on this machine, and a person has made an "
            "environment mandatory for this project.",
            advice("Leave {} out.", argument("acceptanceCommand")),
        )
    own_session = session.open_session(host, here.project_id, loop_id, session.grant_from(call))
    state = State(
        project_id=here.project_id,
        session_id=own_session.id,
        client_name=call.caller.client_name,
        base=base,
        commands=commands,
        check=project_defaults.check_of(project_file),
        project_setup=project_file.setup,
        test_services=project_file.land.services,
        project_service=project_service,
        tests_path=args.tests_path,
        prd=args.prd,
        openapi=args.openapi,
        environment=environments.choose(host, here.project_id, args.environment),
        needs_scaffold=is_empty or _lacks_a_project(here.root, base, commands.test),
        needs_baseline=bool(commands.regression) and not is_empty,
        root=worktrees.planned(f"devloop/{loop_id}", base, tree),
    )
    return state, api


def _commands(args: CreateArguments, project_file: RepositorySettings, root: Path, base: str) -> Commands:
    regression = unless_blank(args.regression_command) or unless_blank(project_file.check)
    if not regression:
        regression = existing_tests.command(root, base, args.test_command)
    return Commands(
        test=args.test_command,
        serve=unless_blank(args.serve_command),
        setup=unless_blank(args.setup_command) or unless_blank(project_file.setup),
        acceptance=unless_blank(args.acceptance_command),
        regression=regression,
    )


def _project(args: CreateArguments, loop_id: str, chosen: DevLoopSettings) -> LoopProject:
    return LoopProject(
        id=loop_id,
        company_id=chosen.company,
        name=args.name,
        status="prd_drafting",
        created_at=clock.now(),
        updated_at=clock.now(),
        owner=_user(),
        token_budget=args.token_budget or chosen.token_budget,
        compressOldRuns=chosen.compress_old_runs,
    )


def protect_judges(loop: Loop) -> None:
    """The user's own judges are the OpenAPI document and the files of the acceptance command."""
    state = loop.state
    protected = []
    if state.openapi:
        protected.append(state.openapi)
    if state.commands.acceptance:
        committed = objects.paths(session.repository(loop), state.base)
        protected += ownership.files_of_command(state.commands.acceptance, committed)
    state.protected = protected


def _lacks_a_project(repository: Path, commit: str, test_command: str) -> bool:
    """Whether the commit has only prose and OpenAPI documents, and so still needs its manifest and its runner.

    With prose alone, a test command that names no known runner has nothing to configure.
    """
    paths = objects.paths(repository, commit)
    specification = re.compile(r"(?i)(?:openapi|swagger)[^/]*\.(?:ya?ml|json)$")
    prose = re.compile(r"(?i)(?:\.md|\.rst|(?:readme|licen[cs]e)(?:\.txt)?|\.gitignore)$")
    has_specification = any(specification.search(path) for path in paths)
    if not has_specification and not configuration.names_a_runner(test_command):
        return False
    return all(specification.search(path) or prose.search(path) for path in paths)


def unless_blank(command: str | None) -> str | None:
    if command and command.strip():
        return command
    return None


def warning(commands: Commands, token_budget: int | None) -> str | None:
    warnings = []
    if "{junit}" not in commands.test and "DEVLOOP_JUNIT" not in commands.test:
        warnings.append(
            "testCommand has no {junit}. Every run fails unless it writes JUnit XML to $DEVLOOP_JUNIT."
        )
    if token_budget:
        warnings.append(
            "The token budget limits only hosted agents: steps that a client takes are not metered."
        )
    return " ".join(warnings) or None


def note_on_size(state: State, requirement: str) -> str | None:
    has_judges = state.openapi or state.commands.acceptance
    if state.needs_scaffold or has_judges or len(requirement) > SMALL_REQUIREMENT:
        return None
    return "If this is a small change, `moorage do` makes it with one agent and no design, under the project's check."


def _furnish(loop: Loop, requirement: str, by: Source) -> None:
    loop.write("requirement.md", requirement)
    creator = loop.project.owner if by == "human" else f"{loop.project.owner}'s {by}"
    loop.log("project_created", f"{creator} created {loop.project.name}", by=by)
    if loop.state.prd == "brief":
        writing.quote_in_prd(loop, "Requirement", [requirement], by)
    loop.save()


def _base(root: Path, base_ref: str | None) -> str:
    if commit := commit_meant_by(root, base_ref or "HEAD"):
        return commit
    if base_ref:
        raise MoorageError(
            "INVALID_ARGUMENT", f"The base {base_ref!r} names no commit.", "Check its spelling."
        )
    return objects.commit(root, objects.empty_tree(root), (), "Start")


def _new_id(call: Call) -> str:
    """Unique across companies."""
    while True:
        loop_id = "p-" + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
        if not any(loops.companies(call.host).glob(f"*/projects/{loop_id}")):
            return loop_id


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "user"
