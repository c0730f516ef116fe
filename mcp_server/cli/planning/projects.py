"""`moorage project`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.shared import (
    HERE,
    Data,
    Id,
    Json,
    Person,
    Root,
    call_once,
    join_present,
    person,
    print_result,
    root_unless_named,
    say,
    tabulate,
)

app = typer.Typer(
    help="Projects: their folders, stacks and completion.", no_args_is_help=True, cls=WholeDescriptions
)

OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the project at --root.")]
Stack = Annotated[list[str] | None, typer.Option(help="Repeat for each. The manifests are then not read.")]
Describe = Annotated[
    bool, typer.Option("--describe", help="Have a model describe it from README and manifests.")
]


def _absolute(path: Path) -> str:
    return str(path.expanduser().absolute())


def _folder(project: Data) -> str:
    folder = str(project.get("path", "no folder"))
    availability = project.get("availability", "available")
    if availability == "available":
        return folder
    return f"{folder} ({availability})"


def _completion(project: Data) -> str:
    return "{done} done, {open} open, {blocked} blocked".format(**project["completion"])


def _previewed(path: str) -> Data:
    """What a model makes of a folder, if the person wants to keep it."""
    preview = call_once("project.preview", path=path)
    lines = [path, preview.get("description"), f"Stack: {', '.join(preview['stack'])}", preview.get("note")]
    say(join_present("\n", lines))
    if not typer.confirm("Save this description?", default=True, err=True):
        return {}
    return {"description": preview.get("description"), "stack": preview.get("stack")}


def print_project(result: Data, as_json: bool) -> None:
    project = result["project"]
    description = project["description"]
    if project.get("describedBy") == "model":
        description += " (written by a model)"
    lines = [
        "{id}  {name}  {lifecycle}, {stage}".format(**project),
        description,
        f"Folder: {_folder(project)}",
    ]
    if project["stack"]:
        lines.append(f"Stack: {', '.join(project['stack'])}")
    lines.append(f"Tasks: {_completion(project)}")
    if project.get("availability") == "missing":
        lines.append(f"If it has moved: moorage project bind {project['id']} DIR")
    print_result(result, as_json, *lines, result.get("note"))


@app.command("list")
def list_projects(trash: Annotated[bool, typer.Option("--trash")] = False, as_json: Json = False) -> None:
    """Every project, with its completion."""
    lifecycle = "trashed" if trash else "active"
    with person() as me:
        projects = me.every("project.list", "projects", lifecycle=lifecycle)
    columns = {"ID": "id", "NAME": "name", "STAGE": "stage", "TASKS": _completion, "FOLDER": _folder}
    if_none = "The trash is empty." if trash else "There are no projects."
    tabulate(projects, "projects", as_json, columns, if_none)


@app.command("show")
def show_project(project_id: OptionalId = None, root: Root = HERE, as_json: Json = False) -> None:
    """One project."""
    result = call_once("project.get", root_unless_named(project_id, root), projectId=project_id)
    print_project(result, as_json)


@app.command("create")
def create_project(
    name: Annotated[str | None, typer.Argument(help="Default: the folder's name.")] = None,
    path: Annotated[Path | None, typer.Option(metavar="DIR")] = None,
    description: str | None = None,
    stack: Stack = None,
    describe: Describe = False,
    as_json: Json = False,
) -> None:
    """Make a project, with or without a folder."""
    fields: Data = {"name": name, "description": description, "stack": stack}
    folder = _absolute(path) if path else None
    if describe and folder and sys.stdin.isatty():
        given = {key: value for key, value in fields.items() if value}
        fields = _previewed(folder) | given
        describe = False  # The preview has asked the model already.
    result = call_once("project.create", path=folder, describe=describe, **fields)
    print_project(result, as_json)


@app.command("edit")
def edit_project(
    project_id: OptionalId = None,
    name: str | None = None,
    description: str | None = None,
    stage: Annotated[
        str | None, typer.Option(help="planning, in_progress, paused, completed or cancelled.")
    ] = None,
    stack: Stack = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Change a project's fields."""
    fields = {"name": name, "description": description, "stage": stage, "stack": stack}
    result = call_once("project.update", root_unless_named(project_id, root), projectId=project_id, **fields)
    print_project(result, as_json)


@app.command("bind")
def bind_project(project_id: Id, folder: Path, stack: Stack = None, as_json: Json = False) -> None:
    """Give a project its folder, or its new one after a move."""
    result = call_once("project.bind", projectId=project_id, path=_absolute(folder), stack=stack)
    print_project(result, as_json)


@app.command()
def discover(folder: Annotated[Path, typer.Argument()] = HERE, as_json: Json = False) -> None:
    """Find the projects under a folder. Nothing is stored."""
    with person() as me:
        candidates = me.every("project.discover", "candidates", path=_absolute(folder))
    columns = {
        "FOLDER": "path",
        "STACK": lambda item: ", ".join(item["stack"]),
        "PROJECT": "projectId",
        "PROBLEM": "problem",
    }
    tabulate(candidates, "candidates", as_json, columns, "No project was found there.")


@app.command("import")
def import_projects(
    folders: list[Path],
    found_under: Annotated[
        bool, typer.Option("--discover", help="Import all that is found under them.")
    ] = False,
    describe: Describe = False,
    as_json: Json = False,
) -> None:
    """Make a project of each folder. Exits 1 if one that you named is skipped."""
    paths = list(map(_absolute, folders))
    imported: list[Data] = []
    skipped: list[Data] = []
    batch_size = 3 if describe else 50  # So that each folder gets a model's full time.
    with person() as me:
        if found_under:
            paths, skipped = _discover_under(me, paths)
        for start in range(0, len(paths), batch_size):
            result = _import_batch(me, paths[start : start + batch_size], describe=describe)
            imported += result["imported"]
            skipped += result["skipped"]
    lines = [f"{item['projectId']}  {item['path']}  {item.get('note', '')}".rstrip() for item in imported]
    lines += [f"Skipped: {item['note']}" for item in skipped]
    lines.append(f"{len(imported)} imported, {len(skipped)} skipped.")
    print_result({"imported": imported, "skipped": skipped}, as_json, *lines)
    if skipped and not found_under:
        raise typer.Exit(1)


def _discover_under(me: Person, folders: list[str]) -> tuple[list[str], list[Data]]:
    """The paths that can be imported, and the candidates that are skipped for a problem."""
    paths = []
    skipped = []
    for folder in folders:
        for candidate in me.every("project.discover", "candidates", path=folder):
            if "problem" in candidate:
                skipped.append({"path": candidate["path"], "note": candidate["problem"]})
            else:
                paths.append(candidate["path"])
    return paths, skipped


def _import_batch(me: Person, paths: list[str], *, describe: bool) -> Data:
    """At a terminal, the person sees each description before it is saved."""
    if not (describe and sys.stdin.isatty()):
        return me.call("project.import", paths=paths, describe=describe)
    result = me.call("project.import", paths=paths, describe=False)
    for item in result["imported"]:
        if kept_fields := _previewed(item["path"]):
            me.call("project.update", projectId=item["projectId"], **kept_fields)
    return result


@app.command()
def trash(project_id: Id, as_json: Json = False) -> None:
    """Put a project in the trash. Its files stay."""
    print_project(call_once("project.trash", projectId=project_id), as_json)


@app.command()
def restore(project_id: Id, as_json: Json = False) -> None:
    """Take a project out of the trash."""
    print_project(call_once("project.trash", projectId=project_id, restore=True), as_json)


@app.command()
def purge(
    project_id: Id,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a trashed project's plan and tasks for good. Its files stay."""
    if not yes:
        typer.confirm(f"Delete the plan and the tasks of {project_id} for good?", abort=True, err=True)
    result = call_once("project.purge", projectId=project_id)
    print_result(
        result,
        as_json,
        "Purged {projectId} and its {tasksRemoved} tasks. No file was touched.".format(**result),
    )
