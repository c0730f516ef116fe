"""Who may change what. A coder changes no test and nothing that steers the runner; a tester only tests."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from mcp_server.base import disk
from mcp_server.devloop.state import State
from mcp_server.workspaces.checking import recipes
from mcp_server.workspaces.checking.following import RUN_OR_READ
from mcp_server.workspaces.checking.manifests import is_manifest
from mcp_server.workspaces.test_files import is_steering, is_test

Rule = Literal["code", "tests", "scaffold", "setup", "nothing", "anything"]

_LOCK = re.compile(r"(?:\.lockb?|-lock\.\w+|go\.sum)$")


def is_lock_file(path: str) -> bool:
    return bool(_LOCK.search(path))


_NAME_OF_A_SUITE = re.compile(
    r"test|spec|accept|e2e|integration|feature|postman|hurl|conformance", re.IGNORECASE
)


def files_of_command(command: str, committed: list[str]) -> list[str]:
    """What an acceptance command consists of: the files that it names, and the folders of tests around those."""
    words = {word.removeprefix("./").rstrip("/") for word in re.findall(r"[\w./@+-]+", command)}
    words |= {name for word in words for name in recipes.FILES.get(word, ())}
    files = {path for path in words.intersection(committed) if not is_manifest(path)}
    folders = {folder for path in committed for folder in disk.parents(path)}
    around = (words | {path.rpartition("/")[0] for path in files}) & folders
    return sorted(files | {folder for folder in around if _NAME_OF_A_SUITE.search(folder)})


def tests_path(state: State, unit_id: str) -> str:
    return state.test_files.get(unit_id) or state.tests_path.replace("{unit}", unit_id)


def test_file_named_in(contract: str, state: State, unit_id: str) -> str | None:
    """The path on a contract's line `tests: PATH`, if a tester may write it and the test command can run it."""
    line = re.search(r"(?m)^\s*tests: *(?:\./)?(\w[\w./@+-]*\.\w+)\s*$", contract)
    if line is None or "{unit}" in state.commands.test:
        return None
    path = line[1]
    if {"", ".", "..", ".git"}.intersection(path.split("/")):
        return None
    owners = Ownership(state)
    if not is_test(path) or is_steering(path) or owners.is_protected(path):
        return None
    own_folder = state.tests_path.replace("{unit}", unit_id)
    if "{unit}" in state.tests_path and owners.is_unit_test(path) and not path.startswith(own_folder):
        return None
    return path


@dataclass
class Ownership:
    state: State

    @cached_property
    def _unit_tests(self) -> re.Pattern[str]:
        pattern = re.escape(self.state.tests_path.rstrip("/")).replace(r"\{unit\}", "[a-z-]+-(?:be|fe|mw|db)")
        return re.compile(pattern + "(?:/|$)", re.IGNORECASE)

    @cached_property
    def _scripts(self) -> set[str]:
        """The files that the test commands run, or take their configuration from."""
        text = f"{self.state.commands.test}\n{self.state.commands.regression or ''}"
        if self.state.check:
            text += f"\n{self.state.check.command}"
        named = {word.removeprefix("./") for word in RUN_OR_READ.findall(text)}
        modules = {word.replace(".", "/") + ".py" for word in re.findall(r"\s-[mp] *([\w.]+)", text)}
        return named | modules | {name for word in named for name in recipes.FILES.get(word, ())}

    def is_unit_test(self, path: str) -> bool:
        return bool(self._unit_tests.match(path)) or path in self.state.test_files.values()

    def is_protected(self, path: str) -> bool:
        return any(f"{path}/".casefold().startswith(f"{judge}/".casefold()) for judge in self.state.protected)

    def is_guarded(self, path: str) -> bool:
        """Whether a coder must leave the whole file alone."""
        named = path in self._scripts and not is_manifest(path)
        return (
            named or self.is_protected(path) or self.is_unit_test(path) or is_test(path) or is_steering(path)
        )

    def is_watched(self, path: str) -> bool:
        """Whether a file matters even when git ignores it. Installed packages and build output do not."""
        in_tests = self.is_unit_test(path) or path.lower().startswith(("test/", "tests/"))
        if in_tests or "site-packages/" in path:
            return in_tests
        return is_steering(path) or is_manifest(path) or path in self._scripts

    def allows(
        self, rule: Rule, path: str, unit_id: str | None, was_there_at_start: Callable[[str], bool]
    ) -> bool:
        """Under the rule `code`, a manifest's runner section is checked apart from this."""
        if rule != "anything" and self.is_protected(path):
            return False
        if rule == "code":
            return not self.is_guarded(path)
        if rule == "scaffold":
            return not self.is_unit_test(path)
        if rule == "setup":  # It runs the coder's code. What it installs elsewhere may hold anything.
            above_tests = self.state.tests_path.startswith(path[: path.rfind("/") + 1])
            return not (self.is_unit_test(path) or (above_tests and self.is_guarded(path)))
        if rule != "tests":
            return rule == "anything"
        own = tests_path(self.state, unit_id or "").rstrip("/")
        is_own = path == own or path.startswith(own + "/")
        if path in self.state.named_tests and not is_steering(path):
            return is_own or was_there_at_start(path)
        return is_own and not was_there_at_start(path)
