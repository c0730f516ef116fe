"""`moorage project`, `task`, `idea` and `workflow`."""

import typer

from mcp_server.cli.planning import ideas, projects, tasks, workflows

app = typer.Typer()
app.add_typer(projects.app, name="project")
app.add_typer(tasks.app, name="task")
app.add_typer(ideas.app, name="idea")
app.add_typer(workflows.app, name="workflow")
