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
OUTPUT = _names("build dist target coverage .cache")
"""Names that people use too. They count at the top of the worktree, or with a sign of a build tool."""
SIGNS = (
    *(
        "../package.json",
        "../Cargo.toml",
        "../build.gradle*",
        "../pom.xml",
        "../build.sbt",
        "../pyproject.toml",
    ),
    *("../setup.py", "../CMakeLists.txt", "../Makefile", "../go.mod", "../pubspec.yaml"),
    *("CMakeCache.txt", "classes", "intermediates", ".rustc_info.json"),
)
BESIDE = {
    "out": ("next.config.*", "tsconfig.json", "build.gradle*"),
    "test-results": ("playwright.config.*",),
    ".output": ("nuxt.config.*",),
    "bin": ("*.csproj", "*.fsproj"),
    "obj": ("*.csproj", "*.fsproj"),
    "_build": ("mix.exs", "dune-project", "conf.py"),
    ".build": ("Package.swift",),
    "Pods": ("Podfile",),
    "vendor": ("composer.json",),
}
"""Names that count only beside the file of the tool that fills them."""
PLACES = (".husky/_", ".yarn/cache", ".yarn/unplugged")
MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")


@dataclass
class Caches:
    root: Path
    extra: list[str]
    """The project's own, as gitignore patterns."""

    def is_file(self, path: str) -> bool:
        return bool(FILES.match(os.path.basename(path))) or self._is_extra(path)

    def is_folder(self, path: str, *, named_by_a_rule: bool) -> bool:
        parent, name = os.path.split(path)
        if FOLDERS.match(name) or f"/{path}".endswith(tuple(f"/{place}" for place in PLACES)):
            return True
        if self._is_extra(f"{path}/") or any(os.path.isfile(f"{self.root}/{path}/{m}") for m in MARKERS):
            return True
        if not named_by_a_rule:  # It merely lies in some ignored folder.
            return False
        if OUTPUT.match(name):
            return not parent or any(any((self.root / path).glob(sign)) for sign in SIGNS)
        return any(any((self.root / parent).glob(sign)) for sign in BESIDE.get(name, ()))

    def ignored_from_within(self, tree: Tree, ignored: list[str]) -> set[str]:
        """The caches whose contents are ignored while they are not, as with a `.gitignore` of `*` inside.

        A source folder of the same name is told apart by its tracked files, or by not ignoring a new one.
        """
        above = {parent for path in ignored for parent in disk.parents(path)}
        named = [f for f in above if self.is_folder(f, named_by_a_rule=True) and not tree.tracks_under(f)]
        return set(map(os.path.dirname, tree.ignores([f"{folder}/any-new-file" for folder in named])))

    def _is_extra(self, path: str) -> bool:
        return bool(self.extra and self._extra_pattern.match_file(path))

    @cached_property
    def _extra_pattern(self) -> "GitIgnoreSpec":
        return settings.patterns(self.extra)
