"""The console's view of a `.moorage.toml` that awaits a person's trust."""

import difflib

from mcp_server.base.errors import MoorageError
from mcp_server.catalog.console_reads import InProject, read
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Model
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.services import wiring


class SettingsText(Model):
    path: str
    text: str
    text_digest: str
    """For `workspace.trust`."""
    changes: list[str] | None = None
    """The lines of a unified diff from the text that was last trusted. Absent if that can no longer be told."""
    is_first: bool
    """Whether nothing is trusted so far."""


class UntrustedSettings(Model):
    awaits_trust: bool = False
    is_absent: bool = False
    """The file has gone, and what was last trusted still applies."""
    shown: SettingsText | None = None
    """Withheld from a person who may be an agent: it may hold a password."""


@read("overview.untrustedSettings")
def describe_untrusted(call: Call, args: InProject) -> UntrustedSettings:
    """A project's .moorage.toml and what has changed in it, if it is valid and not trusted."""
    primary = workspaces.primary(call.db, args.project_id)
    try:
        text = project_settings.read_text(primary.root)
        written = project_settings.parse(text or "", primary.root)
        wiring.check(written.services, written.land.services)
    except MoorageError:  # A faulty file cannot be trusted. Whatever needs it names the fault.
        return UntrustedSettings()
    if written.digest == project_settings.trusted_digest(call.db, primary):
        return UntrustedSettings()
    untrusted = UntrustedSettings(awaits_trust=True, is_absent=text is None)
    if call.caller.guard:
        return untrusted
    before = project_settings.trusted_text(call.db, primary)
    untrusted.shown = SettingsText(
        path=str(primary.root / project_settings.FILE),
        text=text or "",
        text_digest=project_settings.digest_of_text(text or ""),
        is_first=before == "",
    )
    if before is not None:
        untrusted.shown.changes = _changed_lines(before, text or "")
    return untrusted


def _changed_lines(before: str, after: str) -> list[str]:
    lines = difflib.unified_diff(_lines(before), _lines(after), lineterm="")
    return list(lines)[2:]  # The first two name the files.


def _lines(text: str) -> list[str]:
    """As TOML counts them. `splitlines` would also break at characters that a command may hold."""
    if not text:
        return []
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")
