"""`moorage task`."""

from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.shared import (
    HERE,
    Data,
    Id,
    Json,
    Priority,
    ProjectOption,
    Root,
    call_once,
    person,
    print_result,
    root_unless_named,
    tabulate,
    token_count,
)

app = typer.Typer(help="A project's tasks.", no_args_is_help=True, cls=WholeDescriptions)

DependsOn = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="A task to wait for. May be repeated; '' means none.")
]


def _print_task(result: Data, as_json: bool) -> None:
    task = result["task"]
    marks = [mark for mark in ("archived", "deleted") if task[mark]]
    lines = [f"{task['id']}  {task['title']}  {', '.join([task['status'], *marks])}", task["description"]]
    if task["acceptance"]:
        lines.append(f"Done when: {task['acceptance']}")
    if task["waitingFor"]:
        lines.append(f"Waits for: {', '.join(task['waitingFor'])}")
    if task["reviewRounds"]:
        lines.append(f"Review rounds: {task['reviewRounds']}")
    if run := task.get("run"):
        lines.append(
            f"Run: {run['stage']}, attempt {run['attempts']}, {token_count(run)} tokens. {run.get('reason', '')}"
        )
    if "workspace" in task:
        lines.append(f"Session {task['sessionId']}, in {task['workspace']['root']}")
    for move in reversed(result.get("history", [])):
        lines.append("{at}  {fromStatus} -> {toStatus} by {actor}  ".format(**move) + move.get("note", ""))
    print_result(result, as_json, *lines)


def _dependencies(depends_on: list[str] | None) -> list[str] | None:
    """`--depends-on ''` gives an empty list, which is not the same as leaving the option out."""
    if depends_on is None:
        return None
    return [task_id for task_id in depends_on if task_id]


@app.command("list")
def list_tasks(
    project: ProjectOption = None,
    status: str | None = None,
    shelf: Annotated[str, typer.Option(help="current, archived or deleted.")] = "current",
    ready: Annotated[bool, typer.Option("--ready", help="Only those to do that wait for no other.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """A project's tasks, and where each is being worked on."""
    with person(root_unless_named(project, root)) as me:
        tasks = me.every("task.list", "tasks", projectId=project, status=status, shelf=shelf, ready=ready)
    columns = {
        "ID": "id",
        "STATUS": "status",
        "PRIORITY": "priority",
        "TITLE": "title",
        "ROUNDS": "reviewRounds",
        "WORKSPACE": lambda task: task.get("workspace", {}).get("root"),
    }
    tabulate(tasks, "tasks", as_json, columns, "There are no such tasks.")


@app.command("show")
def show_task(task_id: Id, as_json: Json = False) -> None:
    """One task, with its latest moves."""
    _print_task(call_once("task.get", taskId=task_id), as_json)


@app.command("create")
def create_task(
    title: str,
    description: str | None = None,
    acceptance: str | None = None,
    priority: Priority = None,
    depends_on: DependsOn = None,
    project: ProjectOption = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Add a task."""
    fields = {
        "title": title,
        "description": description,
        "acceptance": acceptance,
        "priority": priority,
        "dependsOn": _dependencies(depends_on),
    }
    result = call_once("task.create", root_unless_named(project, root), projectId=project, **fields)
    _print_task(result, as_json)


@app.command("edit")
def edit_task(
    task_id: Id,
    title: str | None = None,
    description: str | None = None,
    acceptance: str | None = None,
    priority: Priority = None,
    depends_on: DependsOn = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Its main session.")] = None,
    archived: Annotated[bool | None, typer.Option("--archive/--unarchive")] = None,
    deleted: Annotated[bool | None, typer.Option("--delete/--undelete")] = None,
    as_json: Json = False,
) -> None:
    """Change, assign, archive or delete a task. Nothing is stopped or removed."""
    fields = {
        "title": title,
        "description": description,
        "acceptance": acceptance,
        "priority": priority,
        "dependsOn": _dependencies(depends_on),
    }
    result = call_once(
        "task.update", taskId=task_id, sessionId=session, archived=archived, deleted=deleted, **fields
    )
    _print_task(result, as_json)


@app.command()
def advance(
    task_id: Id,
    to: Annotated[str | None, typer.Argument(metavar="[STATUS]", help="Default: one step forward.")] = None,
    expected: Annotated[
        str | None, typer.Option("--from", help="Refuse unless it is in this status.")
    ] = None,
    note: str | None = None,
    as_json: Json = False,
) -> None:
    """Move a task to another status."""
    task = call_once("task.get", taskId=task_id)["task"]
    if to is None and task["status"] in ("done", "cancelled"):
        raise MoorageError(
            "INVALID_STATE", f"The task is {task['status']}.", f"To reopen it, name {task['next'][0]}."
        )
    move = {"expectedStatus": expected or task["status"], "to": to or task["next"][0], "note": note}
    _print_task(call_once("task.advance", taskId=task_id, **move), as_json)
