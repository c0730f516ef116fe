"""What the runners of other programs share: turning a program's events into the same transcript and states."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcp_server import __version__
from mcp_server.activities.models import ActivitySettings, Kind
from mcp_server.activities.reported import Reported
from mcp_server.activities.starting import keeper_spec
from mcp_server.activities.starting.arguments import Launch
from mcp_server.activities.starting.environment import for_an_agents_program
from mcp_server.agents import model_input, settings, tool_calls
from mcp_server.agents.conversation import log_lines
from mcp_server.agents.conversation.records import Failure
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import ASKED_TO_STOP, HAS_NEWS, Driver, Halt
from mcp_server.agents.prompts import prompt
from mcp_server.agents.runners import own_transcripts
from mcp_server.agents.runners.pipe import Ended, Json, Pipe
from mcp_server.agents.runners.retention import Retention
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host import gate
from mcp_server.host.call import Call
from mcp_server.host.records import approvals, availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import dumps, excerpt
from mcp_server.llm.messages import Image, StopReason, ToolCall, Usage
from mcp_server.workspaces.client_states import HOSTED_AGENT_MARKER

START_SECONDS = 60
INTERRUPT_SECONDS = 2
SILENCE_SECONDS = 20
_LONGEST_WITHOUT_PAUSE = 0.5
"""In seconds. A program that writes without a pause may be waiting for a tool's answer all the same."""
"""A model that has sent nothing for this long is told of in the log, and again each time that the wait doubles."""


class Program(ABC):
    """A subclass speaks one program's protocol. Every event is handled on the driver's thread, in order."""

    key_variables: tuple[str, ...]
    """The variables from which the program can take a key in place of a login."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.tools = tool_calls.offered(driver)
        self.session = driver.session()
        """The binding that the program works under."""
        self.is_working = False
        """A subclass clears this when the program has answered, and sets `failure` if it could not."""
        self.was_cut_short = False
        """The program was made to end its turn, which it may report as a success."""
        self.failure: str | None = None
        self.failure_kind: Failure | None = None
        self.model: str | None = None
        self.text = ""
        """What the model has said since the last entry."""
        self.children: dict[str, Reported] = {}
        self.subagents: set[str] = set()
        """The children that must end before the agent has finished."""
        self._pipe: Pipe | None = None
        self._started_under: tuple[int, str | None] | None = None
        self.retention = Retention(self._call())
        self._heard_at = time.monotonic()
        self._patience = SILENCE_SECONDS
        self._own_calls: dict[str, ToolCall] = {}
        self._call_heard_at = time.monotonic()
        self._call_patience = SILENCE_SECONDS
        self.undelivered: list[tuple[ToolCall, TranscriptEntry]] = []
        """The calls whose results were kept from the program, because it would have called its model again."""
        self.halt: Halt | None = None

    @abstractmethod
    def command(self) -> list[str]:
        """The program's path and its arguments. It raises if the program cannot be used."""

    @abstractmethod
    def greet(self) -> None:
        """Open the conversation in the program that has just started, or resume it."""

    @abstractmethod
    def tell(self, text: str, images: Sequence[Image]) -> None:
        """Begin a turn."""

    @abstractmethod
    def handle(self, message: Json) -> None:
        """Act on one message from the program."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ask the program to end its turn."""

    @abstractmethod
    def stop_child(self, key: str) -> None:
        """Ask the program to end a background shell or a sub-agent."""

    def on_pause(self) -> None:  # noqa: B027 (few programs need it)
        """Called whenever the program has said nothing for a moment."""

    def before_outcome(self) -> None:  # noqa: B027 (few programs need it)
        """Called when a turn is over, however it ended, before its last reply is recorded."""

    def finish_calls(self, reply: TranscriptEntry, answered: int, /, *, superseded: bool) -> None:
        """The program that waited for these results has gone, so they reach the next one as a message."""
        driver = self.driver
        for call in reply.calls[answered:]:
            if driver.host.find(call.name):
                tool_calls.answer(driver, reply, first=answered, superseded=superseded)
            else:
                self._add_result(call, self._why_unanswered(call).to_wire(), is_error=True)
            self._tell_later(call, driver.entries[-1])

    def _tell_later(self, call: ToolCall, result: TranscriptEntry) -> None:
        news = f"You were interrupted in a call of {call.name}. Its result: {excerpt(result.text, 8000)}"
        self.driver.add(TranscriptEntry("context", news), during=self.session)

    def _why_unanswered(self, own_call: ToolCall) -> MoorageError:
        if approvals.is_open(self.driver.host.db, self.driver.session_id, own_call.name):
            return MoorageError(
                "RECONCILE_REQUIRED",
                "It did not run: a person was being asked about it.",
                "Repeat it exactly, and their answer will hold.",
            )
        return MoorageError(
            "RECONCILE_REQUIRED", "Its result was lost.", "Look at what it did before going on."
        )

    def work(self) -> Halt | None:
        self.halt = None
        self.failure = None
        self.failure_kind = None
        self.was_cut_short = False
        self.session = self.driver.session()
        model_input.tell_what_changed(self.driver, self.session)
        try:
            self._take_turn()
        except Ended as errors:
            self.failure = f"It ended unexpectedly. {errors}"
        except MoorageError as error:
            self.failure = error.message
            if error.code == "NO_PROVIDER":
                self.failure_kind = "credentials"
        self.before_outcome()
        halt = self._outcome_of_turn()
        is_cut_short = self.is_working or self.was_cut_short
        is_whole = not (halt or self.failure or self._own_calls or is_cut_short)
        for call_id in list(self._own_calls):
            self.own_call_ended(
                call_id, "It was interrupted, or left running in the background.", is_error=True
            )
        if is_whole:
            self._add_reply("end_turn")
        elif self.text or self.driver.unrecorded.total:
            self._add_reply("stopped")
        while self.undelivered:
            self._tell_later(*self.undelivered.pop(0))
        return halt

    def _take_turn(self) -> None:
        self._start()
        self.is_working = True
        text, images = self._unheard()
        self.heard_from_model()
        self.tell(text, images)
        self.listen(lambda: self.is_over() or not (self.is_working or self.subagents))
        if self.was_cut_short:
            self.listen(lambda: not self.is_working, INTERRUPT_SECONDS)
        if self.is_working:
            self.interrupt()
            self.listen(lambda: not self.is_working, INTERRUPT_SECONDS)

    def _outcome_of_turn(self) -> Halt | None:
        if self.driver.cancelled.is_set():
            return ASKED_TO_STOP
        if self.halt:
            return self.halt
        # A move interrupts the turn, which the program may report as a failure. The next turn starts it afresh.
        if self._has_moved() or not self.failure:
            return None
        failure = excerpt(self.driver.secrets().mask(self.failure), 1000)
        if self.failure_kind == "credentials":
            failure = self._with_withheld_keys(failure)
        return Halt("failed", f"{self.driver.brief.runner}: {failure}", self.failure_kind)

    def _with_withheld_keys(self, failure: str) -> str:
        """The program cannot know of a key that its starter has and that it was not given."""
        starters = self.driver.caller.environment
        given = environment_of(self.driver)
        withheld = [name for name in self.key_variables if starters.get(name) and name not in given]
        if not withheld:
            return failure
        return (
            f"{failure.rstrip('. ')}. {withheld[0]} is set, but Moorage withholds it. To use it, "
            f'add "{withheld[0]}" to `pass_env` under `[agents]` in {self.driver.host.config.path}.'
        )

    def close(self) -> None:
        if self._pipe:
            with suppress(Ended, MoorageError):
                for key in list(self.children):
                    self.stop_child(key)
                self.listen(lambda: not self.children, 1)
            self._pipe.close()
        self._pipe = None
        self._started_under = None
        for key in list(self.children):
            self.child_ended(key, "stopped")
        self.retention.clear()

    def _start(self) -> None:
        """A program works in one folder with one model, so a switch or a new model starts it afresh."""
        driver = self.driver
        revision_and_model = (self.session.revision, driver.brief.model)
        if self._started_under == revision_and_model:
            return
        self.close()
        call = self._call()
        availability.require(call.workspace)
        command = self.command()
        try:
            self._pipe = Pipe(
                command, self.root, environment_of(driver), lambda text: driver.secrets().mask(text)
            )
        except OSError as failure:
            raise MoorageError("TARGET_UNAVAILABLE", f"{command[0]} does not run: {failure}.", "") from None
        self._started_under = revision_and_model
        self.greet()

    def _unheard(self) -> tuple[str, list[Image]]:
        """The messages since the program last spoke, as one."""
        entries = self.driver.entries
        texts = []
        images: list[Image] = []
        for entry in entries[self.last_reply_at :]:
            if entry.role in ("user", "context"):
                message = entry.to_message()
                texts.append(message.text)
                images += message.images
        text = "\n\n".join(texts) or "[Moorage] You were interrupted. Carry on."
        return text, images

    def _has_moved(self) -> bool:
        return self.driver.session().revision != self.session.revision

    def is_over(self) -> bool:
        return bool(self.halt) or self.driver.cancelled.is_set() or self._has_moved()

    def _call(self) -> Call:
        return Call(self.driver.host, self.driver.caller, self.driver.channel(), self.session)

    # The rest is for subclasses.

    @property
    def root(self) -> Path:
        return self.workspace.root

    @property
    def workspace(self) -> Workspace:
        return self._call().workspace

    @property
    def last_reply_at(self) -> int:
        """The index of the model's last entry, or 0."""
        entries = self.driver.entries
        return max((at for at, entry in enumerate(entries) if entry.role == "assistant"), default=0)

    @property
    def has_own_calls(self) -> bool:
        return bool(self._own_calls)

    @property
    def instructions(self) -> str:
        return f"{model_input.system_prompt(self.driver)}\n\n{prompt('program')}"

    def send(self, message: Json) -> None:
        assert self._pipe
        self._pipe.send(message)

    def listen(self, is_enough: Callable[[], object], seconds: float = float("inf")) -> None:
        assert self._pipe
        deadline = time.monotonic() + seconds
        paused_at = time.monotonic()
        while not is_enough() and time.monotonic() < deadline:
            message = self._pipe.receive(0.05)
            if message:
                self.handle(message)
            is_overdue = time.monotonic() - paused_at > _LONGEST_WITHOUT_PAUSE
            if not message or (is_overdue and not is_enough()):
                self.on_pause()
                paused_at = time.monotonic()
            self._say_if_call_is_silent(has_heard=bool(message))
            self.driver.stream(self.text)
            self._say_if_silent()
            for child in self.children.values():
                child.copy_a_piece()
            to_stop = [key for key, child in self.children.items() if child.has_new_order_to_stop()]
            for key in to_stop:
                self.stop_child(key)

    def heard_from_model(self) -> None:
        self._heard_at = time.monotonic()
        self._patience = SILENCE_SECONDS

    def _say_if_call_is_silent(self, *, has_heard: bool) -> None:
        if has_heard or not self._own_calls:
            self._call_heard_at = time.monotonic()
            self._call_patience = SILENCE_SECONDS
        elif time.monotonic() - self._call_heard_at >= self._call_patience:
            latest = list(self._own_calls.values())[-1]
            silence = f"nothing has come for {self._call_patience} s"
            self.driver.say(f"   Its call of {latest.name} has not ended, and {silence}. Still waiting.")
            self._call_patience *= 2

    def _say_if_silent(self) -> None:
        if self._own_calls or not (self.is_working or self.subagents):
            self.heard_from_model()
        elif time.monotonic() - self._heard_at >= self._patience:
            self.driver.say(f"   Nothing has come from its model for {self._patience} s. Still waiting.")
            self._patience *= 2

    def say_retry(self, why: str) -> None:
        shown = excerpt(self.driver.secrets().mask(why), 300)
        self.driver.note_fault(f"Its provider failed ({shown}). It will try again.")

    def note_own_transcript(self, transcript_id: str) -> None:
        """Call this as soon as the program names its conversation: it saves a prompt that no model answers too."""
        driver = self.driver
        folder = self.root / own_transcripts.folder_of(driver.brief.runner, environment_of(driver))
        own_transcripts.note(driver.host.db, driver.session_id, folder, transcript_id)

    def spend(self, usage: Usage) -> None:
        self.driver.unrecorded += usage
        self.driver.after_call(usage)

    def check_whether_to_go_on(self, *, can_hear_news: bool = True) -> None:
        """For when a model would be called again. Afterwards `is_over` says whether it may not be.

        News ends a turn, so it waits while that would cut off a sub-agent or a call.
        """
        self._check_workspace()
        reason = self.halt or self.driver.reason_to_halt()
        if can_hear_news or reason is not HAS_NEWS:
            self.halt = reason

    def _check_workspace(self) -> None:
        """The program's own tools pass no gate, so they would go on in a folder that is no longer the workspace."""
        call = self._call()
        observation = availability.observe(call.workspace)
        if observation.availability == "available" or self._has_moved():
            return
        if gate.fall_back_if_deleted(call):
            return
        try:
            availability.require(call.workspace, observation)
        except MoorageError as error:
            self.halt = self.halt or Halt("failed", f"{error.message} {error.recovery}")

    @contextmanager
    def deciding_on(self, call_id: str) -> Iterator[None]:
        """The block decides whether one of the program's own calls may run. Until it has, the agent can be moved."""
        self.retention.discard(call_id)
        self._refuse_if_over()
        yield
        if call_id in self._own_calls:
            self.retention.add(call_id)
        self._refuse_if_over()

    def _refuse_if_over(self) -> None:
        self._check_workspace()
        if self.is_over():
            raise MoorageError(
                "INVALID_STATE",
                "Not run. You were interrupted first.",
                "Call it again if it is still wanted.",
            )

    def call_moorage(self, call: ToolCall) -> TranscriptEntry:
        """Run one of Moorage's tools, through the gate, and return the entry of its result."""
        reply = self._add_reply("tool_use", call)
        tool_calls.answer(self.driver, reply, superseded=bool(self.halt))
        self.heard_from_model()
        return self.driver.entries[-1]

    def serve_tools(self, message: Json) -> Json:
        """Moorage as this agent sees it: an MCP server with only its tools."""
        method = message.get("method", "")
        params = message.get("params") or {}
        if method == "initialize":
            server = {"name": "moorage", "version": __version__}
            return {
                "result": {
                    "protocolVersion": params.get("protocolVersion"),
                    "capabilities": {"tools": {}},
                    "serverInfo": server,
                }
            }
        if method == "tools/list":
            tools = [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                for tool in self.tools
            ]
            return {"result": {"tools": tools}}
        if method == "tools/call":
            arguments = params.get("arguments") or {}
            if not isinstance(arguments, dict):
                return {"error": {"code": -32602, "message": "`arguments` must be a JSON object."}}
            call = ToolCall(new_id("call"), str(params.get("name")), arguments)
            result = self.call_moorage(call)
            content = [{"type": "text", "text": result.text}]
            return {"result": {"content": content, "isError": result.is_error}}
        if method == "ping" or "id" not in message:
            return {"result": {}}
        return {"error": {"code": -32601, "message": f"Method not found: {method}"}}

    def own_call_began(self, call: ToolCall) -> None:
        if call.id not in self._own_calls:
            self._own_calls[call.id] = call
            self._add_reply("tool_use", call)
            self.driver.say(log_lines.of_call(call, call.name, self.driver.secrets()))

    def own_call_ended(self, call_id: str, output: str, *, is_error: bool) -> None:
        if call_id not in self.children:
            self.retention.discard(call_id)
        call = self._own_calls.pop(call_id, None)
        if call is None:
            return
        output = excerpt(self.driver.secrets().mask(output), 100_000)
        if is_error:
            self._add_result(call, {"error": {"code": "FAILED", "message": output}}, is_error=True)
        else:
            self._add_result(call, {"output": output}, is_error=False)

    def child_began(self, key: str, kind: Kind, description: str) -> None:
        if key in self.children:
            return
        call = self._call()
        plan = Launch(id=new_id("act"), workspace=call.workspace, command=description, kind=kind)
        self.retention.add(key)
        self.children[key] = Reported(call, plan)
        if kind == "agent":
            self.subagents.add(key)
        shown = excerpt(call.secrets.mask_command(description), 200)
        self.driver.say(f"   In the background, as {plan.id}: {shown}")

    def child_ended(self, key: str, reason: str, output: str = "", code: int | None = None) -> None:
        self.subagents.discard(key)
        child = self.children.pop(key, None)
        if child:
            self.retention.discard(key)
            child.copy_the_rest()
            child.write(output)
            child.end(reason, code)

    def _add_reply(self, stop_reason: StopReason, *calls: ToolCall) -> TranscriptEntry:
        entry = TranscriptEntry(
            "assistant",
            self.text.strip(),
            calls=calls,
            stop_reason=stop_reason,
            provider=self.driver.brief.runner,
            model=self.model,
            usage=self.driver.unrecorded,
        )
        self.text = ""
        self.driver.unrecorded = Usage()
        return self.driver.add(entry, during=self.session)

    def _add_result(self, call: ToolCall, result: dict[str, Any], *, is_error: bool) -> None:
        entry = TranscriptEntry("tool", dumps(result), call_id=call.id, tool=call.name, is_error=is_error)
        self.driver.add(entry, during=self.session)


def environment_of(driver: Driver) -> dict[str, str]:
    """The program's: that of any command in the workspace, with the variables that `[agents] pass_env` adds."""
    call = Call(driver.host, driver.caller, driver.channel(), driver.session())
    usual = driver.host.config.table("activities", ActivitySettings)
    pass_env = usual.pass_env + settings.load(driver.host.config).pass_env
    plan = Launch(
        id=driver.caller.activity_id or driver.session_id,
        workspace=call.workspace,
        command="",
        project_env=for_an_agents_program(driver.host.project_variables(call.workspace)),
    )
    environment = keeper_spec.environment_of(call, plan, usual.model_copy(update={"pass_env": pass_env}))
    return {**environment, HOSTED_AGENT_MARKER: "1"}
