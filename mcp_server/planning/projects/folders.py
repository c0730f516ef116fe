"""Making projects of folders, and giving a project its folder."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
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
from mcp_server.host.wire import Model, printable
from mcp_server.planning.projects import describing, scope, store
from mcp_server.planning.projects.describing import Findings
from mcp_server.planning.projects.store import Plan
from mcp_server.planning.settings import settings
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


MODELS_AT_ONCE = 3
IMPORT_SECONDS = 45
"""A batch answers within this, so that a client's timeout does not lose its result."""


class Imported(Model):
    path: str
    project_id: str | None = None
    note: str | None = None


class ImportReport(Model):
    imported: list[Imported]
    skipped: list[Imported]


def risk_of_taking(call: Call, *paths: str | None) -> Risk:
    """Binding a folder gives sight of its tasks, so one that another project has needs a person."""
    for path in filter(None, paths):
        with suppress(MoorageError, OSError):  # The operation itself says what is wrong with the path.
            other = occupant(call.db, locate(call, path))
            if other and not scope.sees(call, other.id):
                return "high"
    return "medium"


def examine(call: Call, place: Place, given: dict[str, Any], seconds: float | None) -> Findings:
    refuse_duplicate(occupant(call.db, place), place)
    rules = describing.by_rules(place.path, given)
    return rules if seconds is None else describing.by_model(call.host, place.path, rules, seconds)


def found(call: Call, place: Place | None, values: dict[str, Any]) -> Plan:
    with call.db.transaction():
        name = values.get("name") or (place.name if place else "")
        return store.change(call.db, begin(call.db, name, place, scope.origin(call)), **values)


def import_all(call: Call, paths: list[str], describe: bool) -> ImportReport:
    """Folders are examined side by side, and each is stored in a transaction of its own."""
    deadline = time.monotonic() + IMPORT_SECONDS
    patience = settings(call.host).model_timeout_seconds
    paths = list(dict.fromkeys(paths))
    done: dict[str, str] = dict(call.noted.get("imported", {}))

    def look(path: str) -> tuple[Place, Findings]:
        place = locate(call, path)
        seconds = min(patience, deadline - time.monotonic()) if describe else None
        return place, examine(call, place, {}, seconds)

    report = ImportReport(
        imported=[Imported(path=path, project_id=id_) for path, id_ in done.items()], skipped=[]
    )
    with ThreadPoolExecutor(MODELS_AT_ONCE) as pool:
        for path, examined in [(path, pool.submit(look, path)) for path in paths if path not in done]:
            try:
                place, findings = examined.result()
                with call.db.transaction():
                    done[path] = found(call, place, findings.values).id
                    call.note("importing", imported=done)
                report.imported.append(Imported(path=path, project_id=done[path], note=findings.note))
            except (MoorageError, OSError) as problem:
                report.skipped.append(Imported(path=path, note=str(problem)))
    return report
