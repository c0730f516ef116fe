"""Making projects of folders, one or many."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.wire import Model
from mcp_server.planning.projects import describing, places, scope, store
from mcp_server.planning.projects.describing import Findings
from mcp_server.planning.projects.models import Plan
from mcp_server.planning.projects.places import Place
from mcp_server.planning.settings import settings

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
            other = places.occupant(call.db, places.locate(call, path))
            if other and not scope.sees(call, other.id):
                return "high"
    return "medium"


def examine(call: Call, place: Place, given: dict[str, Any], seconds: float | None) -> Findings:
    places.refuse_duplicate(places.occupant(call.db, place), place)
    rules = describing.by_rules(place.path, given)
    return rules if seconds is None else describing.by_model(call.host, place.path, rules, seconds)


def found(call: Call, place: Place | None, values: dict[str, Any]) -> Plan:
    with call.db.transaction():
        name = values.get("name") or (place.name if place else "")
        return store.change(call.db, places.begin(call.db, name, place, scope.origin(call)), **values)


def import_all(call: Call, paths: list[str], describe: bool) -> ImportReport:
    """Folders are examined side by side, and each is stored in a transaction of its own."""
    deadline = time.monotonic() + IMPORT_SECONDS
    patience = settings(call.host).model_timeout_seconds
    paths = list(dict.fromkeys(paths))
    done: dict[str, str] = dict(call.noted.get("imported", {}))

    def look(path: str) -> tuple[Place, Findings]:
        place = places.locate(call, path)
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
