"""A workspace's data that no checkout holds, such as its database on a shared server, or its Compose volumes."""

import posixpath
from pathlib import Path

from mcp_server.activities.starting.workspace_names import COMPOSE_FILES, COMPOSE_VARIABLE
from mcp_server.base import clock
from mcp_server.base.atomic import write_atomic
from mcp_server.host.host import Host
from mcp_server.vcs import objects
from mcp_server.workspaces.settings import RepositorySettings

_NAMES = ("MOORAGE_WORKSPACE", COMPOSE_VARIABLE)


def is_named(settings: RepositorySettings, root: Path, commit: str | None) -> bool:
    """Whether the settings, or a script or configuration of the commit, make something by the workspace's name."""
    written = settings.model_dump_json()
    if settings.teardown or any(name in written for name in _NAMES):
        return True
    return commit is not None and bool(
        objects.files_holding(root, commit, [name.encode() for name in _NAMES])
    )


def may_exist(settings: RepositorySettings, root: Path, commit: str) -> bool:
    """Compose names its volumes for the workspace without being told to."""
    has_compose = any(posixpath.basename(path) in COMPOSE_FILES for path in objects.paths(root, commit))
    return has_compose or is_named(settings, root, commit)


def _renewal_file(host: Host, workspace_id: str) -> Path:
    return host.home / "renewed" / workspace_id


def note_renewal(host: Host, workspace_id: str) -> None:
    """After a reset or a restore, what earlier jobs and teardowns did to the workspace's data no longer counts."""
    file = _renewal_file(host, workspace_id)
    file.parent.mkdir(exist_ok=True)
    write_atomic(file, clock.now())


def was_renewed_since(host: Host, workspace_id: str, moment: str) -> bool:
    try:
        return _renewal_file(host, workspace_id).read_text() > moment
    except FileNotFoundError:
        return False
