"""What a landing was asked under. It keeps these while it waits, whatever the primary has checked out by then."""

import json

from pydantic import Field

from mcp_server.base.config import Settings
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.workspaces import landing_records, settings_texts
from mcp_server.workspaces.settings import RepositorySettings

FORMAT = 1


class Terms(Settings):
    format: int = FORMAT
    settings: RepositorySettings
    fork_points: list[str] = Field(default_factory=list)
    """Nothing under these commits lands, since it was not shown as the branch's own."""
    variables: str | None = None
    """A digest of the asker's. A pass is reused only if it had the same."""
    after: str | None = None
    """The landing of its parent in a stack. It lands only if that does."""
    is_target_named: bool = False
    is_fresh: bool = False
    targets_settings: RepositorySettings | None = None
    """For checking the target alone, if `settings` need files that only the branch has."""
    projects_settings: RepositorySettings | None = None
    """The project's own at the time, if `settings` are not those."""


def save(db: Database, landing_id: str, terms: Terms, note: str | None) -> None:
    stored = terms.model_dump(mode="json", by_alias=True)
    stored["settings"] = settings_texts.keep(db, json.dumps(stored["settings"]))
    landing_records.insert_terms(db, landing_id, json.dumps(stored), note)


def of(db: Database, landing_id: str) -> Terms | None:
    """None for a landing that a release up to 0.2.0 has queued."""
    stored = landing_records.terms(db, landing_id)
    if stored is None:
        return None
    if stored["format"] > FORMAT:
        raise MoorageError(
            "INVALID_STATE", "A newer Moorage asked for this landing.", "Land it with that one."
        )
    settings_text = settings_texts.read(db, stored["settings"])
    if settings_text is None:
        raise MoorageError(
            "INVALID_STATE",
            "The settings that this landing was asked under have gone from the state directory.",
            "Land it again.",
        )
    return Terms.model_validate({**stored, "settings": json.loads(settings_text)})
