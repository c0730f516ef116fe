"""The real Claude Code, Codex and Gemini CLI, with the hooks that `moorage install` writes."""

import json
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from examples.scripted_model import stall, use
from mcp_server.cli.clients import connections, known
from tests.clients import codex
from tests.clients.claude import Claude, Terminal, Turn
from tests.clients.gemini import Gemini
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git

pytestmark = pytest.mark.clients


class WithClaude:
    name = "claude-code"
    question = "Do you want to proceed?"

    def __init__(self, repo, model):
        moorage("install", self.name, cwd=repo)
        (Path.home() / ".claude").mkdir(exist_ok=True)
        (Path.home() / ".claude/settings.json").write_text('{"enableAllProjectMcpServers": true}')
        self.client = Claude(repo, model)

    def shell(self, command):
        return use("Bash", command=command)

    shell_that_asks = shell

    def run(self, folder, steps):
        self.client.folder = folder
        self.client.run(steps)

    def terminal(self, socket):
        self.client.flags = ["--permission-mode", "default"]
        return self.client.terminal(socket)


class WithCodex:
    name = "codex"
    question = "Would you like to run"

    def __init__(self, repo, model):
        self.folder = repo
        self.model = model
        self.env = None
        settings = {**model.codex_settings, "check_for_update_on_startup": False}
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        config = Path.home() / ".codex/config.toml"
        config.parent.mkdir()
        config.write_text("\n".join([*lines, f'[projects."{repo}"]', 'trust_level = "trusted"', ""]))
        assert "until you trust" in moorage("install", self.name, cwd=repo).stdout
        trust_codexs_hooks(repo, config)
        commit(repo, {".gitignore": "/.codex/config.toml\n"})  # So that a worktree gets the server too.

    def shell(self, command):
        return use("exec_command", cmd=command, yield_time_ms=30_000)

    def shell_that_asks(self, command):
        return use(
            "exec_command", cmd=command, sandbox_permissions="require_escalated", justification="May I?"
        )

    def run(self, folder, steps):
        codex.run(folder, steps, "--sandbox", "danger-full-access")

    def terminal(self, socket):
        """By default Codex leaves a daemon running, which holds the conversation and would outlive the test."""
        return on_a_terminal(
            self, socket, ["codex", "--no-daemon", "--ask-for-approval", "on-request"], "scripted"
        )


class WithGemini:
    name = "gemini"
    question = "Allow once"

    def __init__(self, repo, model):
        moorage("install", self.name, cwd=repo)
        self.client = Gemini(repo, model)

    def shell(self, command):
        return use("run_shell_command", command=command)

    shell_that_asks = shell

    def run(self, folder, steps):
        self.client.folder = folder
        self.client.run(steps)

    def terminal(self, socket):
        del self.client.env["GEMINI_CLI_NO_RELAUNCH"]
        return on_a_terminal(self.client, socket, ["gemini"], "Type your message")


def trust_codexs_hooks(repo, config):
    """Record what the person's answer in `/hooks` would, with the keys and hashes that Codex itself gives."""
    messages = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(repo)]}},
    ]
    with subprocess.Popen(
        ["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        print(*map(json.dumps, messages), sep="\n", file=server.stdin, flush=True)
        answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
    (listed,) = answer["result"]["data"]
    assert listed["warnings"] + listed["errors"] == []
    with config.open("a") as file:
        for hook in listed["hooks"]:
            print(f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"', file=file)


@contextmanager
def on_a_terminal(client, socket, command, prompt):
    terminal = Terminal(client, socket)
    terminal.tmux("new-session", "-d", "-x", "160", "-y", "50", shlex.join(command))
    try:
        terminal.wait_for(prompt)
        yield terminal
    finally:
        terminal.tmux("kill-server")


@pytest.fixture(params=[WithClaude, WithCodex, WithGemini], ids=lambda kind: kind.name)
def installed(request, repo, model):
    return request.param(repo, model)


@pytest.fixture
def shown(person):
    """Each agent's name and state, over all worktrees."""

    def read():
        listed = person.call("workspace.list", work=True)["workspaces"]
        return [
            (agent["name"], agent["state"])
            for each in listed
            for agent in each.get("work", {}).get("agents", ())
        ]

    return read


def becomes(shown, expected, terminal):
    try:
        eventually(lambda: shown() == expected, 30)
    except AssertionError:
        raise AssertionError(f"{shown()}, not {expected}:\n{terminal.tmux('capture-pane', '-p')}") from None


def prompt(terminal, steps):
    """Codex and Gemini CLI take an Enter that comes right after other keys for part of a paste."""
    turn = Turn(steps)
    terminal.claude.model.script = turn
    terminal.tmux("send-keys", "-l", "Go on.")
    terminal.wait_for("Go on.")
    terminal.tmux("send-keys", "End", "Enter")
    return turn


def test_it_shows_as_working_then_waiting_then_idle_and_at_last_not_at_all(installed, shown, repo, tmp_path):
    while_the_model_is_asked = []

    def steps():
        while_the_model_is_asked.append(shown())
        yield installed.shell_that_asks("touch agreed")
        while_the_model_is_asked.append(shown())

    with installed.terminal(tmp_path / "tmux") as terminal:
        turn = prompt(terminal, steps())
        terminal.wait_for(installed.question)
        becomes(shown, [(installed.name, "waiting")], terminal)
        terminal.tmux("send-keys", "Enter")
        becomes(shown, [(installed.name, "idle")], terminal)
        turn.check()
    assert while_the_model_is_asked == [[(installed.name, "working")]] * 2
    assert (repo / "agreed").exists()
    becomes(shown, [], terminal)


@pytest.mark.parametrize("place", ["primary", "worktree"])
def test_undo_brings_back_what_its_git_clean_destroyed(installed, place, repo, person):
    folder = repo
    if place == "worktree":
        folder = Path(person.call("workspace.createWorktree", branch="feature")["workspace"]["root"])

    def steps():
        yield installed.shell("mkdir notes && echo 'the only copy' > notes/plan")
        yield installed.shell("git clean -fdx")
        assert not (folder / "notes").exists()

    installed.run(folder, steps())
    moorage("undo", "--yes", cwd=folder)
    assert (folder / "notes/plan").read_text() == "the only copy\n"
    assert [finding.status for finding in connections.check_hooks(known.named(installed.name), folder)] == [
        "ok"
    ]


@pytest.mark.parametrize("ending", ["interrupted", "killed"])
def test_a_turn_that_is_cut_short_does_not_stay_working(installed, ending, shown, tmp_path):
    def steps():
        yield stall("Let me think.\n\nAnd think.\n\n")

    with installed.terminal(tmp_path / "tmux") as terminal:
        turn = prompt(terminal, steps())
        eventually(lambda: turn.request, 30)
        becomes(shown, [(installed.name, "working")], terminal)
        if ending == "interrupted":
            terminal.tmux("send-keys", "Escape")
            becomes(shown, [(installed.name, "idle")], terminal)
        else:
            started = psutil.Process(int(terminal.tmux("display-message", "-p", "#{pane_pid}")))
            for process in [started, *started.children(recursive=True)]:
                process.kill()
            becomes(shown, [], terminal)


def test_a_refused_command_does_not_leave_it_waiting(installed, shown, tmp_path):
    def steps():
        yield installed.shell_that_asks("touch refused")

    with installed.terminal(tmp_path / "tmux") as terminal:
        prompt(terminal, steps())
        terminal.wait_for(installed.question)
        becomes(shown, [(installed.name, "waiting")], terminal)
        terminal.tmux("send-keys", "Escape")
        becomes(shown, [(installed.name, "idle")], terminal)


def test_the_doctor_agrees_with_codex_on_which_hooks_are_trusted(repo, model):
    WithCodex(repo, model)
    assert [finding.status for finding in connections.check_hooks(known.CODEX, repo)] == ["ok"]
    hooks = repo / ".codex/hooks.json"
    hooks.write_text(hooks.read_text().replace('"timeout": 60', '"timeout": 61'))
    assert "skips 1 of" in connections.check_hooks(known.CODEX, repo)[0].detail


def test_claude_code_has_the_hooks_in_a_worktree_that_git_made(repo, model, shown, tmp_path):
    installed = WithClaude(repo, model)
    git(repo, "worktree", "add", "-q", tmp_path / "by-hand")

    def steps():
        assert shown() == [("claude-code", "working")]
        yield installed.shell("true")

    installed.run(tmp_path / "by-hand", steps())


def test_claude_code_does_not_stay_working_once_its_hooks_are_deleted(repo, model, shown, tmp_path):
    installed = WithClaude(repo, model)

    def steps():
        yield installed.shell("rm -r .claude")
        eventually(lambda: shown() == [(installed.name, "unknown")], 20)

    with installed.terminal(tmp_path / "tmux") as terminal:
        turn = prompt(terminal, steps())
        terminal.agree_to(installed.question)
        eventually(turn.finished.is_set, 40)
        turn.check()


@pytest.mark.parametrize("command", ["git clean -fdx", "git clean -fdx && sleep 6"])
def test_claude_code_goes_on_taking_checkpoints_after_its_git_clean(repo, model, command):
    installed = WithClaude(repo, model)

    def steps():
        yield installed.shell(command)
        # Claude Code takes a few seconds to act on a change of its settings.
        yield installed.shell("true && sleep 5; echo 'the only copy' > plan")
        yield installed.shell("rm plan")

    installed.run(repo, steps())
    moorage("undo", "--yes", cwd=repo)
    assert (repo / "plan").read_text() == "the only copy\n"
