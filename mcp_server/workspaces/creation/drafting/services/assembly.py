"""A project's services together: its containers, its programs, and the variables and jobs between them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.activities.ports import port_variable
from mcp_server.base import config
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import objects
from mcp_server.workspaces.creation.drafting import written
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Folder, Line, Project
from mcp_server.workspaces.creation.drafting.services import (
    compose,
    containers,
    databases,
    dev_servers,
    migrations,
    procfile,
)
from mcp_server.workspaces.creation.drafting.services.compose import Compose
from mcp_server.workspaces.creation.drafting.services.databases import Addresses, Redirection
from mcp_server.workspaces.creation.drafting.services.service import Service, name_from
from mcp_server.workspaces.services import wiring
from mcp_server.workspaces.settings import FILE, RepositorySettings

# Only outside the primary, whose volume a person may later publish to the whole network.
_ASK_FOR_NO_PASSWORD = "${COMPOSE_PROJECT_NAME:+-e POSTGRES_HOST_AUTH_METHOD=trust}"


@dataclass
class Services:
    services: list[Service] = field(default_factory=list)
    variables: dict[str, Redirection] = field(default_factory=dict)
    """For `[env]`."""
    for_the_check: list[str] = field(default_factory=list)
    teardown: list[Line] = field(default_factory=list)
    files_to_copy: list[Line] = field(default_factory=list)
    """Each is a path, and the file that names it."""

    def add(self, service: Service) -> None:
        """It gets another name if its own is taken."""
        taken = {port_variable(other.name) for other in self.services}
        wanted = service.name
        names = [wanted, name_from(f"{wanted}-{service.cwd}")]
        names += [f"{wanted}-{number}" for number in range(2, len(taken) + 3)]
        service.name = next(name for name in names if port_variable(name) not in taken)
        self.services.append(service)


def draft(project: Project, parts: list[Part], environment: Mapping[str, str]) -> Services:
    drafted = Services()
    composed = compose.read(project, environment)
    programs = procfile.services_of(project, parts)
    from_compose = []
    if composed:
        from_compose = _containers(composed, programs)
    if not Folder(project, "").first_of(*procfile.FILES):
        programs = _not_served_by_containers(dev_servers.services_of(parts), composed, from_compose)
        _note_uncommitted_procfile(project)
    for service in (*from_compose, *programs):
        drafted.add(service)
    committed = _committed_text(project) if drafted.services else ""
    folders = ["", *(part.folder.path for part in parts), *(program.cwd for program in programs)]
    addresses = {
        path: databases.addresses_of(Folder(project, path), drafted.services, environment, committed)
        for path in dict.fromkeys(folders)
    }
    programs = _with_migrations(drafted, project, parts, programs, addresses)
    _wire(drafted, project, programs, addresses)
    if composed:
        _finish_containers(drafted, composed, from_compose)
    return _unless_invalid(project, drafted)


def _finish_containers(drafted: Services, composed: Compose, from_compose: list[Service]) -> None:
    drafted.files_to_copy = [Line(path, composed.file) for path in containers.files_to_copy(composed)]
    network = containers.network_job(composed, from_compose)
    if network:
        drafted.add(network)
    for container in from_compose:
        containers.finish(composed, container, list(drafted.variables))
        if network and not container.needs:
            container.needs = [network.name]
    if from_compose:
        drafted.teardown.append(containers.teardown(composed))


def _unless_invalid(project: Project, drafted: Services) -> Services:
    """As with too many services, or a `${…}` of the project's that means something else here."""
    tables = {service.name: service.table for service in drafted.services}
    try:
        wiring.check(config.parse(RepositorySettings, {"services": tables}, Path(FILE)).services)
    except MoorageError as error:
        project.note(f"No services were drafted, since they would be refused: {error.message}")
        return Services(files_to_copy=drafted.files_to_copy)
    return drafted


def _note_uncommitted_procfile(project: Project) -> None:
    for name in procfile.FILES:
        if (project.root / name).is_file():
            project.note(f"Nothing was drafted from {name}, since git does not track it.")


def _containers(composed: Compose, programs: list[Service]) -> list[Service]:
    """Without those that a Procfile runs on this machine, and those that need one which is left out."""
    project = composed.folder.project
    replaced = {program.name for program in programs}.intersection(containers.built_folders(composed))
    kept: dict[str, Service] = {}
    for service in containers.services_of(composed):
        if service.name in replaced or port_variable(service.name) in kept:
            project.note(f"{service.name} of {composed.file} was not drafted: another service has its name.")
        else:
            kept[port_variable(service.name)] = service
    services = list(kept.values())
    while True:
        names = {service.name for service in services}
        lacking = next((service for service in services if not names.issuperset(service.needs)), None)
        if lacking is None:
            return services
        absent = min(set(lacking.needs) - names)
        project.note(f"{lacking.name} of {composed.file} was not drafted, since it needs {absent}.")
        services.remove(lacking)


def _not_served_by_containers(
    programs: list[Service], composed: Compose | None, from_compose: list[Service]
) -> list[Service]:
    if composed is None:
        return programs
    built = containers.built_folders(composed)
    served = {built.get(container.name) for container in from_compose if container.listens}
    return [program for program in programs if program.cwd not in served]


def _committed_text(project: Project) -> str:
    pattern = re.compile(r"(?:[^/]+/)?(?:(?:docker-)?compose[\w.-]*\.ya?ml|\.env[\w.-]*)")
    # An edit that is not committed may hold a real password.
    paths = sorted(filter(pattern.fullmatch, project.paths))[:20]
    contents = [objects.content(project.root, "HEAD", path) or b"" for path in paths]
    return b"\n".join(contents).decode(errors="replace")


def _with_migrations(
    drafted: Services,
    project: Project,
    parts: list[Part],
    programs: list[Service],
    addresses: dict[str, Addresses],
) -> list[Service]:
    """The programs with the jobs that they need, and with nothing that would migrate a shared database."""
    kept = []
    for program in programs:
        own_parts = [part for part in parts if part.folder.path == program.cwd]
        script = written.with_what_it_calls(Folder(project, program.cwd), program.command)
        if migrations.migrates(script) and not any(
            migrations.is_its_own(part, addresses[program.cwd]) for part in own_parts
        ):
            project.note(f"The migration on {program.source} was left out: the database may be shared.")
            program.command = migrations.without_migrations(program.command)
            script = written.with_what_it_calls(Folder(project, program.cwd), program.command)
            if migrations.migrates(script):
                project.note(f"So was {program.name}, which runs it. Give each worktree its own under [env].")
                drafted.services.remove(program)
                continue
        kept.append(program)
    for part in parts:
        here = [program for program in kept if program.cwd == part.folder.path and not program.is_store]
        written_down = [program for program in here if migrations.migrates(program.command)]
        for program in written_down:
            migrations.declare_data(program, part, addresses[part.folder.path])
        jobs = [program for program in written_down if program.more_keys.get("once")]
        if here and not written_down and (job := migrations.job_of(part, addresses[part.folder.path])):
            drafted.add(job)
            kept.append(job)
            jobs = [job]
        for program in here:
            if program not in jobs:
                program.needs = list(dict.fromkeys([*program.needs, *(job.name for job in jobs)]))
    return kept


def _wire(
    drafted: Services, project: Project, programs: list[Service], addresses: dict[str, Addresses]
) -> None:
    """Lead each program to the worktree's own stores. A variable goes in `[env]` if it has one value everywhere."""
    redirections = [redirection for found in addresses.values() for redirection in found.own.values()]
    for redirection in redirections:
        name = redirection.variable.name
        texts = {other.text for other in redirections if other.variable.name == name}
        is_set_otherwise = any(
            name in found.of_tests or name in (shared.name for shared in found.shared_databases)
            for found in addresses.values()
        )
        if len(texts) == 1 and not is_set_otherwise:
            drafted.variables.setdefault(name, redirection)
        elif len(texts) > 1:
            project.note(
                f"{name} differs between folders, so only the services get it. The check shares the primary's."
            )
        if redirection.lacks_its_password:
            _do_without_the_password(project, redirection)
    stores = [service.name for service in drafted.services if service.is_store and service.listens]
    for program in programs:
        if program.is_store:
            continue
        own = addresses[program.cwd].own
        # Two programs may name each other, so only containers are waited for.
        reached = [found.service.name for found in own.values() if found.service not in programs]
        databases.note_shared_queue(project, program, addresses[program.cwd])
        program.needs = list(dict.fromkeys([*stores, *reached, *program.needs]))
        if variables := {name: own[name].text for name in own if name not in drafted.variables}:
            program.more_keys["env"] = variables
    if programs or all(service.is_store for service in drafted.services):
        reached_names = {redirection.service.name for redirection in redirections}
        databases.note_stores_not_reached(project, drafted.services, reached_names)
    drafted.for_the_check = _for_the_check(drafted, programs)


def _for_the_check(drafted: Services, programs: list[Service]) -> list[str]:
    to_stores = [redirection for redirection in drafted.variables.values() if redirection.service.is_store]
    names = [redirection.service.name for redirection in to_stores]
    if any(map(databases.is_of_a_database, to_stores)):
        # Django's tests make and migrate a database of their own.
        names += [
            job.name for job in programs if job.more_keys.get("once") and "manage.py" not in job.command
        ]
    return list(dict.fromkeys(names))


def _do_without_the_password(project: Project, redirection: Redirection) -> None:
    variable = redirection.variable
    service = redirection.service
    sentence = f"{variable.name} was drafted without its password, which only {variable.file} holds."
    if ":5432 " not in service.command:
        project.note(f"{sentence} Give {service.name} one that may be committed, and write it there.")
        return
    project.note(f"{sentence} So a worktree's own {service.name} asks for none. The primary's still does.")
    if _ASK_FOR_NO_PASSWORD not in service.command:
        service.command = service.command.replace(" -p ", f" {_ASK_FOR_NO_PASSWORD} -p ")
