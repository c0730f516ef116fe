"""`activity.down` with `reset`: deleting the `data` of services that have stopped."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import index_entries, refs, status
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.workspaces import renewals, store
from mcp_server.workspaces.loss import still_in_use
from mcp_server.workspaces.models import named_or_bound
from mcp_server.workspaces.services import running, stopping, wiring
from mcp_server.workspaces.services.stopping import DownArguments, Stopped


def _data_of(call: Call, workspace: Workspace, args: DownArguments) -> list[str]:
    declared = running.declaring(call, workspace).services
    chosen = [service for name, service in declared.items() if not args.services or name in args.services]
    return sorted(wiring.data_of(chosen))


def explain(call: Call, args: DownArguments) -> str:
    if not args.reset:
        return ""
    workspace = named_or_bound(call, args.workspace_id)
    return f"It deletes for good, in {workspace.root}: {', '.join(_data_of(call, workspace, args)) or 'nothing'}."


def down_and_reset(call: Call, args: DownArguments) -> Stopped:
    workspace = named_or_bound(call, args.workspace_id)
    paths = _data_of(call, workspace, args)
    with running.exclusively(call, workspace):
        _require_as_shown(call, workspace, args, paths)
        result = stopping.down(call, args)
        for service in result.services:
            stopping.await_end(call, service.activity.id, stopping.STOP_SECONDS)
        _require_unused(call, workspace, paths, {service.name for service in result.services})
        with call.host.occupy(workspace):
            _require_no_more_data(workspace, args, paths)
            renewals.note(call.host, workspace.id)
            deletion = _Deletion(workspace, _tracked(workspace), _inner_roots(call, workspace))
            for path in paths:
                deletion.of_declared(path)
    result.deleted = deletion.deleted
    result.kept = deletion.kept or None
    return result


def _existing(workspace: Workspace, paths: list[str]) -> set[str]:
    return {path for path in paths if os.path.lexists(workspace.root / path)}


def _require_as_shown(call: Call, workspace: Workspace, args: DownArguments, paths: list[str]) -> None:
    shown = args.expected_reach
    if shown is None:
        return
    stops = stopping.to_stop(call, workspace, args.services)
    if _existing(workspace, paths) != set(shown.deletes) or set(stops) != set(shown.stops):
        raise MoorageError(
            "STALE_CHECK",
            "The data or the running services have changed since they were shown, so nothing was done.",
            "Look at them again.",
        )


def _require_no_more_data(workspace: Workspace, args: DownArguments, paths: list[str]) -> None:
    """A service may write data as it stops."""
    if args.expected_reach and not _existing(workspace, paths).issubset(args.expected_reach.deletes):
        raise MoorageError(
            "STALE_CHECK",
            "No data was deleted: there is more of it than was shown.",
            "Look at it again.",
            side_effects=["The services were told to stop."],
        )


def _require_unused(call: Call, workspace: Workspace, paths: list[str], stopped: set[str]) -> None:
    declared = running.declaring(call, workspace).services
    for name, activity in running.live(call.host, workspace.id).items():
        own = wiring.data_of([declared[name]]) if name in declared else set()
        is_shared = any(disk.is_under(path, own) for path in paths)
        is_inside = any(disk.is_under(path, paths) for path in own)
        if name in stopped or is_shared or is_inside:
            raise _in_use(f"{name} is {activity.state}.", f"Once {name} has stopped too, repeat this.")
    for path in paths:
        place = workspace.root / path
        if _why_never(workspace.root, path) is None and place.exists():
            for blocker in still_in_use.processes_in(place):
                raise _in_use(f"{path} is in use. {blocker.detail}", "Then repeat this.")


def _in_use(what: str, recovery: str) -> MoorageError:
    return MoorageError(
        "ACTIVITIES_RUNNING",
        f"No data was deleted: {what}",
        recovery,
        side_effects=["The services were told to stop."],
    )


def _tracked(workspace: Workspace) -> set[str]:
    if workspace.git_dir is None:
        return set()
    paths = set(status.tracked(workspace.root).paths)
    head = refs.commit_of(workspace.root, "HEAD")
    if head:
        paths.update(index_entries.of_tree(workspace.root, head))
    return paths


def _inner_roots(call: Call, workspace: Workspace) -> set[str]:
    inner = [
        workspaces.get(call.db, inner_id) for inner_id in store.workspaces_under(call.db, workspace.root)
    ]
    return {str(other.root.relative_to(workspace.root)) for other in inner}


def _why_never(root: Path, path: str) -> str | None:
    if path == "." or ".git" in path.casefold().split("/"):
        return "is the checkout itself, or git's"
    if any(os.path.islink(root / part) for part in (*disk.parents(path), path)):
        return "is a link, or lies beyond one"
    return None


@dataclass
class _Deletion:
    workspace: Workspace
    tracked: set[str]
    inner_roots: set[str]
    deleted: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    @cached_property
    def _protected(self) -> set[str]:
        """In folded case, since a Mac finds a tracked `Data` under the name `data`."""
        return {path.casefold() for path in self.tracked | self.inner_roots}

    @cached_property
    def _holders(self) -> set[str]:
        return {parent for path in self._protected for parent in disk.parents(path)}

    def of_declared(self, path: str) -> None:
        if not os.path.lexists(self.workspace.root / path):
            return
        if why := _why_never(self.workspace.root, path):
            self.kept.append(f"{path} {why}")
        elif disk.is_under(path.casefold(), self._protected):
            self.kept.append(f"{path} is tracked, or is another checkout's")
        elif path.casefold() in self._holders:
            if self._delete_untracked(path):
                self.deleted.append(f"what git does not track in {path}")
        else:
            self._delete_untracked(path)
            self.deleted.append(path)

    def _delete_untracked(self, path: str) -> bool:
        """Whether anything was deleted."""
        place = self.workspace.root / path
        if path.casefold() in self._protected:
            return False
        if path.casefold() not in self._holders:
            disk.delete(place, SLOW_SECONDS)
            return True
        if place.is_symlink() or not place.is_dir():
            return False
        outcomes = [self._delete_untracked(f"{path}/{name}") for name in os.listdir(place)]
        return any(outcomes)
