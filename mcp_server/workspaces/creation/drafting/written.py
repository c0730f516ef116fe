"""The commands that a project has written down: its task runner's `test` task, and the steps of its CI."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mcp_server.host.wire import excerpt
from mcp_server.workspaces.creation.drafting import package_scripts, safety
from mcp_server.workspaces.creation.drafting.project import (
    Folder,
    Line,
    Project,
    list_at,
    table_at,
    texts_at,
    value_at,
)

MOST_WORKFLOWS = 30
_TEST_TASKS = ("test", "tests", "check")
_OF_TESTS = re.compile(r"\b(?:tests?|pytest|unittest|tox|nox|ctest|rspec|jest|vitest|mocha|phpunit)\b")


class Task(NamedTuple):
    commands: list[str]
    needs: list[str]


class TestTask(NamedTuple):
    line: Line
    commands: list[str]
    """What it runs, with the tasks that it needs."""


def commands_in(script: str) -> list[str]:
    """A shell script's lines, with those that are continued joined, and with no comments."""
    lines = (line.strip() for line in re.sub(r"\\\n\s*", " ", script).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _indented_tasks(text: str, heading: str) -> dict[str, Task]:
    """Make and just both have a heading, `NAME: NEEDS`, over indented commands."""
    tasks: dict[str, Task] = {}
    current: list[Task] = []
    for line in re.sub(r"\\\n\s*", " ", text).splitlines():
        if match := re.match(heading, line):
            needs, _, command = match["needs"].partition("#")[0].partition(";")
            current = [tasks.setdefault(name, Task([], [])) for name in match["names"].split()]
            for task in current:
                task.needs.extend(re.findall(r"[\w./-]+", needs))
                task.commands.extend(commands_in(command))
        elif line.startswith((" ", "\t")):
            for task in current:
                task.commands.extend(commands_in(line.strip().lstrip("@-+")))
        elif line.strip() and not line.startswith(("#", "if", "else", "endif")):
            current = []
    return tasks


def _make_tasks(folder: Folder, name: str) -> dict[str, Task]:
    return _indented_tasks(folder.text(name), r"(?P<names>[\w./-][\w./ -]*):(?![:=])(?P<needs>.*)")


def _just_tasks(folder: Folder, name: str) -> dict[str, Task]:
    return _indented_tasks(folder.text(name), r"@?(?P<names>[\w-]+)(?: [^:]*)?:(?!=)(?P<needs>.*)")


def _taskfile_tasks(folder: Folder, name: str) -> dict[str, Task]:
    tasks = {}
    for task_name, written in table_at(folder.table(name), "tasks").items():
        if not isinstance(written, dict):
            written = {"cmds": written}
        task = Task(texts_at(written, "cmd"), texts_at(written, "deps"))
        for step in (*list_at(written, "cmds"), *list_at(written, "deps")):
            task.commands.extend(texts_at(step, "cmd"))
            task.needs.extend(texts_at(step, "task"))
        for script in texts_at(written, "cmds"):
            task.commands.extend(commands_in(script))
        tasks[task_name] = task
    return tasks


_TASK_RUNNERS: dict[str, tuple[tuple[str, ...], Callable[[Folder, str], dict[str, Task]]]] = {
    "make": (("GNUmakefile", "Makefile", "makefile"), _make_tasks),
    "just": (("justfile", "Justfile", ".justfile"), _just_tasks),
    "task": (("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml"), _taskfile_tasks),
}
_CALL_OF_A_TASK = re.compile(r"(?:\$[({]MAKE[)}]|\bmake|\bjust|\btask)((?:[ \t]+[\w./-]+)+)")


def _all_commands(tasks: dict[str, Task], name: str) -> list[str]:
    names = [name]
    commands = []
    for reached in names:
        task = tasks.get(reached, Task([], []))
        commands += task.commands
        called = " ".join(_CALL_OF_A_TASK.findall("\n".join(task.commands))).split()
        names += [other for other in dict.fromkeys([*task.needs, *called]) if other not in names]
    return commands


def test_task(folder: Folder) -> TestTask | None:
    """The folder's task that runs its tests, if it has one that is safe."""
    for program, (file_names, read_tasks) in _TASK_RUNNERS.items():
        file_name = folder.first_of(*file_names)
        if file_name is None:
            continue
        tasks = read_tasks(folder, file_name)
        for name in filter(tasks.__contains__, _TEST_TASKS):
            commands = _all_commands(tasks, name)
            # A task called `check` may be only a linter's.
            if name == "check" and not _OF_TESTS.search(" ".join([*commands, *tasks[name].needs])):
                continue
            line = folder.line(f"{program} {name}", file_name)
            if is_safe(folder.project, line, with_what_it_calls(folder, "\n".join(commands))):
                return TestTask(line, commands)
    return None


def with_what_it_calls(folder: Folder, script: str) -> str:
    """The script, followed by the folder's tasks and package scripts that it calls, directly or not."""
    tasks: dict[str, Task] = {}
    for file_names, read_tasks in _TASK_RUNNERS.values():
        if file_name := folder.first_of(*file_names):
            tasks |= read_tasks(folder, file_name)
    scripts = package_scripts.scripts_of(folder)
    texts = [script]
    for text in texts:
        task_names = " ".join(_CALL_OF_A_TASK.findall(text)).split()
        script_names = package_scripts.CALL_OF_A_SCRIPT.findall(text)
        called = ["\n".join(_all_commands(tasks, name)) for name in task_names]
        called += [package_scripts.all_that_it_runs(scripts, name) for name in script_names]
        texts += [other for other in dict.fromkeys(called) if other not in texts]
    return "\n".join(texts)


def is_safe(project: Project, line: Line, script: str) -> bool:
    """`script` is what the line runs. One that is not safe gets a note."""
    reason = safety.reason_against(script)
    if reason:
        project.note(f"`{excerpt(line.command, 80)}` of {line.source} was not drafted: {reason}.")
    return reason is None


@dataclass(frozen=True)
class CiStep:
    line: Line
    folder: str
    needs_a_secret: bool = False
    is_of_another_job: bool = False
    """It runs tests in a job after the first, which may be the rest of the suite or only a repeat."""

    @property
    def runs_tests(self) -> bool:
        is_install = re.search(r"\b(?:install|sync|add|echo)\b", self.line.command)
        return bool(_OF_TESTS.search(self.line.command)) and not is_install


def ci_steps(project: Project) -> list[CiStep]:
    """The safe steps of the first job that runs tests, up to the last that does; then the other jobs' tests."""
    chosen: list[CiStep] | None = None
    for steps in _ci_jobs(project):
        positions = [position for position, step in enumerate(steps) if step.runs_tests]
        if positions and chosen is None:
            chosen = [step for step in steps[: positions[-1] + 1] if _is_usable(project, step)]
        elif chosen is not None:
            chosen += [replace(steps[position], is_of_another_job=True) for position in positions]
    return chosen or []


def _is_usable(project: Project, step: CiStep) -> bool:
    script = with_what_it_calls(Folder(project, step.folder), step.line.command)
    if not step.runs_tests:
        return safety.reason_against(script) is None
    if step.needs_a_secret:
        project.note(
            f"`{excerpt(step.line.command, 80)}` of {step.line.source} was not drafted: it is given a secret."
        )
        return False
    return is_safe(project, step.line, script)


def _ci_jobs(project: Project) -> Iterator[list[CiStep]]:
    """Those whose names speak of tests come first."""
    workflows = sorted(
        path for path in project.paths if re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", path)
    )
    for path in sorted(workflows, key=_is_not_of_tests)[:MOST_WORKFLOWS]:
        workflow = project.table(path)
        jobs = table_at(workflow, "jobs")
        for name in sorted(jobs, key=_is_not_of_tests):
            if not re.search("windows|macos", str(value_at(jobs[name], "runs-on"))):
                yield _github_steps(path, workflow, jobs[name])
    pipeline = Folder(project, "").table(".gitlab-ci.yml")
    for name in sorted(pipeline, key=_is_not_of_tests):
        scripts = [*texts_at(pipeline, "before_script"), *texts_at(pipeline[name], "before_script")]
        scripts += texts_at(pipeline[name], "script")
        yield [CiStep(Line(command, ".gitlab-ci.yml"), "") for command in commands_in("\n".join(scripts))]


def _is_not_of_tests(name: str) -> bool:
    return not re.search(r"test|\bci\b", posixpath.basename(name), re.IGNORECASE)


def _github_steps(path: str, workflow: dict[str, Any], job: Any) -> list[CiStep]:
    steps = []
    for step in list_at(job, "steps"):
        folders = [
            *texts_at(step, "working-directory"),
            *texts_at(job, "defaults", "run", "working-directory"),
            *texts_at(workflow, "defaults", "run", "working-directory"),
            ".",
        ]
        folder = folders[0]
        needs_a_secret = "secrets." in str(table_at(step, "env"))
        for command in commands_in("\n".join(texts_at(step, "run"))):
            if change := re.fullmatch(r"cd ([\w./-]+)(?: *&& *(.+))?", command):
                folder = posixpath.join(folder, change[1])
                command = change[2]
            if command:
                place = posixpath.normpath(folder)
                steps.append(CiStep(Line(command, path), "" if place == "." else place, needs_a_secret))
    return steps
