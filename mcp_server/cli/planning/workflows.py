"""`moorage workflow`."""

import json
import time
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.shared import (
    HERE,
    Data,
    Id,
    Json,
    Person,
    ProjectOption,
    Root,
    call_once,
    join_present,
    person,
    print_json,
    print_result,
    root_unless_named,
    say,
    tabulate,
)
from mcp_server.vcs.checkouts import locate, primary_of

app = typer.Typer(
    help="Run scripts, model reviews and approvals as one graph.", no_args_is_help=True, cls=WholeDescriptions
)


Detach = Annotated[bool, typer.Option("--detach", help="Return at once, rather than follow it to its end.")]


def _node_line(node: Data) -> str:
    parts = [node["id"], node["state"], node.get("error")]
    if node["state"] == "running" and "requestId" in node:
        parts.append(f"moorage approve {node['requestId']}, or moorage deny {node['requestId']}")
    if "activityId" in node and node["state"] != "succeeded":
        parts.append(f"(moorage logs {node['activityId']})")
    return join_present("  ", parts)


def _ending(execution: Data) -> list[str | None]:
    return ["{id}  {name}  {state}".format(**execution), execution.get("error"), execution.get("taskOutcome")]


def _follow(me: Person, result: Data, detach: bool, as_json: bool) -> None:
    """Print each change until the end. The workflow goes on if this is interrupted."""
    execution = result["execution"]
    if not as_json:
        say(f"Started {execution['id']}. To cancel it: moorage stop {execution['activityId']}")
    if detach:
        if as_json:
            print_json(result)
        return
    already_said: set[str] = set()
    while True:
        if not as_json:
            _say_new_lines(result["nodes"], already_said)
        if result["execution"]["state"] != "running":
            break
        time.sleep(0.2)
        result = me.call("workflow.status", executionId=execution["id"])
    print_result(result, as_json, *_ending(result["execution"]))
    raise typer.Exit(result["execution"]["state"] != "succeeded")


def _say_new_lines(nodes: list[Data], already_said: set[str]) -> None:
    for node in nodes:
        line = _node_line(node)
        if node["state"] != "pending" and line not in already_said:
            say(line)
            already_said.add(line)


def _definition(file: Path) -> Data:
    try:
        text = limited_files.read_text(file)
        if file.suffix.lower() == ".json":
            data = json.loads(text)
        else:
            data = tomllib.loads(text)
        if not isinstance(data, dict) or not isinstance(data.get("config", {}), dict):
            raise ValueError("it, and its config, must be objects")
        unknown = sorted(set(data) - {"name", "template", "nodes", "config"})
        if unknown:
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
    if primary_of(locate(HERE)) == primary_of(locate(folder)):
        return HERE
    return folder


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
    definition: Data
    if what in ("start", "review", "accept"):
        definition = {"template": what}
    else:
        definition = _definition(Path(what))
    config = definition.setdefault("config", {})
    if command:
        config["command"] = command
    if gate:
        config["gate"] = gate
    if task and root == HERE:
        root = _root_for(task)
    with person(root) as me:
        started = me.call("workflow.start", taskId=task, **definition)
        _follow(me, started, detach, as_json)


@app.command("list")
def list_workflows(project: ProjectOption = None, root: Root = HERE, as_json: Json = False) -> None:
    """A project's executions, newest first."""
    with person(root_unless_named(project, root)) as me:
        executions = me.every("workflow.list", "executions", projectId=project)
    columns = {"ID": "id", "NAME": "name", "STATE": "state", "TASK": "taskId", "STARTED": "startedAt"}
    tabulate(executions, "executions", as_json, columns, "No workflow has run.")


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
        resumed = me.call("workflow.resume", executionId=execution_id, rerun=rerun)
        _follow(me, resumed, detach, as_json)
