"""One hosted agent playing one step, in a thread of the controller, with only its role's tools and paths."""

import re
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from mcp_server.activities import control, registry
from mcp_server.agents.conversation import records
from mcp_server.agents.loop import converse
from mcp_server.base.errors import MoorageError, explain
from mcp_server.devloop import briefs
from mcp_server.devloop.engine import advance, session, steps
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.models import Role
from mcp_server.devloop.rules import Offer
from mcp_server.devloop.state import State, Step
from mcp_server.devloop.store import logs, loops, progress
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.grants import Grant
from mcp_server.host.host import Host
from mcp_server.host.records import bindings, sessions, workspaces
from mcp_server.llm.messages import Usage
from mcp_server.workspaces.test_files import STEERING, TESTS

_EVERYONE = (
    "devloop.readDoc",
    "devloop.updateTodo",
    "devloop.recordMemory",
    "devloop.finishStep",
    "files.read",
    "files.list",
    "files.search",
    "knowledge.search",
    "knowledge.get",
)
_BUILDERS = (
    "files.write",
    "files.edit",
    "knowledge.createCandidate",
    "activity.start",
    "activity.wait",
    "activity.readLogs",
    "activity.stop",
)
TOOLS: dict[Role, tuple[str, ...]] = {
    "pm": (*_EVERYONE, "devloop.writeDoc"),
    "architect": (*_EVERYONE, "devloop.writeDoc", "devloop.writeIntegrationSpec"),
    "coder": (*_EVERYONE, *_BUILDERS),
    "tester": (*_EVERYONE, *_BUILDERS),
    "integrator": (*_EVERYONE, *_BUILDERS),
    "bug-triager": (*_EVERYONE, "devloop.submitTriage"),
}


def grant_of_role(loops_grant: Grant, state: State, offer: Offer) -> Grant:
    """The paths bind the file tools. What a role's commands write is judged when it finishes."""
    return loops_grant.narrow("medium", TOOLS[offer.role], _paths(state, offer))


def _paths(state: State, offer: Offer) -> list[str]:
    if "files.write" not in TOOLS[offer.role]:
        return []
    if offer.role == "tester":
        return [_literally(path) for path in (tests_path(state, offer.unit_id or ""), *state.named_tests)]
    barred = [
        _literally(state.tests_path).replace("{unit}", f"*-{kind}") for kind in ("be", "fe", "mw", "db")
    ]
    if not (offer.role == "integrator" and state.needs_scaffold):
        barred += [*TESTS, *STEERING]
    barred += map(_literally, state.protected)
    # A later pattern about a folder does not outweigh an earlier one about the file, so name what is inside it.
    inside = [_everything_inside(pattern) for pattern in barred]
    return ["*", *(f"!{pattern}" for pattern in (*barred, *inside))]


def _everything_inside(pattern: str) -> str:
    folder = pattern.rstrip("/")
    if pattern.startswith("/"):
        return f"{folder}/**"
    return f"**/{folder}/**"


def _literally(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[\] !#])", r"\\\1", path)


REMINDERS = 2


@dataclass
class Player:
    host: Host
    loop_id: str
    activity_id: str
    step: Step
    session_id: str
    workspace_id: str
    say: Callable[[str], None]
    cancelled: threading.Event = field(default_factory=threading.Event)

    def step_in(self, loop: Loop) -> Step | None:
        """Its step, while that is still its to work on."""
        mine = (step for step in loop.state.steps if step.holder == self.session_id and not step.paused)
        return next(mine, None)

    def play(self) -> None:
        failure = None
        try:
            failure = self._converse()
        except Exception as crash:
            if not isinstance(crash, MoorageError):
                self.say(traceback.format_exc())
            failure = explain(crash)
        self._stop_what_it_started()
        with loops.editing(self.host, self.loop_id) as loop:
            if step := self.step_in(loop):
                why = failure.message if failure else "The controller was stopped."
                advance.pause(loop, [step], why, failure)
            if not any(step.resume_token == self.session_id for step in loop.state.steps):
                bindings.close(self.host.db, self.session_id)

    def _converse(self) -> MoorageError | None:
        for reminder in range(REMINDERS + 1):
            if reminder:
                records.tell(self.host, self.session_id, briefs.prompt("reminder"))
            outcome = converse(
                self.host,
                self.session_id,
                activity_id=self.activity_id,
                cancelled=self.cancelled,
                before_call=self._reason_to_stop,
                after_call=self._charge,
                say=self._tell,
            )
            if outcome.state == "failed":
                return MoorageError("INVALID_STATE", outcome.reason)
            if outcome.state == "stopped" or not self.step_in(loops.read(self.host, self.loop_id)):
                return None
        return MoorageError(
            "INVALID_STATE", f"It stopped without finishing its step. It said: {outcome.text[:500]}"
        )

    def _tell(self, line: str) -> None:
        self.say(f"[{self.step.name}] {line}")
        logs.stream(loops.locate(self.host, self.loop_id), f"[{self.step.name}] {line}")

    def _reason_to_stop(self) -> str | None:
        loop = loops.read(self.host, self.loop_id)
        if self.step_in(loop) is None:
            return "Its step is over."
        if sessions.get(self.host.db, self.session_id).workspace_id != self.workspace_id:
            return "Its worktree has gone."
        if loop.project.token_used < loop.project.token_budget:
            return None
        with loops.editing(self.host, self.loop_id) as loop:
            if loop.project.token_used < loop.project.token_budget:
                return None
            if step := self.step_in(loop):
                progress.pause(loop, step, "the token budget is spent")
                _report_budget(loop)
        return "The token budget is spent."

    def _charge(self, usage: Usage) -> None:
        with loops.editing(self.host, self.loop_id) as loop:
            loop.project.token_used += usage.fresh
            loop.state.cache_read_tokens += usage.cache_read_tokens
            if loop.project.token_used > loop.project.token_budget and not loop.is_closed:
                _report_budget(loop)

    def _stop_what_it_started(self) -> None:
        """A watcher or a server left running could write while the host tests, and would block cleanup."""
        for activity in registry.live(self.host, session_id=self.session_id):
            control.stop(self.host, activity.id, 2)
        deadline = time.monotonic() + 10
        while registry.live(self.host, session_id=self.session_id) and time.monotonic() < deadline:
            time.sleep(0.05)


def _report_budget(loop: Loop) -> None:
    if not any(escalation.kind == "token_budget" for escalation in loop.state.escalations):
        used = loop.project.token_used
        budget = loop.project.token_budget
        loop.escalate("token_budget", f"The token budget is spent: {used:,} of {budget:,}.")


def cast(loop: Loop, offer: Offer, activity_id: str, say: Callable[[str], None]) -> Player:
    """Take a step for a new agent, or for the one that a person has resumed. It is saved before any model call."""
    host = loop.host
    free = steps.free_step(loop, offer)
    workspace = workspaces.get(host.db, advance.checkout_of(loop, offer.unit_id).workspace_id or "")
    own = None
    if free and free.resume_token:
        own = sessions.get(host.db, free.resume_token)
    if own is None or own.closed_at or own.workspace_id != workspace.id:
        title = f"{loop.id} {offer.role}"
        if offer.unit_id:
            title += f" {offer.unit_id}"
        grant = grant_of_role(session.grant_of(loop), loop.state, offer)
        own = host.open_session(workspace, "agent", grant, parent=session.session_of(loop), title=title)
    step = steps.take(loop, offer, own.id, hosted=True)
    tools = list(filter(host.worker(own.id).grant.includes, TOOLS[step.role]))
    brief = records.Brief(
        progress.brief_of(loop, step), tools, loop.settings.max_turns, runner=loop.state.runner or "api"
    )
    records.begin(host, own.id, brief, briefs.prompt("hosted"))
    loop.save()
    return Player(host, loop.id, activity_id, step, own.id, workspace.id, say)
