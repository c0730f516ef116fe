"""`moorage new BRANCH -- COMMAND`."""

import os
import shlex
import signal

import pytest

from tests.support.clients import moorage
from tests.support.repos import git
from tests.support.terminal import CTRL_C, Terminal


@pytest.fixture
def new(repo):
    """The command takes its process's place, so that is never pytest's."""
    return lambda *words, **options: moorage("new", *words, cwd=repo, own_process=True, **options)


@pytest.fixture
def root(repo):
    return repo.with_name("repo.worktrees") / "idea"


def test_it_runs_there_after_the_set_up_with_stdout_to_itself(new, settings, root):
    settings('setup = "echo ready > made"')
    done = new("idea", "--", "sh", "-c", "cat made -; pwd; exit 7", stdin="typed\n", code=7)
    assert done.stdout == f"ready\ntyped\n{root}\n"


def test_it_has_the_workspaces_variables_and_the_persons_own(new, settings, repo):
    settings('[env]\nDATABASE = "app_$MOORAGE_WORKSPACE"')
    own = {"ANTHROPIC_API_KEY": "dummy", "EDITOR": "vi", "GIT_DIR": str(repo / ".git")}
    lines = new("idea", "--", "env", env=own).stdout.splitlines()
    variables = dict(line.split("=", 1) for line in lines if "=" in line)
    assert variables["DATABASE"] == f"app_{variables['MOORAGE_WORKSPACE']}"
    assert (variables["ANTHROPIC_API_KEY"], variables["EDITOR"]) == ("dummy", "vi")
    assert variables.keys().isdisjoint({"GIT_DIR", "MOORAGE_ACTIVITY_ID"})


def test_an_agent_does_not_get_the_projects_model_address(new, settings, tmp_path):
    settings('[env]\nANTHROPIC_BASE_URL = "http://127.0.0.1:9"')
    claude = tmp_path / "claude"
    claude.write_text('echo "[$ANTHROPIC_BASE_URL]"\n')  # With no `#!`, which a shell runs all the same.
    claude.chmod(0o755)
    assert new("idea", "--", claude).stdout == "[]\n"


def test_a_signal_ends_it_as_in_a_shell(new):
    new("idea", "--", "sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)


def test_it_has_the_terminal_and_its_interrupt(repo):
    script = "trap 'exit 9' INT; echo waiting > /dev/tty; while :; do sleep 0.05; done"
    terminal = Terminal("new", "idea", "--", "sh", "-c", script, cwd=repo)
    try:
        terminal.await_screen("waiting")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 9
    finally:
        terminal.close()


def test_after_a_failed_set_up_it_is_not_run_and_the_advice_works(new, settings, root):
    settings('setup = "test -e mended"')
    refusal = new("idea", "--", "echo", "ran", code=1)
    assert refusal.stdout == ""
    assert new("idea", "--", "echo", "ran", code=1).stdout == ""
    (root / "mended").touch()
    moorage("run", "test -e mended", cwd=root, own_process=True)
    advised = shlex.split(refusal.stderr.rpartition("mended: moorage new")[2])
    assert new(*advised).stdout == "ran\n"


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--", "no-such-program"], 127, "no program 'no-such-program'"),
        (["--", ""], 127, "no program ''"),
        (["--", os.devnull], 126, "not an executable file"),
        (["true"], 1, "no -- before it"),
        (["--no-wait", "--", "true", "--json"], 1, "excludes --no-wait"),
    ],
)
def test_a_faulty_command_is_refused_before_anything_is_made(new, repo, words, code, said):
    assert said in new("idea", *words, code=code).stderr
    assert git(repo, "branch", "--list", "idea") == ""


def test_another_checkouts_program_is_not_run(new, repo):
    program = repo / ".venv/bin/only-here"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    refusal = new("idea", "--", "only-here", env={"PATH": f"{program.parent}:{os.environ['PATH']}"}, code=127)
    assert "belongs to another checkout" in refusal.stderr


def test_a_relative_path_is_the_worktrees(new, settings):
    settings("setup = 'echo echo made > tool; chmod +x tool'")
    assert new("idea", "--", "./tool").stdout == "made\n"
    assert "The worktree is kept." in new("idea", "--", "./absent", code=127).stderr


def test_any_script_may_start_an_agent_so_it_is_told_that_it_lacks_the_projects_model_address(new, settings):
    settings('[env]\nANTHROPIC_BASE_URL = "http://127.0.0.1:9"')
    ran = new("idea", "--", "sh", "-c", 'echo "[$ANTHROPIC_BASE_URL]"')
    assert ran.stdout == "[]\n"
    assert "ANTHROPIC_BASE_URL" in ran.stderr
