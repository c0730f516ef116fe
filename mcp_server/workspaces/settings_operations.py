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
    notes: list[str] | None = None
    """What could not be drafted, and why."""
    offer: str | None = None
    """A draft of the keys that an existing file leaves empty. `fill` writes it."""


_FILE_TEXTS = ("text", "stillInForce", "offer")
"""Any of them may hold a password."""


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


class InitArguments(Arguments):
    fill: bool = False


@operation("workspace.init", effect="once", risk="person", unrecorded_results=_FILE_TEXTS)
def init(call: Call, args: InitArguments) -> ProjectSettings:
    """Draft the project's .moorage.toml, and trust the draft. A file that exists, or was trusted, is only shown,
    with an offer for its empty keys. `fill` writes those, and leaves the file to be trusted."""
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    path = primary.root / project_settings.FILE
    if os.path.lexists(path):
        return _offer_empty_keys(call, primary, fill=args.fill)
    # A draft must not replace, unasked, trusted settings whose file is only on another branch.
    if project_settings.trusted_digest(call.db, primary) != project_settings.NOTHING.digest:
        return _project_settings(call, primary)
    draft = settings_file.draft(primary, call.caller.environment)
    text = settings_file.text_of(draft)
    _require_valid(text, primary)
    write_atomic(path, text)
    project_settings.trust(call.db, primary, text)
    shown = _project_settings(call, primary, drafted=True)
    shown.notes = draft.notes or None
    return shown


def _require_valid(text: str, primary: Workspace) -> None:
    written = project_settings.parse(text, primary.root)
    wiring.check(written.services, written.land.services)


def _offer_empty_keys(call: Call, primary: Workspace, *, fill: bool) -> ProjectSettings:
    shown = _project_settings(call, primary)
    has_services = bool(project_settings.parse(shown.text, primary.root).services)
    draft = settings_file.draft(primary, call.caller.environment, has_services=has_services)
    keys = settings_file.for_empty_keys(draft, shown.text)
    if keys and fill:
        text = settings_file.filled(shown.text, keys)
        _require_valid(text, primary)
        write_atomic(primary.root / project_settings.FILE, text)
        shown = _project_settings(call, primary)
    elif keys:
        shown.offer = settings_file.offer(keys)
    if keys:
        shown.notes = draft.notes or None
    return shown


class TrustArguments(Arguments):
    digest: str | None = None
    text_digest: str | None = None


@operation("workspace.trust", effect="transaction", risk="person", unrecorded_results=_FILE_TEXTS)
def trust(call: Call, args: TrustArguments) -> ProjectSettings:
    """Let .moorage.toml take effect as it now reads, or its absence. `digest` names the settings you read,
    and `textDigest` their exact text."""
    primary = workspaces.primary(call.db, call.session.project_id)
    text = project_settings.read_text(primary.root) or ""
    is_other_text = args.text_digest not in (None, project_settings.digest_of_text(text))
    if is_other_text or args.digest not in (None, project_settings.parse(text, primary.root).digest):
        raise MoorageError(
            "STALE_CHECK", f"{project_settings.FILE} has changed since it was shown.", "Read it again."
        )
    project_settings.trust(call.db, primary, text)
    return _project_settings(call, primary)
