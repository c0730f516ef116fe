"""The tools of each language, in one table, and the *parts* of a project: its folders that have a manifest."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mcp_server.workspaces.creation.drafting import node, package_scripts, python, report_flags
from mcp_server.workspaces.creation.drafting.project import Folder, Project, Recipe, table_at
from mcp_server.workspaces.creation.drafting.written import CiStep

DEEPEST_PART = 2
MOST_PARTS = 12
_NO_PART = re.compile(
    r"(?i)(?:^|/)(?:\..*|_.*|docs?|documentation|website|site|(?:\w+[_-])?(?:example|sample|demo)s?(?:[_-]\w+)?|playground|templates?|tests?|e2e|testdata"
    r"|fixtures?|bench(?:es|marks?)?|fuzz|vendor|third[_-]party|external|node_modules|scripts?|tools?|requirements)(?:/|$)"
)
"""Folders whose manifests are not those of the product."""


def _rust(folder: Folder, ci: list[CiStep]) -> Recipe:
    if not folder.has("Cargo.lock"):
        setup = []
    else:
        setup = [folder.line("cargo fetch --locked", "Cargo.lock")]
    command = "cargo test --workspace" if "workspace" in folder.table("Cargo.toml") else "cargo test"
    return Recipe(setup, [folder.line(command, "Cargo.toml")])


def _go(folder: Folder, ci: list[CiStep]) -> Recipe:
    setup = [folder.line("go mod download", "go.sum")] if folder.has("go.sum") else []
    return Recipe(setup, [folder.line(report_flags.go_test(folder), "go.mod")])


def _ruby(folder: Folder, ci: list[CiStep]) -> Recipe:
    drafted = Recipe(
        [folder.line("bundle install", folder.first_of("Gemfile.lock") or "Gemfile")],
        run_prefix="bundle exec ",
    )
    names = folder.names()
    spec = next((name for name in names if re.fullmatch(r"spec/.*_spec\.rb", name)), None)
    test = next((name for name in names if re.fullmatch(r"test/(?:.*_test|(?:.*/)?test_.*)\.rb", name)), None)
    if spec:
        drafted.check.append(folder.line("bundle exec rspec", spec))
    elif test and folder.has("bin/rails"):
        drafted.check.append(folder.line("bin/rails test", "bin/rails"))
    elif test and folder.has("Rakefile"):
        drafted.check.append(folder.line("bundle exec rake test", "Rakefile"))
    return drafted


def _maven(folder: Folder, ci: list[CiStep]) -> Recipe:
    program = "./mvnw" if folder.has("mvnw") else "mvn"
    return Recipe([], [folder.line(f"{program} --batch-mode test", "pom.xml")])


_GRADLE_FILES = ("settings.gradle.kts", "settings.gradle", "build.gradle.kts", "build.gradle")


def _gradle(folder: Folder, ci: list[CiStep]) -> Recipe:
    program = "./gradlew" if folder.has("gradlew") else "gradle"
    return Recipe([], [folder.line(f"{program} --no-daemon test", folder.first_of(*_GRADLE_FILES) or "")])


def _php(folder: Folder, ci: list[CiStep]) -> Recipe:
    drafted = Recipe([folder.line("composer install", folder.first_of("composer.lock") or "composer.json")])
    if "phpunit/phpunit" in table_at(folder.table("composer.json"), "require-dev"):
        drafted.check.append(folder.line("vendor/bin/phpunit", "composer.json"))
    return drafted


class Ecosystem(NamedTuple):
    name: str
    manifests: tuple[str, ...]
    recipe: Callable[[Folder, list[CiStep]], Recipe]
    """Is given the steps that CI runs in that folder."""


ECOSYSTEMS = (
    Ecosystem("Python", python.MANIFESTS, python.recipe),
    Ecosystem("Node", (package_scripts.MANIFEST,), node.recipe),
    Ecosystem("Rust", ("Cargo.toml",), _rust),
    Ecosystem("Go", ("go.mod",), _go),
    Ecosystem("Ruby", ("Gemfile",), _ruby),
    Ecosystem("Maven", ("pom.xml",), _maven),
    Ecosystem("Gradle", _GRADLE_FILES, _gradle),
    Ecosystem("PHP", ("composer.json",), _php),
)


@dataclass(frozen=True)
class Part:
    ecosystem: str
    folder: Folder
    recipe: Recipe


def parts_of(project: Project, ci: list[CiStep]) -> list[Part]:
    """The outermost first."""
    shallow = [path for path in project.paths if path.count("/") <= DEEPEST_PART]
    parts = []
    for ecosystem in ECOSYSTEMS:
        with_a_manifest = {
            posixpath.dirname(path) for path in shallow if posixpath.basename(path) in ecosystem.manifests
        }
        taken: list[Folder] = []
        for path in sorted(with_a_manifest):
            if not _NO_PART.search(path) and not any(_covers(ecosystem, outer, path) for outer in taken):
                taken.append(Folder(project, path))
        for folder in taken[:MOST_PARTS]:
            own_steps = [step for step in ci if step.folder == folder.path]
            parts.append(Part(ecosystem.name, folder, ecosystem.recipe(folder, own_steps)))
        if left_out := taken[MOST_PARTS:]:
            project.note(
                f"{len(left_out)} more {ecosystem.name} folders, such as {left_out[0].path}, were not drafted."
            )
    return sorted(parts, key=lambda part: bool(part.folder.path))


def _covers(ecosystem: Ecosystem, outer: Folder, path: str) -> bool:
    """Whether the outer folder's tools install and test this one too."""
    if not path.startswith(outer.full("")):
        return False
    if ecosystem.name == "Node":
        return node.has_member(outer, path.removeprefix(outer.full("")))
    if ecosystem.name == "Rust":
        return "workspace" in outer.table("Cargo.toml")
    if ecosystem.name == "Python":
        return python.has_packages_to_install(outer)
    return ecosystem.name != "Go"  # `./...` stops at another module.
