"""A *manifest* is a file that the test runner shares with other tools. Only a part of it steers the runner."""

import configparser
import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

TEST_SCRIPT = re.compile(r"(?:pre|post)?(?:test|accept|e2e)")


def _keys(load: Callable[[str], Any], *paths: str) -> Callable[[str], Any]:
    """For manifests that are data: what is at each of `paths`, whose keys are joined by slashes."""

    def pick(text: str) -> list[Any]:
        document = load(text)
        picked = []
        for path in paths:
            value = document
            for key in path.split("/"):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                picked.append((path, value))
        return picked

    return pick


def ini(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _package(text: str) -> list[Any]:
    scripts = dict(_keys(json.loads, "scripts")(text)).get("scripts", {})
    tests = sorted(pair for pair in dict(scripts).items() if TEST_SCRIPT.match(pair[0]))
    return [*_keys(json.loads, "jest", "jest-junit", "mocha", "ava", "vitest", "tap")(text), *tests]


def _blocks(opening: str) -> Callable[[str], Any]:
    """For manifests that are programs: each `{ … }` that follows `opening`."""

    def pick(text: str) -> list[str]:
        blocks = []
        end = 0
        while match := re.compile(opening + r"\s*\{").search(text, end):
            end = _end_of_block(text, match.end())
            blocks.append(text[match.start() : end])
        return blocks

    return pick


def _end_of_block(text: str, start: int) -> int:
    """`start` is just inside its opening brace. A block that is never closed ends with the text."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(text)


_VITE = _blocks(r"\btest\s*:")
_GRADLE = _blocks(r"""(?:\btest|[("'<]+[tT]est[)"'>(]+)""")
MANIFESTS: dict[str, Callable[[str], Any]] = {
    # A shared manifest: how to pick out the part of it that steers the runner.
    "pyproject.toml": _keys(tomllib.loads, "tool/pytest", "tool/tox", "project/entry-points/pytest11"),
    "setup.cfg": _keys(ini, "tool:pytest", "pytest", "tox:tox", "options.entry_points/pytest11"),
    "entry_points.txt": _keys(ini, "pytest11"),
    "package.json": _package,
    ".npmrc": re.compile(r"(?m)^\s*(?:script-shell|node-options).*").findall,
    "cargo.toml": _keys(tomllib.loads, "test", "lib/test", "lib/harness", "package/autotests"),
    "pom.xml": lambda text: [
        *(part.partition("</plugin>")[0] for part in text.split("<plugin>")[1:] if "surefire" in part),
        *re.findall(r"<(?:skipTests|maven\.test\.[\w.]+)>[^<]*", text),
    ],
    **dict.fromkeys(("vite.config.js", "vite.config.ts", "vite.config.mjs", "vite.config.mts"), _VITE),
    **dict.fromkeys(("build.gradle", "build.gradle.kts"), _GRADLE),
}


def is_manifest(path: str) -> bool:
    return path.lower().rpartition("/")[2] in MANIFESTS


def runner_section(path: str, content: bytes | None) -> Any:
    """A manifest that cannot be read counts whole."""
    text = (content or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if not text.strip():
        return []
    pick = MANIFESTS[path.lower().rpartition("/")[2]]
    try:
        return pick(text)
    except (ValueError, TypeError, RecursionError, configparser.Error):
        return text
