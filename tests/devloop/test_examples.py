import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients import moorage
from tests.support.leftovers import end_leftovers
from tests.support.repos import git


def run(name, folder):
    """The example's output, its loop's folder, and its timeline."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", f"examples.devloop.{name}", folder],
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=600,
        )
    finally:
        end_leftovers(folder / "state")
    assert done.returncode == 0, done.stdout + done.stderr
    (loop,) = folder.glob("state/data/companies/default/projects/*")
    assert json.loads((loop / "project.json").read_text())["status"] == "shipped", done.stdout + done.stderr
    return (
        done.stdout,
        loop,
        [json.loads(line) for line in (loop / "timeline.ndjson").read_text().splitlines()],
    )


@pytest.mark.parametrize(
    ("name", "resumption"),
    [
        ("with_client", "step_released"),
        ("with_hosted_agents", "agent_resumed"),
    ],
)
@pytest.mark.slow
def test_the_shortener_ships_under_each_driver(tmp_path, name, resumption):
    _, loop, events = run(name, tmp_path / "stage")
    story = [(event["kind"], event.get("ref", "").partition("/")[2]) for event in events]
    assert [unit for kind, unit in story if kind == "unit_failed"] == ["codes-mw"]
    assert sorted(unit for kind, unit in story if kind == "unit_passed") == [
        "api-be",
        "api-be",
        "codes-mw",
        "store-db",
    ]
    milestones = (resumption, "l2_failed", "triaged", "l2_passed")
    assert tuple(kind for kind, _ in story if kind in milestones) == milestones
    assert '"hits"' in git(tmp_path / "stage/project", "show", f"devloop/{loop.name}:shortener/api.py")
    assert git(tmp_path / "stage/project", "branch", "--list", "main") == ""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="the example installs a package with pip")
def test_a_feature_is_added_and_its_regression_caught(tmp_path):
    output, loop, _ = run("add_a_feature", tmp_path / "stage")
    bugs = [json.loads(line) for line in (loop / "bugs.ndjson").read_text().splitlines()]
    assert {bug["test_name"] for bug in bugs} == {"tests.test_invoices::test_the_total_is_in_cents"}
    assert bugs[-1]["status"] == "verified"
    assert "requirements.txt" in output


def test_a_new_loop_is_run_by_the_runner_that_is_named(repo, tmp_path):
    new = ("loop", "new", "Sample", "Make it.", "--test", "true", "--brief")
    assert "needs --run" in moorage(*new, "--runner", "codex", cwd=repo, code=1).stderr
    assert "claude-code" in moorage(*new, "--run", "--runner", "nonesuch", cwd=repo, code=1).stderr
    assert git(repo, "branch", "--list", "devloop/*") == ""
    (tmp_path / "git").symlink_to(shutil.which("git"))
    refused = moorage(
        *new, "--run", "--runner", "codex", "--json", cwd=repo, env={"PATH": str(tmp_path)}, code=1
    )
    error = json.loads(refused.stdout)["error"]
    assert "codex" in error["message"]
    assert error["details"]["loopId"] in error["sideEffects"][0]
    assert git(repo, "branch", "--list", f"devloop/{error['details']['loopId']}")


def test_a_loop_is_run_from_outside_its_project(repo, tmp_path, configure):
    configure('[runners.mute]\ncommand = ["true"]')
    made = moorage("loop", "new", "Sample", "Make it.", "--test", "true", "--brief", "--json", cwd=repo)
    loop_id = json.loads(made.stdout)["project"]["id"]
    assert "Running as" in moorage("loop", "run", loop_id, "--runner", "mute", cwd=tmp_path).stdout


def test_the_command_line(repo, tmp_path):
    (tmp_path / "need.md").write_text("\ufeffMake it.\r\n", newline="")
    made = moorage(
        "loop", "new", "[red]\x1b[2J", f"@{tmp_path}/need.md", "--test", "true", "--brief", "--json", cwd=repo
    )
    created = json.loads(made.stdout)
    loop_id = created["project"]["id"]
    assert Path(created["dir"], "requirement.md").read_text() == "Make it.\n"
    assert "{junit}" in created["warning"]
    assert "[red]\\x1b[2J" in moorage("loop", "status").stdout
    assert "No such question" in moorage("loop", "resolve", loop_id, "retry", code=1).stderr
    assert "20 tokens" in moorage("loop", "resolve", loop_id, "raise-budget", "--token-budget", "20").stdout
    moorage("loop", "resolve", loop_id, "abandon")
    assert "abandoned" in moorage("loop", "watch", loop_id, code=3).stdout
