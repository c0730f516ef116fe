"""The keeper's life: start the command, keep its record true, and leave when its whole tree has gone."""

import _thread
import marshal
import os
import sys
import time

from mcp_server.activities.keeper import TYPE_CHECKING, orders, platforms, record, timer
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.platforms import signal
from mcp_server.activities.keeper.streams import Streams

if TYPE_CHECKING:
    from typing import Any


def fork_helper(spec: "dict[str, Any]", module: str, function: str, *arguments: object) -> int:
    """Run a function of `mcp_server.activities` in a fork, outside the activity's tree: it may import much, or hang.

    The exit code is 0 unless the function returns False or fails.
    """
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


def end_helper(pid: int) -> None:
    """End and reap a helper, giving it a moment to end what it has started."""
    os.kill(pid, signal.SIGTERM)
    for _ in range(500):
        if os.waitpid(pid, os.WNOHANG)[0]:
            return
        time.sleep(0.002)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


if TYPE_CHECKING:
    from typing import Any

GRACE_SECONDS = 5.0
STOP_COMMAND_SECONDS = 60.0
TICK = 0.02
NEVER = float("inf")


class Keeper:
    def __init__(self, folder: str, spec: "dict[str, Any]") -> None:
        os.chdir(folder)  # From here on its files are found even if the state directory is moved.
        self.spec = spec
        self.owned = spec["own_tree"] and platforms.become_subreaper()
        self.state_file = os.open(f"{folder}/state", os.O_WRONLY)
        self.record = record.read(folder)
        self.streams = Streams(
            Writer(".", spec["log_cap"]),
            spec["secrets"],
            terminal=spec["terminal"],
            stdin=spec["stdin"],
            foreground=spec["foreground"],
        )
        self.orders = b""
        self.root = self.prober = self.stopper = self.sweeper = 0
        self.statuses: dict[int, int] = {}
        """The exit code of each process named above, once each has one."""
        self.command_ending: dict[str, object] = {}
        """The record's fields for the command's own exit, once that has been seen."""
        self.childless = False
        self.groups: set[int] = set()
        """Without a subreaper: our process groups that were still alive at the last look."""
        self.reason = ""
        self.grace = GRACE_SECONDS
        self.deadline = NEVER
        self.next_round = NEVER
        """When to look whether a round of the checkpoint timer is due."""
        self.round = 0
        """The helper that is running one."""
        self.woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stop("stopped", GRACE_SECONDS))

    @property
    def folder(self) -> str:
        return os.getcwd()

    @property
    def activities(self) -> str:
        return os.path.dirname(self.folder)

    def live(self) -> None:
        coverage = "owned-tree" if self.owned else "process-group"
        self.publish(state="starting", keeper=os.getpid(), coverage=coverage, input=self.streams.input_state)
        if self.spec["attachment"]:
            _thread.start_new_thread(
                orders.stop_when_released, (self.spec["attachment"], self.folder, self.grace)
            )
        while not self.reason and any(map(_command_runs_in, self.spec["after"])):
            self.publish(after="set-up")
            self.serve(0.05)
        for folder, awaited in self.spec["needs"]:
            while not self.reason and (is_ready := _has_become(folder, awaited)) is None:
                self.publish(after="needs")
                self.serve(0.01)
            if not (self.reason or is_ready):
                self.reason = "needs-failed"
        if not self.reason:
            self.start()
            self.watch_command()
        self.end_probe()
        if self.reason:
            self.publish(state="stopping")
        reason = self.wind_down() if self.root else self.reason
        self.streams.drain()
        if self.may_have_become_ready_unseen(reason):
            seen = os.waitpid(self.fork_probe(once=True), 0)[1] == 0
            self.record["readiness"] = "ready" if seen else "failed"
        ending = {"reason": reason, "ended": time.time(), "log_end": self.streams.log.end}
        self.publish(state="ended", **ending, **self.command_ending)
        while any(output.untapped for output in self.streams.outputs):
            self.streams.exchange([], None)

    def watch_command(self) -> None:
        """Until it has finished, or there is a reason to stop it."""
        while not self.reason and not self.finished():
            if "command_ended" not in self.record and self.root in self.statuses:
                self.streams.catch_up()
                self.publish(**self.command_ending)
            self.keep_timer_going()
            patience = self.next_round - time.monotonic()
            if not self.owned and self.root in self.statuses:
                patience = min(patience, 0.05)  # No signal tells of the end of a process group.
            self.serve(patience)

    def may_have_become_ready_unseen(self, reason: str) -> bool:
        """It may have printed the line, or done its work, and ended between two looks."""
        probes = set(self.spec["probe"])
        if not probes or "readiness" in self.record:
            return False
        is_done = reason == "exit" and self.command_ending.get("code") == 0
        return probes == {"pattern"} or (is_done and probes <= {"pattern", "argv"})

    def start(self) -> None:
        spec = self.spec
        self.root = self.streams.spawn(spec["argv"], spec["cwd"], spec["env"], main=True)
        self.groups.add(self.root)
        self.deadline = time.monotonic() + spec["timeout"] if spec["timeout"] else NEVER
        self.publish(state="running", pid=self.root, birth=platforms.birth(self.root))
        if spec["probe"]:
            self.prober = self.fork_probe(once=False)
        if spec.get("timer"):
            self.next_round = time.monotonic() + spec["timer"]["seconds"]

    def keep_timer_going(self) -> None:
        if time.monotonic() < self.next_round:
            return
        settings = self.spec["timer"]
        self.next_round = time.monotonic() + settings["seconds"]
        if not self.round and timer.claim_round(settings):
            try:  # noqa: SIM105 (contextlib is too dear to import)
                self.round = fork_helper(self.spec, "keeper.timer", "run_round", settings)
            except OSError:  # No process can be started just now. The command must go on.
                pass

    def fork_probe(self, *, once: bool) -> int:
        return fork_helper(self.spec, "readiness", "wait_until_ready", self.spec, self.record, once)

    def sweep(self, grace: float) -> None:
        """Without a subreaper, whatever has left our process groups must be searched for."""
        if self.sweeper and self.sweeper not in self.statuses:
            end_helper(self.sweeper)
        self.sweeper = fork_helper(self.spec, "reaper", "end_survivors", self.folder, grace, self.groups)

    def finished(self) -> bool:
        """Whether it has ended by itself. A success with a stop command lives on outside the tree."""
        status = self.statuses.get(self.root)
        if self.spec["is_driver"] or self.spec["is_worker"]:  # What these start is of no use without them.
            return status is not None
        return status is not None and not (status == 0 and self.spec["stop_argv"]) and self.tree_is_gone()

    def wind_down(self) -> str:
        """Run the stop command, end what is left, and return the reason for the record."""
        reason = self.reason or "exit"
        if self.reason:
            self.stop_children()
        if self.spec["is_driver"]:
            self.await_driver()
            return reason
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
        if self.reason and not self.owned:
            self.sweep(self.grace)
        if not self.tree_is_gone():
            self.end_tree()
        while self.reason and self.stop_children():
            self.serve(TICK * 2)
        return reason

    def await_driver(self) -> None:
        """A driver is never killed: only it can end the command in its environment, and see that end."""
        asked, signals = time.monotonic(), [signal.SIGTERM, signal.SIGUSR1]
        while self.root not in self.statuses:
            if signals and (len(signals) == 2 or time.monotonic() - asked >= self.grace):
                os.kill(self.root, signals.pop(0))
            self.serve(0.05)
        self.signal_all(signal.SIGKILL)

    def end_tree(self) -> None:
        # A stopped process must be continued to see TERM, and an interactive shell heeds only HUP.
        self.signal_all(signal.SIGTERM, signal.SIGCONT, *((signal.SIGHUP,) if self.streams.terminal else ()))
        asked, grace = time.monotonic(), self.grace
        while not self.tree_is_gone():
            if self.sweeper and self.grace < grace:
                grace = self.grace
                self.sweep(max(0, asked + grace - time.monotonic()))
            overdue = time.monotonic() - asked - self.grace
            if overdue >= 0:
                self.signal_all(signal.SIGKILL)
            self.serve(min(1.0, TICK + max(0, overdue) / 20))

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
        if any(pid and pid not in self.statuses for pid in (self.root, self.stopper, self.sweeper)):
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
                if ended[0] == self.round:
                    self.round = 0
                if ended[0] in (self.root, self.prober, self.stopper, self.sweeper):
                    self.statuses.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            self.childless = True
        if not self.command_ending and (status := self.statuses.get(self.root)) is not None:
            how = {"code": status} if status >= 0 else {"signal": -status}
            self.command_ending = {**how, "command_ended": time.time(), "after_stop": int(bool(self.reason))}
        if self.prober and self.prober in self.statuses:
            self.publish(readiness="failed" if self.statuses.pop(self.prober) else "ready")
            self.prober = 0

    def end_probe(self) -> None:
        if self.prober:
            end_helper(self.prober)
            self.prober = 0

    def serve(self, patience: float) -> None:
        """Move output and input, and take orders, until something else happens or `patience` runs out."""
        streams, control = self.streams, self.spec["control"]
        until = min(time.monotonic() + patience, NEVER if self.reason else self.deadline)
        while True:
            readable = streams.exchange(
                [control, self.woken], None if until == NEVER else max(0, until - time.monotonic())
            )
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


def _command_runs_in(folder: str) -> bool:
    """A set-up command may leave a daemon, and nothing waits for that."""
    return orders.has_keeper(folder) and "command_ended" not in record.read(folder)


def _has_become(folder: str, awaited: str) -> bool | None:
    """Whether another activity is as awaited (see `Awaited`), or never will be. None until that is known."""
    is_kept = orders.has_keeper(folder)
    seen = record.read(folder)
    if seen.get("code", "0") != "0" or "signal" in seen or seen.get("readiness") == "failed":
        return False
    is_done = seen.get("after_stop") == "0"
    is_ready = seen.get("readiness") == "ready"
    if not is_kept or seen.get("state") in ("stopping", "ended"):
        return is_done and (awaited == "done" or (awaited == "ready-or-done" and is_ready))
    is_met = {
        "running": seen.get("state") == "running",
        "ready": is_ready,
        "ready-or-done": is_ready,
        "done": is_done,
    }
    return is_met[awaited] or None


def _take_over(inherited: int) -> int:
    """A copy that commands don't inherit, and low enough for `select` however many files the server has open."""
    copy = os.dup(inherited)
    os.close(inherited)
    return copy


def main() -> None:
    spec = marshal.loads(sys.stdin.buffer.read())
    if os.fork():  # Nobody's child: clients kill their server's children when they exit.
        os._exit(0)
    os.set_inheritable(spec["lock"], False)
    control, *foreground = map(_take_over, (spec["control"], *spec["foreground"]))
    Keeper(sys.argv[-1], {**spec, "control": control, "foreground": foreground}).live()
    os._exit(0)
