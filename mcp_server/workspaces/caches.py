"""Which ignored files a tool can make again. Only what git ignores is ever judged here."""

import fnmatch
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_server.workspaces import disk, settings
from mcp_server.workspaces.tree import Tree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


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
    __pycache__ .venv .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis .tox .nox .eggs
    *.egg-info htmlcov .gradle .kotlin .dart_tool .zig-cache zig-out .stack-work dist-newstyle cmake-build-*"""
)
"""Names that only tools use."""
_PYTHON = "pyproject.toml setup.py"
_GRADLE = "build.gradle* settings.gradle*"
OUTPUT = {
    "build": f"""package.json {_PYTHON} {_GRADLE} Makefile CMakeLists.txt meson.build pubspec.yaml
        build/CMakeCache.txt build/build.ninja build/classes build/intermediates""",
    "dist": f"package.json {_PYTHON} Makefile .goreleaser.y*ml",
    "target": "Cargo.toml pom.xml build.sbt project.clj target/debug target/release target/classes",
    "coverage": "package.json pubspec.yaml coverage/lcov.info coverage/.resultset.json",
    ".cache": "package.json compile_commands.json .cache/clangd",
    "out": "next.config.* tsconfig.json build.gradle*",
    "test-results": "playwright.config.*",
    ".output": "nuxt.config.*",
    "bin": "*.csproj *.fsproj",
    "obj": "*.csproj *.fsproj",
    "_build": "mix.exs dune-project conf.py",
    ".build": "Package.swift",
    "Pods": "Podfile",
    "vendor": "composer.json",
}
"""Names that people use too. Each counts only with a sign, in the folder above, of a tool that fills it."""
PLACES = (".husky/_", ".yarn/cache", ".yarn/unplugged")
MARKERS = ("CACHEDIR.TAG", "conda-meta/history")
OF_A_VENV = _names("bin lib lib64 include share etc man pyvenv.cfg .gitignore .lock CACHEDIR.TAG")
"""People run `python -m venv experiment` and then work in that folder, so only these parts of it are caches."""


@dataclass
class Caches:
    root: Path
    extra: list[str]
    """The project's own, as gitignore patterns."""

    def is_file(self, path: str) -> bool:
        return bool(FILES.match(os.path.basename(path))) or self._is_of_a_venv(path) or self._is_extra(path)

    def is_folder(self, path: str, *, named_by_a_rule: bool) -> bool:
        parent, name = os.path.split(path)
        if FOLDERS.match(name) or f"/{path}".endswith(tuple(f"/{place}" for place in PLACES)):
            return True
        if self._is_extra(f"{path}/") or self._is_of_a_venv(path):
            return True
        if self._has(path, "pyvenv.cfg"):
            return False
        if any(self._has(path, marker) for marker in MARKERS):
            return True
        if not named_by_a_rule:  # It merely lies in some ignored folder.
            return False
        return any(any((self.root / parent).glob(sign)) for sign in OUTPUT.get(name, "").split())

    def ignored_from_within(self, tree: Tree, ignored: list[str]) -> set[str]:
        """The caches whose contents are ignored while they are not, as with a `.gitignore` of `*` inside.

        A source folder of the same name is told apart by its tracked files, or by not ignoring a new one.
        """
        above = {parent for path in ignored for parent in disk.parents(path)}
        named = [f for f in above if self.is_folder(f, named_by_a_rule=True) and not tree.tracks_under(f)]
        return set(map(os.path.dirname, tree.ignores([f"{folder}/any-new-file" for folder in named])))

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
