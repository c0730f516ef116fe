"""Settling what a kill has left half done in a project, before its state is shown."""

import sqlite3
from contextlib import suppress

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs import moving_files
from mcp_server.workspaces import landing_records


def settle_project(call: Call, project_id: str) -> None:
    """Finish or reverse each move of a target or of a checkout's files whose maker has gone, and start each landing
    that was approved. It never waits for another's work.

    What cannot be settled now must not keep the state from being shown. The next change there reports it.
    """
    host = call.host
    if landing_records.held(host.db, project_id) or landing_records.unfinished(host.db, project_id):
        _settle_landings(call, project_id)
    for workspace in workspaces.of_project(host.db, project_id, removed=False):
        if workspace.git_dir is None or not moving_files.is_unfinished(workspace.git_dir):
            continue
        if availability.observe(workspace).availability == "available":
            with suppress(MoorageError, OSError):
                moving_files.settle_unless_busy(workspace.root, workspace.git_dir)


def _settle_landings(call: Call, project_id: str) -> None:
    # Imported here, since most looks find no landing under way.
    from mcp_server.workspaces.landing import holding, publish, starting

    host = call.host
    holding.lapse_those_for_another_target(host, project_id)
    for landing in landing_records.held(host.db, project_id):
        with suppress(MoorageError, OSError, sqlite3.OperationalError):
            starting.resume_if_approved(call, landing.id)
    for landing in landing_records.unfinished(host.db, project_id):
        if landing.publishing:
            with suppress(MoorageError, OSError):
                publish.recover_unless_busy(host, landing)
