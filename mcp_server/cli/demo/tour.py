"""The demo's tour: the real commands, on a throwaway repository, with nothing of the user's within their reach."""

import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer

from mcp_server.activities import control, registry
from mcp_server.base.errors import MoorageError
from mcp_server.catalog.opening import open_host
from mcp_server.cli import doing
from mcp_server.cli.demo import model, shop
from mcp_server.cli.shared import Data, call_once, say
from mcp_server.vcs import worktrees

_KEPT_VARIABLES = (
    *("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "LANG", "LC_ALL", "LC_CTYPE"),
    *("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"),
)
"""How to draw on the terminal, and where this Python finds its libraries."""
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STOPPING_SECONDS = 30
_CONFIG = """[agents]
runner = "api"
titles = false

[providers.demo]
base_url = "{url}"
models = [{{ name = "script", context_tokens = 200_000 }}]
"""


def tour() -> None:
    with _throwaway_shop() as repository:
        _introduce()
        held = _do_the_backlog(repository)
        say("\nFour have landed. The cheat passed the check too, but it is held for you:")
        _show_diff(repository, held["run"]["branch"])
    say("\nThe demo's repository is deleted, so the ids above name nothing now.")
    say('In a project of yours: moorage init, and then moorage do "YOUR TASK"')


def _introduce() -> None:
    say("Five tasks go to five agents, in a throwaway repository.")
    say("The model is a script: no AI, no key and no network. The rest is real.\n")
    for agent in shop.AGENTS:
        say(f"  {agent.task:<16}{agent.story}")


def _do_the_backlog(repository: Path) -> Data:
    """Returns the task that is held."""
    say("\n$ moorage do --ready")
    with suppress(typer.Exit):
        doing.do(ready=True, root=repository)
    left = call_once("task.runs", repository)["tasks"]
    if [(task["title"], task["run"]["stage"]) for task in left] != [(shop.AGENTS[-1].task, "held")]:
        raise MoorageError("INVALID_STATE", "The demo did not go as scripted.", "The reasons are above.")
    held: Data = left[0]
    return held


def _show_diff(repository: Path, branch: str) -> None:
    words = ["diff", "--stat", branch]
    say(f"$ moorage {' '.join(words)}")
    subprocess.run([sys.executable, "-P", "-m", "mcp_server", *words], cwd=repository, check=True)


@contextmanager
def _throwaway_shop() -> Iterator[Path]:
    """Gives the repository, with its tasks to do. However the demo ends, its processes and files go."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, _leave)
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as scratch, model.serving() as url:
        folder = Path(scratch).resolve()
        _replace_environment(folder)
        _configure(folder / "state", url)
        try:
            yield _create_shop(folder / "shop")
        finally:
            _ignore_ending_signals()
            _stop_everything()


def _leave(number: int, _frame: object) -> None:
    """Not as KeyboardInterrupt, at which `do` would offer to detach from a run that is about to be deleted."""
    _ignore_ending_signals()
    sys.exit(128 + number)


def _ignore_ending_signals() -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _replace_environment(folder: Path) -> None:
    """Leave this process, and so all that it starts, none of the user's keys, settings or programs but git."""
    variables = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    variables.update(
        HOME=str(folder),
        TMPDIR=str(folder),
        MOORAGE_HOME=str(folder / "state"),
        MOORAGE_DESKTOP_NOTIFICATIONS="0",
        PATH=f"{_folder_with_git(folder / 'bin')}{os.pathsep}{os.defpath}",
        PYTHONUSERBASE=site.getuserbase(),  # After `pip install --user`, Moorage itself is under the real home.
        GIT_CONFIG_NOSYSTEM="1",
        NO_PROXY="127.0.0.1",  # A Mac has proxy settings outside the environment.
    )
    os.environ.clear()
    os.environ.update(variables)


def _configure(state: Path, model_url: str) -> None:
    state.mkdir(mode=0o700)
    (state / "config.toml").write_text(_CONFIG.format(url=model_url))


def _folder_with_git(folder: Path) -> Path:
    """For PATH: the folder where git really is may hold other programs of the user's."""
    folder.mkdir()
    if git_program := shutil.which("git"):
        (folder / "git").symlink_to(os.path.abspath(git_program))
    return folder


def _create_shop(repository: Path) -> Path:
    for name, text in shop.FILES.items():
        path = repository / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    worktrees.create_repository(repository, "Demo", "demo@example.com")
    with open_host() as host:  # As `moorage init` and `moorage task create` would.
        me = host.person(repository, guarded=False)
        host.call(me, "workspace.trust")
        for agent in shop.AGENTS:
            host.call(me, "task.create", {"title": agent.task})
    return repository


def _stop_everything() -> None:
    """It looks again until nothing is left, since a worker may start another just before it is stopped."""
    deadline = time.monotonic() + _STOPPING_SECONDS
    with open_host() as host:
        while live := registry.live(host):
            if time.monotonic() > deadline:
                raise MoorageError(
                    "INVALID_STATE", f"The demo could not stop {live[0].id}.", "End its processes by hand."
                )
            for activity in live:
                control.stop(host, activity.id, 0)
            time.sleep(0.05)
