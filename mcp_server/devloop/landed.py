"""Whether a loop's result has landed."""

from mcp_server.devloop.store.loops import Loop
from mcp_server.host.records import workspaces
from mcp_server.vcs import refs
from mcp_server.workspaces import landing_records


def target_of(loop: Loop) -> str | None:
    """The branch that the loop's present commit has landed on, and is still on."""
    db = loop.host.db
    state = loop.state
    for landing in landing_records.landed_among(db, state.project_id, [state.root.head]):
        repository = workspaces.primary(db, state.project_id).root
        tip = refs.commit_of(repository, f"refs/heads/{landing.target}")
        if tip and landing_records.is_held_by(repository, landing, tip):
            return landing.target
    return None
