"""How a Python project runs its tests: with pytest, unittest or Django, and with which arguments."""

import ast
import configparser
import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from mcp_server.base import disk
from mcp_server.workspaces.creation.drafting import safety
from mcp_server.workspaces.creation.drafting.project import Folder, Line, list_at, table_at, texts_at
from mcp_server.workspaces.creation.drafting.written import CiStep, commands_in

FILES_READ = 40
_TEST_FILE = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$")
_NOT_ITS_OWN = re.compile(r"(?:^|/)(?:docs?|examples?|vendor|third_party|node_modules|\.[^/]+)/")
_LAUNCHER = re.compile(
    r"(?:(?:uv|poetry|pdm|pipenv|hatch) run(?: --[\w=.-]+)* )?"
    r"(?P<python>(?:[\w./]*python[\d.]*|\$[({]PYTHON[)}]|\{envpython\}|\{env_python\})(?: -[bBIu]+| -[WX] ?\S+)* )?"
    r"(?P<coverage>(?:-m )?coverage run(?: -[ap]| --[\w-]+=\S+| --branch| --parallel(?:-mode)?| --source \S+)* )?"
)
_RUNS_PYTEST = re.compile(r"^(?!.*\binstall\b).*\bpytest\b")
_COVERAGE_OPTION = re.compile(r"--cov(?:-[\w-]+)?(?:=.*)?|--junit-?xml.*|--basetemp.*")


@dataclass
class Environment:
    """What tox, nox or Hatch installs for the tests, and runs."""

    source: str = ""
    requirements: list[str] = field(default_factory=list)
    """As pip takes them: a package, or `-r FILE`."""
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)


def environment(folder: Folder) -> Environment:
    for read in (_of_tox_ini, _of_tox_toml, _of_nox, _of_hatch):
        declared = read(folder)
        if declared.requirements or declared.extras or declared.groups or declared.commands:
            return declared
    return Environment()


def _of_tox_ini(folder: Folder) -> Environment:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(folder.text("tox.ini"))

    def lines(key: str) -> list[str]:
        # A line such as `py38: mock` is for only some of its environments.
        written = commands_in(parser.get("testenv", key, fallback=""))
        return [line.replace("{toxinidir}/", "") for line in written if not re.match(r"[\w{},!.-]+: ", line)]

    def names(key: str) -> list[str]:
        return re.findall(r"[\w.-]+", " ".join(lines(key)))

    return Environment(
        "tox.ini", lines("deps"), names("extras"), names("dependency_groups"), lines("commands")
    )


def _of_tox_toml(folder: Folder) -> Environment:
    source = "tox.toml"
    table = table_at(folder.table(source), "env_run_base")
    if not table:
        source = "pyproject.toml"
        table = table_at(folder.table(source), "tool", "tox", "env_run_base")
    commands = [shlex.join(texts_at(command)) for command in list_at(table, "commands")]
    return Environment(
        source,
        texts_at(table, "deps"),
        texts_at(table, "extras"),
        texts_at(table, "dependency_groups"),
        commands,
    )


def _of_nox(folder: Folder) -> Environment:
    """The words that its `test` session has written out. The file is parsed, and never run."""
    declared = Environment("noxfile.py")
    try:
        module = ast.parse(folder.text("noxfile.py"))
    except (SyntaxError, ValueError, RecursionError):
        return declared
    sessions = [
        node
        for node in module.body
        if isinstance(node, ast.FunctionDef) and re.fullmatch("tests?", node.name)
    ]
    for call in (node for session in sessions for node in ast.walk(session) if isinstance(node, ast.Call)):
        words = [str(word.value) for word in call.args if isinstance(word, ast.Constant)]
        method = ast.unparse(call.func).rpartition(".")[2]
        if method == "install":
            take_pip_words(declared, words)
        elif method == "run":
            declared.commands.append(shlex.join(words))
    return declared


def _of_hatch(folder: Folder) -> Environment:
    environments = table_at(folder.table("hatch.toml"), "envs")
    source = "hatch.toml" if environments else "pyproject.toml"
    environments = environments or table_at(folder.table(source), "tool", "hatch", "envs")
    declared = Environment(source)
    for name in ("hatch-test", "test", "tests", "default"):
        table = table_at(environments, name)
        declared.requirements += [*texts_at(table, "dependencies"), *texts_at(table, "extra-dependencies")]
        declared.extras += texts_at(table, "features")
        declared.commands += texts_at(table, "scripts", "test")
    return declared


def take_pip_words(declared: Environment, words: list[str]) -> None:
    """Add what `pip install` was asked for with these words."""
    for option, word in zip(["", *words], words, strict=False):
        if option in ("-r", "--requirement"):
            declared.requirements.append(f"-r {word}")
        elif option == "--group":
            declared.groups.append(word)
        elif own := re.fullmatch(r"\.?\[(.*)\]", word):
            declared.extras += re.findall(r"[\w.-]+", own[1])
        elif re.fullmatch(
            r"pytest[\w-]*(?:[<>=~!][\w.,<>=*]+)?", word
        ):  # CI installs its linters this way too.
            declared.requirements.append(word)


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def as_test_command(folder: Folder, written: str) -> str | None:
    """A written command, without its launcher and its coverage. None unless it only runs the tests."""
    text = re.sub(
        r"\{posargs(?::([^{}]*))?\}|\{args(?::([^{}]*))?\}", lambda match: match[1] or match[2] or "", written
    )
    launcher = _LAUNCHER.match(text)
    assert launcher, "every part of it is optional"
    rest = text[launcher.end() :].removeprefix("-m ").removeprefix("./")
    if re.search(r"[$`{};&|<>]", rest) or safety.reason_against(rest):
        return None
    words = words_of(rest)
    if words[:1] in (["pytest"], ["py.test"]):
        return shlex.join(["python", "-m", "pytest", *_without_coverage(words[1:])])
    if words[:2] in (["django", "test"], ["django-admin", "test"]):
        return shlex.join(["python", "-m", "django", *words[1:]])
    if words[:1] == ["unittest"]:
        return shlex.join(["python", "-m", *words])
    is_script = bool(words) and folder.has(words[0]) and words[0].endswith(".py")
    if is_script and (
        words[:2] == ["manage.py", "test"] or re.search(r"(?:^|/)(?:run_?)?tests?\.py$", words[0])
    ):
        return shlex.join(["python", *words])
    return None


def _without_coverage(arguments: list[str]) -> list[str]:
    kept = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_its_value = _COVERAGE_OPTION.fullmatch(before) and "=" not in before and not word.startswith("-")
        if not is_its_value and not _COVERAGE_OPTION.fullmatch(word):
            kept.append(word)
    return kept


def written_command(folder: Folder, declared: Environment, ci: list[CiStep]) -> Line | None:
    """The one command with which CI, or else tox, nox or Hatch, runs the tests."""
    # Another job may test only the docs, say. It counts only as a sign that the first runs a part of the suite.
    of_ci = [step.line for step in ci]
    if not any(as_test_command(folder, step.line.command) for step in ci if not step.is_of_another_job):
        of_ci = []
    of_environment = [folder.line(command, declared.source) for command in declared.commands]
    for lines in (of_ci, of_environment):
        commands = {as_test_command(folder, line.command): line.source for line in lines}
        drafted = [Line(command, source) for command, source in commands.items() if command]
        not_understood = [
            line
            for line in lines
            if _RUNS_PYTEST.search(line.command) and not as_test_command(folder, line.command)
        ]
        if len(drafted) == 1 and not not_understood:  # Of several, each may run only a part of the suite.
            return drafted[0]
    return None


def usual_command(folder: Folder, mentions_pytest: bool) -> Line | None:
    """By the test files themselves. None if there are none."""
    files = [name for name in folder.names() if _TEST_FILE.search(name) and not _NOT_ITS_OWN.search(name)]
    texts = {name: folder.text(name) for name in files[:FILES_READ]}
    tests = [name for name, text in texts.items() if re.search(r"(?m)^\s*(?:async )?def test", text)]
    tests = tests or files[FILES_READ:]
    if not tests:
        return None
    needs_pytest = any(
        re.search(r"(?m)^(?:(?:import|from) pytest|(?:async )?def test)", text) for text in texts.values()
    )
    if folder.has("manage.py") and not needs_pytest and not mentions_pytest:
        return folder.line("python manage.py test", "manage.py")
    has_test_cases = any("TestCase" in text for text in texts.values())
    if mentions_pytest or needs_pytest or not has_test_cases or not _are_discovered(folder, tests):
        # By itself pytest passes over a file called tests.py or test.py.
        is_collected = all(re.search(r"(?:^|/)test_[^/]*$|_test\.py$", name) for name in tests)
        arguments = []
        if not is_collected and not _has_pytest_settings(folder):
            arguments = ["-o", "python_files=test*.py *_test.py"]
        return folder.line(shlex.join(["python", "-m", "pytest", *arguments]), tests[0])
    return folder.line(_unittest_command(folder, tests), tests[0])


def _has_pytest_settings(folder: Folder) -> bool:
    """Whether the project itself says which files hold tests."""
    names = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")
    return any(re.search(r"python_files|testpaths", folder.text(name)) for name in names)


def _are_discovered(folder: Folder, tests: list[str]) -> bool:
    """Whether unittest finds all these from the folder that they share, by one pattern of names."""
    start = posixpath.commonpath([posixpath.dirname(name) for name in tests])
    for name in tests:
        below = [parent for parent in disk.parents(name) if len(parent) > len(start)]
        if not all(folder.has(f"{parent}/__init__.py") for parent in below):
            return False
    return len({posixpath.basename(name).startswith("test") for name in tests}) == 1


def _unittest_command(folder: Folder, tests: list[str]) -> str:
    """Discovery enters only packages, and before Python 3.12 it exits 0 when it finds no test."""
    start = posixpath.commonpath([posixpath.dirname(name) for name in tests])
    levels = start.split("/")
    is_reached = all(
        folder.has("/".join([*levels[:depth], "__init__.py"])) for depth in range(1, len(levels) + 1)
    )
    words = ["python", "-m", "unittest", "discover"]
    if start and not is_reached:
        words += ["-s", start]
    if not any(posixpath.basename(name).startswith("test") for name in tests):
        words += ["-p", "*_test.py"]
    return shlex.join(words)
