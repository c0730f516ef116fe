"""Opening a Host with every feature behind it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_server.base.state_directory import state_directory
from mcp_server.catalog import toolsets
from mcp_server.host import gate
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs.status import Status


def open_host(home: Path | str | None = None) -> Host:
    """A Host on the state directory `home` (default: `$MOORAGE_HOME`, else the user's data directory).

    ```python
    with open_host() as host:
        caller = host.client("path/to/project", key="my-session")
        host.call(caller, "session.status")
    ```
    """
    if home:
        folder = Path(home).resolve()
    else:
        folder = state_directory(os.environ)
    is_first_call = True

    def run_checked(host: Host, *call: Any) -> dict[str, Any]:
        nonlocal is_first_call
        if is_first_call:
            is_first_call = False
            _upgrade_rescues(host)
        return gate.run_checked(host, *call)

    return Host(
        folder,
        os.environ,
        toolsets.find,
        toolsets.tools,
        run_checked,
        _checkpoint,
        _trusted_setup,
        _project_variables,
        _read_report,
    )


def _upgrade_rescues(host: Host) -> None:
    """An old rescue's refs must go before the next push, so this does not wait for a call about rescues."""
    stamp = host.home / "locks" / "rescues-upgraded"
    if stamp.exists() or not (host.home / "rescues").is_dir():
        return
    from mcp_server.workspaces.cleanup import upgrade

    if upgrade.upgrade_all(host):
        with suppress(OSError):  # A full disk. The next process looks again.
            stamp.touch()


def has_state(home: Path | None) -> bool:
    folder = home or state_directory(os.environ)
    return (folder / "moorage.db").exists()


def _checkpoint(host: Host, workspace: Workspace, reason: str, status: Status | None) -> None:
    from mcp_server.workspaces.checkpoints.triggers import protect

    protect(host, workspace, reason, status)


def _read_report(folder: Path, conceal: Callable[[str], str]) -> object:
    from mcp_server.workspaces.checking import reports

    try:
        return reports.read(folder, conceal)
    except reports.NoReport as problem:
        return str(problem)
    except OSError as problem:
        return f"its files cannot be read: {problem.strerror}"


def _trusted_setup(host: Host, workspace: Workspace) -> str:
    from mcp_server.host.records import workspaces
    from mcp_server.workspaces import settings as project_settings
    from mcp_server.workspaces import strangers

    if strangers.in_workspace(host.db, workspace):
        return ""
    primary = workspaces.primary(host.db, workspace.project_id)
    return project_settings.in_force(host.db, primary).settings.setup or ""


def _project_variables(host: Host, workspace: Workspace, with_ports: bool) -> dict[str, str]:
    from mcp_server.workspaces import store

    if store.trusted_digest(host.db, workspace.project_id) is None:  # Spare such a project the imports.
        return {}
    from mcp_server.workspaces.services import variables

    if with_ports:
        return variables.of(host.db, workspace)
    return variables.without_ports(host.db, workspace)
