"""The driver: the keeper's command for an activity in an environment. It exits with the real command's code.

TERM asks the engine to stop the command, and USR1 to kill it. The driver itself ends only once the engine has given
a result, or when its keeper has gone. Its report (engine.REPORT) holds:

    state, note    what it last saw (engine.Seen), without the engine's own words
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

from mcp_server.activities.environments import engine, open_engine
from mcp_server.activities.environments.engine import Output, Refused, Seen

QUIET_SECONDS = 3
"""Between two looks at a command that is running."""
FETCH_TRIES = 5

# How hard the command is to be stopped.
NOT_AT_ALL = 0
BY_TERM = 1
BY_KILL = 2


class Driver:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.keeper = os.getppid()
        self.plan = engine.read(folder, engine.PLAN)
        self.report = engine.read(folder, engine.REPORT)
        """Empty, unless an earlier driver has begun the work."""
        self.engine = open_engine(folder, self.plan, self.report, dict(os.environ))
        self.stream: Output | None = None
        self.pump: threading.Thread | None = None
        """The thread that passes on `stream`."""
        self.woken = threading.Event()
        self.asked = NOT_AT_ALL
        """The hardest stop that the keeper has asked for."""
        self.signalled = NOT_AT_ALL
        """The hardest that the engine need not be told again."""
        self.last_account = ""
        """What it has last said of the work's state, so that it is not said at each look."""
        self.withholds = bool(self.report) and self.plan["has_own_secrets"]
        if self.withholds:
            self.say("Its keeper was lost, with the secrets that it masked, so further output is withheld.")
        self.count_file = os.open(f"{folder}/passed-on", os.O_RDWR | os.O_CREAT, 0o600)
        self.passed_on = int(os.pread(self.count_file, 20, 0) or 0)
        """How many bytes of output this driver and the earlier ones have passed on."""
        signal.signal(signal.SIGTERM, lambda *_: self.ask_to_stop(BY_TERM))
        signal.signal(signal.SIGUSR1, lambda *_: self.ask_to_stop(BY_KILL))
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
        """Start the work if no driver has, and pass on its output until it has ended or gone."""
        attached = None
        if not self.report:
            attached = self.create()
        while True:
            seen = self.engine.observe()
            if seen.state in ("ended", "gone"):
                self.finish_output(seen, attached)
                return seen
            self.react_to(seen, attached)
            self.pause(self.seconds_to_next_look(seen))
            if self.signalled == BY_KILL:  # A kill may have been lost with the connection, so it is repeated.
                self.signalled = BY_TERM

    def create(self) -> Output | None:
        """Returns the stream that is *attached* from the command's start, if the engine gives one."""
        self.publish(state="waiting", is_creating=True, began=time.time())
        attached = self.engine.start()
        self.follow(attached)
        self.publish(is_creating=False)
        self.pause(0.4)
        return attached

    def react_to(self, seen: Seen, attached: Output | None) -> None:
        if seen.state == "waiting":
            self.refuse_if_hopeless(seen, attached)
        self.tell(seen)
        if seen.state == "unknown" and self.stream is not attached:
            self.end_stream()  # It may hang on a connection that is dead.
        if seen.state != "running":
            return
        if not (self.pump and self.pump.is_alive()):
            self.follow(self.engine.output(self.passed_on, follow=True))
        if self.asked > self.signalled:
            self.signalled = self.asked
            self.engine.stop(force=self.asked == BY_KILL)

    def tell(self, seen: Seen) -> None:
        """Put the state in the report, and what is new about it in the log."""
        account = self.account_of(seen)
        if account and account != self.last_account and seen.state != "running":
            self.say(account)
        self.last_account = account
        note = seen.note
        if account != seen.note:
            note += " See its log."
        self.publish(state=seen.state, note=note)

    def account_of(self, seen: Seen) -> str:
        """For the log: with the engine's words, if the keeper can mask them."""
        if self.withholds:
            return seen.note
        return f"{seen.note} {seen.quote}".strip()

    def seconds_to_next_look(self, seen: Seen) -> float:
        if seen.state == "running" and not self.asked:
            return QUIET_SECONDS
        waited: float = time.time() - self.report["began"]
        return min(0.1 + waited / 20, 1)

    def finish_output(self, seen: Seen, attached: Output | None) -> None:
        if self.pump:
            self.pump.join(1)
        # An attached client that has exited with the command's code has given all of the output.
        has_all = attached is not None and self.stream is attached and attached.process.poll() == seen.code
        self.end_stream(patiently=has_all)
        if seen.state == "ended" and not has_all:
            self.insist(self.read_the_rest, "The end of its output")

    def read_the_rest(self) -> list[str] | None:
        """As `insist` wants it: no remarks, or None for a failure."""
        rest = self.engine.output(self.passed_on, follow=False)
        self.follow(rest)
        self.end_stream(patiently=True)
        if rest.process.poll():
            return None
        return []

    def insist(self, fetch: Callable[[], list[str] | None], what: str) -> None:
        """Fetch what only the engine has. While it is out of contact, that is tried without end."""
        failures = 0
        remarks = fetch()
        while remarks is None:
            self.publish(state="unknown", note=f"{what} could not be fetched yet.")
            time.sleep(1)
            if self.engine.observe().state != "unknown":
                failures += 1
            if failures == FETCH_TRIES:
                self.keep(what)
                return
            remarks = fetch()
        for remark in remarks:
            self.say(remark)

    def keep(self, what: str) -> None:
        self.publish(is_kept=True)
        fate = "It stays until you remove it."
        if self.engine.remove_in_a_day():
            fate = "It is kept for a day."
        self.say(f"{what} could not be fetched, so {self.plan['name']} was not removed. {fate}")

    def refuse_if_hopeless(self, seen: Seen, attached: Output | None) -> None:
        if self.asked:
            raise Refused("It was stopped before it began.")
        if attached and attached.process.poll() is not None:
            raise Refused("The container could not be started.")
        if time.time() - self.report["began"] > self.plan["start_seconds"]:
            raise Refused(
                f"It did not start within {self.plan['start_seconds']:g} s. {self.account_of(seen)}"
            )

    def finish(self, seen: Seen) -> None:
        account = self.account_of(seen)
        if account:
            self.say(account)
        if seen.state == "ended":
            self.insist(self.engine.collect, "Its results")
            self.publish(code=seen.code, reason=None)
        else:
            self.say(f"{self.plan['engine']} no longer has it, so its result is lost.")
            self.publish(code=seen.code, reason="lost")

    def pause(self, seconds: float) -> None:
        """Until the output ends, or a stop is asked for."""
        asked_before = self.asked
        until = time.monotonic() + seconds
        while self.asked == asked_before and time.monotonic() < until:
            if self.woken.wait(0.05):
                break
        self.woken.clear()

    def follow(self, stream: Output | None) -> None:
        if stream:
            self.stream = stream
            self.pump = threading.Thread(target=self.pass_on, args=stream, daemon=True)
            self.pump.start()

    def pass_on(self, process: "subprocess.Popen[bytes]", repeated: int) -> None:
        began = time.monotonic()
        while process.stdout:
            chunk = os.read(process.stdout.fileno(), 65_536)
            if not chunk:
                break
            fresh = chunk[repeated:]
            repeated = max(repeated - len(chunk), 0)
            try:
                if not self.withholds:
                    sys.stdout.buffer.write(fresh)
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
        self.stream = None
        self.pump = None

    @staticmethod
    def say(remark: str) -> None:
        print(f"moorage: {remark}", file=sys.stderr, flush=True)


def main() -> None:
    driver = Driver(sys.argv[-1])
    driver.live()
    code = driver.report["code"]
    os._exit(125 if code is None else code % 256)
