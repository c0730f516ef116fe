"""A project's set-up and check: those of its parts, unless its task runner or its CI knows better."""

import re
from typing import NamedTuple

from mcp_server.vcs import refs
from mcp_server.workspaces import test_files
from mcp_server.workspaces.creation.drafting import written
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Folder, Line, Project
from mcp_server.workspaces.creation.drafting.written import CiStep

_BUILDS = re.compile(
    r"(?:cmake|meson|ninja|make|\./configure|\./autogen\.sh|mkdir|mix|swift|dotnet|zig|dart|deno|stack|cabal)\b"
)
"""The steps of CI that a test command of an unlisted language may need first."""
_PROGRAM = re.compile(r"(?:^|&& |pipefail -c ')(?:[A-Z_]+=\S* )*([a-z][\w-]*) ")
_OF_THE_SHELL = ("cd", "echo")


class Commands(NamedTuple):
    """Each is typed in the checkout's root."""

    setup: list[Line]
    check: list[Line]


def draft(project: Project, parts: list[Part], ci: list[CiStep]) -> Commands:
    setup = []
    if ".gitmodules" in project.paths:  # First, since the installers may need the submodules.
        setup.append(Line("git submodule update --init --recursive", ".gitmodules"))
    for part in parts:
        setup += _from_root(part.folder, part.recipe.setup)
    check = _check(project, parts, ci)
    if not check:
        _note_no_check(project)
    _note_missing_programs(project, [*setup, *check])
    return Commands(setup, check)


def _from_root(folder: Folder, lines: list[Line]) -> list[Line]:
    return [Line(folder.from_root(line.command), line.source) for line in lines]


def _check(project: Project, parts: list[Part], ci: list[CiStep]) -> list[Line]:
    root = Folder(project, "")
    has_python = any(part.ecosystem == "Python" for part in parts)
    # A task would run Python outside its virtual environment, so that part's own recipe decides.
    if not has_python and (task := written.test_task(root)):
        return [task.line]
    lines = []
    for part in parts:
        lines += _from_root(part.folder, part.recipe.check)
    if lines:
        _note_untested(project, parts)
        return lines
    if task := written.test_task(root):
        prefixes = [part.recipe.run_prefix for part in parts if not part.folder.path]
        return [Line("".join(prefixes[:1]) + task.line.command, task.line.source)]
    return _check_of_ci(project, ci)


def _note_untested(project: Project, parts: list[Part]) -> None:
    tested = {part.folder.path for part in parts if part.recipe.check}
    for part in parts:
        if part.folder.path in tested or not part.folder.path:
            continue
        tests = [
            name for name in part.folder.names() if test_files.is_test(name) and test_files.is_source(name)
        ]
        if tests:
            project.note(
                f"The check does not run {part.folder.full(tests[0])} and its like. Add their command to it."
            )


def _check_of_ci(project: Project, ci: list[CiStep]) -> list[Line]:
    ci = [step for step in ci if not step.is_of_another_job]
    inside = [step for step in ci if not step.folder.startswith(("/", "..", "~")) and "$" not in step.folder]
    # A line of a loop or of an `if` means nothing alone.
    whole = [
        step for step in inside if not re.match(r"(?:if|for|while|then|do|test|\[)\s", step.line.command)
    ]
    if not any(step.runs_tests for step in whole):
        return []
    lines = []
    for step in whole:
        if step.runs_tests or _BUILDS.match(step.line.command):
            command = step.line.command
            if re.search(r"[;#]|\|\|", command):
                return []
            lines.append(Line(Folder(project, step.folder).from_root(command), step.line.source))
    return lines


def _note_no_check(project: Project) -> None:
    sign = None
    if head := refs.commit_of(project.root, "HEAD"):
        sign = test_files.sign_of_tests(project.root, head)
    if sign:
        project.note(
            f"No check was drafted, though {sign} shows tests. Nothing lands until you write `check`."
        )
    else:
        project.note(
            "No check was drafted, since no tests were found. A landing will say that it is untested."
        )


def _note_missing_programs(project: Project, lines: list[Line]) -> None:
    for line in lines:
        # Once a virtual environment is activated, its programs are found there.
        outside_an_environment = line.command.lstrip("(").partition(". .venv/bin/activate")[0]
        for program in _PROGRAM.findall(outside_an_environment):
            if program not in _OF_THE_SHELL and not project.program(program):
                project.note(f"`{program}` is not on PATH. Install it, or the drafted commands will fail.")
