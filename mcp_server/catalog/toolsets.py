"""Where each operation is declared, and which toolset offers it. A feature is imported on first use."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from mcp_server.base.errors import MoorageError

if TYPE_CHECKING:
    from mcp_server.host.declaration import Operation

DEFAULT = ("session", "workspace", "activity", "knowledge", "devloop")
ALL = (*DEFAULT, "files", "agents", "planning")

PREFIXES: dict[str, tuple[str, str]] = {
    # The part of a name before its dot: (its toolset, the module that declares it).
    "session": ("session", "catalog.operations"),
    "approval": ("session", "catalog.approvals"),
    "operation": ("session", "host.operations"),
    "workspace": ("workspace", "catalog.workspaces"),
    "rescue": ("workspace", "catalog.workspaces"),
    "activity": ("activity", "catalog.activities"),
    "knowledge": ("knowledge", "knowledge.operations"),
    "devloop": ("devloop", "devloop.operations"),
    "files": ("files", "files.operations"),
    "agent": ("agents", "agents.operations"),
    "skill": ("agents", "agents.operations"),
    "project": ("planning", "planning.projects.operations"),
    "task": ("planning", "catalog.tasks"),
    "idea": ("planning", "planning.ideas.operations"),
    "workflow": ("planning", "planning.workflows.operations"),
    "inbox": ("session", "catalog.inbox"),
    "overview": ("session", "catalog.overview.operations"),
    "review": ("session", "catalog.review"),
}
_FOUND_ALONE = {
    "activity.nearby": "activities.lookup_operations",
    "activity.usage": "activities.lookup_operations",
    "agent.current": "agents.status_operations",
    "rescue.usage": "workspaces.cleanup.usage_operations",
    "task.runs": "planning.doing.status_operations",
    "workspace.inspectCleanup": "workspaces.cleanup.operations",
    "workspace.list": "catalog.workspace_list",
}
"""The reads of `moorage ps`, `status` and `worktrees`, with their modules. They load without the rest of a prefix."""
_GUESTS = {"agents": ("devloop",)}
"""Prefixes that declare one of their operations into another toolset."""
_WITHOUT_TOOLS = ("inbox", "overview", "review")
"""Prefixes whose operations are all a person's. A list of tools need not wait for their import."""
_GROUPS: dict[str, tuple[str, ...]] = {"all": ALL, "default": DEFAULT, "": ()}


def choose(names: str | Iterable[str]) -> tuple[str, ...]:
    """Toolset names from `a,b`, `default`, `all` or a list."""
    if isinstance(names, str):
        names = names.split(",")
    chosen: set[str] = set()
    for given in names:
        name = given.strip().lower()
        chosen.update(_GROUPS.get(name, (name,)))
    unknown = sorted(chosen.difference(ALL))
    if unknown:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"Unknown toolset: {', '.join(unknown)}.",
            f"Choose from: {', '.join(ALL)}, all.",
        )
    return tuple(toolset for toolset in ALL if toolset in chosen)


@cache
def _declared_in(module_name: str, prefix: str) -> dict[str, "Operation"]:
    """A module's operations with this prefix, by name. One that gathers others' lists them in `OPERATIONS`."""
    from mcp_server.catalog.task_news import with_waking
    from mcp_server.host.declaration import declared_in

    toolset, _ = PREFIXES[prefix]
    module = import_module(f"mcp_server.{module_name}")
    operations = getattr(module, "OPERATIONS", None)
    if operations is None:
        operations = declared_in(module)
    return {
        operation.name: with_waking(replace(operation, toolset=operation.toolset or toolset))
        for operation in operations
        if operation.name.startswith(f"{prefix}.")
    }


def _declared(prefix: str) -> dict[str, "Operation"]:
    """All the operations with this prefix, by name."""
    _, module_name = PREFIXES[prefix]
    operations = dict(_declared_in(module_name, prefix))
    for name, own_module_name in _FOUND_ALONE.items():
        if name.startswith(f"{prefix}."):
            operations[name] = _declared_in(own_module_name, prefix)[name]
    return operations


def find(name: str) -> "Operation | None":
    """The operation with this name, spelled with a dot or as a tool."""
    if "." not in name:
        name = name.replace("_", ".", 1)
    prefix = name.partition(".")[0]
    if prefix not in PREFIXES:
        return None
    _, module_name = PREFIXES[prefix]
    return _declared_in(_FOUND_ALONE.get(name, module_name), prefix).get(name)


def tools(toolsets: Iterable[str]) -> list["Operation"]:
    offered = []
    for toolset in choose(toolsets):
        for prefix in _prefixes_with_tools_in(toolset):
            for operation in _declared(prefix).values():
                if operation.listed and operation.toolset == toolset:
                    offered.append(operation)
    return offered


def _prefixes_with_tools_in(toolset: str) -> Iterator[str]:
    guests = _GUESTS.get(toolset, ())
    for prefix, (own_toolset, _) in PREFIXES.items():
        if prefix in _WITHOUT_TOOLS:
            continue
        if own_toolset == toolset or prefix in guests:
            yield prefix


def everything() -> list["Operation"]:
    return [operation for prefix in PREFIXES for operation in _declared(prefix).values()]
