"""The driver: the keeper's command for an activity in an environment. It exits with the real command's code.

TERM asks the engine to stop the command, and USR1 to kill it. The driver itself ends only once the engine has given
a result, or when its keeper has gone. Its report (engine.REPORT) holds:

    state, note    what it last saw (engine.Seen)
    code, reason   the result: an exit code, or else `lost` or `environment-failed`
    is_done        the result is final, and the container or Job has been removed unless it `is_kept`
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from mcp_server.activities.environments import engine
from mcp_server.activities.environments.engine import Output, Refused, Seen

QUIET_SECONDS = 3
"""Between two looks at a command that is running."""
FETCH_TRIES = 5


class Driver:
    def __init__(self, folder: str) -> None:
        self.folder, self.keeper = folder, os.getppid()
        self.plan, self.report = engine.read(folder, engine.PLAN), engine.read(folder, engine.REPORT)
        self.engine = engine.open_engine(folder, self.plan, self.report, dict(os.environ))
        self.stream: Output | None = None
        self.pump: threading.Thread | None = None
        self.woken = threading.Event()
        self.asked = self.signalled = 0
        """How hard the command is to be stopped, and has been: 1 for TERM and 2 for KILL."""
        self.withholds = bool(self.report) and self.plan["has_own_secrets"]
        if self.withholds:
            self.say("Its keeper was lost, with the secrets that it masked, so further output is withheld.")
        self.count_file = os.open(f"{folder}/passed-on", os.O_RDWR | os.O_CREAT, 0o600)
        self.passed_on = int(os.pread(self.count_file, 20, 0) or 0)
        for level, number in enumerate((signal.SIGTERM, signal.SIGUSR1), 1):
            signal.signal(number, lambda *_, level=level: self.ask_to_stop(level))
        signal.signal(signal.SIGINT, lambda *_: None)

    def ask_to_stop(self, level: int) -> None:
        self.asked = max(self.asked, level)
        if self.report.get("is_creating"):  # A pull can take minutes.
            raise Refused("It was stopped before it began.")

    def publish(self, **changes: object) -> None:
        self.report.update(changes)
        engine.write(self.folder, engine.REPORT, self.report)

    def live(self) -> None:
        threading.Thread(target=self.leave_when_unwanted, daemon=True).start()
        if "code" not in self.report:
            try:
                seen = self.watch()
            except Refused as refusal:
                self.say(str(refusal))
                self.publish(code=None, reason="environment-failed", is_creating=False)
            else:
                self.finish(seen)
        self.engine.close()
        if not self.report.get("is_kept"):
            self.engine.remove()
        self.publish(is_done=True)

    def leave_when_unwanted(self) -> None:
        """Without a keeper nobody reads the output. The next look at the activity starts another keeper."""
        while os.getppid() == self.keeper and not os.path.exists(f"{self.folder}/{engine.ABANDONED}"):
            time.sleep(0.05)
        os.killpg(0, signal.SIGKILL)

    def watch(self) -> Seen:
        first = None
        if not self.report:
            self.publish(state="waiting", is_creating=True, began=time.time())
            self.follow(first := self.engine.start())
            self.publish(is_creating=False)
            self.pause(0.4)
        while (seen := self.engine.observe()).state not in ("ended", "gone"):
            if seen.state == "waiting":
                self.refuse_if_hopeless(seen, first)
            if seen.note and seen.note != self.report.get("note") and seen.state != "running":
                self.say(seen.note)
            self.publish(state=seen.state, note=seen.note)
            if seen.state == "unknown" and self.stream is not first:
                self.end_stream()  # It may hang on a connection that is dead.
            if seen.state == "running" and not (self.pump and self.pump.is_alive()):
                self.follow(self.engine.output(self.passed_on, follow=True))
            if seen.state == "running" and self.asked > self.signalled:
                self.signalled = self.asked
                self.engine.stop(force=self.asked == 2)
            waited = time.time() - self.report["began"]
            self.pause(
                QUIET_SECONDS if seen.state == "running" and not self.asked else min(0.1 + waited / 20, 1)
            )
            self.signalled -= self.signalled == 2  # A kill may have been lost with the connection.
        if self.pump:
            self.pump.join(1)
        has_all = first and self.stream is first and first.process.poll() == seen.code
        self.end_stream(patiently=bool(has_all))
        if seen.state == "ended" and not has_all:
            self.insist(self.read_the_rest, "The end of its output")
        return seen

    def read_the_rest(self) -> list[str] | None:
        self.follow(rest := self.engine.output(self.passed_on, follow=False))
        self.end_stream(patiently=True)
        return None if rest.process.poll() else []

    def insist(self, fetch: Callable[[], list[str] | None], what: str) -> None:
        """Fetch what only the engine has. While it is out of contact, that is tried without end."""
        failures = 0
        while (remarks := fetch()) is None:
            self.publish(state="unknown", note=f"{what} could not be fetched yet.")
            time.sleep(1)
            if (failures := failures + (self.engine.observe().state != "unknown")) == FETCH_TRIES:
                remarks = [f"{what} could not be fetched, so {self.plan['name']} was not removed."]
                self.publish(is_kept=True)
                break
        for remark in remarks:
            self.say(remark)

    def refuse_if_hopeless(self, seen: Seen, first: Output | None) -> None:
        if self.asked:
            raise Refused("It was stopped before it began.")
        if first and first.process.poll() is not None:
            raise Refused("The container could not be started.")
        if time.time() - self.report["began"] > self.plan["start_seconds"]:
            raise Refused(f"It did not start within {self.plan['start_seconds']:g} s. {seen.note}")

    def finish(self, seen: Seen) -> None:
        if seen.note:
            self.say(seen.note)
        if seen.state == "ended":
            self.insist(self.engine.collect, "Its results")
        else:
            self.say(f"{self.plan['engine']} no longer has it, so its result is lost.")
        self.publish(code=seen.code, reason=None if seen.state == "ended" else "lost")

    def pause(self, seconds: float) -> None:
        """Until the output ends, or a stop is asked for."""
        asked, until = self.asked, time.monotonic() + seconds
        while asked == self.asked and time.monotonic() < until and not self.woken.wait(0.05):
            pass
        self.woken.clear()

    def follow(self, stream: Output | None) -> None:
        if stream:
            self.stream, self.pump = stream, threading.Thread(target=self.pass_on, args=stream, daemon=True)
            self.pump.start()

    def pass_on(self, process: "subprocess.Popen[bytes]", repeated: int) -> None:
        began = time.monotonic()
        while process.stdout and (chunk := os.read(process.stdout.fileno(), 65_536)):
            fresh, repeated = chunk[repeated:], max(repeated - len(chunk), 0)
            try:
                sys.stdout.buffer.write(b"" if self.withholds else fresh)
                sys.stdout.buffer.flush()
            except BrokenPipeError:  # The keeper has gone.
                return
            self.passed_on += len(fresh)
            os.pwrite(self.count_file, b"%20d" % self.passed_on, 0)
        if process.wait() == 0 or time.monotonic() - began > 1 or self.report.get("state") != "running":
            self.woken.set()  # One that fails at once is not started again at once.
        if process.stdout:
            process.stdout.close()

    def end_stream(self, *, patiently: bool = False) -> None:
        if self.stream and self.pump:
            if not patiently:
                self.stream.process.kill()
            self.pump.join()
        self.stream = self.pump = None

    @staticmethod
    def say(remark: str) -> None:
        print(f"moorage: {remark}", file=sys.stderr, flush=True)


def main() -> None:
    driver = Driver(sys.argv[-1])
    driver.live()
    code = driver.report["code"]
    os._exit(125 if code is None else code % 256)
