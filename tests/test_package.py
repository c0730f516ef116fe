"""The product as a new user meets it: the demo, the example, and a wheel outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from hatchling.builders.wheel import WheelBuilder

import mcp_server
from examples.scripted_model import ScriptedModel
from tests.support.terminal import CTRL_C, Terminal
from tests.support.triage import check_triage_bot

PROJECT = Path(__file__).parents[1]


def test_the_demo_runs_from_a_wheel_that_holds_every_file(tmp_path):
    (wheel,) = WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("mcp_server/")}
    files = (path for path in (PROJECT / "mcp_server").rglob("*") if path.is_file())
    assert packed == {str(path.relative_to(PROJECT)) for path in files if "__pycache__" not in path.parts}

    # An environment with only the wheel installed, which borrows its dependencies from this one.
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/python*/site-packages")
    zipfile.ZipFile(wheel).extractall(site)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    user = DemoUser(tmp_path)

    def run(*words):
        return subprocess.run(
            [venv / "bin/python", *words], cwd=tmp_path, env=user.variables, capture_output=True, text=True
        )

    assert run("-c", "import mcp_server; print(mcp_server.__file__)").stdout.startswith(str(site))
    with ScriptedModel() as users_provider:
        user.variables.update(users_provider.environment)
        demo = run("-m", "mcp_server", "demo")
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for fact in ("The model is a script", "$ moorage do --ready", "deleted  tests/discount.sh"):
        assert fact in demo.stdout
    assert "A test was removed: tests/discount.sh" in demo.stdout
    stages_and_attempts = re.findall(r"(?m)^tsk-\w+  .*?  +(\w+) +(\d)", demo.stdout)
    assert sorted(stages_and_attempts[:2]) == [("done", "1"), ("done", "2")]
    assert stages_and_attempts[2:] == [("done", "2"), ("done", "1"), ("held", "1")]
    assert users_provider.requests == []
    assert user.traces() == []


class DemoUser:
    """Somebody whose settings would break the demo if it read them, and whose programs note that they were run."""

    def __init__(self, tmp_path):
        self.home = tmp_path / "demo-user"
        self.scratch = self.home / "tmp"
        self.scratch.mkdir(parents=True)
        for name in (".gitconfig", "state/config.toml", ".config/git/config"):
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text("[not valid")
        for name in ("claude", "codex", "sh", "grep"):
            (self.home / name).write_text(f"#!/bin/sh\ntouch {self.home}/ran-{name}\n")
            (self.home / name).chmod(0o755)
        self.variables = {
            "PATH": f"{self.home}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "MOORAGE_HOME": str(self.home / "state"),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "TMPDIR": str(self.scratch),
        }
        self._own_files = set(self.home.rglob("*"))

    def traces(self):
        """The new files, and the processes that were started in the demo's folder."""
        processes = [
            process.info
            for process in psutil.process_iter(["cmdline", "cwd"])
            if str(self.scratch) in str(process.info)
        ]
        return [*(set(self.home.rglob("*")) - self._own_files), *processes]


def test_ctrl_c_ends_the_demo_and_leaves_nothing_of_it(tmp_path, monkeypatch):
    user = DemoUser(tmp_path)
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)
    with closing(Terminal("demo", cwd=tmp_path)) as terminal:
        terminal.await_screen("working")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130, terminal.screen
    assert user.traces() == []


def test_the_headless_host_example(repo):
    command = [
        sys.executable,
        PROJECT / "examples/headless_host.py",
        repo,
        "try",
        "git branch --show-current; exit 3",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, f"Working in {repo}.worktrees/try\ntry\n")


@pytest.mark.slow
def test_the_triage_bot_example(repo):
    check_triage_bot([sys.executable, PROJECT / "examples/triage_bot.py"], repo)


def test_the_readme_names_the_registrys_entry():
    """By this line in the package's description, the registry knows who owns the package."""
    entry = json.loads((PROJECT / "server.json").read_text())
    assert f"<!-- mcp-name: {entry['name']} -->" in (PROJECT / "README.md").read_text()


def test_the_registrys_entry_has_a_description_within_its_limit():
    entry = json.loads((PROJECT / "server.json").read_text())
    assert len(entry["description"]) <= 100


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_github_workflow_is_valid():
    done = subprocess.run(
        ["actionlint", ".github/workflows/ci.yml"], cwd=PROJECT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_registrys_entry_has_this_version():
    entry = json.loads((PROJECT / "server.json").read_text())
    assert {entry["version"], entry["packages"][0]["version"]} == {mcp_server.__version__}
