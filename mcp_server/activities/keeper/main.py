"""The keeper's life: start the command, keep its record true, and leave when its whole tree has gone."""

import _thread
import marshal
import os
import select
import sys
import time

from mcp_server.activities.keeper import TYPE_CHECKING, orders, platforms, record
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.platforms import signal
from mcp_server.activities.keeper.secrets import Masker
from mcp_server.activities.keeper.streams import Streams

if TYPE_CHECKING:
    from typing import Any

GRACE_SECONDS = 5.0
STOP_COMMAND_SECONDS = 60.0
TICK = 0.02
NEVER = float("inf")


class Keeper:
    def __init__(self, folder: str, spec: "dict[str, Any]") -> None:
        self.folder = folder
        self.activities = os.path.dirname(folder)
        self.spec = spec
        self.owned = spec["own_tree"] and platforms.become_subreaper()
        self.state_file = os.open(f"{folder}/state", os.O_WRONLY)
        self.record = record.read(folder)
        log, masker = Writer(folder, spec["log_cap"]), Masker(spec["secrets"])
        self.streams = Streams(log, masker, terminal=spec["terminal"], stdin=spec["stdin"])
        self.orders = b""
        self.root = self.prober = self.stopper = 0
        self.statuses: dict[int, int] = {}
        """The exit code of the command, the probe and the stop command, once each has one."""
        self.childless = False
        self.groups: set[int] = set()
        """Without a subreaper: our process groups that were still alive at the last look."""
        self.reason = ""
        self.grace = GRACE_SECONDS
        self.deadline = NEVER
        self.woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stop("stopped", GRACE_SECONDS))

    def live(self) -> None:
        coverage = "owned-tree" if self.owned else "process-group"
        self.publish(state="starting", keeper=os.getpid(), coverage=coverage, input=self.streams.input_state)
        if self.spec["attachment"]:
            _thread.start_new_thread(
                orders.stop_when_released, (self.spec["attachment"], self.folder, self.grace)
            )
        while not self.reason and any(map(orders.has_keeper, self.spec["after"])):
            self.publish(after="set-up")
            self.serve(0.05)
        if not self.reason:
            self.start()
            while not self.reason and not self.finished():
                self.serve(NEVER if self.owned or self.root not in self.statuses else 0.05)
        self.end_probe()
        if self.reason:
            self.publish(state="stopping")
        reason = self.wind_down() if self.root else self.reason
        self.streams.drain()
        status = self.statuses.get(self.root)
        outcome = {} if status is None else {"code": status} if status >= 0 else {"signal": -status}
        self.publish(state="ended", reason=reason, ended=time.time(), log_end=self.streams.log.end, **outcome)

    def start(self) -> None:
        spec = self.spec
        self.root = self.streams.spawn(spec["argv"], spec["cwd"], spec["env"], main=True)
        self.groups.add(self.root)
        self.deadline = time.monotonic() + spec["timeout"] if spec["timeout"] else NEVER
        self.publish(state="running", pid=self.root, birth=platforms.birth(self.root))
        if spec["probe"]:
            # The probe has a process of its own: it may import much, and a user's pattern may never return.
            self.prober = os.fork()
            if not self.prober:
                try:
                    os.setpgid(0, 0)
                    signal.set_wakeup_fd(-1)
                    os.closerange(3, max(256, spec["lock"] + 1, spec["control"] + 1))
                    sys.path += spec["sys_path"]
                    from mcp_server.activities.readiness import wait_until_ready

                    wait_until_ready(self.folder, spec, self.record)
                    os._exit(0)
                finally:
                    os._exit(1)

    def finished(self) -> bool:
        """Whether it has ended by itself. A success with a stop command lives on outside the tree."""
        status = self.statuses.get(self.root)
        return status is not None and not (status == 0 and self.spec["stop_argv"]) and self.tree_is_gone()

    def wind_down(self) -> str:
        """Run the stop command, end what is left, and return the reason for the record."""
        reason = self.reason or "exit"
        if self.reason:
            self.stop_children()
        if self.spec["stop_argv"]:
            self.publish(state="stopping")
            self.stopper = self.streams.spawn(
                self.spec["stop_argv"], self.spec["cwd"], self.spec["env"], main=False
            )
            self.groups.add(self.stopper)
            self.childless = False
            limit = time.monotonic() + max(self.grace, STOP_COMMAND_SECONDS)
            while self.stopper not in self.statuses and time.monotonic() < limit:
                self.serve(0.1)
            if self.statuses.get(self.stopper) != 0:
                reason = "stop-command-failed"
        if not self.tree_is_gone():
            # A stopped process must be continued to see TERM, and an interactive shell heeds only HUP.
            self.signal_all(
                signal.SIGTERM, signal.SIGCONT, *((signal.SIGHUP,) if self.streams.terminal else ())
            )
            asked = time.monotonic()
            while not self.tree_is_gone():
                overdue = time.monotonic() - asked - self.grace
                if overdue >= 0:
                    self.signal_all(signal.SIGKILL)
                self.serve(min(1.0, TICK + max(0, overdue) / 20))
        while self.reason and self.stop_children():
            self.serve(TICK * 2)
        return reason

    def stop(self, reason: str, grace: float) -> None:
        """A later stop can shorten the grace time, never lengthen it."""
        self.grace = min(self.grace, grace) if self.reason else grace
        self.reason = self.reason or reason

    def stop_children(self) -> bool:
        children = orders.live_children(self.folder)
        for child in children:
            orders.order(child, f"stop {self.grace}")
        return bool(children)

    def signal_all(self, *numbers: int) -> None:
        if self.owned:
            platforms.signal_tree(self.activities, numbers)
            return
        for group in self.groups:
            for number in numbers:
                platforms.signal_group(group, number)

    def tree_is_gone(self) -> bool:
        self.reap()
        if any(pid and pid not in self.statuses for pid in (self.root, self.stopper)):
            return False
        if not self.owned:
            self.groups = {group for group in self.groups if platforms.signal_group(group, 0)}
            return not self.groups
        # We still have children, but they may be only the probe and other activities' keepers. A process
        # that forks and exits during one look leaves a zombie for the second.
        return self.childless or not any(
            platforms.descendants(os.getpid(), self.activities) for _ in range(2)
        )

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in (self.root, self.prober, self.stopper):
                    self.statuses.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            self.childless = True
        if self.prober and self.prober in self.statuses:
            self.publish(readiness="failed" if self.statuses.pop(self.prober) else "ready")
            self.prober = 0

    def end_probe(self) -> None:
        if self.prober:
            platforms.signal_group(self.prober, signal.SIGKILL)
            os.kill(self.prober, signal.SIGKILL)
            os.waitpid(self.prober, 0)
            self.prober = 0

    def serve(self, patience: float) -> None:
        """Move output and input, and take orders, until something else happens or `patience` runs out."""
        streams, control = self.streams, self.spec["control"]
        until = min(time.monotonic() + patience, NEVER if self.reason else self.deadline)
        while True:
            wait = min(until - time.monotonic(), 0.2 if streams.masker.could_show_more else NEVER)
            writable = [streams.input] if streams.pending else []
            readable, _, _ = select.select(
                [streams.output, control, self.woken], writable, [], None if wait == NEVER else max(0, wait)
            )
            if streams.output in readable:
                streams.pump()
            elif not readable and streams.masker.could_show_more:
                streams.log.append(streams.masker.show_early())
            if control in readable:
                self.take_orders(os.read(control, 65536))
            streams.flush_input()
            self.publish(input=streams.input_state)
            if self.woken in readable:
                os.read(self.woken, 4096)
                self.reap()
            if time.monotonic() >= self.deadline and not self.reason:
                self.stop("timeout", GRACE_SECONDS)
            if self.woken in readable or control in readable or time.monotonic() >= until:
                return

    def take_orders(self, data: bytes) -> None:
        *lines, self.orders = (self.orders + data).split(b"\n")
        for verb, *words in (line.decode().split(" ") for line in lines):
            if verb == "stop":
                self.stop(words[1] if words[1:] else "stopped", float(words[0]))
            elif verb == "data":
                self.streams.send(bytes.fromhex(words[0]))
            elif verb == "close":
                self.streams.end_input()

    def publish(self, **changes: object) -> None:
        updated = {**self.record, **{name: str(value) for name, value in changes.items()}}
        if updated != self.record:
            self.record = updated
            try:  # noqa: SIM105 (contextlib is too dear to import)
                record.write(self.state_file, updated)
            except (
                OSError
            ):  # A full copy-on-write volume. The command must go on; the next write may succeed.
                pass


def main() -> None:
    spec = marshal.loads(sys.stdin.buffer.read())
    if os.fork():  # Nobody's child: clients kill their server's children when they exit.
        os._exit(0)
    for descriptor in (spec["lock"], spec["control"]):
        os.set_inheritable(descriptor, False)
    control = os.dup(spec["control"])  # Low enough for `select`, however many files the server has open.
    os.close(spec["control"])
    Keeper(sys.argv[-1], {**spec, "control": control}).live()
    os._exit(0)
