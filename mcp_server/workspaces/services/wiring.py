"""Checking a project's services, putting them in order, and filling in one another's ports."""

import os
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from mcp_server.activities.ports import port_variable
from mcp_server.activities.starting.arguments import Awaited
from mcp_server.base import sqlite_files
from mcp_server.base.errors import MoorageError
from mcp_server.workspaces.settings import FILE, InForce, Service

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_REFERENCE = re.compile(r"\$\{(?P<inside>[^}]*)(?P<closing>\}?)|\$PORT\b")
_COMMANDS = ("command", "ready_command", "stop_command")


def _refusal(place: str, problem: str) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"{FILE}: {place}: {problem}.",
        "Correct that file, then trust it with `moorage init`.",
    )


def check(services: Mapping[str, Service], for_landing: Iterable[str] = ()) -> None:
    for name in for_landing:
        if name not in services:
            raise _refusal("land.services", f"there is no service {name[:80]!r}")
    any_ports = {name: 1 for name, service in services.items() if has_port(service)}
    for name, service in services.items():
        _check_name(name, services)
        for needed in service.needs:
            if needed not in services:
                raise _refusal(f"services.{name}.needs", f"there is no service {needed[:80]!r}")
        _require_inside(f"services.{name}.cwd", service.cwd)
        for path in service.data:
            _require_inside(f"services.{name}.data", os.path.join(service.cwd, path))
        filled_in(name, service, any_ports, services)
    in_order(services, services)


def _check_name(name: str, names: Iterable[str]) -> None:
    namesakes = [other for other in names if port_variable(other) == port_variable(name)]
    if not _NAME.fullmatch(name) or len(namesakes) > 1:
        raise _refusal(
            f"services.{name[:80]}",
            "a name is letters, digits, - and _, and differs from the others by more than case",
        )


def _require_inside(place: str, path: str) -> None:
    if os.path.isabs(path) or os.path.normpath(path).partition("/")[0] == "..":
        raise _refusal(place, "give a path inside the checkout")


def has_port(service: Service) -> bool:
    return service.port and not service.once


def awaited(service: Service) -> Awaited:
    """What a service must be before one that needs it starts."""
    if service.once:
        return "done"
    if not _has_probe(service):
        return "running"
    if service.port or service.once is False:
        return "ready"
    return "ready-or-done"


def _has_probe(service: Service) -> bool:
    return bool(service.port or service.ready_url or service.ready_pattern or service.ready_command)


def waiting_for_undecided(services: Mapping[str, Service], order: list[str]) -> dict[str, str]:
    """Those that need an undecided service, directly or not, each with that one's name.

    A service is undecided when nothing tells a migration that must end from a worker that never does.
    """
    waiting: dict[str, str] = {}
    for name in order:
        for needed in services[name].needs:
            if services[needed].once is None and not _has_probe(services[needed]):
                waiting[name] = needed
            elif needed in waiting:
                waiting[name] = waiting[needed]
    return waiting


def undecided_refusal(waiting: Mapping[str, str]) -> MoorageError:
    tables = " and ".join(f"[services.{name}]" for name in dict.fromkeys(waiting.values()))
    return MoorageError(
        "INVALID_ARGUMENT",
        f"{', '.join(waiting)} cannot start: {FILE} does not say when {tables} can be relied on, "
        "with no port, no ready_* key and no `once`.",
        f"Under {tables}, write `once = true` for a job that must exit 0 first, such as a migration, or "
        "`once = false` for one that keeps running. Then trust the file with `moorage init`.",
    )


def data_paths(in_force: InForce) -> set[str]:
    """The services' `data`, relative to the checkout. An edit to the file does not unmake what they have written."""
    services = list(in_force.settings.services.values())
    if in_force.last_trusted:
        services += in_force.last_trusted.services.values()
    paths = set()
    for service in services:
        for declared in service.data:
            path = os.path.normpath(os.path.join(service.cwd, declared))
            paths.add(path)
            paths.update(sqlite_files.companions_of(path))
    return paths


def in_order(services: Mapping[str, Service], wanted: Iterable[str]) -> list[str]:
    """The wanted services and all that they need, each after what it needs."""
    graph: dict[str, list[str]] = {}
    pending = list(wanted)
    for name in pending:
        if name not in graph:
            graph[name] = services[name].needs
            pending += graph[name]
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as cycle:
        names = cycle.args[1][::-1]
        raise _refusal(
            f"services.{names[0]}.needs", f"these need one another in a cycle: {' -> '.join(names)}"
        ) from None


def filled_in(name: str, service: Service, ports: Mapping[str, int], names: Container[str]) -> Service:
    """The service with `$PORT`, `${NAME.port}` and `${NAME.url}` replaced. In a command, the rest is the shell's."""
    changes: dict[str, object] = {}
    for key in _COMMANDS:
        references = _References(f"services.{name}.{key}", name, ports, names)
        changes[key] = _REFERENCE.sub(references.in_a_command, getattr(service, key))
    references = _References(f"services.{name}.ready_url", name, ports, names)
    changes["ready_url"] = _REFERENCE.sub(references.in_a_text, service.ready_url)
    variables = {}
    for variable, text in service.env.items():
        references = _References(f"services.{name}.env.{variable}", name, ports, names)
        variables[variable] = _REFERENCE.sub(references.in_a_text, text)
    return service.model_copy(update={**changes, "env": variables})


@dataclass(frozen=True)
class _References:
    """What the matches of `_REFERENCE` stand for, in one text of the file."""

    place: str
    own_name: str
    ports: Mapping[str, int]
    names: Container[str]

    def in_a_command(self, reference: re.Match[str]) -> str:
        name, dot, _ = (reference["inside"] or "PORT").partition(".")
        is_ours = name in self.names or (dot and _NAME.fullmatch(name))
        if reference["inside"] in (None, "PORT") or not is_ours:
            return reference[0]
        return self.in_a_text(reference)

    def in_a_text(self, reference: re.Match[str]) -> str:
        inside = reference["inside"]
        if inside in (None, "PORT"):
            inside = f"{self.own_name}.port"
        name, _, field = inside.partition(".")
        is_unclosed = reference["closing"] == ""
        if name in self.ports and field == "port" and not is_unclosed:
            return str(self.ports[name])
        if name in self.ports and field == "url" and not is_unclosed:
            return f"http://localhost:{self.ports[name]}"
        hint = "write $PORT, ${NAME.port} or ${NAME.url}, with a service's name"
        if name in self.names and name not in self.ports:
            hint = f"{name} has no port"
        raise _refusal(self.place, f"{reference[0][:80]} means nothing here: {hint}")
