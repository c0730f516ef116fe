"""The product as a new user meets it: the demo, the example, and a wheel outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import mcp_server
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
    env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"]}

    def run(*words):
        return subprocess.run(
            [venv / "bin/python", *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    assert run("-c", "import mcp_server; print(mcp_server.__file__)").stdout.startswith(str(site))
    demo = run("-m", "mcp_server", "demo")
    assert demo.returncode == 0, demo.stderr
    for fact in ("says 'Renamed shop'", "conflicts with basket", "restored test_basket.py", "basket: failed"):
        assert fact in demo.stdout
    assert demo.stdout.endswith("main now has test_basket.py, test_prices.py\n")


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


def test_the_registrys_entry_has_this_version():
    entry = json.loads((PROJECT / "server.json").read_text())
    assert {entry["version"], entry["packages"][0]["version"]} == {mcp_server.__version__}
