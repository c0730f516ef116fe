"""`moorage project`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.cli.shared import HERE, Data, Id, Json, Root, call_once, person, print_result, tabulate

app = typer.Typer(help="Projects: their folders, stacks and completion.", no_args_is_help=True)

OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the project at --root.")]
Stack = Annotated[list[str] | None, typer.Option(help="Repeat for each. The manifests are then not read.")]
Describe = Annotated[
    bool, typer.Option("--describe", help="Have a model describe it from README and manifests.")
]


def _absolute(path: Path) -> str:
    return str(path.expanduser().absolute())


def _folder(project: Data) -> str:
    seen = project.get("availability", "available")
    return str(project.get("path", "no folder")) + ("" if seen == "available" else f" ({seen})")


def _completion(project: Data) -> str:
    return "{done} done, {open} open, {blocked} blocked".format(**project["completion"])


def _previewed(path: str) -> Data:
    """What a model makes of a folder, if the person wants to keep it."""
    found = call_once("project.preview", path=path)
    print_result(
        found, False, path, found.get("description"), f"Stack: {', '.join(found['stack'])}", found.get("note")
    )
    keeps = typer.confirm("Save this description?", default=True, err=True)
    return {field: found.get(field) for field in ("description", "stack")} if keeps else {}


def print_project(result: Data, as_json: bool) -> None:
    project = result["project"]
    print_result(
        result,
        as_json,
        "{id}  {name}  {lifecycle}, {stage}".format(**project),
        project["description"] + (" (written by a model)" if project.get("describedBy") == "model" else ""),
        f"Folder: {_folder(project)}",
        f"Stack: {', '.join(project['stack'])}" if project["stack"] else None,
        f"Tasks: {_completion(project)}",
        f"If it has moved: moorage project bind {project['id']} DIR"
        if project.get("availability") == "missing"
        else None,
        result.get("note"),
    )


@app.command("list")
def list_projects(trash: Annotated[bool, typer.Option("--trash")] = False, as_json: Json = False) -> None:
    """Every project, with its completion."""
    with person() as me:
        found = me.every("project.list", "projects", lifecycle="trashed" if trash else "active")
    columns = {"ID": "id", "NAME": "name", "STAGE": "stage", "TASKS": _completion, "FOLDER": _folder}
    tabulate(
        found, "projects", as_json, columns, "The trash is empty." if trash else "There are no projects."
    )


@app.command("show")
def show_project(project_id: OptionalId = None, root: Root = HERE, as_json: Json = False) -> None:
    """One project."""
    print_project(call_once("project.get", None if project_id else root, projectId=project_id), as_json)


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
    if describe and path and sys.stdin.isatty():
        fields, describe = (
            _previewed(_absolute(path)) | {key: value for key, value in fields.items() if value},
            False,
        )
    print_project(
        call_once("project.create", path=path and _absolute(path), describe=describe, **fields), as_json
    )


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
    print_project(
        call_once("project.update", None if project_id else root, projectId=project_id, **fields), as_json
    )


@app.command("bind")
def bind_project(project_id: Id, folder: Path, stack: Stack = None, as_json: Json = False) -> None:
    """Give a project its folder, or its new one after a move."""
    print_project(
        call_once("project.bind", projectId=project_id, path=_absolute(folder), stack=stack), as_json
    )


@app.command()
def discover(folder: Annotated[Path, typer.Argument()] = HERE, as_json: Json = False) -> None:
    """Find the projects under a folder. Nothing is stored."""
    with person() as me:
        found = me.every("project.discover", "candidates", path=_absolute(folder))
    columns = {
        "FOLDER": "path",
        "STACK": lambda item: ", ".join(item["stack"]),
        "PROJECT": "projectId",
        "PROBLEM": "problem",
    }
    tabulate(found, "candidates", as_json, columns, "No project was found there.")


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
    outcomes: Data = {"imported": [], "skipped": []}
    batch = 3 if describe else 50  # So that each folder gets a model's full time.
    with person() as me:
        if found_under:
            found = [item for path in paths for item in me.every("project.discover", "candidates", path=path)]
            paths = [item["path"] for item in found if "problem" not in item]
            outcomes["skipped"] = [
                {"path": item["path"], "note": item["problem"]} for item in found if "problem" in item
            ]
        previews = describe and sys.stdin.isatty()
        for start in range(0, len(paths), batch):
            result = me.call(
                "project.import", paths=paths[start : start + batch], describe=describe and not previews
            )
            for item in result["imported"] if previews else ():
                if kept := _previewed(item["path"]):
                    me.call("project.update", projectId=item["projectId"], **kept)
            outcomes = {outcome: items + result[outcome] for outcome, items in outcomes.items()}
    print_result(
        outcomes,
        as_json,
        *(
            f"{item['projectId']}  {item['path']}  {item.get('note', '')}".rstrip()
            for item in outcomes["imported"]
        ),
        *(f"Skipped: {item['note']}" for item in outcomes["skipped"]),
        f"{len(outcomes['imported'])} imported, {len(outcomes['skipped'])} skipped.",
    )
    if outcomes["skipped"] and not found_under:
        raise typer.Exit(1)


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
