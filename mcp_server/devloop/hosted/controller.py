"""The controller: the worker that advances a loop, and has hosted agents take its steps."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from mcp_server.activities import registry, workers
from mcp_server.activities.models import Activity
from mcp_server.agents import runners
from mcp_server.agents import settings as agent_settings
from mcp_server.agents.runners import acp_programs
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import status
from mcp_server.devloop.arguments import RunArguments
from mcp_server.devloop.engine import advance, session
from mcp_server.devloop.hosted import playing
from mcp_server.devloop.hosted.playing import Player
from mcp_server.devloop.models import Event
from mcp_server.devloop.store import logs, loops, progress
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import bindings


def start_controller(call: Call, args: RunArguments) -> Activity:
    with loops.editing(call.host, args.loop_id) as loop:
        if loop.is_closed:
            raise MoorageError("INVALID_STATE", f"The loop is {loop.project.status}.", "Create a new one.")
        running = status.live_controller(loop)
        if not running:
            runner = args.runner or loop.state.runner or agent_settings.load(call.host.config).runner
            runners.require_usable(call.host, runner)
            acp_programs.require_leave_to_act(call.host, runner, call.caller.grant, loop.state.project_id)
            loop.state.runner = runner
        advance.pause_orphans(loop)
        for step in loop.state.steps:
            if call.opened and step.holder == call.opened.id:
                progress.release(loop, step, "hosted agents take over")
        if running:
            return registry.get(call.host, running)
        if not call.stage:
            call.note("starting", activityId=new_id("act"))
        activity_id = call.noted["activityId"]
        loop.state.controller = activity_id
        loop.log("controller_started", "Hosted agents drive the loop.", activity=activity_id)
        # The loop's session owns it, so that every session of the project can follow it and stop it.
        loop.driver = call.caller.activity_id
        # Its agents have the rights of whoever runs the loop, who need not be whoever created it.
        bindings.regrant(call.db, session.session_of(loop).id, session.grant_from(call))
        own = session.session_of(loop)
        loop.save()
        as_loop = Call(call.host, session.caller(loop), call.channel, own)
        parallel = str(args.parallel or loop.settings.parallel)
        return workers.start(as_loop, activity_id, "loop", own, loop.id, parallel, name=f"loop {loop.id}")


NEEDS_A_PERSON = 3
"""The exit code when the loop is blocked or abandoned."""
POLL_SECONDS = 0.1

say = partial(print, flush=True)


def main(host: Host, activity_id: str, loop_id: str, parallel: str) -> int:
    stopping = workers.stop_event()
    playing_now: dict[Future[None], Player] = {}
    with ThreadPoolExecutor(int(parallel)) as pool:
        with loops.editing(host, loop_id) as loop:
            left = [step for step in loop.state.steps if step.hosted and not step.paused]
            advance.pause(loop, left, "The controller was stopped, or crashed.")
            told = (loop.folder / logs.TIMELINE).stat().st_size
        try:
            while not stopping.wait(POLL_SECONDS):
                for future in [future for future in playing_now if future.done()]:
                    del playing_now[future]
                    future.result()
                try:
                    with loops.editing(host, loop_id) as loop:
                        loop.driver = activity_id
                        for player in _turn(loop, list(playing_now.values()), int(parallel)):
                            playing_now[pool.submit(player.play)] = player
                except MoorageError as error:
                    if error.code != "FOREGROUND_BUSY":
                        raise
                told = _tell(loop, told)
                if not playing_now and loop.project.status not in ("prd_drafting", "running"):
                    break
        finally:
            for player in playing_now.values():
                player.cancelled.set()
    _tell(loop, told)
    return _conclude(loops.read(host, loop_id))


def _turn(loop: Loop, players: list[Player], parallel: int) -> Iterator[Player]:
    advance.notice_absences(loop)
    leaving = [player for player in players if player.step_in(loop) is None]
    for player in leaving:
        # One that has handed in its step ends by itself, with its transcript whole.
        if not any(step.id == player.step.id for step in (*loop.state.finished, *loop.state.steps)):
            player.cancelled.set()
    if not leaving:  # Nothing is tested or cleaned up under an agent that is still there.
        free = parallel - len(players)
        for offer in advance.advance(loop, free, parallel)[:free]:
            yield playing.cast(loop, offer, loop.driver or "", say)


def _tell(loop: Loop, start: int) -> int:
    """Print the timeline's events from the offset `start`, so that the controller's log tells the whole story.

    Returns the offset to go on from.
    """
    offset = start
    for line, next_offset in list(logs.lines_from(loop.folder / logs.TIMELINE, start)):
        if event := logs.parse(Event, line):
            say(f"{event.kind}: {event.summary}")
        offset = next_offset
    return offset


def _conclude(loop: Loop) -> int:
    if loop.state.shipped:
        say(f"Shipped on {loop.state.root.branch}.")
        return 0
    for escalation in loop.state.escalations:
        say(f"{escalation.reason}\nAnswer with `moorage loop resolve {loop.id}`, then run the loop again.")
    return NEEDS_A_PERSON
