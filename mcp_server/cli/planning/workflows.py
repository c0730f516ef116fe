"""`moorage workflow`."""

import json
import time
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Data,
    Id,
    Json,
    Person,
    ProjectOption,
    Root,
    call_once,
    person,
    print_json,
    print_result,
    say,
    tabulate,
)
from mcp_server.vcs.checkouts import locate, primary_of

app = typer.Typer(help="Run scripts, model reviews and approvals as one graph.", no_args_is_help=True)


Detach = Annotated[bool, typer.Option("--detach", help="Return at once, rather than follow it to its end.")]


def _node_line(node: Data) -> str:
    asks = node["state"] == "running" and "requestId" in node
    advice = "moorage approve {requestId}, or moorage deny {requestId}".format(**node) if asks else ""
    log = (
        f"(moorage logs {node['activityId']})"
        if "activityId" in node and node["state"] != "succeeded"
        else ""
    )
    return "  ".join(filter(None, ["", node["id"], node["state"], node.get("error"), advice, log]))


def _ending(execution: Data) -> list[str | None]:
    return ["{id}  {name}  {state}".format(**execution), execution.get("error"), execution.get("taskOutcome")]


def _follow(me: Person, result: Data, detach: bool, as_json: bool) -> None:
    """Print each change until the end. The workflow goes on if this is interrupted."""
    execution = result["execution"]
    if not as_json:
        say(f"Started {execution['id']}. To cancel it: moorage stop {execution['activityId']}")
    told: set[str] = set()
    while not detach:
        for line in (_node_line(node) for node in result["nodes"] if node["state"] != "pending"):
            if line not in told and not as_json:
                say(line)
            told.add(line)
        if result["execution"]["state"] != "running":
            print_result(result, as_json, *_ending(result["execution"]))
            raise typer.Exit(result["execution"]["state"] != "succeeded")
        time.sleep(0.2)
        result = me.call("workflow.status", executionId=execution["id"])
    if as_json:
        print_json(result)


def _definition(file: Path) -> Data:
    try:
        text = limited_files.read_text(file)
        data = json.loads(text) if file.suffix.lower() == ".json" else tomllib.loads(text)
        if not isinstance(data, dict) or not isinstance(data.get("config", {}), dict):
            raise ValueError("it, and its config, must be objects")
        if unknown := sorted(set(data) - {"name", "template", "nodes", "config"}):
            raise ValueError(f"unknown key {', '.join(unknown)} (it takes name, template, nodes and config)")
    except (OSError, ValueError, RecursionError) as problem:
        raise MoorageError(
            "INVALID_DOCUMENT",
            f"{file} cannot be read as a workflow: {problem}.",
            "Give a UTF-8 TOML or JSON file, or a template: start, review or accept.",
        ) from None
    return {"name": file.stem[:200], **data}


def _root_for(task_id: str) -> Path:
    """Here, if this is a checkout of the task's project. Any other folder must not become a project by the way."""
    project_id = call_once("task.get", taskId=task_id)["task"]["projectId"]
    project = call_once("project.get", projectId=project_id)["project"]
    if "path" not in project:
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"{project['name']} has no folder to run in.",
            f"Give it one: moorage project bind {project_id} DIR",
        )
    folder = Path(project["path"])
    return HERE if primary_of(locate(HERE)) == primary_of(locate(folder)) else folder


@app.command("run")
def run_workflow(
    what: Annotated[
        str, typer.Argument(metavar="start|review|accept|FILE", help="A template, or a TOML or JSON file.")
    ],
    task: Annotated[str | None, typer.Option(metavar="ID")] = None,
    command: Annotated[str | None, typer.Option(help="The template's script, such as the tests.")] = None,
    gate: Annotated[bool, typer.Option("--gate", help="Have a model review the changes first.")] = False,
    detach: Detach = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Run a workflow. Exits 0 if it succeeds."""
    definition: Data = (
        {"template": what} if what in ("start", "review", "accept") else _definition(Path(what))
    )
    given = {name: value for name, value in {"command": command, "gate": gate}.items() if value}
    definition["config"] = definition.get("config", {}) | given
    if task and root == HERE:
        root = _root_for(task)
    with person(root) as me:
        _follow(me, me.call("workflow.start", taskId=task, **definition), detach, as_json)


@app.command("list")
def list_workflows(project: ProjectOption = None, root: Root = HERE, as_json: Json = False) -> None:
    """A project's executions, newest first."""
    with person(None if project else root) as me:
        found = me.every("workflow.list", "executions", projectId=project)
    columns = {"ID": "id", "NAME": "name", "STATE": "state", "TASK": "taskId", "STARTED": "startedAt"}
    tabulate(found, "executions", as_json, columns, "No workflow has run.")


@app.command("show")
def show_workflow(execution_id: Id, as_json: Json = False) -> None:
    """One execution, node by node."""
    result = call_once("workflow.status", executionId=execution_id)
    print_result(result, as_json, *_ending(result["execution"]), *map(_node_line, result["nodes"]))


@app.command()
def resume(
    execution_id: Id,
    rerun: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="A script that may run again.")
    ] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with an interrupted or cancelled execution. What has finished is not done again."""
    with person() as me:
        _follow(me, me.call("workflow.resume", executionId=execution_id, rerun=rerun), detach, as_json)
