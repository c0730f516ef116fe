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
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation.drafting import settings_file
from mcp_server.workspaces.services import wiring


class ProjectSettings(Model):
    path: str
    text: str
    drafted: bool = False
    trusted: bool
    digest: str
    still_in_force: str | None = None
    """The trusted text, if the file is absent. Trusting its absence ends that."""


def _project_settings(call: Call, primary: Workspace, *, drafted: bool = False) -> ProjectSettings:
    text = project_settings.read_text(primary.root)
    written = project_settings.parse(text or "", primary.root)
    wiring.check(written.services, written.land.services)
    shown = ProjectSettings(
        path=str(primary.root / project_settings.FILE),
        text=text or "",
        drafted=drafted,
        trusted=written.digest == project_settings.trusted_digest(call.db, primary),
        digest=written.digest,
    )
    if text is None and not shown.trusted:
        shown.still_in_force = project_settings.trusted_text(call.db, primary)
    return shown


@operation("workspace.init", effect="once", risk="person")
def init(call: Call, args: Arguments) -> ProjectSettings:
    """Draft the project's .moorage.toml, and trust the draft. A file that exists, or was trusted, is only shown."""
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    path = primary.root / project_settings.FILE
    # A draft must not replace, unasked, trusted settings whose file is only on another branch.
    has_trusted_keys = project_settings.trusted_digest(call.db, primary) != project_settings.NOTHING.digest
    if os.path.lexists(path) or has_trusted_keys:
        return _project_settings(call, primary)
    draft = settings_file.draft(primary)
    write_atomic(path, draft)
    project_settings.trust(call.db, primary, draft)
    return _project_settings(call, primary, drafted=True)


class TrustArguments(Arguments):
    digest: str | None = None


@operation("workspace.trust", effect="transaction", risk="person")
def trust(call: Call, args: TrustArguments) -> ProjectSettings:
    """Let .moorage.toml take effect as it now reads, or its absence. `digest` names the text you read."""
    primary = workspaces.primary(call.db, call.session.project_id)
    text = project_settings.read_text(primary.root) or ""
    if args.digest not in (None, project_settings.parse(text, primary.root).digest):
        raise MoorageError(
            "STALE_CHECK", f"{project_settings.FILE} has changed since it was shown.", "Read it again."
        )
    project_settings.trust(call.db, primary, text)
    return _project_settings(call, primary)
