"""Making projects of many folders in one call. One that fails is skipped, and the rest go in."""

import time
from concurrent.futures import ThreadPoolExecutor

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.wire import Model
from mcp_server.planning.projects import folders
from mcp_server.planning.projects.describing import Findings
from mcp_server.planning.projects.folders import Place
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


def import_all(call: Call, paths: list[str], describe: bool) -> ImportReport:
    """Folders are examined side by side, and each is stored in a transaction of its own."""
    deadline = time.monotonic() + IMPORT_SECONDS
    patience = settings(call.host).model_timeout_seconds
    # A call that is resumed has noted what it stored before.
    ids_by_path: dict[str, str] = dict(call.noted.get("imported", {}))
    remaining = [path for path in dict.fromkeys(paths) if path not in ids_by_path]

    def examine(path: str) -> tuple[Place, Findings]:
        place = folders.locate(call, path)
        seconds = None
        if describe:
            seconds = min(patience, deadline - time.monotonic())
        return place, folders.examine(call, place, {}, seconds)

    imported = [Imported(path=path, project_id=project_id) for path, project_id in ids_by_path.items()]
    skipped = []
    with ThreadPoolExecutor(MODELS_AT_ONCE) as pool:
        examinations = {path: pool.submit(examine, path) for path in remaining}
        for path, examination in examinations.items():
            try:
                place, findings = examination.result()
                with call.db.transaction():
                    ids_by_path[path] = folders.create(call, place, findings.values).id
                    call.note("importing", imported=ids_by_path)
                imported.append(Imported(path=path, project_id=ids_by_path[path], note=findings.note))
            except (MoorageError, OSError) as problem:
                skipped.append(Imported(path=path, note=str(problem)))
    return ImportReport(imported=imported, skipped=skipped)
