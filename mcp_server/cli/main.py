"""The `moorage` command. `serve`, `hook`, `worker`, `timer` and `notifier` are started by programs, so they skip the
libraries for people."""

import atexit
import gc
import io
import os
import sys

WORKERS = {
    "agent": "mcp_server.agents.worker",
    "landing": "mcp_server.workspaces.landing.worker",
    "loop": "mcp_server.devloop.hosted.controller",
    "task": "mcp_server.planning.doing.worker",
    "workflow": "mcp_server.planning.workflows.worker",
}
"""Each has `main(host, activity_id, *arguments) -> int`, the exit code. What it prints is the activity's log."""


def work(arguments: list[str]) -> int:
    kind, *rest = arguments or [""]
    if kind not in WORKERS or "MOORAGE_ACTIVITY_ID" not in os.environ:
        print("`moorage worker` is started by Moorage itself, under a keeper.")
        return 2
    from importlib import import_module

    from mcp_server.activities import workers
    from mcp_server.base.errors import MoorageError
    from mcp_server.catalog import command_words
    from mcp_server.catalog.opening import open_host

    workers.die_with_keeper()
    with open_host() as host:
        try:
            worker = import_module(WORKERS[kind])
            return int(worker.main(host, os.environ["MOORAGE_ACTIVITY_ID"], *rest))
        except MoorageError as error:
            print(command_words.refusal(error))
            return 1


def run_timer_once(arguments: list[str]) -> int:
    if len(arguments) != 1:
        print("`moorage timer` is started by Moorage itself. `moorage checkpoint` takes a checkpoint now.")
        return 2
    from pathlib import Path

    from mcp_server.base.errors import MoorageError
    from mcp_server.catalog import command_words
    from mcp_server.catalog.opening import has_state, open_host
    from mcp_server.workspaces.checkpoints import triggers

    if not has_state(None):  # The state directory has been moved or deleted, and must not be made anew.
        return 1
    try:
        with open_host() as host:
            triggers.on_timer(host, Path(arguments[0]))
    except MoorageError as error:
        print(command_words.refusal(error))
        return 1
    return 0


def run_notifier(arguments: list[str]) -> int:
    """The arguments are the state directory, the time of the announcement and its subject."""
    if len(arguments) < 4:
        print("`moorage notifier` is started by Moorage itself. `moorage notify` sends a notification now.")
        return 2
    import signal
    from contextlib import suppress

    with suppress(PermissionError):  # It leads its group only if it was started by hand.
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.closerange(3, OPEN_FILES)  # Somebody may be waiting for the end of a pipe that we inherited.

    from mcp_server.catalog.notifying import notifier
    from mcp_server.catalog.opening import open_host

    home, announced_at, *subject = arguments
    notifier.let_settle(float(announced_at))
    if not os.path.isdir(home):  # It has been moved or deleted, and must not be made anew.
        return 1
    with open_host(home) as host:
        notifier.notify(host, subject)
    return 0


OPEN_FILES = 4096


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Moorage needs Linux or macOS. On Windows, install and run it inside WSL.")
    if home := os.environ.get("MOORAGE_HOME"):  # Servers, workers and commands each run from another folder.
        os.environ["MOORAGE_HOME"] = os.path.abspath(os.path.expanduser(home))
    _use_utf8_streams()
    _allow_more_open_files()
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    arguments = sys.argv[2:]
    if command != "serve":  # Imports make many objects and no garbage, and the exit frees them all.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if command == "serve":
        from mcp_server.cli.serve import serve

        serve(arguments)
    elif command == "hook":
        from mcp_server.cli import quick_hook

        quick_hook.run(arguments)
    elif command == "worker":
        sys.exit(work(arguments))
    elif command == "timer":
        sys.exit(run_timer_once(arguments))
    elif command == "notifier":
        sys.exit(run_notifier(arguments))
    else:
        from mcp_server.cli.app import run

        run()


def _use_utf8_streams() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            errors = "backslashreplace" if stream.writable() else "replace"
            stream.reconfigure(encoding="utf-8", errors=errors)


def _allow_more_open_files() -> None:
    """Each call in flight holds a few descriptors. A negative limit means that there is none."""
    import resource  # Windows lacks it, and must get as far as the message in `main`.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        wanted = OPEN_FILES
        if hard >= 0:
            wanted = min(hard, OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
