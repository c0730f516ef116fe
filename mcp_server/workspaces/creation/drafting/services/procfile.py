"""The programs in a Procfile."""

import posixpath
import re
import shlex

from mcp_server.base import secrets
from mcp_server.workspaces.creation.drafting import written
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Folder, Line, Project
from mcp_server.workspaces.creation.drafting.services import migrations, ports, scripts
from mcp_server.workspaces.creation.drafting.services.service import NAME, Service, among_its_packages

FILES = ("Procfile.dev", "Procfile")
LONGEST_LINE = 2000
_LINE = re.compile(rf"({NAME.pattern})\s*:\s*(\S.*)")
_NEEDS_NO_VIRTUAL_ENVIRONMENT = re.compile(
    r"(?:npm|npx|pnpm|yarn|bun|node|bundle|redis-server|valkey-server|docker|(?:uv|poetry|pdm|pipenv) run)\s"
)


def services_of(project: Project, parts: list[Part]) -> list[Service]:
    file = Folder(project, "").first_of(*FILES)
    if file is None:
        return []
    services = []
    for number, text in enumerate(re.split(r"[\r\n]", project.text(file)), start=1):
        # A line that was copied from a web page has spaces that a shell would take for letters.
        line = re.sub(r"[^\S\t]", " ", re.sub("[\ufeff\u200b]", "", text)).strip()
        if not line or line.startswith("#"):
            continue
        source = f"line {number} of {file}"
        match = _LINE.fullmatch(line)
        if match is None or len(line) > LONGEST_LINE or "\0" in line:
            project.note(f"Line {number} of {file} is not `NAME: COMMAND`, so nothing was drafted from it.")
        elif match[1].lower() == "release":
            project.note(f"`release`, on {source}, was not drafted: it is a step of deploying.")
        elif secrets.written_in(line):
            project.note(f"{match[1]}, on {source}, was not drafted: it holds a secret.")
        elif written.is_safe(project, Line(match[1], source), match[2]):
            services += _drafted(project, parts, Service(match[1], match[2], source))
    return services


def _drafted(project: Project, parts: list[Part], service: Service) -> list[Service]:
    """Empty if it runs a script that is not safe."""
    change = re.fullmatch(r"cd (?:\./)?(\w[\w/-]*) *(?:&&|;) *(\S.*)", service.command)
    if change:
        service.cwd = posixpath.normpath(change[1])
        service.command = change[2]
    folder = Folder(project, service.cwd)
    is_web = service.name.lower() == "web"
    ported = ports.with_own_port(service.command, is_a_server=is_web)
    if script := scripts.called_by(folder, ported.command):
        if not scripts.is_safe(folder, script):
            return []
        ported = scripts.on_own_port(folder, script, is_a_server=ported.listens)
    service.usual_port = ports.usual_port(service.command)
    service.is_store = bool(re.search(r"\b(?:redis|valkey)-server\b", service.command))
    if migrations.is_only_a_migration(service.command):
        service.more_keys["once"] = True
    elif not ported.listens:
        service.more_keys["port"] = False
        service.usual_port = None
        if ports.has_a_port_of_its_own(service.command):
            project.note(
                f"{service.name}, on {service.source}, cannot be given a port. Worktrees share the one that it names."
            )
    service.command = _in_its_virtual_environment(parts, service.cwd, ported.command)
    return [service]


def _in_its_virtual_environment(parts: list[Part], cwd: str, command: str) -> str:
    if _NEEDS_NO_VIRTUAL_ENVIRONMENT.match(command):
        return command
    python_parts = [part for part in parts if part.ecosystem == "Python"]
    for part in python_parts:
        if part.folder.path == cwd:
            return among_its_packages(part, command)
    for part in python_parts:
        if not part.folder.path or part.folder.path in command:
            environment = posixpath.relpath(f"/{part.folder.full('.venv')}", f"/{cwd}")
            return f". {shlex.quote(environment)}/bin/activate && {command}"
    return command
