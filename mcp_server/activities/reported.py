"""Activities that another program runs and reports on: a runner's background shells and sub-agents.

The process that hears the reports stands in for the keeper. It sees no processes, so the coverage is `unknown`,
and if it dies the activity is `lost`. The processes themselves are in the tree of the parent activity.
"""

import codecs
import os
import time
from contextlib import suppress
from typing import BinaryIO

from mcp_server.activities import registry
from mcp_server.activities.keeper import logfile, record
from mcp_server.activities.keeper.secrets import Masker
from mcp_server.activities.models import ActivitySettings
from mcp_server.activities.starting import admission, launch
from mcp_server.activities.starting.arguments import Launch
from mcp_server.host.call import Call

_PIECE_BYTES = 64 * 1024


class Reported:
    def __init__(self, call: Call, plan: Launch) -> None:
        self.id = plan.id
        self._secrets = call.secrets
        self._masker = Masker([os.fsencode(value) for value in call.secrets.values])
        """It holds back the start of a secret whose rest may come with the next write."""
        self._followed: BinaryIO | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._folder = registry.folder(call.host, plan.id)
        self._lock, self._control = launch.make_folder(self._folder)
        os.set_blocking(self._control, False)
        cap = call.host.config.table("activities", ActivitySettings).max_log_bytes
        self._log = logfile.Writer(self._folder, cap)
        record.amend(self._folder, state="running", coverage="unknown", input="closed")
        with call.db.transaction():
            admission.insert(call, plan, call.secrets)

    def write(self, text: str) -> None:
        self._append(self._masker.feed(text.encode(errors="replace")))

    def _append(self, output: bytes) -> None:
        if output:
            self._log.append(self._secrets.mask(output.decode(errors="replace")).encode())

    def follow(self, path: str) -> None:
        """Take the output from the file to which the program writes it. A second file is ignored."""
        if self._followed is None and os.path.isfile(path):
            with suppress(OSError):
                self._followed = open(path, "rb", buffering=0)  # noqa: SIM115 (`end` closes it)

    def copy_a_piece(self) -> None:
        """Pass on the next part of the followed file, if it has grown."""
        if self._followed and (piece := self._followed.read(_PIECE_BYTES)):
            self.write(self._decoder.decode(piece))

    def copy_the_rest(self) -> None:
        """Pass on the followed file as far as it reaches now. Something may still be writing to it."""
        if self._followed:
            unread = os.fstat(self._followed.fileno()).st_size - self._followed.tell()
            for _ in range(0, unread, _PIECE_BYTES):
                self.copy_a_piece()

    def has_new_order_to_stop(self) -> bool:
        with suppress(BlockingIOError):
            if b"stop" in os.read(self._control, 4096):
                record.amend(self._folder, state="stopping")
                return True
        return False

    def end(self, reason: str, code: int | None = None) -> None:
        """`reason` is `completed`, `failed` or `stopped`, as reported. An exit code is passed on if there is one."""
        if self._followed:
            self._followed.close()
        self._append(self._masker.finish())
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
