"""The variables of a project's `.env` files that lead to a server: to a worktree's own, or to a shared one.

A variable that is set already wins over the file in every common loader, so `[env]` can send a program elsewhere.
"""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from string import Template
from typing import NamedTuple

from mcp_server.base import disk, secrets
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation.drafting.project import Folder, Project, table_at
from mcp_server.workspaces.creation.drafting.services.service import Service

SHARED = "leads every worktree to the same place"

_FILES = (".flaskenv", ".env", ".env.dev", ".env.development", ".env.local", ".env.development.local")
"""A later one overrules an earlier one."""
_SAMPLES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_FILES_OF_TESTS = (".env.test", ".env.testing", ".env.test.local")
_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]")
_USUAL_PORTS = {
    "postgres": 5432,
    "postgis": 5432,
    "psql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "mssql": 1433,
    "sqlserver": 1433,
    "mongodb": 27017,
    "redis": 6379,
    "valkey": 6379,
    "amqp": 5672,
}
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[\w+:]+)://(?:(?P<user>[^:@/]*)(?P<password>:.*)?@)?)?"
    r"(?P<host>[\w.-]*|\[[:\w]+\])(?::(?P<port>\d{1,5}))?(?P<rest>[/?;][^@\s]*)?"
)
_OF_A_DATABASE = re.compile(r"DATABASE|(?:^|_)DB|POSTGRES|^PG|SQL|MARIA")
_OF_A_STORE = re.compile(rf"{_OF_A_DATABASE.pattern}|REDIS|MONGO|VALKEY|RABBIT|AMQP")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


class Variable(NamedTuple):
    name: str
    value: str
    file: str


class Redirection(NamedTuple):
    variable: Variable
    text: str
    """For `[env]`."""
    service: Service
    lacks_its_password: bool = False


@dataclass
class Addresses:
    """Those of one folder's programs."""

    own: dict[str, Redirection] = field(default_factory=dict)
    shared_databases: list[Variable] = field(default_factory=list)
    of_tests: set[str] = field(default_factory=set)
    """The variables that its tests set otherwise."""


def _read(folder: Folder, names: tuple[str, ...]) -> dict[str, Variable]:
    from dotenv.parser import parse_stream

    variables = {}
    values: dict[str, str] = {}
    for file in map(folder.full, names):
        for binding in parse_stream(io.StringIO(folder.project.text(file))):
            if binding.key and binding.value and _VARIABLE_NAME.fullmatch(binding.key):
                values[binding.key] = Template(binding.value).safe_substitute(values)[:2000]
                variables[binding.key] = Variable(binding.key, values[binding.key], file)
    return variables


def _variables_of(folder: Folder, names: tuple[str, ...]) -> dict[str, Variable]:
    variables = _read(Folder(folder.project, ""), names) | _read(folder, names)
    # django-environ reads the file beside the settings.
    beside_settings = [name for name in folder.names() if re.fullmatch(r"[^/]+/settings(?:/base)?\.py", name)]
    for name in beside_settings[:5]:
        for path in disk.parents(name):
            variables |= _read(Folder(folder.project, folder.full(path)), names)
    return variables


def addresses_of(
    folder: Folder, services: list[Service], environment: Mapping[str, str], committed: str
) -> Addresses:
    """`committed` is text that the repository holds already. A password that is written there is no secret."""
    project = folder.project
    variables = _variables_of(folder, _FILES)
    samples = _variables_of(folder, _SAMPLES)
    for name in filter(environment.get, ("DATABASE_URL", "REDIS_URL")):
        variables[name] = Variable(name, environment[name], "your shell")
    addresses = Addresses()
    by_hand = table_at(project.table(project_settings.FILE), "env")
    for name, variable in (samples | variables).items():
        if name in by_hand:
            continue
        if redirection := _redirection(variable, samples | variables, services, committed):
            addresses.own[name] = redirection
        elif name in variables and _is_shared(variable, variables, services):
            project.note(
                f"{name} of {variable.file} {SHARED}. To keep them apart, give it a value under [env]."
            )
            if _OF_A_DATABASE.search(name):
                addresses.shared_databases.append(variable)
    for name in filter(_OF_A_DATABASE.search, by_hand):
        addresses.shared_databases.append(Variable(name, "", project_settings.FILE))
    for name, variable in _variables_of(folder, _FILES_OF_TESTS).items():
        if name in addresses.own and variable.value != addresses.own[name].variable.value:
            addresses.of_tests.add(name)
            project.note(
                f"The tests keep {name} of {variable.file}, so those of all worktrees share that address."
            )
    return addresses


def _usual_port(scheme: str | None) -> int | None:
    return next((port for name, port in _USUAL_PORTS.items() if name in (scheme or "")), None)


def _service_at(port: int | None, services: list[Service]) -> Service | None:
    there = [service for service in services if port and service.usual_port == port]
    return there[0] if len(there) == 1 else None


def _redirection(
    variable: Variable, variables: dict[str, Variable], services: list[Service], committed: str
) -> Redirection | None:
    name, value, _ = variable
    if name.endswith("PORT") and name != "PORT" and re.fullmatch(r"\d{1,5}", value):
        host = variables.get(name.removesuffix("PORT") + "HOST")
        service = _service_at(int(value), services)
        if service is None or (host and host.value not in _THIS_MACHINE):
            return None
        return Redirection(variable, f"${{{service.name}.port}}", service)
    address = _ADDRESS.fullmatch(value)
    if address is None or address["host"] not in _THIS_MACHINE:
        return None
    service = _service_at(int(address["port"] or 0) or _usual_port(address["scheme"]), services)
    if service is None:
        return None
    return _to_its_own(variable, address, service, committed)


def _to_its_own(
    variable: Variable, address: re.Match[str], service: Service, committed: str
) -> Redirection | None:
    rest = address["rest"] or ""
    user = address["user"] or ""
    password = (address["password"] or "")[1:]
    if not password and re.match(
        "redis|valkey", address["scheme"] or ""
    ):  # There a lone word is the password.
        password = user
        user = ""
    # Only a store's address is known to hold no key, as its user or in its path.
    may_hold_a_key = not service.is_store and (user or len(rest) > 16)
    if (
        may_hold_a_key
        or "$" in user + rest
        or secrets.written_in(rest)
        or re.search("(?i)pass|pwd|token", rest)
    ):
        return None
    as_a_password = rf"(?:(?i:pass)\S*[=: ]|://).*?(?<!\w){re.escape(password)}(?![\w-])"
    is_public = "$" not in password and re.search(as_a_password, committed)
    credentials = f"{user}:{password}" if password and is_public else user
    text = f"{address['scheme']}://" if address["scheme"] else ""
    if credentials:
        text += f"{credentials}@"
    # The port is published on 127.0.0.1 alone, and some programs take `localhost` for ::1.
    # To a browser the two are different sites, so only a store's host is changed.
    host = "127.0.0.1" if service.is_store else address["host"]
    text += f"{host}:${{{service.name}.port}}{rest}"
    return Redirection(variable, text, service, lacks_its_password=bool(password) and not is_public)


def _is_shared(variable: Variable, variables: dict[str, Variable], services: list[Service]) -> bool:
    name, value, _ = variable
    if re.match(r"sqlite[\w+]*:|file:", value):
        return bool(re.match(r"sqlite[\w+]*:////|file:/|\S*~", value))
    if _OF_A_DATABASE.search(name) and value.startswith(("/", "~")):  # A file, or a server's socket.
        return True
    if name.endswith("HOST") and _OF_A_STORE.search(name):
        port = variables.get(name.removesuffix("HOST") + "PORT")
        is_redirected = port and _redirection(port, variables, services, "")
        return not is_redirected and not _names_a_container(value, services)
    address = _ADDRESS.fullmatch(value)
    if address is None:
        return "://" in value and bool(_OF_A_STORE.search(name))
    if _names_a_container(address["host"], services):
        return False
    if address["host"] in _THIS_MACHINE and address["port"]:
        return True
    return bool(_usual_port(address["scheme"]))


def _names_a_container(host: str, services: list[Service]) -> bool:
    """Such a name is known only inside the worktree's own Compose project."""
    return any(service.name == host for service in services)


def is_of_a_database(redirection: Redirection) -> bool:
    return redirection.service.is_store and bool(_OF_A_DATABASE.search(redirection.variable.name))


def note_shared_queue(project: Project, program: Service, addresses: Addresses) -> None:
    takes_from_a_queue = re.search(r"\b(?:rq ?worker|sidekiq|celery|dramatiq|resque|arq)\b", program.command)
    has_its_own = any(re.search("REDIS|BROKER|VALKEY|AMQP", name) for name in addresses.own)
    if takes_from_a_queue and not has_its_own:
        project.note(
            f"Nothing gives {program.name} a queue of its own, so it may take another worktree's jobs."
        )


def note_stores_not_reached(project: Project, services: list[Service], reached: set[str]) -> None:
    for service in services:
        if service.is_store and service.usual_port and service.name not in reached:
            project.note(
                f"No variable was found that leads to {service.name}. A program that looks for it on its usual port "
                f"shares the server there with the primary. Give it ${{{service.name}.port}} under [env]."
            )
