"""The programs of a project that has no Procfile: each part's development server, where that can be told."""

import posixpath
import re
import shlex
from collections.abc import Callable

from mcp_server.workspaces.creation.drafting import node, package_scripts
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Folder
from mcp_server.workspaces.creation.drafting.services import ports, scripts
from mcp_server.workspaces.creation.drafting.services.service import Service, among_its_packages, name_from

MOST_MEMBERS = 40
_NOT_THE_PRODUCT = re.compile(
    r"(?:^|/)(?:docs?|examples?|samples?|demos?|playgrounds?|templates?|tests?|e2e|fixtures?|bench\w*|\.[^/]+)/"
)
_PYTHON_ENTRY = re.compile(r"(?:\w+/){0,2}(?:app|main|wsgi|asgi|server|api|application|__init__)\.py")


def _python_entries(folder: Folder) -> list[str]:
    names = [name for name in folder.names() if _PYTHON_ENTRY.fullmatch(name)]
    own = [name for name in names if not _NOT_THE_PRODUCT.search(name)]
    return sorted(own, key=lambda name: (name.count("/"), name.endswith("__init__.py")))[:30]


def _module_of(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def flask_of(folder: Folder) -> tuple[str, str] | None:
    """The words that start Flask's command for this application, and the file that shows it."""
    if "FLASK_APP" in folder.text(".flaskenv"):
        return "flask", ".flaskenv"
    for name in _python_entries(folder):
        text = folder.text(name)
        has_an_app = re.search(r"(?m)^(?:app|application) *= *Flask\(", text)
        has_a_factory = re.search(r"(?m)^def (?:create|make)_app\(", text) and "Flask(" in text
        if has_an_app or has_a_factory:
            return f"flask --app {_module_of(name).removeprefix('src.')}", name
    return None


def _python_server(folder: Folder) -> tuple[str, str] | None:
    """Its command, and the file that shows it."""
    if "django" in folder.text("manage.py").lower():
        return "python manage.py runserver $PORT", "manage.py"
    if flask := flask_of(folder):
        return f"{flask[0]} run --port $PORT", flask[1]
    for name in _python_entries(folder):
        if app := re.search(r"(?m)^(\w+)(?:: \w+)? *= *(?:FastAPI|Starlette|Litestar)\(", folder.text(name)):
            words = ["uvicorn", f"{_module_of(name.removeprefix('src/'))}:{app[1]}"]
            if name.startswith("src/"):
                words += ["--app-dir", "src"]
            return f"{shlex.join(words)} --reload --port $PORT", name
    return None


def _of_python(part: Part, name: str) -> list[Service]:
    server = _python_server(part.folder)
    if server is None:
        return []
    command, file = server
    return [Service(name, among_its_packages(part, command), part.folder.full(file), part.folder.path)]


def _of_ruby(part: Part, name: str) -> list[Service]:
    folder = part.folder
    if not folder.has("config.ru"):
        return []
    if folder.has("bin/rails"):
        return [Service(name, "bin/rails server -p $PORT", folder.full("bin/rails"), folder.path)]
    return [Service(name, "bundle exec rackup -p $PORT", folder.full("config.ru"), folder.path)]


def _of_node(part: Part, name: str) -> list[Service]:
    folder = part.folder
    services = scripts.services_of(folder, name)
    if services or not node.has_workspaces(folder):
        return services
    manifests = [file for file in folder.names() if re.fullmatch(r"(?:[^/]+/){1,2}package\.json", file)]
    for manifest in [file for file in manifests if not _NOT_THE_PRODUCT.search(file)][:MOST_MEMBERS]:
        member = Folder(folder.project, folder.full(posixpath.dirname(manifest)))
        services += scripts.services_of(member, _name_for(member))
    return services


def _note_fixed_proxy(folder: Folder) -> None:
    for name in (
        "vite.config.ts",
        "vite.config.js",
        "next.config.js",
        "proxy.conf.json",
        package_scripts.MANIFEST,
    ):
        if proxy := re.search(
            r"(?s)(?:proxy|target|destination)\W.{0,80}?(localhost:\d+)", folder.text(name)
        ):
            folder.project.note(f"{folder.full(name)} sends every worktree's requests to {proxy[1]}.")


def _name_for(folder: Folder) -> str:
    return name_from(posixpath.basename(folder.path) or "web")


_BY_ECOSYSTEM: dict[str, Callable[[Part, str], list[Service]]] = {
    "Python": _of_python,
    "Ruby": _of_ruby,
    "Node": _of_node,
}


def services_of(parts: list[Part]) -> list[Service]:
    services = []
    for part in parts:
        if find := _BY_ECOSYSTEM.get(part.ecosystem):
            services += find(part, _name_for(part.folder))
    for service in services:
        service.usual_port = ports.usual_port(service.command)
        _note_fixed_proxy(Folder(parts[0].folder.project, service.cwd))
    return services
