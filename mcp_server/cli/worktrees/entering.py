"""Running a person's command in a worktree, for `moorage new BRANCH -- COMMAND`.

The command takes this process's place, so its terminal, signals and exit code are those that a shell would give. It is
no activity, and keeps the person's own keys, pager and editor.
"""

import errno
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from mcp_server.activities import ports
from mcp_server.activities.starting import environment
from mcp_server.cli.shared import inert
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts
from mcp_server.vcs.run import REDIRECTING
from mcp_server.workspaces import settings as project_settings

NOT_RUNNABLE = 126
NOT_FOUND = 127


def require_program(checkout: checkouts.Checkout, program: str) -> None:
    """Before anything is made. A relative path, or a name on the project's own PATH, may come with the worktree."""
    primary = checkouts.primary_of(checkout).root
    if "/" in program and not os.path.isabs(program):
        return
    if "/" not in program and "PATH" in project_settings.read(primary).env:
        return
    others = [primary]
    if checkout.common_dir:
        others += checkouts.linked_worktrees(checkout.common_dir).values()
    variables = environment.without_other_checkouts(dict(os.environ), Path(os.devnull), others)
    folders = os.get_exec_path(variables)
    has_relative_folder = "/" not in program and not all(map(os.path.isabs, filter(None, folders)))
    if has_relative_folder or shutil.which(program, path=os.pathsep.join(folders)):
        return
    elsewhere = shutil.which(program)
    if elsewhere:
        _refuse(
            NOT_FOUND,
            f"{program} is only at {elsewhere}, which belongs to another checkout. Nothing was made.",
            f"Give its path in the new worktree, such as .venv/bin/{program}.",
        )
    if os.path.isabs(program) and os.path.exists(program):
        _refuse(NOT_RUNNABLE, f"{program} is not an executable file. Nothing was made.")
    _refuse(
        NOT_FOUND,
        f"There is no program {program!r}. Nothing was made.",
        "Install it, or give its path. For an alias or a pipeline, use: -- bash -ic 'COMMAND'",
    )


def variables_of(host: Host, workspace: Workspace) -> dict[str, str]:
    """The person's own variables, with the workspace's as an activity gets them, but for its model's settings.

    Any command may start an agent, which would send the person's login to the address in the project's `[env]`.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in REDIRECTING}
    declared = host.project_variables(workspace)
    projects = environment.for_an_agents_program(declared)
    left_out = ", ".join(sorted(declared.keys() - projects.keys()))
    if left_out:
        notice = f"Not taken from `[env]`, since an agent would use them for its own model: {left_out}."
        typer.echo(inert(f"{notice} To set one: -- env NAME=VALUE COMMAND"), err=True)
    variables = environment.of_workspace(host, inherited, projects, workspace)
    variables = ports.with_service_ports(host.db, variables, workspace.id)
    variables["PWD"] = str(workspace.root)
    return environment.with_python_redirected(variables, workspace)


def again(branch: str, command: Sequence[str]) -> str:
    """What a person types to run the command in the worktree, now that it exists."""
    return shlex.join(["moorage", "new", branch, "--", *command])


def become(command: Sequence[str], folder: Path, variables: dict[str, str]) -> NoReturn:
    os.chdir(folder)
    program = command[0]
    if "/" not in program:
        program = shutil.which(program, path=os.pathsep.join(os.get_exec_path(variables))) or ""
    sys.stdout.flush()
    sys.stderr.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        _execute(program, command, variables)
    except OSError as failure:
        code = NOT_FOUND if failure.errno == errno.ENOENT else NOT_RUNNABLE
        _refuse(code, f"{command[0]} cannot be run in {folder}: {failure.strerror}.", "The worktree is kept.")


def _execute(program: str, command: Sequence[str], variables: dict[str, str]) -> NoReturn:
    try:
        os.execve(program, list(command), variables)
    except OSError as failure:
        if failure.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["sh", program, *command[1:]], variables)  # A script with no `#!`, as in a shell.


def _refuse(code: int, *lines: str) -> NoReturn:
    typer.echo(inert("\n".join(lines)), err=True)
    raise typer.Exit(code)
