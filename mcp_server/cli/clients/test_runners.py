"""Test runners that would also run the tests of a worktree that lies inside the project.

None of them reads git's ignore files. A JavaScript config is a program, so it is judged by its text.
"""

import configparser
import json
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from mcp_server.base import limited_files
from mcp_server.base.config import read_toml
from mcp_server.cli.clients import configs
from mcp_server.cli.clients.connections import Finding

_PYTEST_SKIPS = ["*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"]
_PYTEST_SECTIONS = {
    "pytest.toml": ("pytest",),
    ".pytest.toml": ("pytest",),
    "pytest.ini": ("pytest",),
    ".pytest.ini": ("pytest",),
    "pyproject.toml": ("tool", "pytest"),
    "tox.ini": ("pytest",),
    "setup.cfg": ("tool:pytest",),
}
"""In the order in which pytest looks."""

_PYTEST_FILES = ("conftest.py", "test*/test_*.py", "test_*.py")

_COMMENT_LINE = re.compile(r"(?m)^\s*//.*")
_QUOTE = "['\"`]"
_JEST_CONFINED = re.compile(
    rf"\b(?:roots|testMatch){_QUOTE}?\s*:\s*\[\s*{_QUOTE}(?:<rootDir>/|\./)?\w|\brootDir{_QUOTE}?\s*:\s*{_QUOTE}(?:\./)?\w"
)
_VITEST_CONFINED = re.compile(rf"\b(?:include\s*:\s*\[|dir\s*:)\s*{_QUOTE}(?:\./)?[\w{{]")
_COVERAGE = re.compile(r"\bcoverage\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}")


def crawling(root: Path, folder: str) -> Iterator[Finding]:
    """`folder` is relative to `root`."""
    for runner, advise in (("Jest", _jest), ("Vitest", _vitest), ("pytest", _pytest)):
        if fix := advise(root, folder):
            yield Finding(
                "test runners", "warning", f"{runner} would also run the tests under {folder}.", fix
            )


def _jest(root: Path, folder: str) -> str | None:
    text = _javascript_config(root, "jest", "jest.config.*")
    if text is None or _mentions(text, folder) or _JEST_CONFINED.search(text):
        return None
    return f'Add "<rootDir>/{folder}/" to modulePathIgnorePatterns in its config.'


def _vitest(root: Path, folder: str) -> str | None:
    text = _javascript_config(root, "vitest", "vitest.config.*", "vite.config.*")
    if text is None:
        return None
    text = _COVERAGE.sub("", text)  # Its own `include` and `exclude` do not choose tests.
    if _mentions(text, folder) or _VITEST_CONFINED.search(text):
        return None
    return f'Set test.exclude to [...configDefaults.exclude, "{folder}/**"] in its config.'


def _javascript_config(root: Path, runner: str, own: str, *shared: str) -> str | None:
    """All that configures the runner, or None if the project does not use it."""
    package = configs.load(root / "package.json")
    scripts = re.findall(rf'"[^"]*\b{runner}\b[^"]*"', json.dumps(package.get("scripts")))
    dependencies = json.dumps([package.get("dependencies"), package.get("devDependencies")])
    files = sorted(root.glob(own))
    if not (files or f'"{runner}"' in dependencies or scripts or runner in package):
        return None
    if not files:
        for pattern in shared:
            files += root.glob(pattern)
    texts = [
        limited_files.read_bytes(path).decode("utf-8-sig", "replace") for path in files if path.is_file()
    ]
    text = "\n".join([*texts, json.dumps(package.get(runner)), *scripts])
    return _COMMENT_LINE.sub("", text)


def _mentions(text: str, folder: str) -> bool:
    return any(re.search(rf"(?<![\w-]){re.escape(part)}(?![\w-])", text) for part in folder.split("/"))


def _pytest(root: Path, folder: str) -> str | None:
    options = _pytest_options(root)
    if options is None:
        if not any(any(root.glob(pattern)) for pattern in _PYTEST_FILES):
            return None
        options = {}
    test_paths = _words(options.get("testpaths", "."))
    inside = root / folder
    if not any(inside.is_relative_to(root / path) for path in test_paths):
        return None
    skip_patterns = _words(options.get("norecursedirs", _PYTEST_SKIPS))
    parents_below_root = inside.parents[: len(Path(folder).parts) - 1]
    for step in (inside, *parents_below_root):
        if any(_pytest_skips(step, pattern) for pattern in skip_patterns):
            return None
    added_options = " ".join(_words(options.get("addopts", "")))
    if _mentions(added_options, folder):
        return None
    return f"Set testpaths in its config, or add {folder} to norecursedirs."


def _pytest_skips(folder: Path, pattern: str) -> bool:
    if "/" in pattern:
        return fnmatch(str(folder), f"*/{pattern}")
    return fnmatch(folder.name, pattern)


def _pytest_options(root: Path) -> dict[str, Any] | None:
    for name, keys in _PYTEST_SECTIONS.items():
        if name.endswith(".toml"):
            data = read_toml(root / name)
        else:
            data = _read_ini(root / name)
        section = configs.table_at(data, *keys)
        if section is not None:
            return dict(section.get("ini_options", section))
    return None


def _read_ini(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(limited_files.read_text(path))
    except (OSError, configparser.Error, UnicodeDecodeError):
        return {}  # pytest will say what is wrong with it.
    return {section: dict(parser[section]) for section in parser.sections()}


def _words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(item) for item in value]
    return str(value).split()
