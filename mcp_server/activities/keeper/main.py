"""The keeper's life: start the command, keep its record true, and leave when its whole tree has gone."""

import _thread
import marshal
import os
import sys
import time

from mcp_server.activities.keeper import TYPE_CHECKING, orders, platforms, record, reports, timer
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.platforms import signal
from mcp_server.activities.keeper.streams import Streams

if TYPE_CHECKING:
    from typing import Any

GRACE_SECONDS = 5.0
STOP_COMMAND_SECONDS = 60.0
TICK = 0.02
NEVER = float("inf")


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
        imported = __import__(f"mcp_server.activities.{module}", fromlist=[function])
        result = getattr(imported, function)(*arguments)
        os._exit(1 if result is False else 0)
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


class Keeper:
    def __init__(self, folder: str, spec: "dict[str, Any]") -> None:
        os.chdir(folder)  # From here on its files are found even if the state directory is moved.
        self.spec = spec
        self.owned = spec["own_tree"] and platforms.become_subreaper()
        """Whether the keeper is a subreaper, so that no descendant can leave its tree."""
        self.state_file = os.open(f"{folder}/state", os.O_WRONLY)
        self.record = record.read(folder)
        self.streams = Streams(
            Writer(".", spec["log_cap"]),
            spec["secrets"],
            terminal=spec["terminal"],
            stdin=spec["stdin"],
            foreground=spec["foreground"],
        )
        self.unfinished_order = b""
        # The pids of the command, the readiness probe, the stop command and the search for strays; 0 for none.
        self.root = 0
        self.prober = 0
        self.stopper = 0
        self.sweeper = 0
        self.statuses: dict[int, int] = {}
        """The exit code of each process named above, once each has one."""
        self.command_ending: dict[str, object] = {}
        """The record's fields for the command's own exit, once that has been seen."""
        self.may_seal = spec["seals_reports"]
        """An activity has one report: what is there when its command ends, or else when its tree does."""
        self.childless = False
        self.groups: set[int] = set()
        """Without a subreaper: our process groups that were still alive at the last look."""
        self.reason = ""
        """Why it is to be stopped. Empty until it is."""
        self.grace = GRACE_SECONDS
        self.deadline = NEVER
        self.next_round = NEVER
        """When to look whether a round of the checkpoint timer is due."""
        self.round = 0
        """The helper that is running one."""
        # Every signal that has a handler writes to this pipe, which ends the wait in `serve`.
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
        if not self.owned and not self.spec["is_driver"]:
            self.publish(outputs=" ".join(str(output.theirs) for output in self.streams.outputs))
        if self.spec["attachment"]:
            _thread.start_new_thread(
                orders.stop_when_released, (self.spec["attachment"], self.folder, self.grace)
            )
        self.await_setups()
        for folder, awaited in self.spec["needs"]:
            self.await_need(folder, awaited)
        if not self.reason:
            self.start()
            self.watch_command()
        self.end_probe()
        if self.reason:
            self.publish(state="stopping")
        reason = self.reason
        if self.root:
            reason = self.wind_down()
        self.streams.drain()
        if self.may_have_become_ready_unseen(reason):
            _, probe_status = os.waitpid(self.fork_probe(once=True), 0)
            self.record["readiness"] = "ready" if probe_status == 0 else "failed"
        if not self.reason:  # What a stop cut short may be partial.
            self.seal_reports()
        ending = {"reason": reason, "ended": time.time(), "log_end": self.streams.log.end}
        self.publish(state="ended", **ending, **self.command_ending)
        while any(output.untapped for output in self.streams.outputs):
            self.streams.exchange([], None)

    def await_setups(self) -> None:
        while not self.reason and any(map(_command_runs_in, self.spec["after"])):
            self.publish(after="set-up")
            self.serve(0.05)

    def await_need(self, folder: str, awaited: str) -> None:
        """Until the activity in `folder` is as awaited. If it never will be, that is a reason to stop."""
        while not self.reason:
            is_met = _has_become(folder, awaited)
            if is_met:
                return
            if is_met is None:
                self.publish(after="needs")
                self.serve(0.01)
            elif not self.reason:  # A signal's handler may have given one meanwhile.
                self.reason = "needs-failed"

    def watch_command(self) -> None:
        """Until it has finished, or there is a reason to stop it."""
        while not self.reason and not self.finished():
            if "command_ended" not in self.record and self.root in self.statuses:
                self.streams.catch_up()
                self.seal_reports()
                self.publish(**self.command_ending)
            self.keep_timer_going()
            patience = self.next_round - time.monotonic()
            if not self.owned and self.root in self.statuses:
                patience = min(patience, 0.05)  # No signal tells of the end of a process group.
            self.serve(patience)

    def seal_reports(self) -> None:
        if self.may_seal:
            self.may_seal = not reports.seal(self.spec["secrets"])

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
        if spec["timeout"]:
            self.deadline = time.monotonic() + spec["timeout"]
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
        # Before any signal: a process whose parent has ended may show no other sign of being ours.
        self.note_survivors()
        self.sweeper = fork_helper(self.spec, "reaper", "end_survivors", self.folder, grace, self.groups)

    def note_survivors(self) -> bool:
        """Whether a search of all processes found one of ours."""
        _, status = os.waitpid(fork_helper(self.spec, "reaper", "note_survivors", self.folder), 0)
        return status == 0

    def finished(self) -> bool:
        """Whether it has ended by itself."""
        status = self.statuses.get(self.root)
        if status is None:
            return False
        if self.spec["is_driver"] or self.spec["is_worker"]:  # What these start is of no use without them.
            return True
        if status == 0 and self.spec["stop_argv"]:  # It lives on outside the tree.
            return False
        if not self.owned and not self.sweeper and self.tree_is_gone() and self.note_survivors():
            # A process that has left our groups, as a detached server has, keeps the activity running.
            self.sweeper = fork_helper(self.spec, "reaper", "await_survivors", self.folder, os.getpid())
        return self.tree_is_gone()

    def wind_down(self) -> str:
        """Run the stop command, end what is left, and return the reason for the record."""
        reason = self.reason or "exit"
        if self.reason:
            self.stop_children()
        if self.spec["is_driver"]:
            self.await_driver()
            return reason
        if self.spec["stop_argv"] and not self.run_stop_command():
            reason = "stop-command-failed"
        if self.reason and not self.owned:
            self.sweep(self.grace)
        if not self.tree_is_gone():
            self.end_tree()
        while self.reason and self.stop_children():
            self.serve(TICK * 2)
        return reason

    def run_stop_command(self) -> bool:
        """Whether it exited with 0 in time."""
        spec = self.spec
        self.publish(state="stopping")
        self.stopper = self.streams.spawn(spec["stop_argv"], spec["cwd"], spec["env"], main=False)
        self.groups.add(self.stopper)
        self.childless = False
        limit = time.monotonic() + max(self.grace, STOP_COMMAND_SECONDS)
        while self.stopper not in self.statuses and time.monotonic() < limit:
            self.serve(0.1)
        return self.statuses.get(self.stopper) == 0

    def await_driver(self) -> None:
        """A driver is never killed: only it can end the command in its environment, and see that end.

        TERM tells it to stop the command, and USR1 to kill it.
        """
        asked_at = time.monotonic()
        has_sent_stop = False
        has_sent_kill = False
        while self.root not in self.statuses:
            if not has_sent_stop:
                os.kill(self.root, signal.SIGTERM)
                has_sent_stop = True
            elif not has_sent_kill and time.monotonic() - asked_at >= self.grace:
                os.kill(self.root, signal.SIGUSR1)
                has_sent_kill = True
            self.serve(0.05)
        self.signal_all(signal.SIGKILL)

    def end_tree(self) -> None:
        numbers = [signal.SIGTERM, signal.SIGCONT]  # A stopped process must be continued to see TERM.
        if self.streams.terminal:
            numbers.append(signal.SIGHUP)  # An interactive shell heeds only this.
        self.signal_all(*numbers)
        asked_at = time.monotonic()
        sweepers_grace = self.grace
        while not self.tree_is_gone():
            if self.sweeper and self.grace < sweepers_grace:  # A later stop has shortened it.
                sweepers_grace = self.grace
                self.sweep(max(0, asked_at + sweepers_grace - time.monotonic()))
            overdue = time.monotonic() - asked_at - self.grace
            if overdue >= 0:
                self.signal_all(signal.SIGKILL)
            self.serve(min(1.0, TICK + max(0, overdue) / 20))

    def stop(self, reason: str, grace: float) -> None:
        """A later stop can shorten the grace time, never lengthen it. The first reason stays."""
        if self.reason:
            self.grace = min(self.grace, grace)
        else:
            self.grace = grace
            self.reason = reason

    def stop_children(self) -> bool:
        """Order the child activities to stop. False if none is left."""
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
            return not self.groups
        if self.childless:
            return True
        # We still have children, but they may be only the probe and other activities' keepers. A process
        # that forks and exits during one look leaves a zombie for the second.
        return not any(platforms.descendants(os.getpid(), self.activities) for _ in range(2))

    def reap(self) -> None:
        self.collect_exits()
        self.forget_ended_groups()
        if not self.command_ending and self.root in self.statuses:
            self.note_command_ending(self.statuses[self.root])
        if self.prober and self.prober in self.statuses:
            probe_code = self.statuses.pop(self.prober)
            self.publish(readiness="ready" if probe_code == 0 else "failed")
            self.prober = 0

    def forget_ended_groups(self) -> None:
        """An ended group's id may be given to anybody's. Until its leader is reaped, it cannot be."""
        leaderless = self.groups & self.statuses.keys()
        self.groups -= {group for group in leaderless if not platforms.signal_group(group, 0)}

    def collect_exits(self) -> None:
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self.childless = True
                return
            if not pid:
                return
            if pid == self.round:
                self.round = 0
            if pid in (self.root, self.prober, self.stopper, self.sweeper):
                self.statuses.setdefault(pid, os.waitstatus_to_exitcode(wait_status))

    def note_command_ending(self, status: int) -> None:
        if status >= 0:
            self.command_ending["code"] = status
        else:
            self.command_ending["signal"] = -status
        self.command_ending["command_ended"] = time.time()
        self.command_ending["after_stop"] = 1 if self.reason else 0

    def end_probe(self) -> None:
        if self.prober:
            end_helper(self.prober)
            self.prober = 0

    def serve(self, patience: float) -> None:
        """Move output and input, and take orders, until something else happens or `patience` runs out."""
        self.forget_ended_groups()
        streams = self.streams
        control = self.spec["control"]
        until = time.monotonic() + patience
        if not self.reason:
            until = min(until, self.deadline)
        while True:
            seconds_left = None
            if until != NEVER:
                seconds_left = max(0, until - time.monotonic())
            readable = streams.exchange([control, self.woken], seconds_left)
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
        *lines, self.unfinished_order = (self.unfinished_order + data).split(b"\n")
        for line in lines:
            verb, *words = line.decode().split(" ")
            if verb == "stop":
                reason = words[1] if len(words) > 1 else "stopped"
                self.stop(reason, grace=float(words[0]))
            elif verb == "data":
                self.streams.send(bytes.fromhex(words[0]))
            elif verb == "close":
                self.streams.end_input()

    def publish(self, **changes: object) -> None:
        updated = self.record | {name: str(value) for name, value in changes.items()}
        if updated == self.record:
            return
        self.record = updated
        try:  # noqa: SIM105 (contextlib is too dear to import)
            record.write(self.state_file, updated)
        except OSError:
            pass  # A full copy-on-write volume. The command must go on; the next write may succeed.


def _command_runs_in(folder: str) -> bool:
    """A set-up command may leave a daemon, and nothing waits for that."""
    return orders.has_keeper(folder) and "command_ended" not in record.read(folder)


def _has_become(folder: str, awaited: str) -> bool | None:
    """Whether another activity is as awaited (see `Awaited`), or never will be. None until that is known."""
    # The lock first: once it is free, the record that is read next is the keeper's last.
    is_kept = orders.has_keeper(folder)
    fields = record.read(folder)
    if fields.get("code", "0") != "0" or "signal" in fields or fields.get("readiness") == "failed":
        return False
    is_done = fields.get("after_stop") == "0"
    is_ready = fields.get("readiness") == "ready"
    if not is_kept or fields.get("state") in ("stopping", "ended"):
        if awaited == "ready-or-done":
            return is_done and is_ready
        return is_done and awaited == "done"
    is_met = {
        "running": fields.get("state") == "running",
        "ready": is_ready,
        "ready-or-done": is_ready,
        "done": is_done,
    }
    if is_met[awaited]:
        return True
    return None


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
    control = _take_over(spec["control"])
    foreground = [_take_over(descriptor) for descriptor in spec["foreground"]]
    Keeper(sys.argv[-1], {**spec, "control": control, "foreground": foreground}).live()
    os._exit(0)
