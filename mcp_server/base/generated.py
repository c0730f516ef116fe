"""The one list of the folders and files that tools generate, as `fnmatch` patterns of their names.

A *cache* is written by a tool alone, which can make it again. *Build output* is a folder that a tool fills and
that people put files in too. `workspaces/loss/caches.py` applies these lists to a worktree.
"""

import fnmatch
import re


def _names(text: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, text.split())))


FILES = _names(
    """*.pyc *.pyo *.tsbuildinfo next-env.d.ts .coverage .coverage.* coverage.xml lcov.info .eslintcache
    .stylelintcache .DS_Store Thumbs.db *.o *.class .pnp.cjs .pnp.loader.mjs install-state.gz .dmypy.json
    .phpunit.result.cache npm-debug.log* yarn-error.log pnpm-debug.log*"""
)


CACHE_FOLDERS = """
    node_modules bower_components .next .nuxt .svelte-kit .astro .angular .turbo .parcel-cache .vite
    .docusaurus .swc .nyc_output .pnpm-store .sass-cache storybook-static playwright-report __pycache__
    .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis .tox .nox .eggs *.egg-info
    htmlcov .gradle .kotlin .dart_tool .zig-cache zig-out .stack-work dist-newstyle cmake-build-*
""".split()
"""Caches, by names that only tools use."""
FOLDERS = _names(" ".join(CACHE_FOLDERS))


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


def holds_installed_packages(cache: str) -> bool:
    """Whether a cache is one that a set-up command fills, and not one that tools fill as they run."""
    name = cache.rpartition("/")[2]
    return name in ("node_modules", "bower_components", "Pods", ".venv", "venv", "pyvenv.cfg")


def is_usually_generated(name: str) -> bool:
    """For walks that only look, and have nothing but a folder's name to go by."""
    if FOLDERS.match(name):
        return True
    return name in ("build", "dist", "target", ".cache", ".venv", "venv", ".idea")


MANIFESTS = _names(
    """package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml *.lock bun.lockb
    pyproject.toml setup.py setup.cfg requirements*.txt requirements*.in constraints*.txt Pipfile environment.y*ml
    Cargo.toml go.mod go.sum Gemfile *.gemspec composer.json pom.xml build.gradle* settings.gradle* *.lockfile
    libs.versions.toml *.csproj *.fsproj packages.lock.json mix.exs pubspec.yaml Package.swift Package.resolved
    Podfile deno.json .gitmodules .tool-versions .python-version .nvmrc"""
)
"""The files that say what a set-up command installs into the caches."""

LOCK_FILES = _names(
    "package-lock.json pnpm-lock.yaml *.lock bun.lockb *.lockfile packages.lock.json Package.resolved"
)
"""The manifests that a package manager writes by itself."""
