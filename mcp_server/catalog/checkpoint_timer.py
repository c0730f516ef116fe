"""A server's timer for checkpoints. It loads the host only in a project that has been used or initialised."""

import threading
from contextlib import ExitStack
from pathlib import Path

FIRST_LOOK_SECONDS = 2
"""After the start, so that it does not compete with the client's opening requests."""


def start(root: Path, home: Path | None) -> threading.Event:
    """It runs until the event that it returns is set."""
    stopped = threading.Event()
    threading.Thread(target=_run, args=(root, home, stopped), daemon=True).start()
    return stopped


def _is_initialised(root: Path) -> bool:
    return any((folder / ".moorage.toml").exists() for folder in (root, *root.parents))


def _run(root: Path, home: Path | None, stopped: threading.Event) -> None:
    pause: float = FIRST_LOOK_SECONDS
    with ExitStack() as opened:
        host = None
        while not stopped.wait(pause):
            from mcp_server.catalog.opening import has_state, open_host

            try:
                if host is None and (has_state(home) or _is_initialised(root)):
                    host = opened.enter_context(open_host(home))
                if host:
                    from mcp_server.workspaces.checkpoints import triggers

                    root, pause = triggers.on_timer(host, root)
            except Exception:  # The next look tries again, and calls report what is wrong with the state.
                pause = 30
