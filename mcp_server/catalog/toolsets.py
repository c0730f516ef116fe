"""Where each operation is declared, and which toolset offers it. A feature is imported on first use."""

from collections.abc import Iterable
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
    "task": ("planning", "planning.tasks.operations"),
    "idea": ("planning", "planning.ideas.operations"),
    "workflow": ("planning", "planning.workflows.operations"),
    "inbox": ("session", "catalog.inbox"),
    "overview": ("session", "catalog.overview"),
    "review": ("session", "catalog.review"),
}
_GUESTS = {"agents": ("devloop",)}
"""Prefixes that declare one of their operations into another toolset."""


def choose(names: str | Iterable[str]) -> tuple[str, ...]:
    """Toolset names from `a,b`, `default`, `all` or a list."""
    asked = [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)]
    groups = {"all": ALL, "default": DEFAULT, "": ()}
    chosen = {toolset for name in asked for toolset in groups.get(name, (name,))}
    if unknown := sorted(chosen.difference(ALL)):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"Unknown toolset: {', '.join(unknown)}.",
            f"Choose from: {', '.join(ALL)}, all.",
        )
    return tuple(toolset for toolset in ALL if toolset in chosen)


@cache
def _declared(prefix: str) -> dict[str, "Operation"]:
    from mcp_server.host.declaration import Operation

    toolset, module = PREFIXES[prefix]
    names = vars(import_module(f"mcp_server.{module}"))
    return {
        found.name: replace(found, toolset=found.toolset or toolset)
        for found in names.get("OPERATIONS", names.values())
        if isinstance(found, Operation) and found.name.startswith(f"{prefix}.")
    }


def find(name: str) -> "Operation | None":
    dotted = name if "." in name else name.replace("_", ".", 1)
    prefix = dotted.partition(".")[0]
    return _declared(prefix).get(dotted) if prefix in PREFIXES else None


def tools(toolsets: Iterable[str]) -> list["Operation"]:
    return [
        operation
        for toolset in choose(toolsets)
        for prefix, (home, _) in PREFIXES.items()
        if toolset == home or prefix in _GUESTS.get(toolset, ())
        if prefix not in ("inbox", "overview", "review")
        for operation in _declared(prefix).values()
        if operation.listed and operation.toolset == toolset
    ]


def everything() -> list["Operation"]:
    return [operation for prefix in PREFIXES for operation in _declared(prefix).values()]
