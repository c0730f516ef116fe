"""The real Gemini CLI, doing what a script tells it to."""

import json
import os
import subprocess
from pathlib import Path

from examples.scripted_model import ScriptedModel, use
from tests.clients.claude import Turn


def set_up(**others):
    """Give the user's settings what a first start asks for. What they hold already stays."""
    file = Path.home() / ".gemini/settings.json"
    file.parent.mkdir(exist_ok=True)
    settings = json.loads(file.read_text()) if file.exists() else {}
    settings["security"] = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}}
    settings["privacy"] = {"usageStatisticsEnabled": False}
    settings["general"] = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
    settings["model"] = {"name": "gemini-2.5-pro"}  # Otherwise it first asks a model which model to ask.
    file.write_text(json.dumps(settings | others))


class Gemini:
    """For a terminal, start `gemini` in `folder` with `env`."""

    def __init__(self, folder, model: ScriptedModel):
        set_up()
        self.folder = folder
        self.model = model
        self.env = {**os.environ, **model.gemini_environment, "GEMINI_CLI_NO_RELAUNCH": "1"}

    def shell(self, command):
        """`output = yield from gemini.shell(...)`."""
        return (yield use("run_shell_command", command=command))

    def run(self, steps, *arguments):
        """One headless turn, in which all is allowed. `steps` yields calls, and is sent each one's output."""
        turn = Turn(steps)
        self.model.script = turn
        done = subprocess.run(
            ["gemini", "--yolo", *arguments, "--prompt", "Go on."],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        turn.check()
        return done
