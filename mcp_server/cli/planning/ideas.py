"""`moorage idea`."""

from typing import Annotated

import typer

from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.planning.projects import print_project
from mcp_server.cli.shared import Data, Id, Json, Priority, call_once, person, print_result, tabulate

app = typer.Typer(help="Ideas that may become projects.", no_args_is_help=True, cls=WholeDescriptions)

Tags = Annotated[list[str] | None, typer.Option("--tag")]


def _print_idea(result: Data, as_json: bool) -> None:
    idea = result["idea"]
    lines = ["{id}  {title}  {status}".format(**idea)]
    if assessment := idea.get("assessment"):
        lines += [
            "{overall} of 10 ({recommendation}), by {evaluatedBy}: ".format(**assessment)
            + "feasibility {feasibility}, impact {impact}, urgency {urgency}".format(**assessment),
            *(f"+ {argument}" for argument in assessment["argumentsFor"]),
            *(f"- {argument}" for argument in assessment["argumentsAgainst"]),
            assessment.get("note"),
        ]
    print_result(result, as_json, *lines)


@app.command("list")
def list_ideas(status: str | None = None, as_json: Json = False) -> None:
    """Every idea, the best scored first."""
    with person() as me:
        ideas = me.every("idea.list", "ideas", status=status)
    columns = {"ID": "id", "STATUS": "status", "SCORE": _score, "TITLE": "title", "PROJECT": "promotedTo"}
    tabulate(ideas, "ideas", as_json, columns, "There are no such ideas.")


def _score(idea: Data) -> str:
    if "assessment" not in idea:
        return ""
    return "{overall} by {evaluatedBy}".format(**idea["assessment"])


@app.command("create")
def create_idea(
    title: str,
    description: str | None = None,
    tags: Tags = None,
    priority: Priority = None,
    as_json: Json = False,
) -> None:
    """Note an idea."""
    result = call_once("idea.create", title=title, description=description, tags=tags, priority=priority)
    _print_idea(result, as_json)


@app.command("edit")
def edit_idea(
    idea_id: Id,
    title: str | None = None,
    description: str | None = None,
    tags: Tags = None,
    priority: Priority = None,
    dismissed: Annotated[bool | None, typer.Option("--dismiss/--undismiss")] = None,
    as_json: Json = False,
) -> None:
    """Change or dismiss an idea."""
    fields = {"title": title, "description": description, "tags": tags, "priority": priority}
    _print_idea(call_once("idea.update", ideaId=idea_id, dismissed=dismissed, **fields), as_json)


@app.command()
def evaluate(idea_id: Id, model: bool = True, as_json: Json = False) -> None:
    """Score an idea, with arguments for and against."""
    _print_idea(call_once("idea.evaluate", ideaId=idea_id, useModel=model), as_json)


@app.command()
def promote(idea_id: Id, name: str | None = None, as_json: Json = False) -> None:
    """Turn an idea into a project."""
    print_project(call_once("idea.promote", ideaId=idea_id, name=name), as_json)
