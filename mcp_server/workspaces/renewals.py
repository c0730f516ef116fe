"""When each workspace was last *renewed*, by a reset or a restore.

What earlier jobs and teardowns did to its data no longer counts after that.
"""

from pathlib import Path

from mcp_server.base import clock, versioned_files
from mcp_server.host.host import Host

FORMAT = 1


def note(host: Host, workspace_id: str) -> None:
    file = _file(host, workspace_id)
    versioned_files.write(file, FORMAT, {"at": clock.now()})


def has_one_since(host: Host, workspace_id: str, moment: str) -> bool:
    renewed_at = _read(_file(host, workspace_id))
    return renewed_at is not None and renewed_at > moment


def _file(host: Host, workspace_id: str) -> Path:
    return host.home / "renewed" / f"{workspace_id}.json"


def _read(file: Path) -> str | None:
    stored = versioned_files.read(file, FORMAT)
    if stored is None:
        return None
    return str(stored["at"])
