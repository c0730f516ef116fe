"""Telling a project's tests, and the files that steer their runner, by their paths."""

import re
from collections.abc import Callable
from fnmatch import fnmatch, translate
from pathlib import Path

from mcp_server.vcs import objects

# Both lists are gitignore patterns, so that a hosted role's grant can use them too.
TESTS = (
    *("test/", "tests/", "__tests__/", "__mocks__/", "__snapshots__/", "testdata/"),
    *("test_*.py", "*_test.py", "tests.py", "*_test.go", "*_spec.rb", "*_test.rb", "*_test.exs"),
    *("*.test.*", "*.spec.[jt]s", "*.spec.[jt]sx", "*.spec.[cm][jt]s"),
)
STEERING = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "noxfile.py"),
    # Python imports these by itself, or in place of the runner.
    *("sitecustomize.*", "usercustomize.*", "sitecustomize/", "usercustomize/", "pytest.py", "pytest.pyc"),
    *(
        "pytest/",
        "_pytest/",
        "pluggy/",
        "pluggy.py",
        "iniconfig/",
        "iniconfig.py",
        "unittest/",
        "unittest.py",
    ),
    *(
        "jest.config.*",
        "jest.setup.*",
        "setuptests.*",
        "vitest.config.*",
        "vitest.setup.*",
        "vitest.workspace.*",
    ),
    *(".mocharc*", "karma.conf.*", "ava.config.*", "playwright.config.*", "cypress.config.*", ".taprc"),
    *("phpunit.xml*", ".rspec", "spec_helper.rb", "nextest.toml", "junit-platform.properties", "testng.xml"),
)
_SOURCE = re.compile(
    r"(?<!\.d)\.(?:py|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|rb|php|cs|swift|dart|exs?|c|cc|cpp|h|hpp|lua|sh|sql)$"
)
_OUTPUT = re.compile(
    r"(?:^|/)(?:\.[^/]+|_?build|dist|out|target|obj|gen|generated|coverage|htmlcov|vendor|deps|v?env|site-packages)/"
)
_OTHER_TESTS = re.compile(r"Tests?\.(?:cs|swift|php)$|_(?:unit)?test\.(?:c|cc|cpp|dart)$")
_HELPER = re.compile(r"(?i)support|helper|fixture|util|mock|testdata|common|setup")
_TEST_RECIPES = {
    "Makefile": re.compile(rb"(?m)^(?:tests?|check) *:(?!=)"),
    "justfile": re.compile(rb"(?m)^@?tests?\b[^:=\n]*:(?!=)"),
    "package.json": re.compile(rb'"test"\s*:\s*"(?!echo|")'),
}
_LIKELY_COMMANDS = {
    "justfile": "just test",
    "package.json": "npm test",
    "*.py": "python -m pytest",
    "*.[jt]s": "npm test",
    "*.[cm][jt]s": "npm test",
    "*.[jt]sx": "npm test",
    "*.go": "go test ./...",
    "*.rs": "cargo test",
    "*_spec.rb": "bundle exec rspec",
}


def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Letter case is ignored, as it is by some file systems."""
    folders = {pattern[:-1] for pattern in patterns if pattern.endswith("/")}
    names = re.compile("|".join(translate(pattern) for pattern in patterns if not pattern.endswith("/")))

    def matches(path: str) -> bool:
        parts = path.lower().split("/")
        return bool(names.match(parts[-1])) or not folders.isdisjoint(parts[:-1])

    return matches


is_test = _matcher(TESTS)
is_steering = _matcher(STEERING)


def is_output(path: str) -> bool:
    """Whether it lies where tools put what they build or install."""
    return bool(_OUTPUT.search(path))


def is_source(path: str) -> bool:
    return bool(_SOURCE.search(path)) and not is_output(path)


def holds_tests(path: str) -> bool:
    """Whether it is source that is named as a test, or lies among tests."""
    is_named = is_test(path) or _OTHER_TESTS.search(path) or has_test_name(path)
    return bool(is_named) and is_source(path) and not is_steering(path) and not path.endswith("__init__.py")


def has_test_name(path: str) -> bool:
    name = path.rpartition("/")[2]
    return is_test(name) or bool(re.fullmatch(r"tests?\.[cm]?[jt]s", name))


def is_collected(path: str) -> bool:
    """Whether its language's usual runners would look for tests in it."""
    if path.endswith((".py", ".go", ".rb")):
        return has_test_name(path) or bool(re.search(r"(?:^|/)test\w*\.py$", path))
    return holds_tests(path) or path.endswith(".rs")


def is_helper(path: str) -> bool:
    """Of a file among tests: whether its path says that it only serves them."""
    return bool(_HELPER.search(path)) and not has_test_name(path)


def find(repository: Path, commit: str) -> list[str]:
    """The commit's test files. Rust keeps its tests beside the code."""
    paths = objects.paths(repository, commit)
    test_paths = [path for path in paths if holds_tests(path)]
    if any(path.endswith(".rs") for path in paths):
        inline = objects.files_holding(repository, commit, [b"#[test", b"::test]", b"::test("])
        test_paths += sorted(name for name in inline if name.endswith(".rs"))
    return test_paths


def sign_of_tests(repository: Path, commit: str) -> str | None:
    """A file which shows that the commit has tests: a test, or a recipe for running them."""
    if tests := find(repository, commit):
        return tests[0]
    for name, recipe in _TEST_RECIPES.items():
        if recipe.search(objects.content(repository, commit, name) or b""):
            return name
    return None


def likely_command(sign: str) -> str:
    """An example of a check, for a message, in a project that has this sign of tests."""
    return next(
        (command for pattern, command in _LIKELY_COMMANDS.items() if fnmatch(sign, pattern)), "make test"
    )
