"""`moorage project`, `task`, `idea` and `workflow`."""

import typer

from mcp_server.cli.planning import ideas, projects, tasks, workflows

app = typer.Typer()
for _name, _group in {"project": projects, "task": tasks, "idea": ideas, "workflow": workflows}.items():
    app.add_typer(_group.app, name=_name)
