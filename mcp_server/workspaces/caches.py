"""The tables of generated folders and files. Only what git ignores is ever judged here.

A *cache* is written by a tool alone, which can make it again, so it is never saved.
*Build output* is a folder that a tool fills and that people put files in too, so it is saved.
"""

import fnmatch
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mcp_server.workspaces import disk, settings
from mcp_server.workspaces.tree import Tree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Generated = Literal["cache", "output"]


def _names(text: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, text.split())))


FILES = _names(
    """*.pyc *.pyo *.tsbuildinfo next-env.d.ts .coverage .coverage.* coverage.xml lcov.info .eslintcache
    .stylelintcache .DS_Store Thumbs.db *.o *.class .pnp.cjs .pnp.loader.mjs install-state.gz .dmypy.json
    .phpunit.result.cache npm-debug.log* yarn-error.log pnpm-debug.log*"""
)
FOLDERS = _names(
    """node_modules bower_components .next .nuxt .svelte-kit .astro .angular .turbo .parcel-cache .vite
    .docusaurus .swc .nyc_output .pnpm-store .sass-cache storybook-static playwright-report
    __pycache__ .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis .tox .nox .eggs
    *.egg-info htmlcov .gradle .kotlin .dart_tool .zig-cache zig-out .stack-work dist-newstyle cmake-build-*"""
)
"""Caches, by names that only tools use."""
_PYTHON = "pyproject.toml setup.py"
_GRADLE = "build.gradle* settings.gradle*"
SIGNED_CACHES = {"Pods": "Podfile", ".build": "Package.swift", ".output": "nuxt.config.*"}
"""Caches whose names count only with a sign, in the folder above, of the tool that owns them."""
OUTPUT = {
    "build": f"""package.json {_PYTHON} {_GRADLE} Makefile CMakeLists.txt meson.build pubspec.yaml
        build/CMakeCache.txt build/build.ninja build/classes build/intermediates""",
    "dist": f"package.json {_PYTHON} Makefile .goreleaser.y*ml",
    "target": "Cargo.toml pom.xml build.sbt project.clj target/debug target/release target/classes",
    "coverage": "package.json pubspec.yaml coverage/lcov.info coverage/.resultset.json",
    ".cache": "package.json compile_commands.json .cache/clangd",
    "out": "next.config.* tsconfig.json build.gradle*",
    "test-results": "playwright.config.*",
    "bin": "*.csproj *.fsproj",
    "obj": "*.csproj *.fsproj",
    "_build": "mix.exs dune-project conf.py",
    "vendor": "composer.json",
}
"""Build output. Each name counts only with a sign, in the folder above, of a tool that fills it."""
PLACES = (".husky/_", ".yarn/cache", ".yarn/unplugged")
MARKERS = ("CACHEDIR.TAG", "conda-meta/history")
OF_A_VENV = _names("bin lib lib64 include share etc man pyvenv.cfg .gitignore .lock CACHEDIR.TAG")
"""People run `python -m venv experiment` and then work in that folder, so only these parts of it are caches."""


def is_in_named_cache(path: str) -> bool:
    """Whether a path lies in a folder whose name alone shows it to be a cache."""
    return any(map(FOLDERS.match, path.split("/")[:-1]))


@dataclass
class Caches:
    root: Path
    extra: list[str]
    """The project's own, as gitignore patterns."""

    def is_file(self, path: str) -> bool:
        return bool(FILES.match(os.path.basename(path))) or self._is_of_a_venv(path) or self._is_extra(path)

    def is_folder(self, path: str, *, named_by_a_rule: bool) -> bool:
        """Whether the folder is generated at all, as a cache or as build output."""
        return self.kind_of_folder(path, named_by_a_rule=named_by_a_rule) is not None

    def kind_of_folder(self, path: str, *, named_by_a_rule: bool) -> Generated | None:
        """`named_by_a_rule` is false for a folder that is ignored only because one above it is."""
        parent, name = os.path.split(path)
        if FOLDERS.match(name) or f"/{path}".endswith(tuple(f"/{place}" for place in PLACES)):
            return "cache"
        if self._is_extra(f"{path}/") or self._is_of_a_venv(path):
            return "cache"
        is_venv = self._has(path, "pyvenv.cfg")
        if not is_venv and any(self._has(path, marker) for marker in MARKERS):
            return "cache"
        if name == ".venv":  # Its own parts are caches. Anything beside them may be a person's.
            return "output"
        if is_venv or not named_by_a_rule:
            return None
        signs = SIGNED_CACHES.get(name) or OUTPUT.get(name, "")
        if not any(any((self.root / parent).glob(sign)) for sign in signs.split()):
            return None
        return "cache" if name in SIGNED_CACHES else "output"

    def ignored_from_within(self, tree: Tree, ignored: list[str]) -> dict[str, Generated]:
        """The generated folders whose contents are ignored while they are not, as with a `.gitignore` of `*` inside.

        A source folder of the same name is told apart by its tracked files, or by not ignoring a new one.
        """
        above = {parent for path in ignored for parent in disk.parents(path)}
        named = {
            folder: kind
            for folder in above
            if (kind := self.kind_of_folder(folder, named_by_a_rule=True)) and not tree.tracks_under(folder)
        }
        ignoring = map(os.path.dirname, tree.ignores([f"{folder}/any-new-file" for folder in named]))
        return {folder: named[folder] for folder in ignoring}

    def _has(self, folder: str, name: str) -> bool:
        return os.path.isfile(f"{self.root}/{folder}/{name}")

    def _is_of_a_venv(self, path: str) -> bool:
        parent, name = os.path.split(path)
        return bool(parent and OF_A_VENV.match(name)) and self._has(parent, "pyvenv.cfg")

    def _is_extra(self, path: str) -> bool:
        return bool(self.extra and self._extra_pattern.match_file(path))

    @cached_property
    def _extra_pattern(self) -> "GitIgnoreSpec":
        return settings.patterns(self.extra)
