"""Which activities a person means, given the folder where they typed the command."""

from pathlib import Path

from mcp_server.activities import registry, store
from mcp_server.activities.models import Activity
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host import checkouts, relocation, workspaces
from mcp_server.host.host import Host


def _workspaces_around(db: Database, folder: Path) -> tuple[set[str], set[str]] | None:
    """The ids of the workspace that holds `folder`, and of all its project's. None outside any project.

    Nothing is registered, so both are empty in a repository that Moorage has never worked in.
    """
    checkout = checkouts.locate(folder)
    if checkout.git_dir:
        main = checkouts.primary_of(checkout)
        project = workspaces.project_at(db, main) or relocation.moved_project(db, main)
    else:  # A plain folder has no mark of its root, so the project is the nearest known one.
        for root in (checkout.root, *checkout.root.parents):
            if project := workspaces.project_at(db, checkout := checkouts.checkout_at(root)):
                break
        else:
            return None
    members = workspaces.of_project(db, project.id) if project else []
    here = {each.id for each in members if each.root == checkout.root and each.state == "active"}
    return here, {each.id for each in members}


def live_in_project(host: Host, folder: Path) -> list[Activity]:
    around = _workspaces_around(host.db, folder)
    if around is None:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{folder} is in no project.",
            "Run this in a project, or add --everywhere for every project's activities.",
        )
    return [each for each in registry.live(host) if each.workspace_id in around[1]]


def named(host: Host, name: str, folder: Path) -> tuple[Activity, list[Activity]]:
    """The activity that an id or a name stands for, and its project's other live ones of that name.

    The folder's own workspace comes first, then its project, and within each a live one before the latest
    finished one. Only outside any project does a name reach every project.
    """
    if by_id := registry.if_recorded(host, name):
        return by_id, []
    live = [each for each in registry.observe_all(host, store.unfinished(host.db, name=name)) if each.is_live]
    latest = store.latest_named(host.db, name)
    scopes = _workspaces_around(host.db, folder) or ({row["workspace_id"] for row in latest},)
    for scope in scopes:
        running = [each for each in live if each.workspace_id in scope]
        if len(running) > 1:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"Several live activities are named {name}.",
                f"Give one of these ids: {_choices(running)}.",
            )
        ids = [each.id for each in running] or [row["id"] for row in latest if row["workspace_id"] in scope]
        if ids:
            others = [each for each in live if each.workspace_id in scopes[-1] and each.id != ids[0]]
            return registry.get(host, ids[0]), others
    raise MoorageError(
        "NOT_FOUND",
        f"No activity{' of this project' * bool(latest)} has the name or id {name[:200]!r}.",
        f"For another project's, give its id: {_choices(live)}." if live else "See `moorage ps --all`.",
    )


def _choices(activities: list[Activity]) -> str:
    return ", ".join(f"{each.id} (in {each.cwd})" for each in activities[:20])
