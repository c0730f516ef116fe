"""The worker of `do`. It takes each of its tasks from stage to stage, several at a time, and logs every change.

It ends when nothing is left that it can do. If a task then waits for a person, `waking` starts another worker later.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from mcp_server.activities import control, workers
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import steps_in
from mcp_server.host.call import Call
from mcp_server.host.callers import Channel
from mcp_server.host.host import Host
from mcp_server.host.records import approvals
from mcp_server.host.wire import printable
from mcp_server.planning.doing import (
    agent_steps,
    commit_steps,
    landing_steps,
    news,
    stages,
    waking,
    worktree_steps,
)
from mcp_server.planning.doing.course import Course, MovedByAnother, Stopping, is_moved_by_another
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks import run_records, run_views, store
from mcp_server.planning.tasks.models import Stage
from mcp_server.planning.tasks.run_records import ACTIVE, RESTING, Run
from mcp_server.workspaces import landing_records

STEPS: dict[Stage, Callable[[Course], Event]] = {
    "preparing": worktree_steps.prepare,
    "working": agent_steps.work,
    "paused": agent_steps.wait_out_the_pause,
    "committing": commit_steps.commit,
    "syncing": commit_steps.sync,
    "checking": landing_steps.check,
    "cleaning": worktree_steps.clean_up,
}
NEWS_SECONDS = 1.0
"""How often it looks at the tasks that wait for a person, while others keep it going."""


def main(host: Host, activity_id: str) -> int:
    worker = Worker(host, activity_id, workers.stop_event())
    worker.work()
    runs = run_records.of_worker(host.db, activity_id)
    for run in runs:  # A pause ends a task only once no worker is left to try again.
        if run.stage == "paused" and run.progress.halted_at != "waiting" and not worker.stopping.is_set():
            _announce_ending(host, run)
    waiting_for = {run.id: store.get(host.db, run.id).waiting_for for run in runs}
    return stages.EXIT_CODES[stages.outcome({run.id: run.stage for run in runs}, waiting_for)]


def _announce_ending(host: Host, run: Run) -> None:
    host.announce("task", run.id, run.stage, str(run.progress.step))


class Worker:
    def __init__(self, host: Host, activity_id: str, stopping: threading.Event) -> None:
        self.host = host
        self.id = activity_id
        self.stopping = stopping
        self.threads: dict[str, threading.Thread] = {}
        """By task id. A task that has a thread is left to that."""
        self.broken: set[str] = set()
        """The tasks whose progress could not be recorded. They show as interrupted."""
        self.has_changed = threading.Event()

    def work(self) -> None:
        is_first_look = True
        while not self.stopping.is_set():
            self.has_changed.clear()
            self.threads = {task_id: thread for task_id, thread in self.threads.items() if thread.is_alive()}
            was_idle = not self.threads
            self._look(asks_git=is_first_look)
            is_first_look = False
            if was_idle and not self.threads and not self.has_changed.is_set() and self._leave():
                return
            if self.threads and self.has_changed.wait(NEWS_SECONDS):
                time.sleep(0.002)  # A thread tells of its end just before it has ended.
        self._stop_agents()

    def _courses(self) -> list[Course]:
        runs = run_records.of_worker(self.host.db, self.id)
        return [Course(self.host, run, self.stopping) for run in runs]

    def _look(self, *, asks_git: bool) -> None:
        """Give a thread to each task that has something to do."""
        courses = self._courses()
        is_paused = any(course.run.stage == "paused" for course in courses)
        for course in courses:
            if course.run.id in self.threads or course.run.id in self.broken:
                continue
            if course.run.stage in RESTING:
                self._take_in(course, lambda course: news.of(course, asks_git=asks_git))
            if self._has_a_step(course) and self._has_room_for(course):
                self._begin_thread(course)
        for course in courses:
            if course.run.stage != "waiting" or course.run.id in self.broken:
                continue
            if is_moved_by_another(course.run, course.task):
                self._take_in(course, news.released)
            elif not is_paused and self._has_room_for(course):
                self._take_in(course, _start_if_free)
            if course.run.stage != "waiting" and self._has_a_step(course):
                self._begin_thread(course)

    def _has_a_step(self, course: Course) -> bool:
        if course.run.stage == "paused":
            return agent_steps.will_try_again(course)
        return course.run.stage in ACTIVE

    def _has_room_for(self, course: Course) -> bool:
        return len(self.threads) < course.run.options.parallel

    def _begin_thread(self, course: Course) -> None:
        thread = threading.Thread(target=self._drive, args=(course,))
        self.threads[course.run.id] = thread
        thread.start()

    def _drive(self, course: Course) -> None:
        try:
            while self._has_a_step(course) and self._take_in(course, STEPS[course.run.stage]):
                continue
        finally:
            self.has_changed.set()

    def _take_in(self, course: Course, step: Callable[[Course], Event | None]) -> bool:
        """Record what the step gives. Returns whether it gave anything."""
        before = course.progress
        try:
            try:
                event = _event_of(course, step)
                if event is None:
                    return False
                _record(course, event)
            except MovedByAnother:
                _record(course, news.released(course))
        except Stopping:
            self.broken.add(course.run.id)
            return False
        except Exception as failure:  # Such as a full disk.
            self.broken.add(course.run.id)
            _say(f"{course.run.id} is interrupted: {explain(failure).message}")
            return False
        progress = course.progress
        if (progress.stage, progress.reason) != (before.stage, before.reason):
            _say(f"{course.run.id} {progress.stage}: {course.task.title}. {progress.reason or ''}".strip())
        self.has_changed.set()
        return True

    def _leave(self) -> bool:
        """Park its tasks, unless one has news after all. Whoever brings news later sees that they are parked."""
        courses = [course for course in self._courses() if course.run.id not in self.broken]
        if any(course.run.stage == "paused" for course in courses):
            reason = "It has not begun, since the run is paused."
            for course in courses:
                if course.run.stage == "waiting":
                    self._take_in(course, lambda _: Event("outage", reason))
        run_records.set_parked(self.host.db, self.id, True)
        if not any(news.is_there_any(course) for course in courses):
            return True
        run_records.set_parked(self.host.db, self.id, False)
        self._look(asks_git=True)
        return False

    def _stop_agents(self) -> None:
        """Also those that a person's message started, which are not this worker's children."""
        for course in self._courses():
            if course.run.stage in ("working", "asking"):
                _stop_agent(course)
        for thread in self.threads.values():
            thread.join()


def _start_if_free(course: Course) -> Event | None:
    base = news.base_if_free_to_start(course)
    if base is None:
        return None
    return worktree_steps.start(course, base)


def _event_of(course: Course, step: Callable[[Course], Event | None]) -> Event | None:
    """A refusal blocks the task."""
    if course.stopping.is_set():
        raise Stopping
    try:
        return step(course)
    except (MoorageError, OSError) as failure:
        # A stop also ends the git or the activity that the step was waiting for, and may reach this process later.
        if course.stopping.wait(0.3):
            raise Stopping from None
        if course.run.stage in (*RESTING, *stages.LANDED):
            raise
        error = explain(failure)
        if steps_in(error.recovery):  # Those are calls for the worker, not the person.
            return Event("blocked", error.message)
        return Event("blocked", f"{error.message} {error.recovery}".strip())


def _record(course: Course, event: Event) -> None:
    if event.kind == "released":
        _stop_agent(course)
        landing = landing_records.find(course.host.db, course.progress.landing_id or "")
        if landing and course.progress.is_landing_own:
            if landing.state in landing_records.UNFINISHED:
                control.stop(course.host, landing.worker_id)
            approvals.lapse(course.host.db, landing.request_id or "")
    stage_before = course.run.stage
    course.record(event)
    if course.run.stage != stage_before and course.run.stage in ("done", "pull-request", "blocked"):
        _announce_ending(course.host, course.run)
    if stage_before == "held" and event.kind == "behind":
        landing = landing_records.get(course.host.db, course.progress.landing_id or "")
        approvals.lapse(course.host.db, landing.request_id or "")
    if event.kind in ("landed", "proposed"):  # A task of another run may depend on this one.
        with suppress(MoorageError):
            waking.wake(Call(course.host, course.at_medium, Channel(), None), course.run.home_id)


def _stop_agent(course: Course) -> None:
    agent = run_views.agent_of(course.host, course.progress)
    if agent and agent.activity_id:
        with suppress(MoorageError):  # Its worker was never started.
            control.stop(course.host, agent.activity_id)


_saying = threading.Lock()


def _say(line: str) -> None:
    with _saying:
        print(" ".join(printable(line).split()))
