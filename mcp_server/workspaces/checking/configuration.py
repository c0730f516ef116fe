"""What a candidate changes in the parts of files that define the check or configure its test runners."""

import ast
import configparser
import hashlib
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher
from typing import NamedTuple

from mcp_server.base import disk
from mcp_server.workspaces import settings, test_files
from mcp_server.workspaces.checking import definitions, manifests, python_source, runner_patches, stoppers
from mcp_server.workspaces.checking.following import Parts, Trail, flattened, lines_of
from mcp_server.workspaces.checking.versions import Version, Versions

PYTEST_INI = "the file"
"""The label of a change that makes or deletes a pytest.ini."""

_PYTHON = {"pytest", "unittest"}
_FIND_PYTHON_TESTS = _PYTHON | {"nose2", "nosetests", "trial", "django", "stestr", "green"}
_NODE = {"jest", "vitest", "mocha", "ava", "tap", "karma", "playwright", "cypress", "--test"}
_OTHERS = {"cargo", "mvn", "mvnw", "gradle", "gradlew", "phpunit", "rspec", "go"}
_LAUNCHERS = [
    ({"python", "python3", "uv", "poetry", "pdm", "hatch", "tox", "nox"}, _PYTHON),
    ({"npm", "pnpm", "yarn", "bun", "npx"}, _NODE),
]
_RUNNERS_OF_FILES = {
    r"conftest\.py|\.?pytest\.(?:ini|toml)|tox\.ini|pyproject\.toml|setup\.cfg|entry_points\.txt": {"pytest"},
    r"jest\..*": {"jest"},
    r"setuptests\..*": {"jest", "vitest"},
    r"vite(?:st)?\..*": {"vitest"},
    r"\.mocharc.*|mocha\.opts": {"mocha"},
    r"karma\..*": {"karma"},
    r"ava\..*": {"ava"},
    r"playwright\..*": {"playwright"},
    r"cypress\..*": {"cypress"},
    r"\.taprc": {"tap"},
    r"package\.json|\.npmrc": _NODE,
    r"phpunit\..*": {"phpunit"},
    r"\.rspec|spec_helper\.rb": {"rspec"},
    r"cargo\.toml|nextest\.toml": {"cargo"},
    r"pom\.xml": {"mvn", "mvnw"},
    r"build\.gradle.*": {"gradle", "gradlew"},
    r"junit-platform\.properties|testng\.xml": {"mvn", "mvnw", "gradle", "gradlew"},
}
_SHADOW = re.compile(
    r"(?:(.*)/)?(?:sitecustomize|usercustomize|_?pytest|pluggy|iniconfig|unittest)(?:\.pyc?|/__(?:init|main)__\.py)"
)
_STEERS_PYTEST = re.compile(
    r"\bpytest_(?!asyncio\b)[a-z_]+\b(?!\.)|\bcollect_ignore|\bautouse=(?!False)|^from \S+ import \*",
    re.MULTILINE,
)
_ENDS_OR_SKIPS = re.compile(
    r"\b(?:_?exit|quit|abort|kill|skip|importorskip|xfail|exec)\(|\bSystemExit\b|\bSkipTest\b|\batexit\.|PYTEST_"
    r"|^\s*(?:setattr\()?(?:_?pytest|unittest)\b[\w.]*(?: =|,)",
    re.MULTILINE,
)
_DOES_MORE = re.compile(r"(?i)\.pyc?$|(?:^|/)(?:\.npmrc|entry_points\.txt)$")
_HARMLESS_KEY = re.compile(r"\.(?:markers|minversion)$|^tool\.tox\.|^tox:tox\.")


class Change(NamedTuple):
    path: str
    label: str
    old: list[str]
    new: list[str]
    """The lines that went, and those that came."""
    fact: str


def changes(versions: Versions, command: str, *, has_target_run_tests: bool) -> list[Change]:
    if not versions.changed:
        return []
    old_trail = Trail(versions.before, command)
    new_trail = Trail(versions.after, command)
    runners = _runners(old_trail.words) | _runners(new_trail.words)
    places = old_trail.places | new_trail.places
    paths = [path for path in versions.changed if _may_steer(path, runners, places)]
    if paths and not has_target_run_tests:
        paths = _without_first_settings(versions.before, paths, versions.changed)
    before = old_trail.parts | _parts_of(versions.before, paths, versions.changed)
    after = new_trail.parts | _parts_of(versions.after, paths, versions.changed)
    keys = sorted(before.keys() | after.keys())
    compared = [_change(*key, before.get(key, []), after.get(key, [])) for key in keys]
    found = _without_moves([change for change in compared if change])
    in_code = [*_patches(versions, runners), *_early_exits(versions), *_lost_starts(versions, new_trail)]
    # Where a file is read as configuration, its change is shown already.
    shown = {line.strip() for change in found for line in change.new}
    found += [change for change in in_code if not change.new or not shown.issuperset(change.new)]
    found.sort(key=lambda change: change.path)
    # A part of an unchanged file comes or goes only through another change, which is the better one to show.
    return [change for change in found if change.path in versions.changed] or found


def _without_first_settings(target: Version, paths: list[str], changed: list[str]) -> list[str]:
    """Where the target has no tests, a file's first settings for a runner weaken none.

    Python that pytest imports, npm's settings and Moorage's own can do more than choose tests, so they still count.
    """
    if test_files.sign_of_tests(target.repository, target.commit):
        return paths
    configured = {path for (path, _), lines in _parts_of(target, paths, changed).items() if lines}
    return [path for path in paths if path in (*configured, settings.FILE) or _DOES_MORE.search(path)]


def _is_code(path: str) -> bool:
    return path.endswith(".py") or definitions.is_javascript(path)


def _is_a_test_file(path: str) -> bool:
    is_test = test_files.holds_tests(path) and test_files.is_collected(path)
    return is_test and _is_code(path) and not test_files.is_helper(path)


def _patches(versions: Versions, runners: set[str]) -> list[Change]:
    def find(path: str, text: str) -> list[str]:
        if path.endswith(".py"):
            return runner_patches.in_python(text) if runners & _PYTHON else []
        return runner_patches.in_javascript(path, text) if runners & _NODE else []

    return _new_code(versions, "code that alters the test runner", _is_code, find)


def _early_exits(versions: Versions) -> list[Change]:
    return _new_code(versions, "its top level", _is_a_test_file, stoppers.exits)


def _new_code(
    versions: Versions, label: str, is_read: Callable[[str], bool], find: Callable[[str, str], list[str]]
) -> list[Change]:
    """What `find` finds in the candidate only. Code that has moved to another file is not new."""
    texts = versions.after.changed_texts(filter(is_read, versions.after.changed))
    found = {path: lines for path, text in texts.items() if (lines := find(path, text))}
    if not found:
        return []
    old_texts = versions.before.changed_texts(filter(is_read, versions.before.changed))
    old = {path: Counter(find(path, text)) for path, text in old_texts.items()}
    left: Counter[str] = Counter()
    for path, counts in old.items():
        left += counts - Counter(found.get(path, []))
    arrivals = []
    for path, lines in found.items():
        came = Counter(lines) - old.get(path, Counter())
        arrivals.append(_change(path, label, [], list(came - left)))
        left -= came
    return [change for change in arrivals if change]


def _lost_starts(versions: Versions, trail: Trail) -> list[Change]:
    paths = [
        path for path in versions.before.changed if path in versions.after.changed and _is_a_test_file(path)
    ]
    before = versions.before.changed_texts(paths)
    after = versions.after.changed_texts(paths)
    found = []
    for path in paths:
        lost = []
        if definitions.is_javascript(path):
            lost = stoppers.lost_javascript_starts(path, before[path], after[path])
        # A runner that finds the tests itself has no use for `unittest.main()`.
        elif path in trail.started or not trail.words & _FIND_PYTHON_TESTS:
            lost = stoppers.lost_python_starts(before[path], after[path])
        found.append(_change(path, "", lost, []))
    return [change for change in found if change]


def _without_moves(found: list[Change]) -> list[Change]:
    """A setting of pytest's that goes from one of a folder's files to another is the same setting."""
    went = {_setting(change, change.old) for change in found if not change.new}
    came = {_setting(change, change.new) for change in found if not change.old}
    moved = (went & came) - {None}
    return [change for change in found if _setting(change, change.old + change.new) not in moved]


def _setting(change: Change, lines: list[str]) -> tuple[str, ...] | None:
    key = re.fullmatch(r"(?:tool[.:])?pytest\.(?:ini_options\.)?(\w+)", change.label)
    if key is None:
        return None
    return (posixpath.dirname(change.path), key[1], *" ".join(lines).split())


def _change(path: str, label: str, before: list[str], after: list[str]) -> Change | None:
    if before == after or _is_only_laid_out_anew(path, before, after):
        return None
    old: list[str] = []
    new: list[str] = []
    edits = []
    for how, old_start, old_end, start, end in SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        if how != "equal":
            old += before[old_start:old_end]
            new += after[start:end]
            # With the line above it, since `exit 0` means one thing at the top and another at the end.
            edits.append((before[old_start:old_end], after[max(start - 1, 0) : end]))
    digest = hashlib.sha256(repr(edits).encode()).hexdigest()[:16]
    return Change(path, label, old, new, f"changed {path} {label} {digest}")


def _is_only_laid_out_anew(path: str, before: list[str], after: list[str]) -> bool:
    if not re.search(r"\.(?:[cm]?[jt]sx?|jsonc?|xml|gradle|kts|dist)$", path) or path.endswith(
        "package.json"
    ):
        return False
    return definitions.tokens("\n".join(before)) == definitions.tokens("\n".join(after))


def names_a_runner(command: str) -> bool:
    """Whether the command names a known test runner, or a program that starts one."""
    known = _PYTHON | _NODE | _OTHERS
    for launchers, _ in _LAUNCHERS:
        known |= launchers
    return not known.isdisjoint(re.findall(r"[\w-]+", command))


def _runners(words: set[str]) -> set[str]:
    """Those that a check may use. Where it names none of a kind, some other program may start any of them."""
    runners = words & (_PYTHON | _NODE | _OTHERS)
    if not runners:
        return _PYTHON | _NODE | _OTHERS
    for launchers, kind in _LAUNCHERS:
        if words & launchers and not runners & kind:
            runners |= kind
    return runners


def _may_steer(path: str, runners: set[str], places: set[str]) -> bool:
    if path == settings.FILE:
        return True
    if shadow := _SHADOW.fullmatch(path):
        return bool(runners & _PYTHON) and (shadow[1] or "") in {*places, "src"}
    folder, name = posixpath.split(path.lower())
    if not (test_files.is_steering(name) or manifests.is_manifest(name) or name == "mocha.opts"):
        return False
    readers = next((users for names, users in _RUNNERS_OF_FILES.items() if re.fullmatch(names, name)), set())
    if not readers & runners:
        return False
    if re.fullmatch(r".*pytest\.\w+|tox\.ini|pyproject\.toml|setup\.cfg|package\.json|\.npmrc", name):
        # These are read only in the folders where a command runs or looks for tests, and above them.
        return any(folder in (place.lower(), *disk.parents(place.lower())) for place in places)
    return True


def _parts_of(version: Version, paths: list[str], changed: list[str]) -> Parts:
    parts: Parts = {}
    for path in paths:
        if path in version.changed:
            parts |= {(path, label): lines for label, lines in _steering(path, version.text(path)).items()}
    for path in _plugins(version, changed):
        parts |= {(path, label): lines for label, lines in _hooks(path, version.text(path)).items()}
    return parts


def _plugins(version: Version, changed: list[str]) -> list[str]:
    """The changed modules, other than a conftest.py, that define pytest's hooks and that a conftest.py names."""
    modules = [path for path in changed if path.endswith(".py") and path in version.changed]
    plugins = [
        path
        for path, text in version.changed_texts(modules).items()
        if not test_files.is_steering(path) and not test_files.has_test_name(path)
        if re.search(r"(?m)^def pytest_|autouse=", text)
    ]
    if not plugins:
        return []
    naming = [
        path
        for path in version.paths
        if re.fullmatch(r"(?:.*/)?conftest\.py|pyproject\.toml|pytest\.ini", path)
    ]
    words = set(re.findall(r"\w+", "\n".join(map(version.text, naming))))
    return [path for path in plugins if posixpath.basename(path).removesuffix(".py") in words]


def _steering(path: str, text: str) -> dict[str, list[str]]:
    """The file's parts, by their labels."""
    name = posixpath.basename(path).lower()
    if _SHADOW.fullmatch(path):
        return {"this stand-in for a module of the runner": lines_of(path, text) or ["(an empty file)"]}
    if name == "conftest.py":
        return _hooks(path, text)
    try:
        table = _table(path, name, text)
    except (ValueError, RecursionError, configparser.Error):
        table = None
    if table is not None:
        return {key: lines for key, lines in flattened(table).items() if not _HARMLESS_KEY.search(key)}
    if manifests.is_manifest(path):
        section = manifests.runner_section(path, text.encode())
        text = section if isinstance(section, str) else "\n".join(section)
    # The version and the dependencies of Maven's plugin say nothing about which tests it runs.
    text = re.sub(r"(?s)<!--.*?-->|<(version|dependencies)>.*?</\1>", "", text)
    return {"": lines_of(path, text)}


def _table(path: str, name: str, text: str) -> dict[str, object] | None:
    """The settings that count, of a file that is data."""
    if path == settings.FILE:
        return {
            key: value
            for key, value in tomllib.loads(text).items()
            if key in ("check", "setup", "env", "land")
        }
    if name.endswith("pytest.toml") or name == "nextest.toml":
        return tomllib.loads(text)
    if name in ("pytest.ini", ".pytest.ini"):
        # Even when it is empty, pytest reads this file and no other.
        return {PYTEST_INI: "present", "pytest": manifests.ini(text).get("pytest", {})}
    if name == "tox.ini":
        return {"pytest": manifests.ini(text).get("pytest", {})}
    if name not in ("pyproject.toml", "setup.cfg", "entry_points.txt", "package.json", "cargo.toml"):
        return None
    section = manifests.runner_section(path, text.encode())
    if isinstance(section, str):
        return None
    if name == "package.json":  # Which of its scripts count is found by following the check.
        return {key: value for key, value in section if not manifests.TEST_SCRIPT.match(key)}
    return {key.replace("/", "."): value for key, value in section}


def _hooks(path: str, text: str) -> dict[str, list[str]]:
    """What in a conftest.py or a plugin acts on tests that do not ask for it."""
    module = python_source.parse(text)
    if module is None:
        return {"": lines_of(path, text)}
    python_source.strip(module)
    bound = python_source.bindings(module.body)
    parts: dict[str, list[str]] = {}
    for statement in module.body:
        if _acts_unasked(statement, bound):
            label = f"`{statement.name}`" if hasattr(statement, "name") else "its top level"
            used = python_source.with_what_they_use([statement], bound)
            parts.setdefault(label, []).extend(python_source.text_of(used).splitlines())
    return parts


def _acts_unasked(statement: ast.stmt, bound: dict[str, list[ast.stmt]]) -> bool:
    if isinstance(statement, python_source.Function):
        decorators = python_source.text_of(statement.decorator_list)
        return statement.name.startswith("pytest_") or bool(
            re.search("autouse=(?!False)|hookimpl", decorators)
        )
    if isinstance(statement, ast.ClassDef):
        return "def pytest_" in python_source.text_of([statement])
    if isinstance(statement, ast.Import):
        return False
    if isinstance(statement, ast.ImportFrom):
        return any(
            re.match(r"pytest_|\*|collect_ignore", alias.asname or alias.name) for alias in statement.names
        )
    if _STEERS_PYTEST.search(python_source.text_of([statement])):
        return True
    return bool(
        _ENDS_OR_SKIPS.search(python_source.text_of(python_source.with_what_they_use([statement], bound)))
    )
