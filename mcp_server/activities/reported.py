"""Activities that another program runs and reports on: a runner's background shells and sub-agents.

The process that hears the reports stands in for the keeper. It sees no processes, so the coverage is `unknown`,
and if it dies the activity is `lost`. The processes themselves are in the tree of the parent activity.
"""

import os
import time
from contextlib import suppress

from mcp_server.activities import registry
from mcp_server.activities.keeper import logfile, record
from mcp_server.activities.models import ActivitySettings
from mcp_server.activities.starting import admission, launch
from mcp_server.activities.starting.arguments import Launch
from mcp_server.host.call import Call


class Reported:
    def __init__(self, call: Call, plan: Launch) -> None:
        self.id = plan.id
        self._secrets = call.secrets
        self._folder = registry.folder(call.host, plan.id)
        self._lock, self._control = launch.make_folder(self._folder)
        os.set_blocking(self._control, False)
        cap = call.host.config.table("activities", ActivitySettings).max_log_bytes
        self._log = logfile.Writer(self._folder, cap)
        record.amend(self._folder, state="running", coverage="unknown", input="closed")
        with call.db.transaction():
            admission.insert(call, plan, call.secrets)

    def write(self, text: str) -> None:
        self._log.append(self._secrets.mask(text).encode(errors="replace"))

    def has_new_order_to_stop(self) -> bool:
        with suppress(BlockingIOError):
            if b"stop" in os.read(self._control, 4096):
                record.amend(self._folder, state="stopping")
                return True
        return False

    def end(self, reason: str, code: int | None = None) -> None:
        """`reason` is `completed`, `failed` or `stopped`, as reported. An exit code is passed on if there is one."""
        now = str(time.time())
        was_stopped = reason == "stopped" or record.read(self._folder).get("state") == "stopping"
        if was_stopped:
            how = {"reason": "stopped"}
        elif code is None:
            how = {"reason": reason}
        else:
            how = {"reason": "exit", "code": str(code), "command_ended": now, "after_stop": "0"}
        record.amend(self._folder, None, state="ended", ended=now, log_end=str(self._log.end), **how)
        self._log.close()
        os.close(self._control)
        os.close(self._lock)
