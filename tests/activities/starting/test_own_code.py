"""A worktree's commands run its own code, whatever is installed from the primary checkout."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.devloop.playing import RUNNER, Play
from tests.planning.steps import end_of, nodes_of, script, start
from tests.support.clients import Direct
from tests.support.repos import commit


@pytest.fixture
def agent(host, repo):
    return Direct(host, host.client(repo, key="main"))


@pytest.fixture
def packages(tmp_path):
    """The site-packages of a new environment, at tmp_path/env."""
    venv.create(tmp_path / "env", symlinks=True)
    return next(tmp_path.glob("env/lib/python*/site-packages"))


def runner(agent):
    """A new worktree, and a function that runs a command there."""
    made = agent.call("workspace.createWorktree", branch="work")["workspace"]

    def run(command, **more):
        return agent.call("activity.start", command=command, workspaceId=made["id"], waitSeconds=30, **more)

    return Path(made["root"]), run


def test_an_editable_install_gives_the_worktrees_code(agent, repo, packages, tmp_path):
    commit(repo, {"src/shop/__init__.py": "print('primary')", "src/gone.py": ""})
    (packages / "shop.pth").write_text(f"{repo}/src\n")
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    root, run = runner(agent)
    (root / "src/shop/__init__.py").write_text("print('worktree')")
    (root / "src/gone.py").unlink()
    python = f"{tmp_path}/env/bin/python -B"
    ran = run(f"{python} -c 'import shop'", env={"PYTHONPATH": str(tmp_path)})
    assert (ran["tail"], ran["activity"].get("note")) == ("mine\nworktree\n", None)
    assert "No module named 'gone'" in run(f"{python} -c 'import gone'")["tail"]
    assert run(f"cd {repo} && {python} -c 'import shop'")["tail"] == "primary\n"
    for bypass in (f"{python} -I", f"PYTHONPATH=. {python}"):
        assert f"{repo}/src" in run(f"{bypass} -c 'import shop'")["activity"]["note"]
    assert not run(f"PYTHONPATH=src {python} -c 'import shop'")["activity"].get("note")


def test_a_start_is_answered_while_an_installer_replaces_packages(agent, packages, tmp_path):
    (packages / "removed.pth").symlink_to("nowhere")
    _, run = runner(agent)
    assert run(f"{tmp_path}/env/bin/python -I -c pass")["activity"]["succeeded"]
    install = "rm -rf node_modules; mkdir -p $(seq -f node_modules/@scope%g/a 30)"
    installer = run(f"(while :; do {install}; done) >/dev/null 2>&1 &")["activity"]
    assert all(run("sh -c true")["activity"]["succeeded"] for _ in range(10))
    agent.call("activity.stop", activityId=installer["id"])


def test_the_import_hook_of_setuptools_gives_the_worktrees_code(agent, repo, packages, tmp_path):
    if not importlib.util.find_spec("setuptools"):
        pytest.skip("setuptools is not installed")
    commit(repo, {"lib/__init__.py": "print('primary')", "lib/gone.py": ""})
    template = "from setuptools.command.editable_wheel import _finder_template as t"
    code = f"{template}; print(t('shop', {{'shop': '{repo}/lib'}}, {{}}))"
    hook = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    (packages / "__editable___shop_finder.py").write_bytes(hook)
    (packages / "shop.pth").write_text("import __editable___shop_finder as f; f.install()\n")
    root, run = runner(agent)
    (root / "lib/__init__.py").write_text("print('worktree')")
    (root / "lib/gone.py").unlink()
    tail = run(f"{tmp_path}/env/bin/python -c 'import shop.gone'")["tail"]
    assert tail.startswith("worktree\n")
    assert "No module named 'shop.gone'" in tail


def test_a_loop_does_not_pass_on_the_primarys_python_code(agent, repo, packages, tmp_path):
    commit(repo, {"src/shop.py": "works = True"})
    (packages / "shop.pth").write_text(f"{repo}/src\n")
    loop = Play(agent)
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"src/shop.py": "works = False"})
    loop.test(script=f"{tmp_path}/env/bin/python -c 'import shop; assert shop.works'")
    loop.step("coder", "one-be")
    assert not loop.result()["ok"]


def test_a_loop_does_not_pass_on_the_primarys_npm_workspace(agent, host, repo):
    commit(repo, {"packages/ui/index.js": "", ".gitignore": "node_modules\n"})
    link = "mkdir -p node_modules/@shop && ln -sfn ../../packages/ui node_modules/@shop/ui"
    subprocess.run(link, shell=True, cwd=repo, check=True)
    loop = Play(agent, testCommand=RUNNER, setupCommand=f"ln -sfn {repo}/node_modules node_modules")
    loop.design()
    loop.build()
    reason = loop.question()["reason"]
    assert f"{repo}/packages/ui" in reason
    assert "npm install" in reason
    person = Direct(host, host.person())
    person.call(
        "devloop.resolve", loopId=loop.id, action="retry", setupCommand=f"rm -rf node_modules; {link}"
    )
    loop.ship()


def test_a_workflows_script_does_not_pass_on_the_primarys_npm_workspace(agent, repo):
    commit(repo, {"packages/ui/index.js": ""})
    root = Path(agent.call("workspace.createWorktree", branch="work", continueHere=True)["workspace"]["root"])
    (root / "node_modules").mkdir()
    (root / "node_modules/ui").symlink_to(repo / "packages/ui")
    nodes = [script("tests", "sh -c true")]
    execution = start(agent, nodes=nodes)
    assert end_of(agent, execution)["state"] == "failed"
    assert "npm install" in nodes_of(agent, execution)["tests"]["error"]
