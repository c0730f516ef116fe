"""The set-up and the check of a Python folder. Its packages go in a `.venv` of that folder, whatever installs them."""

import re
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_server.workspaces.creation.drafting import python_tests, written
from mcp_server.workspaces.creation.drafting.project import (
    Folder,
    Line,
    Project,
    Recipe,
    table_at,
    texts_at,
    value_at,
)
from mcp_server.workspaces.creation.drafting.python_tests import Environment
from mcp_server.workspaces.creation.drafting.written import CiStep

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "manage.py", "tox.ini")
_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPMENT = ("dev", "develop", "development", "local")
_ACTIVATE = ". .venv/bin/activate && "
_PACKAGE = re.compile(
    r"[A-Za-z][\w.-]*(?:\[[\w, .-]*\])?\s*(?:[<>=~!][\w.,<>=~!* +]*)?(?:;[\w\s.<>=!'\"()]*)?"
)
"""A requirement that names a package of the index. A URL may hold a token, and is left to the project's own files."""


@dataclass(frozen=True)
class _Python:
    folder: Folder
    ci: list[CiStep]

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return self.folder.table("pyproject.toml")

    @cached_property
    def environment(self) -> Environment:
        """With what CI installs."""
        declared = python_tests.environment(self.folder)
        for step in self.ci:
            for command in step.line.command.split("&&"):
                if install := re.search(r"\bpip3? install (.*)", command):
                    python_tests.take_pip_words(declared, python_tests.words_of(install[1].partition(";")[0]))
        return declared

    @cached_property
    def all_extras(self) -> dict[str, Any]:
        extras = {
            **table_at(self.pyproject, "project", "optional-dependencies"),
            **table_at(self.pyproject, "tool", "poetry", "extras"),
        }
        setup_cfg = self.folder.text("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
        setup_py = self.folder.text("setup.py").partition("extras_require")[2]
        names = [
            *re.findall(r"(?m)^([\w-]+) *=", setup_cfg),
            *re.findall(r"""["']([\w-]+)["'] *:""", setup_py),
        ]
        return {**dict.fromkeys(names, ""), **extras}

    @cached_property
    def all_groups(self) -> dict[str, Any]:
        return {
            **table_at(self.pyproject, "dependency-groups"),
            **table_at(self.pyproject, "tool", "poetry", "group"),
            **table_at(self.pyproject, "tool", "pdm", "dev-dependencies"),
        }

    @cached_property
    def _kinds_for_tests(self) -> tuple[str, ...]:
        """What is for development holds linters and builders of docs too. It is taken only if nothing is for tests."""
        names = {*self.all_extras, *self.all_groups}
        declared = python_tests.environment(self.folder)
        is_declared = declared.requirements or declared.extras or declared.groups
        if is_declared or names.intersection(_FOR_TESTS) or self._requirement_files(_FOR_TESTS):
            return _FOR_TESTS
        return _FOR_DEVELOPMENT

    @cached_property
    def extras(self) -> list[str]:
        return [
            name for name in self.all_extras if name in (*self.environment.extras, *self._kinds_for_tests)
        ]

    @cached_property
    def groups(self) -> list[str]:
        return [
            name for name in self.all_groups if name in (*self.environment.groups, *self._kinds_for_tests)
        ]

    def _requirement_files(self, kinds: tuple[str, ...]) -> list[str]:
        names = []
        for kind in kinds:
            names += [f"requirements/{kind}.txt", f"{kind}/requirements.txt"]
            for joint in "-_.":
                names += [f"requirements{joint}{kind}.txt", f"{kind}{joint}requirements.txt"]
        return list(filter(self.folder.has, names))

    @cached_property
    def requirement_files(self) -> list[str]:
        asked = [
            re.sub(r"-r ?(\./)?", "", line, count=1)
            for line in self.environment.requirements
            if line.startswith("-r")
        ]
        names = ["requirements.txt", *asked, *self._requirement_files(self._kinds_for_tests)]
        present = list(filter(self.folder.has, dict.fromkeys(names)))
        return present or list(filter(self.folder.has, ["requirements/base.txt"]))

    @cached_property
    def packages(self) -> list[str]:
        return list(dict.fromkeys(filter(_PACKAGE.fullmatch, self.environment.requirements)))

    def mentions(self, package: str) -> bool:
        """Whether its manifests name the package."""
        names = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", *self.requirement_files)
        return package in " ".join([*map(self.folder.text, names), *self.packages])

    @property
    def _has_nothing_for_hatch(self) -> bool:
        """Unless it is told otherwise, Hatch builds only a package or module that is named as the project."""
        uses_hatch = "hatchling" in str(value_at(self.pyproject, "build-system", "requires"))
        if (
            not uses_hatch
            or table_at(self.pyproject, "tool", "hatch", "build")
            or self.folder.has("hatch.toml")
        ):
            return False
        name = re.sub(r"[-.]", "_", str(value_at(self.pyproject, "project", "name")).lower())
        own = re.compile(rf"(?:[^/]+/)?{re.escape(name)}(?:/__init__)?\.py")
        return not any(own.fullmatch(path.lower()) for path in self.folder.names())

    @property
    def is_installable(self) -> bool:
        """An application's pyproject.toml may only list what it depends on."""
        if value_at(self.pyproject, "tool", "poetry", "package-mode") is False:
            return False
        if self._has_nothing_for_hatch:
            return False
        has_metadata = (
            "project" in self.pyproject
            or table_at(self.pyproject, "tool", "poetry")
            or (self.folder.has("pyproject.toml") and "[metadata]" in self.folder.text("setup.cfg"))
        )
        has_package_folder = any(path.startswith("src/") for path in self.folder.names())
        is_built = "build-system" in self.pyproject or has_package_folder
        return self.folder.has("setup.py") or bool(has_metadata and is_built)


def _options(option: str, names: list[str]) -> list[str]:
    return [word for name in names for word in (option, name)]


def _with_uv(python: _Python, runs_pytest: bool) -> Recipe:
    words = ["uv", "sync", "--frozen", *_options("--extra", python.extras)]
    words += _options("--group", [name for name in python.groups if name != "dev"])
    if table_at(python.pyproject, "tool", "uv", "workspace"):
        words.append("--all-packages")
    setup = [python.folder.line(shlex.join(words), "uv.lock")]
    # With no --frozen, uv rewrites a lock file that is out of date.
    prefix = "uv run --frozen "
    if runs_pytest and 'name = "pytest"' not in python.folder.text("uv.lock"):
        prefix += "--with pytest "
    return Recipe(setup, run_prefix=prefix)


def _with_poetry(python: _Python, runs_pytest: bool) -> Recipe:
    groups = table_at(python.pyproject, "tool", "poetry", "group")
    optional = [name for name in python.groups if value_at(groups, name, "optional")]
    words = ["poetry", "install", *_options("--with", optional), *_options("--extras", python.extras)]
    if not python.is_installable:
        words.append("--no-root")
    command = f"POETRY_VIRTUALENVS_IN_PROJECT=true {shlex.join(words)}"
    return Recipe([python.folder.line(command, "poetry.lock")], run_prefix="poetry run ")


def _with_pdm(python: _Python, runs_pytest: bool) -> Recipe:
    # Only the groups that the lock file was made for can be installed from it.
    locked = re.search(r"(?m)^groups = \[(.*)\]", python.folder.text("pdm.lock"))
    wanted = dict.fromkeys([*python.extras, *python.groups])
    groups = [name for name in wanted if locked is None or f'"{name}"' in locked[1]]
    command = shlex.join(["pdm", "sync", *_options("--group", groups)])
    return Recipe([python.folder.line(command, "pdm.lock")], run_prefix="pdm run ")


def _with_pipenv(python: _Python, runs_pytest: bool) -> Recipe:
    line = python.folder.line("PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev", "Pipfile.lock")
    return Recipe([line], run_prefix="pipenv run ")


def _interpreter(python: _Python) -> str:
    """`python3`, unless that is older than the project asks for."""
    folder = python.folder
    source = "pyproject.toml"
    wanted = re.search(r"[>~=]= *3\.(\d+)", str(value_at(python.pyproject, "project", "requires-python")))
    if wanted is None:
        source = folder.first_of(".python-version", "runtime.txt") or ""
        wanted = re.search(r"(?m)^(?:python-)?3\.(\d+)", folder.text(source))
    if wanted is None:
        return "python3"
    oldest = int(wanted[1])
    present = _minor_version(folder.project, "python3")
    if present is None or present >= oldest:
        return "python3"
    for minor in range(oldest, oldest + 10):
        if _minor_version(folder.project, f"python3.{minor}") == minor:
            return f"python3.{minor}"
    folder.project.note(
        f"{folder.full(source)} asks for Python 3.{oldest}, and python3 is 3.{present}. "
        f"If the set-up fails, install python3.{oldest} and name it in `setup`."
    )
    return "python3"


def _minor_version(project: Project, program: str) -> int | None:
    """It is run outside the project, since a version manager's shim would read the project's files."""
    path = project.program(program)
    if path is None:
        return None
    try:
        printed = subprocess.run(
            [path, "-V"], cwd="/", capture_output=True, timeout=5, stdin=subprocess.DEVNULL
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.match(rb"Python 3\.(\d+)", printed)
    return int(version[1]) if version else None


def _with_pip(python: _Python, runs_pytest: bool) -> Recipe:
    folder = python.folder
    manifest = folder.first_of(*MANIFESTS) or ""
    sources = list(python.requirement_files)
    words = _options("-r", python.requirement_files)
    if python.is_installable:
        extras = f"[{','.join(python.extras)}]" if python.extras else ""
        words += ["-e", f".{extras}"]
        sources.append(manifest)
    else:
        listed = texts_at(python.pyproject, "project", "dependencies")
        for extra in python.extras:
            listed += texts_at(python.all_extras, extra)
        words += filter(_PACKAGE.fullmatch, listed)
    groups = [name for name in python.groups if name in table_at(python.pyproject, "dependency-groups")]
    words += _options("--group", groups)
    for name in set(python.groups).difference(groups):
        # Only Poetry and PDM read their own tables.
        listed = [*table_at(python.all_groups[name], "dependencies"), *texts_at(python.all_groups, name)]
        words += filter(_PACKAGE.fullmatch, listed)
    words += python.packages
    if python.packages and python.environment.source:
        sources.append(python.environment.source)
    if runs_pytest and "pytest" not in words:
        words.append("pytest")
    setup = [folder.line(f"{_interpreter(python)} -m venv .venv", manifest)]
    if groups:  # `--group` came with pip 25.1.
        setup.append(folder.line(".venv/bin/python -m pip install --quiet --upgrade pip", "pyproject.toml"))
    if words:
        source = ", ".join(map(folder.full, dict.fromkeys(sources or [manifest])))
        setup.append(Line(shlex.join([".venv/bin/python", "-m", "pip", "install", *words]), source))
    return Recipe(setup, run_prefix=_ACTIVATE)


_BY_LOCK_FILE: dict[str, Callable[[_Python, bool], Recipe]] = {
    "uv.lock": _with_uv,
    "poetry.lock": _with_poetry,
    "pdm.lock": _with_pdm,
    "Pipfile.lock": _with_pipenv,
}


def recipe(folder: Folder, ci: list[CiStep]) -> Recipe:
    python = _Python(folder, ci)
    tests, commands = _tests(python)
    runs_pytest = any("pytest" in command for command in commands)
    install = _BY_LOCK_FILE.get(folder.first_of(*_BY_LOCK_FILE) or "", _with_pip)
    drafted = install(python, runs_pytest)
    if install is _with_pip and not folder.project.ignores(folder.full(".venv/pyvenv.cfg")):
        # As uv does, and Python itself from 3.13. It comes first, or `git add -A` could meet the folder unignored.
        drafted.setup.insert(
            0, Line("mkdir -p .venv && echo '*' > .venv/.gitignore", ".gitignore, which lacks .venv")
        )
    drafted.check = [Line(drafted.run_prefix + line.command, line.source) for line in tests]
    return drafted


def _tests(python: _Python) -> tuple[list[Line], list[str]]:
    """The lines that run the tests, and the test commands in them."""
    folder = python.folder
    task = written.test_task(folder)
    # A task that does more, such as a lint or a report of coverage, needs tools that no manifest may name.
    if task and task.commands and all(_only_runs_tests(folder, command) for command in task.commands):
        return [task.line], task.commands
    has_pytest = python.mentions("pytest-django") if folder.has("manage.py") else python.mentions("pytest")
    line = python_tests.written_command(folder, python.environment, python.ci)
    line = line or python_tests.usual_command(folder, has_pytest or folder.has("pytest.ini"))
    if line is None:
        return [], []
    return [*_preparations(python), line], [line.command]


def _only_runs_tests(folder: Folder, command: str) -> bool:
    return python_tests.as_test_command(folder, command) is not None and not re.search(
        r"cov(?:erage)?\b", command
    )


def _preparations(python: _Python) -> list[Line]:
    """A Django project that serves hashed static files cannot render a page until they are collected."""
    folder = python.folder
    if not folder.has("manage.py"):
        return []
    for name in folder.names():
        if re.search(r"(?:^|/)settings(?:/\w+)?\.py$", name) and re.search(
            r"(?m)^[^#\n]*ManifestStaticFilesStorage", folder.text(name)
        ):
            return [folder.line("python manage.py collectstatic --noinput", name)]
    return []


def has_packages_to_install(folder: Folder) -> bool:
    """A pyproject.toml at the root of a repository of several parts may only configure a linter."""
    pyproject = folder.table("pyproject.toml")
    is_declared = (
        "project" in pyproject or table_at(pyproject, "tool", "poetry") or table_at(pyproject, "tool", "uv")
    )
    return bool(
        is_declared or folder.first_of("setup.py", "requirements.txt", "Pipfile", "manage.py", *_BY_LOCK_FILE)
    )
