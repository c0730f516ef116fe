"""The set-up and the check of a folder with a `package.json`: npm, pnpm, Yarn or Bun."""

import posixpath
import re
from fnmatch import fnmatchcase

from mcp_server.workspaces.creation.drafting import report_flags, written
from mcp_server.workspaces.creation.drafting.package_scripts import (
    CALL_OF_A_SCRIPT,
    MANIFEST,
    all_that_it_runs,
    scripts_of,
)
from mcp_server.workspaces.creation.drafting.project import Folder, Line, Recipe, texts_at, value_at
from mcp_server.workspaces.creation.drafting.written import CiStep

_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "bun.lock": "bun install --frozen-lockfile",
    "bun.lockb": "bun install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
}
_WITHOUT_A_LOCK_FILE = {
    # A lock file that these wrote would be an uncommitted change in every worktree.
    "npm": "npm install --no-package-lock",
    "pnpm": "pnpm install --no-lockfile",
    "yarn": "yarn install --no-lockfile",
    "bun": "bun install --no-save",
}
_IN_EVERY_WORKSPACE = {
    "npm": "npm run test --workspaces --if-present",
    "pnpm": "pnpm --recursive run test",
    "yarn": "yarn workspaces run test",
    "bun": "bun run --filter '*' test",
}
_TEST_SCRIPTS = ("test", "test:ci", "test:unit", "test:run", "tests", "unit")


def _lock_file(folder: Folder) -> str | None:
    """A project that has changed its package manager may still have the old one's lock file."""
    present = list(filter(folder.has, _BY_LOCK_FILE))
    declared = _declared_manager(folder)
    for name in present:
        if declared in (None, _BY_LOCK_FILE[name].split()[0]):
            return name
    return None


def _declared_manager(folder: Folder) -> str | None:
    name = str(value_at(folder.table(MANIFEST), "packageManager")).partition("@")[0]
    return name if name in _WITHOUT_A_LOCK_FILE else None


def package_manager(folder: Folder) -> str:
    if lock_file := _lock_file(folder):
        return _BY_LOCK_FILE[lock_file].split()[0]
    if folder.has("pnpm-workspace.yaml"):
        return "pnpm"
    return _declared_manager(folder) or "npm"


def has_workspaces(folder: Folder) -> bool:
    return bool(
        folder.table(MANIFEST).get("workspaces") or folder.table("pnpm-workspace.yaml").get("packages")
    )


def has_member(folder: Folder, path: str) -> bool:
    """Whether the folder's workspace has the one at this path from there."""
    patterns = [
        *texts_at(folder.table(MANIFEST), "workspaces"),
        *texts_at(folder.table(MANIFEST), "workspaces", "packages"),
        *texts_at(folder.table("pnpm-workspace.yaml"), "packages"),
    ]
    return any(fnmatchcase(path, posixpath.normpath(pattern)) for pattern in patterns)


def _is_modern_yarn(folder: Folder) -> bool:
    return "\n__metadata:" in folder.text("yarn.lock")[:1000]


def recipe(folder: Folder, ci: list[CiStep]) -> Recipe:
    check = _check(folder, ci)
    if check:
        check = [*_build_before_the_tests(folder, ci), *check]
    return Recipe([_install(folder)], check)


def _install(folder: Folder) -> Line:
    lock_file = _lock_file(folder)
    if lock_file is None:
        return folder.line(_WITHOUT_A_LOCK_FILE[package_manager(folder)], MANIFEST)
    if lock_file == "yarn.lock" and _is_modern_yarn(folder):
        return folder.line("yarn install --immutable", lock_file)
    return folder.line(_BY_LOCK_FILE[lock_file], lock_file)


def _scripts_run_by(ci: list[CiStep], scripts: dict[str, str]) -> list[tuple[str, CiStep]]:
    return [
        (name, step) for step in ci for name in CALL_OF_A_SCRIPT.findall(step.line.command) if name in scripts
    ]


def _check(folder: Folder, ci: list[CiStep]) -> list[Line]:
    scripts = scripts_of(folder)
    lines: list[Line] = []
    for name in filter(scripts.__contains__, _TEST_SCRIPTS):
        line = _test_script(folder, scripts, name)
        if line and name == "test":
            return [line]
        if line and not lines:
            lines.append(line)
    # With no script for the whole suite, each that CI runs is a part of it.
    first_job = [step for step in ci if not step.is_of_another_job]
    for name in dict.fromkeys(name for name, _ in _scripts_run_by(first_job, scripts) if "test" in name):
        line = _test_script(folder, scripts, name)
        if line and line not in lines:
            lines.append(line)
    _note_scripts_left_out(folder, scripts, lines)
    return lines or _check_of_workspaces(folder)


def _note_scripts_left_out(folder: Folder, scripts: dict[str, str], lines: list[Line]) -> None:
    drafted = [name for line in lines for name in CALL_OF_A_SCRIPT.findall(line.command)]
    others = [name for name in scripts if name.startswith("test:") and name not in drafted]
    parts = [name for name in others if not re.search("watch|cov|debug|update|ui$", name)]
    if parts and not has_workspaces(folder):
        folder.project.note(f"The check does not run {', '.join(parts[:5])} of {folder.full(MANIFEST)}.")


def _test_script(folder: Folder, scripts: dict[str, str], name: str) -> Line | None:
    """None if it tests nothing, never ends or is not safe."""
    # `npm init` writes a script that only says "no test specified".
    if re.fullmatch(r"(?:echo\b[^&;]*)?(?:&& *)?(?:exit \d|true)?", scripts[name].strip()):
        return None
    line = folder.line(f"{package_manager(folder)} run {name}", MANIFEST)
    text = written.with_what_it_calls(folder, all_that_it_runs(scripts, name))
    if re.search(r"--watch(?:All)?(?![\w=-])", text):  # Under CI a runner watches only if it is asked to.
        folder.project.note(
            f"The check does not run `{name}` of {line.source}, which watches and never ends."
        )
        return None
    if not written.is_safe(folder.project, line, text):
        return None
    if re.search(r"\b(?:playwright|cypress)\b", text):
        folder.project.note(
            f"`{line.command}` of {line.source} needs a browser, which the set-up does not install."
        )
    flags = report_flags.for_script(folder, name, package_manager(folder))
    if not flags:
        report_flags.note_no_report(folder, name)
    return Line(line.command + flags, line.source)


def _check_of_workspaces(folder: Folder) -> list[Line]:
    if not has_workspaces(folder):
        return []
    paths = [name.removesuffix(f"/{MANIFEST}") for name in folder.names() if name.endswith(f"/{MANIFEST}")]
    members = {
        path: Folder(folder.project, folder.full(path)) for path in paths[:500] if has_member(folder, path)
    }
    with_a_script = [path for path, member in members.items() if "test" in scripts_of(member)]
    usable = [
        path for path in with_a_script if _test_script(members[path], scripts_of(members[path]), "test")
    ]
    program = package_manager(folder)
    if len(usable) < len(with_a_script) or not usable:
        return [
            members[path].line(Folder(folder.project, path).from_root(f"{program} run test"), MANIFEST)
            for path in usable
        ]
    if _is_modern_yarn(folder):
        return [folder.line("yarn workspaces foreach --all run test", MANIFEST)]
    return [folder.line(_IN_EVERY_WORKSPACE[program], MANIFEST)]


def _build_before_the_tests(folder: Folder, ci: list[CiStep]) -> list[Line]:
    """Tests may import what the build writes. CI shows whether they do."""
    scripts = scripts_of(folder)
    for name, step in _scripts_run_by(ci, scripts):
        if "test" in name:
            break
        line = Line(f"{package_manager(folder)} run {name}", step.line.source)
        if name == "build" and written.is_safe(folder.project, line, all_that_it_runs(scripts, name)):
            return [line]
    return []
