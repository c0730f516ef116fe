"""The real Claude Code CLI, headless or on a terminal, doing what a script tells it to."""

import json
import os
import re
import shlex
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from examples.scripted_model import KEY, ScriptedModel, use
from tests.support.clients import eventually

PROJECT = Path(__file__).parents[2]
ALLOWED = (
    "Bash,Write,Agent,EnterWorktree,ExitWorktree,ReadMcpResourceTool,mcp__moorage,mcp__plugin_moorage_moorage"
)


class Turn:
    """Drives a generator as the model. It yields tool calls, and is sent the text of each result."""

    def __init__(self, steps):
        self.steps, self.failure, self.request = steps, None, None
        self.finished = threading.Event()

    def __call__(self, request):
        if not request.tools or self.finished.is_set():  # Claude Code also asks for titles and the like.
            return "Done."
        results = request.tool_results if self.request else []
        self.request = request
        try:
            return self.steps.send(results[-1] if results else None)
        except StopIteration:
            pass
        except Exception as failure:
            self.failure = failure
        self.finished.set()
        return "Done."

    def check(self):
        if self.failure:
            raise self.failure
        assert self.finished.is_set()


class Claude:
    def __init__(self, folder, model: ScriptedModel, *, plugin=False):
        self.folder, self.model = folder, model
        self.flags = ["--allowedTools", ALLOWED, "--permission-mode", "default"]
        self.prefix = "mcp__plugin_moorage_moorage__" if plugin else "mcp__moorage__"
        self.env = {**os.environ, **model.environment, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def tool(self, operation, /, **arguments):
        """`result = yield from claude.tool(...)`. A failure's result holds `error`."""
        text = yield use(self.prefix + operation.replace(".", "_"), **arguments)
        text = re.sub(r"^\[Resource link: .*\n", "", text)
        assert text.startswith("{"), text
        return json.JSONDecoder().raw_decode(text)[0]

    @property
    def told(self):
        """All that the model was sent last."""
        return json.dumps(self.model.script.request.body["messages"], ensure_ascii=False)

    def command(self, *arguments):
        done = subprocess.run(
            ["claude", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, steps, *flags):
        """One headless run. Returns the conversation's id."""
        self.model.script = turn = Turn(steps)
        output = self.command("-p", "Go on.", "--output-format", "json", *self.flags, *flags)
        turn.check()
        return json.loads(output)["session_id"]

    @contextmanager
    def terminal(self, socket):
        state = Path.home() / ".claude.json"
        first_run_answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(self.folder): {"hasTrustDialogAccepted": True}},
        }
        known_already = json.loads(state.read_text()) if state.exists() else {}
        state.write_text(json.dumps({**known_already, **first_run_answers}))
        terminal = Terminal(self, socket)
        terminal.tmux("new-session", "-d", "-x", "160", "-y", "50", shlex.join(["claude", *self.flags]))
        try:
            terminal.wait_for("❯")
            yield terminal
        finally:
            terminal.tmux("kill-server")


class Terminal:
    def __init__(self, claude, socket):
        self.claude, self.socket = claude, socket

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-S", str(self.socket), *arguments]
        done = subprocess.run(
            command, cwd=self.claude.folder, env=self.claude.env, capture_output=True, text=True
        )
        return done.stdout

    def wait_for(self, text, present=True):
        try:
            eventually(lambda: (text in self.tmux("capture-pane", "-p")) == present, 90)
        except AssertionError:
            raise AssertionError(f"Waiting on {text!r}:\n{self.tmux('capture-pane', '-p')}") from None

    def enter(self, text):
        self.tmux("send-keys", "-l", text)
        self.wait_for(text)
        self.tmux("send-keys", "Enter")

    def agree_to(self, question):
        """Claude Code ignores a key that comes just after its question, so Enter is repeated."""
        self.wait_for(question)

        def is_answered():
            self.tmux("send-keys", "Enter")
            return question not in self.tmux("capture-pane", "-p")

        eventually(is_answered)

    def begin(self, steps):
        self.claude.model.script = Turn(steps)
        self.enter("Go on.")

    def finish(self):
        self.wait_for("● Done.")
        self.claude.model.script.check()
