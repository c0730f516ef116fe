"""Giving a project its folder. Creating, importing, binding and relocating all come through here."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host import availability, checkouts, relocation, workspaces
from mcp_server.host.availability import Availability
from mcp_server.host.call import Call
from mcp_server.host.checkouts import Checkout
from mcp_server.host.wire import printable
from mcp_server.planning.projects import store
from mcp_server.planning.projects.models import Plan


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
    if (name := printable(str(folder))) != str(folder):
        raise MoorageError("INVALID_ARGUMENT", f"The name of {name} is not UTF-8.", "Rename the folder.")
    checkout = checkouts.locate(folder)
    inside = folder.relative_to(checkout.root).parts
    if ".git" in map(str.casefold, inside):
        raise MoorageError("INVALID_ARGUMENT", f"{folder} is git's own data.", f"Name {checkout.root}.")
    return Place(folder, checkouts.primary_of(checkout), "/".join(inside))


def occupant(db: Database, place: Place) -> Plan | None:
    home = workspaces.project_at(db, place.main)
    return store.at(db, home.id, place.folder) if home else None


def whereabouts(db: Database, plan: Plan) -> tuple[str | None, Availability | None]:
    """The project's folder, and whether it is there now."""
    if plan.home_id is None:
        return None, None
    primary = workspaces.primary(db, plan.home_id)
    seen = availability.observe(primary).availability
    path = primary.root / plan.folder
    return str(path), "missing" if seen == "available" and not os.path.isdir(path) else seen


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
    met = occupant(db, place) if place else None
    if place:
        refuse_duplicate(met, place)
    if met:
        return store.change(db, met, name=name, origin_id=origin_id)
    plan = store.add(db, workspaces.create_project(db, name), origin_id)
    return bind(db, plan, place) if place else plan


def bind(db: Database, plan: Plan, place: Place) -> Plan:
    """Call it in a transaction. The project keeps its id, and no history of the host's changes hands."""
    other = occupant(db, place)
    if other and other.id == plan.id:
        return plan
    lost = plan.home_id if plan.home_id and relocation.is_lost(db, plan.home_id) else None
    moved = lost is not None and relocation.is_same_folder(db, lost, place.main)
    # A session opened in a moved plain folder, or under release 0.1.0, gave it a second project. That is no rival.
    if not moved:
        refuse_duplicate(other, place)
    plan = store.change(db, plan)
    if known := workspaces.project_at(db, place.main):
        home_id = known.id
    elif lost and (moved or not (plan.folder or place.folder)):
        home_id = lost
        relocation.move_primary(db, home_id, place.main)
    elif workspaces.project(db, plan.id).location is None and not place.folder:
        home_id = workspaces.bind_project(db, plan.id, place.main).project_id
    else:
        home_id = workspaces.register(db, place.main).project_id
    if other:
        store.absorb(db, plan, other)
    if lost and not (plan.folder or place.folder):
        store.move_packages(db, lost, home_id)
    return store.change(db, plan, home_id=home_id, folder=place.folder)
