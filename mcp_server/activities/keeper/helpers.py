"""Forks of the keeper, for work that imports much or may never return. They are not part of the activity's tree."""

import os
import sys
import time

from mcp_server.activities.keeper import TYPE_CHECKING
from mcp_server.activities.keeper.platforms import signal

if TYPE_CHECKING:
    from typing import Any


def fork(spec: "dict[str, Any]", module: str, function: str, *arguments: object) -> int:
    """Run a function of `mcp_server.activities`. The exit code is 0 unless it returns False or fails."""
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        os.closerange(3, max(256, spec["lock"] + 1))
        sys.path += spec["sys_path"]
        run = getattr(__import__(f"mcp_server.activities.{module}", fromlist=[function]), function)
        os._exit(run(*arguments) is False)
    finally:
        os._exit(1)


def end(pid: int) -> None:
    """End and reap one, giving it a moment to end what it has started."""
    os.kill(pid, signal.SIGTERM)
    for _ in range(500):
        if os.waitpid(pid, os.WNOHANG)[0]:
            return
        time.sleep(0.002)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
