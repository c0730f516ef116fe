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
    if text is None or _names(text, folder) or _JEST_CONFINED.search(text):
        return None
    return f'Add "<rootDir>/{folder}/" to modulePathIgnorePatterns in its config.'


def _vitest(root: Path, folder: str) -> str | None:
    text = _javascript_config(root, "vitest", "vitest.config.*", "vite.config.*")
    if text is None or _names(text := _COVERAGE.sub("", text), folder) or _VITEST_CONFINED.search(text):
        return None
    return f'Set test.exclude to [...configDefaults.exclude, "{folder}/**"] in its config.'


def _javascript_config(root: Path, runner: str, own: str, *shared: str) -> str | None:
    """All that configures the runner, or None if the project does not use it."""
    package = configs.load(root / "package.json")
    scripts = re.findall(rf'"[^"]*\b{runner}\b[^"]*"', json.dumps(package.get("scripts")))
    needed = f'"{runner}"' in json.dumps([package.get("dependencies"), package.get("devDependencies")])
    files = sorted(root.glob(own))
    if not (files or needed or scripts or runner in package):
        return None
    files = files or [path for pattern in shared for path in root.glob(pattern)]
    texts = [
        limited_files.read_bytes(path).decode("utf-8-sig", "replace") for path in files if path.is_file()
    ]
    return re.sub(r"(?m)^\s*//.*", "", "\n".join([*texts, json.dumps(package.get(runner)), *scripts]))


def _names(text: str, folder: str) -> bool:
    return any(re.search(rf"(?<![\w-]){re.escape(part)}(?![\w-])", text) for part in folder.split("/"))


def _pytest(root: Path, folder: str) -> str | None:
    options = _pytest_options(root)
    if options is None and not any(
        any(root.glob(each)) for each in ("conftest.py", "test*/test_*.py", "test_*.py")
    ):
        return None
    options = options or {}
    skips, paths = _words(options.get("norecursedirs", _PYTEST_SKIPS)), _words(options.get("testpaths", "."))
    inside = root / folder
    if not any(inside.is_relative_to(root / path) for path in paths):
        return None
    for step in (inside, *inside.parents[: len(Path(folder).parts) - 1]):
        if any(
            fnmatch(str(step), f"*/{skip}") if "/" in skip else fnmatch(step.name, skip) for skip in skips
        ):
            return None
    if _names(" ".join(_words(options.get("addopts", ""))), folder):
        return None
    return f"Set testpaths in its config, or add {folder} to norecursedirs."


def _pytest_options(root: Path) -> dict[str, Any] | None:
    for name, keys in _PYTEST_SECTIONS.items():
        data: Any = read_toml(root / name) if name.endswith(".toml") else _read_ini(root / name)
        for key in keys:
            data = data.get(key) if isinstance(data, dict) else None
        if isinstance(data, dict):
            return dict(data.get("ini_options", data))
    return None


def _read_ini(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(limited_files.read_text(path))
    except (OSError, configparser.Error, UnicodeDecodeError):
        return {}  # pytest will say what is wrong with it.
    return {section: dict(parser[section]) for section in parser.sections()}


def _words(value: Any) -> list[str]:
    return [str(each) for each in value] if isinstance(value, list) else str(value).split()
