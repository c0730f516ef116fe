"""Checking a project's services, putting them in order, and filling in one another's ports."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from mcp_server.activities.ports import port_variable
from mcp_server.activities.starting import workspace_names
from mcp_server.activities.starting.arguments import Awaited
from mcp_server.base import sqlite_files
from mcp_server.base.errors import MoorageError
from mcp_server.workspaces.services import addresses
from mcp_server.workspaces.settings import FILE, NOTHING, InForce, RepositorySettings, Service

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_REFERENCE = re.compile(r"\$\{(?P<inside>[^}]*)(?P<closing>\}?)|\$PORT\b")
_WORKSPACE = re.compile(r"\$MOORAGE_WORKSPACE\b|\$\{MOORAGE_WORKSPACE\}")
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
    any_ports = {name: 1 for name, service in services.items() if service.has_port}
    trial = Wiring(NOTHING.model_copy(update={"services": services}), "", any_ports)
    for name, service in services.items():
        _check_name(name, services)
        for needed in service.needs:
            if needed not in services:
                raise _refusal(f"services.{name}.needs", f"there is no service {needed[:80]!r}")
        _require_inside(f"services.{name}.cwd", service.cwd)
        for path in service.data:
            _require_inside(f"services.{name}.data", os.path.join(service.cwd, path))
        trial.service(name)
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
    return data_of(services)


def data_of(services: Iterable[Service]) -> set[str]:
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


def named_in(settings: RepositorySettings, texts: Iterable[str]) -> list[str]:
    """The services whose port or address these texts ask for."""
    whole = "\n".join(texts)
    return [
        name
        for name, service in settings.services.items()
        if service.has_port
        and re.search(rf"\$\{{{re.escape(name)}\.(?:port|url)\}}|{re.escape(port_variable(name))}\b", whole)
    ]


def teardown_script(settings: RepositorySettings) -> str:
    """The shell fills in the ports: `needed_by_teardown` has had them reserved by then."""
    script = settings.teardown
    for name in named_in(settings, [script]):
        port = f"${{{port_variable(name)}}}"
        script = script.replace(f"${{{name}.port}}", port)
        script = script.replace(f"${{{name}.url}}", addresses.address(settings, name, port))
    return script


def needed_by_teardown(settings: RepositorySettings) -> list[str]:
    """Those that it names, itself or through a variable, and the databases that `[env]` leads any command to."""
    used = [text for name, text in settings.env.items() if re.search(rf"\b{name}\b", settings.teardown)]
    named = named_in(settings, [settings.teardown, *used])
    for name in named_in(settings, settings.env.values()):
        if name not in named and not addresses.speaks_http(settings, name):
            named.append(name)
    return named


@dataclass(frozen=True)
class Wiring:
    """Fills in `$PORT`, `$MOORAGE_WORKSPACE`, `${NAME.port}` and `${NAME.url}` for one workspace."""

    settings: RepositorySettings
    workspace_id: str
    ports: Mapping[str, int]

    def service(self, name: str) -> Service:
        service = self.settings.services[name]
        changes: dict[str, object] = {}
        for key in _COMMANDS:
            changes[key] = self._command(f"services.{name}.{key}", name, getattr(service, key))
        changes["ready_url"] = self._text(f"services.{name}.ready_url", name, service.ready_url)
        changes["env"] = {
            variable: self._text(f"services.{name}.env.{variable}", name, text)
            for variable, text in service.env.items()
        }
        return service.model_copy(update=changes)

    def variables(self) -> dict[str, str]:
        return {name: self._text(f"env.{name}", "", text) for name, text in self.settings.env.items()}

    def _command(self, place: str, own_name: str, command: str) -> str:
        """Only the references to services are replaced. The rest is the shell's."""

        def replacement(reference: re.Match[str]) -> str:
            name, dot, _ = (reference["inside"] or "PORT").partition(".")
            is_ours = name in self.settings.services or (dot and _NAME.fullmatch(name))
            if reference["inside"] in (None, "PORT") or not is_ours:
                return reference[0]
            return self._meaning(place, own_name, reference)

        return _REFERENCE.sub(replacement, command)

    def _text(self, place: str, own_name: str, text: str) -> str:
        text = _WORKSPACE.sub(workspace_names.short_name(self.workspace_id), text)
        return _REFERENCE.sub(lambda reference: self._meaning(place, own_name, reference), text)

    def _meaning(self, place: str, own_name: str, reference: re.Match[str]) -> str:
        inside = reference["inside"]
        if inside in (None, "PORT"):
            inside = f"{own_name}.port"
        name, _, field = inside.partition(".")
        is_unclosed = reference["closing"] == ""
        if name in self.ports and field == "port" and not is_unclosed:
            return str(self.ports[name])
        if name in self.ports and field == "url" and not is_unclosed:
            return addresses.address(self.settings, name, self.ports[name])
        hint = "write $PORT, ${NAME.port} or ${NAME.url}, with a service's name"
        if name in self.settings.services and name not in self.ports:
            hint = f"{name} has no port"
        raise _refusal(place, f"{reference[0][:80]} means nothing here: {hint}")
