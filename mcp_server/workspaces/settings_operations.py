"""What a person can do with a project's settings: draft them, read them and trust them."""

import os

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import (
    Arguments,
    Model,
)
from mcp_server.workspaces import discovery, repository, store
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation import first_settings
from mcp_server.workspaces.services import wiring


class ProjectSettings(Model):
    path: str
    text: str
    drafted: bool = False
    trusted: bool
    digest: str


def _project_settings(call: Call, primary: Workspace, *, drafted: bool = False) -> ProjectSettings:
    path, written = primary.root / project_settings.FILE, project_settings.read(primary.root)
    wiring.check(written.services, written.land.services)
    return ProjectSettings(
        path=str(path),
        text=path.read_text("utf-8-sig") if path.exists() else "",
        drafted=drafted,
        trusted=project_settings.is_trusted(call.db, primary.project_id, written),
        digest=written.digest,
    )


@operation("workspace.init", effect="once", risk="person")
def init(call: Call, args: Arguments) -> ProjectSettings:
    """Draft the project's .moorage.toml, and trust the draft. An existing file is only shown."""
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    if drafted := not os.path.lexists(primary.root / project_settings.FILE):
        write_atomic(primary.root / project_settings.FILE, first_settings.draft(primary))
        store.trust(call.db, primary.project_id, project_settings.read(primary.root).digest)
    return _project_settings(call, primary, drafted=drafted)


class TrustArguments(Arguments):
    digest: str | None = None


@operation("workspace.trust", effect="transaction", risk="person")
def trust(call: Call, args: TrustArguments) -> ProjectSettings:
    """Let the commands and cache names in .moorage.toml take effect. `digest` names the text you read."""
    primary = workspaces.primary(call.db, call.session.project_id)
    digest = project_settings.read(primary.root).digest
    if args.digest not in (None, digest):
        raise MoorageError(
            "STALE_CHECK", f"{project_settings.FILE} has changed since it was shown.", "Read it again."
        )
    store.trust(call.db, primary.project_id, digest)
    return _project_settings(call, primary)
