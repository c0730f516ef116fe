"""Making projects of folders, and giving a project its folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.records import availability, relocation, workspaces
from mcp_server.host.records.availability import Availability
from mcp_server.host.wire import printable
from mcp_server.planning.projects import describing, scope, store
from mcp_server.planning.projects.describing import Findings
from mcp_server.planning.projects.store import Plan
from mcp_server.vcs import checkouts
from mcp_server.vcs.checkouts import Checkout


@dataclass(frozen=True)
class Place:
    path: Path
    """The folder as named, with links resolved. It may be in a linked worktree."""
    main: Checkout
    folder: str
    """Where it is inside its checkout; empty at the top."""

    @property
    def name(self) -> str:
        return (self.main.root / self.folder).name


def folder_named(call: Call, path: str | Path) -> Path:
    """A relative path is taken from the bound workspace."""
    given = Path(os.path.expanduser(path))
    if not given.is_absolute():
        if call.opened is None:
            raise MoorageError("INVALID_ARGUMENT", f"{path} is a relative path.", "Give an absolute one.")
        given = call.workspace.root / given
    if not os.path.isdir(given):
        problem = "is not a folder" if os.path.exists(given) else "does not exist"
        raise MoorageError("TARGET_UNAVAILABLE", f"{given} {problem}.", "Name an existing folder.")
    return given.resolve()


def locate(call: Call, path: str | Path) -> Place:
    folder = folder_named(call, path)
    name = printable(str(folder))
    if name != str(folder):
        raise MoorageError("INVALID_ARGUMENT", f"The name of {name} is not UTF-8.", "Rename the folder.")
    checkout = checkouts.locate(folder)
    inside = folder.relative_to(checkout.root).parts
    if ".git" in map(str.casefold, inside):
        raise MoorageError("INVALID_ARGUMENT", f"{folder} is git's own data.", f"Name {checkout.root}.")
    return Place(folder, checkouts.primary_of(checkout), "/".join(inside))


def occupant(db: Database, place: Place) -> Plan | None:
    """The project that has this folder now."""
    home = workspaces.project_at(db, place.main)
    if home is None:
        return None
    return store.at(db, home.id, place.folder)


def whereabouts(db: Database, plan: Plan) -> tuple[str | None, Availability | None]:
    """The project's folder, and whether it is there now."""
    if plan.home_id is None:
        return None, None
    primary = workspaces.primary(db, plan.home_id)
    of_primary = availability.observe(primary).availability
    path = primary.root / plan.folder
    if of_primary == "available" and not os.path.isdir(path):
        return str(path), "missing"
    return str(path), of_primary


def refuse_duplicate(other: Plan | None, place: Place) -> None:
    if other and other.planned:
        trashed = ", which is in the trash" if other.lifecycle == "trashed" else ""
        raise MoorageError(
            "INVALID_STATE",
            f"{place.path} already belongs to the project {other.name} ({other.id}){trashed}.",
            "Use that project, or bind it elsewhere or purge it first.",
            details={"projectId": other.id},
        )


def begin(db: Database, name: str, place: Place | None, origin_id: str | None) -> Plan:
    """A new plan. A folder that the host knows already keeps its id."""
    if place is None:
        return store.add(db, workspaces.create_project(db, name), origin_id)
    existing = occupant(db, place)
    refuse_duplicate(existing, place)
    if existing:
        return store.change(db, existing, name=name, origin_id=origin_id)
    plan = store.add(db, workspaces.create_project(db, name), origin_id)
    return bind(db, plan, place)


def bind(db: Database, plan: Plan, place: Place) -> Plan:
    """Call it in a transaction. The project keeps its id, and no history of the host's changes hands."""
    other = occupant(db, place)
    if other and other.id == plan.id:
        return plan
    lost_home_id = None
    if plan.home_id and relocation.is_lost(db, plan.home_id):
        lost_home_id = plan.home_id
    has_moved_here = lost_home_id is not None and relocation.is_same_folder(db, lost_home_id, place.main)
    # A session opened in a moved plain folder, or under release 0.1.0, gave it a second project. That is no rival.
    if not has_moved_here:
        refuse_duplicate(other, place)
    plan = store.change(db, plan)  # With no values, this only makes sure that the plan has a row.
    is_top_to_top = not plan.folder and not place.folder
    home_to_move = lost_home_id if has_moved_here or is_top_to_top else None
    home_id = _make_home(db, plan, place, home_to_move)
    if other:
        store.absorb(db, plan, other)
    if lost_home_id and is_top_to_top:
        store.move_packages(db, lost_home_id, home_id)
    return store.change(db, plan, home_id=home_id, folder=place.folder)


def _make_home(db: Database, plan: Plan, place: Place, home_to_move: str | None) -> str:
    """The id of the host project that has the place's checkout. If none has, one is given it."""
    if home := workspaces.project_at(db, place.main):
        return home.id
    if home_to_move:
        relocation.move_primary(db, home_to_move, place.main)
        return home_to_move
    if workspaces.project(db, plan.id).location is None and not place.folder:
        return workspaces.bind_project(db, plan.id, place.main).project_id
    return workspaces.register(db, place.main).project_id


def risk_of_taking(call: Call, *paths: str | None) -> Risk:
    """Binding a folder gives sight of its tasks, so one that another project has needs a person."""
    for path in paths:
        if not path:
            continue
        with suppress(MoorageError, OSError):  # The operation itself says what is wrong with the path.
            other = occupant(call.db, locate(call, path))
            if other and not scope.sees(call, other.id):
                return "high"
    return "medium"


def examine(call: Call, place: Place, given: dict[str, Any], seconds: float | None) -> Findings:
    """The fields of a new project in this folder. `seconds` is how long a model may take; with None, none is asked."""
    refuse_duplicate(occupant(call.db, place), place)
    rules = describing.by_rules(place.path, given)
    if seconds is None:
        return rules
    return describing.by_model(call.host, place.path, rules, seconds)


def create(call: Call, place: Place | None, values: dict[str, Any]) -> Plan:
    """Store a new project with these fields. With no name among them, it is named after its folder."""
    name = values.get("name", "")
    if place and not name:
        name = place.name
    with call.db.transaction():
        plan = begin(call.db, name, place, scope.origin(call))
        return store.change(call.db, plan, **values)
