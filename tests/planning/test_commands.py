import json

import pytest
from typer.testing import CliRunner

from mcp_server.base.errors import MoorageError
from mcp_server.cli.planning import app
from tests.planning.steps import folder
from tests.support.repos import make_repo

WORKFLOW = """\ufeff[config]\r
env = { WHO = "world" }\r
\r
[[nodes]]\r
id = "greet"\r
type = "script"\r
config.command = "echo hello $WHO > greeting; exit 4"\r
"""


def run(*arguments, code=0, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result.stdout


def test_a_person_takes_an_idea_to_a_task_and_back_to_nothing(repo):
    idea_id = run("idea", "create", "[bold]Urgent\x1b[2J timer", "--tag", "tea").split()[0]
    assert "by heuristic" in run("idea", "evaluate", idea_id)
    assert "[bold]Urgent\\x1b[2J timer" in run("idea", "list")
    project_id = run("idea", "promote", idea_id, "--name", "Timer").split()[0]
    assert f"Folder: {repo}" in run("project", "bind", project_id, repo)
    task_id = run("task", "create", "Ring", "--root", repo).split()[0]
    assert "in_progress" in run("task", "advance", task_id, "--note", "Begun")
    assert "todo -> in_progress by person  Begun" in run("task", "show", task_id)
    assert json.loads(run("task", "list", "--project", project_id, "--json"))["tasks"][0]["id"] == task_id
    assert "0 done, 1 open, 0 blocked" in run("project", "list")
    repo.rename(repo.with_name("moved"))
    assert f"moorage project bind {project_id}" in run("project", "show", project_id)
    run("project", "trash", project_id)
    run("project", "purge", project_id, input="n\n", code=1)
    assert project_id in run("project", "list", "--trash")
    run("project", "purge", project_id, "--yes")
    assert "no projects" in run("project", "list")


def test_discovered_folders_are_imported(tmp_path):
    code = folder(tmp_path / "code", {"api/go.mod": "", "broken/package.json": "{"})
    assert "cannot be read" in run("project", "discover", code)
    assert "1 imported, 1 skipped." in run("project", "import", "--discover", code)


def test_a_workflow_file_runs_in_its_tasks_package_wherever_it_was_typed(tmp_path, monkeypatch):
    package = make_repo(tmp_path / "mono", {"apps/web/package.json": "{}"}) / "apps/web"
    project_id = run("project", "create", "--path", package).split()[0]
    task_id = run("task", "create", "Greet", "--project", project_id).split()[0]
    monkeypatch.chdir(folder(tmp_path, {"hello.toml": WORKFLOW}))
    told = run("workflow", "run", "hello.toml", "--task", task_id, code=1)
    assert "greet  failed  Its command exited with code 4." in told
    assert (package / "greeting").read_text() == "hello world\n"
    assert "hello  failed" in run("workflow", "list", "--project", project_id)
    assert [each["name"] for each in json.loads(run("project", "list", "--json"))["projects"]] == [
        "mono",
        "web",
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "nodes = [", "cannot be read"),
        ("a.JSON", "[]", "objects"),
        ("a.toml", "node = 1", "unknown key"),
    ],
)
def test_a_bad_workflow_file_is_named(tmp_path, name, text, cause):
    with pytest.raises(MoorageError, match=f"{name}.*{cause}|{name} {cause}"):
        run("workflow", "run", folder(tmp_path / "files", {name: text}) / name)
