"""The programs in a `package.json`: which of its scripts serve, and how each is run on the worktree's port."""

import posixpath
import re
import shlex
from fnmatch import fnmatchcase
from itertools import pairwise, product

from mcp_server.workspaces.creation.drafting import node, package_scripts, written
from mcp_server.workspaces.creation.drafting.project import Folder, table_at, texts_at
from mcp_server.workspaces.creation.drafting.python_tests import words_of
from mcp_server.workspaces.creation.drafting.services import ports
from mcp_server.workspaces.creation.drafting.services.service import Service, name_from

_USUAL = ("dev", "start:dev", "develop", "serve", "start")
_VARIANT = re.compile(r"debug|inspect|https|ssl|prod|staging|docker|turbo|host|open|test|e2e")
_CALL = re.compile(r"(?:npm:|(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)? )([\w:.*-]+)")
_SEVERAL_AT_ONCE = re.compile(r"(?:npx )?(?:concurrently|run-p|npm-run-all (?:-p|--parallel))\s")
_IN_EVERY_MEMBER = re.compile(
    r"\b(?:turbo|lerna|nx)\s|\s(?:-r|--recursive|--filter|--workspaces?|workspaces?)\b"
)
_NO_SERVER = re.compile(
    r"(?:^|[\s/])(?:vitest|jest|mocha|ava|playwright|cypress|tsc|tsup|tsdown|rollup|unbuild|obuild|esbuild|webpack"
    r"|babel|tailwindcss|postcss|sass|eslint|electron|tauri|expo|react-native|vite build|echo)(?![\w./-])|\s--test\b"
)
_FRAMEWORKS = ("express", "fastify", "koa", "hono", "@hapi/hapi", "@nestjs/core", "@adonisjs/core", "elysia")
_USUAL_ENTRIES = [
    "".join(pieces)
    for pieces in product(("", "src/"), ("main", "server", "index", "app"), (".js", ".mjs", ".ts"))
]
_LISTENS = re.compile(r"\.listen\(|\bserve\(")


def _package_manager(folder: Folder) -> str:
    """A workspace's member has no lock file of its own."""
    outer = folder
    while outer.path:
        outer = Folder(folder.project, posixpath.dirname(outer.path))
        if node.has_workspaces(outer):
            return node.package_manager(outer)
    return node.package_manager(folder)


def called_by(folder: Folder, command: str) -> str | None:
    """The script that this command runs, if it does nothing else."""
    call = _CALL.fullmatch(command.strip())
    if call and call[1] in package_scripts.scripts_of(folder):
        return call[1]
    return None


def _followed(folder: Folder, name: str) -> str:
    """A script may only call another."""
    scripts = package_scripts.scripts_of(folder)
    for _ in range(5):
        if f"pre{name}" not in scripts:
            name = called_by(folder, scripts[name]) or name
    return name


def is_safe(folder: Folder, name: str) -> bool:
    line = folder.line(f"{_package_manager(folder)} run {name}", package_scripts.MANIFEST)
    return written.is_safe(
        folder.project, line, package_scripts.all_that_it_runs(package_scripts.scripts_of(folder), name)
    )


def on_own_port(folder: Folder, name: str, *, is_a_server: bool) -> ports.Ported:
    """The command that runs this script."""
    name = _followed(folder, name)
    scripts = package_scripts.scripts_of(folder)
    script = scripts[name].strip()
    program = _package_manager(folder)
    run = f"{program} run {shlex.quote(name)}"
    ported = ports.with_own_port(script, is_a_server=is_a_server)
    if ported.command == script:
        return ports.Ported(run, ported.listens)
    option = ported.option_that_overrules
    if ported.command.startswith(f"{script} "):
        option = ported.command.removeprefix(f"{script} ")
    if option:
        # npm would take the option for its own.
        separator = " -- " if program == "npm" else " "
        return ports.Ported(run + separator + option, listens=True)
    command = _spelled_out(folder, ported.command)
    if f"pre{name}" in scripts:
        command = f"{program} run {shlex.quote(f'pre{name}')} && {command}"
    return ports.Ported(command, listens=True)


def _spelled_out(folder: Folder, script: str) -> str:
    """Runs a script's text, for a port that no argument can overrule."""
    if folder.has(".yarnrc.yml"):  # It may have no node_modules.
        return f"yarn exec {shlex.quote(script)}"
    return f"npm exec --no --call {shlex.quote(script)}"


def _entries_that_listen(folder: Folder, script: str) -> list[str]:
    named = [
        posixpath.normpath(word) for word in words_of(script) if re.search(r"\.[cm]?[jt]s$|^\S*bin/", word)
    ]
    names = list(filter(folder.has, named))
    if not names:
        names = texts_at(folder.table(package_scripts.MANIFEST), "main")
        names += _USUAL_ENTRIES
    return [name for name in names if _LISTENS.search(folder.text(name))]


def _serves(folder: Folder, script: str) -> bool:
    if ports.with_own_port(script).listens:
        return True
    last_step = re.split(r"&&|;", script)[-1]
    restarts_a_program = re.search(r"\b(?:nodemon|node) (?!--test)", last_step)
    if _NO_SERVER.search(last_step) and not restarts_a_program:
        return False
    dependencies = table_at(folder.table(package_scripts.MANIFEST), "dependencies")
    entries = _entries_that_listen(folder, script)
    for entry in entries[:1]:
        text = folder.text(entry)
        if re.search(r"\.listen\(\s*\d", text) or not re.search(r"\bPORT\b(?!\s*=\s*\d+\s*;?\n)", text):
            folder.project.note(
                f"{folder.full(entry)} does not seem to read PORT. Until it does, worktrees compete for one port."
            )
    return bool(entries) or any(name in dependencies for name in _FRAMEWORKS)


def _service(folder: Folder, name: str, script_name: str, *, serves: bool) -> Service:
    command = on_own_port(folder, script_name, is_a_server=serves).command
    source = f"the script {script_name} of {folder.full(package_scripts.MANIFEST)}"
    return Service(name_from(name), command, source, folder.path, more_keys={} if serves else {"port": False})


def _started_together(folder: Folder, script_name: str) -> list[Service]:
    """Each is drafted apart, since they cannot all have one port."""
    scripts = package_scripts.scripts_of(folder)
    words = words_of(scripts[script_name])
    services = []
    for before, word in pairwise(words):
        is_an_options_value = re.fullmatch(r"-[nc]|--names|--prefix[\w-]*", before)
        if word.startswith("-") or is_an_options_value or word == "concurrently":
            continue
        call = _CALL.fullmatch(word)
        pattern = call[1] if call else word
        names = [name for name in scripts if fnmatchcase(name, pattern) and name != script_name]
        for name in filter(lambda name: is_safe(folder, name), names):
            serves = _serves(folder, scripts[_followed(folder, name)])
            services.append(_service(folder, name.removeprefix("dev:"), name, serves=serves))
        if not names and word:
            services.append(_one_of_several(folder, script_name, word))
    return services


def _one_of_several(folder: Folder, script_name: str, command: str) -> Service:
    serves = _serves(folder, command)
    ported = ports.with_own_port(command, is_a_server=serves)
    return Service(
        name_from(command.partition(" ")[0]),
        _spelled_out(folder, ported.command),
        f"the script {script_name} of {folder.full(package_scripts.MANIFEST)}",
        folder.path,
        more_keys={} if serves else {"port": False},
    )


def services_of(folder: Folder, name: str) -> list[Service]:
    """`name` is for the folder's one server. None is drafted from a script that only tests or builds."""
    scripts = package_scripts.scripts_of(folder)
    usual = [script_name for script_name in _USUAL if script_name in scripts]
    parts = [key for key in scripts if key.startswith("dev:") and not _VARIANT.search(key)]
    if "dev" not in scripts:
        serving = [key for key in parts if _serves(folder, scripts[_followed(folder, key)])]
        if serving:
            safe = [key for key in serving if is_safe(folder, key)]
            return [_service(folder, key.removeprefix("dev:"), key, serves=True) for key in safe]
    for script_name in usual:
        followed = _followed(folder, script_name)
        script = scripts[followed]
        if node.has_workspaces(folder) and _IN_EVERY_MEMBER.search(script):
            return []
        if _SEVERAL_AT_ONCE.match(script):
            services = _started_together(folder, followed) if is_safe(folder, script_name) else []
            if any(service.listens for service in services):
                return services
        elif _serves(folder, script):
            if not is_safe(folder, script_name):
                return []
            return [_service(folder, name, script_name, serves=True)]
        elif not _NO_SERVER.search(script):
            folder.project.note(
                f"The script {script_name} of {folder.full(package_scripts.MANIFEST)} was not drafted as a service: "
                "nothing shows that it listens on a port."
            )
    return []
