"""A conversation with a program over the Agent Client Protocol. Its library reads and writes the messages."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import TypeVar

from acp import PROTOCOL_VERSION, schema
from pydantic import BaseModel, ValidationError

from mcp_server import __version__
from mcp_server.agents.conversation.records import Failure
from mcp_server.agents.driver import Driver, Halt
from mcp_server.agents.runners import acp_programs
from mcp_server.agents.runners.acp import recap
from mcp_server.agents.runners.acp.calls import News, ToldCall
from mcp_server.agents.runners.acp.tokens import Meter, estimate_untold
from mcp_server.agents.runners.acp.tool_socket import ToolSocket
from mcp_server.agents.runners.pipe import Json
from mcp_server.agents.runners.program import START_SECONDS, Program
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import dumps
from mcp_server.llm import faults
from mcp_server.llm.messages import Image, ToolCall

M = TypeVar("M", bound=BaseModel)

MOST_CHARACTERS = 1_000_000
"""In one reply, and in the thoughts between two calls."""
MOST_OPEN_CALLS = 1000
_QUIET_SECONDS = 0.3
_NEEDS_LOGIN = -32000
_EARLY_ENDS = {
    "max_tokens": "Its model reached a limit of tokens.",
    "max_turn_requests": "It reached its own limit of turns.",
    "refusal": "The model refused to go on.",
    "cancelled": "Its turn was cancelled.",
}


class Acp(Program):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._program = acp_programs.named(driver.host.config, driver.brief.runner)
        self.key_variables = self._program.key_variables
        self._numbers = count(1)
        self._awaited: int | None = None
        self._response: Json | None = None
        self._prompt: int | None = None
        """The request of the turn under way. What the program tells outside a turn is a replay, or is late."""
        self._last_message_at = 0.0
        self._conversation = ""
        self._preamble = ""
        self._thought_characters = 0
        self._takes_images = False
        self._calls: dict[str, ToldCall] = {}
        self._refusals: dict[str, str] = {}
        self._socket: ToolSocket | None = None
        self._meter = Meter(self._program.counting, is_resumed=False)

    def command(self) -> list[str]:
        driver = self.driver
        # A loop's role may have fewer tools than whoever started the loop, who was held to all of the rule.
        ceiling = replace(driver.caller.grant, operations=None, paths=())
        acp_programs.require_leave_to_act(driver.host, driver.brief.runner, ceiling, self.session.project_id)
        return [acp_programs.path_of(driver.host.config, driver.brief.runner), *self._program.command[1:]]

    def work(self) -> Halt | None:
        halt = self._over_budget() or super().work()
        if self.is_working or self.failure:  # It may still act, and would mix this turn with the next.
            self.close()
        return halt

    def close(self) -> None:
        super().close()
        self._prompt = None
        if self._socket:
            self._socket.close()
        self._socket = None

    def greet(self) -> None:
        self._socket = ToolSocket()
        client = schema.Implementation(name="moorage", version=__version__)
        hello = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(),
            client_info=client,
        )
        greeted = _read(schema.InitializeResponse, self._ask("initialize", _written(hello)))
        if greeted.protocol_version != PROTOCOL_VERSION:
            raise _fault(
                f"It speaks version {greeted.protocol_version} of the protocol, not {PROTOCOL_VERSION}."
            )
        abilities = greeted.agent_capabilities or schema.AgentCapabilities()
        self._takes_images = bool(abilities.prompt_capabilities and abilities.prompt_capabilities.image)
        command, *arguments = self._socket.command
        server = schema.McpServerStdio(name="moorage", command=command, args=arguments, env=[])
        place = _written(schema.NewSessionRequest(cwd=str(self.root), mcp_servers=[server]))
        opened = self._resume(place) if abilities.load_session else None
        self._meter = Meter(self._program.counting, is_resumed=opened is not None)
        self._preamble = ""
        if opened is None:
            opened = self._ask("session/new", place)
            self._conversation = _read(schema.NewSessionResponse, opened).session_id
            self._preamble = f"{self.instructions}\n\n{self._recap()}".strip()
        self._choose_model(opened)

    def _recap(self) -> str:
        """All but the messages that `tell` is about to be given."""
        earlier = self.driver.entries[: self.last_reply_at]
        latest = self.driver.entries[self.last_reply_at :]
        return recap.of([*earlier, *(entry for entry in latest if entry.role in ("assistant", "tool"))])

    def _resume(self, place: Json) -> Json | None:
        """None if it cannot. After a move it is not asked to, since it might go on in the old folder."""
        resume_id = self.driver.brief.resume_id
        if not resume_id or not self.last_reply_at:
            return None
        if self.driver.entries[self.last_reply_at].revision != self.session.revision:
            return None
        try:
            opened = self._ask("session/load", {**place, "sessionId": resume_id})
        except MoorageError:
            return None
        self._conversation = resume_id
        # Gemini CLI goes on replaying the conversation after it has answered.
        self.listen(lambda: time.monotonic() - self._last_message_at > _QUIET_SECONDS, 10)
        return opened

    def _choose_model(self, opened: Json) -> None:
        wanted = self.driver.brief.model
        if not wanted:
            return
        options = _read(schema.LoadSessionResponse, opened).config_options or ()
        option = next((each for each in options if each.category == "model"), None)
        if option:
            choice = {"sessionId": self._conversation, "configId": option.id, "value": wanted}
            self._ask("session/set_config_option", choice)
        elif opened.get("models"):  # The protocol's earlier way, which Gemini CLI has.
            self._ask("session/set_model", {"sessionId": self._conversation, "modelId": wanted})
        else:
            raise _fault("It offers no choice of model. Leave `model` out.")
        self.model = wanted

    def tell(self, text: str, images: Sequence[Image]) -> None:
        if images and not self._takes_images:
            text += "\n\n[Moorage] This came with images, which your program does not take."
            self.driver.say("   It takes no images, so they were left out.")
            images = ()
        # It may change files without asking, so this is the last moment that is sure to come first.
        self.driver.host.checkpoint(self.workspace, f"before a turn of {self.driver.brief.runner}")
        words = schema.TextContentBlock(type="text", text=f"{self._preamble}\n\n{text}".strip())
        pictures = [
            schema.ImageContentBlock(type="image", data=image.base64, mime_type=image.media_type)
            for image in images
        ]
        self._preamble = ""
        self._thought_characters = 0
        self._calls.clear()
        prompt = schema.PromptRequest(session_id=self._conversation, prompt=[words, *pictures])
        self._prompt = self._request("session/prompt", _written(prompt))
        self.driver.amend(resume_id=self._conversation)

    def interrupt(self) -> None:
        self.send({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self._conversation}})

    def stop_child(self, key: str) -> None:
        """The protocol tells of no background shells, so there are no children."""

    def on_pause(self) -> None:
        if self._socket:
            self._socket.answer_one(self._serve)

    def before_outcome(self) -> None:
        if self.is_working or self.was_cut_short or self.failure:
            self._record_unended_calls()
        self.spend(self._meter.on_end_of_turn(None))

    def _record_unended_calls(self) -> None:
        """An unnamed call is otherwise recorded at its end, which will not come."""
        for call_id, call in self._calls.items():
            if call.status == "in_progress" and not call.is_moorages:
                self._record_beginning(call_id, call)
        self._calls.clear()

    def _serve(self, request: Json) -> Json:
        if request["method"] != "tools/call":
            return self.serve_tools(request)
        if self._prompt is None:
            return {"error": {"code": -32600, "message": "No turn is under way."}}
        self._recognise_call()
        self.driver.turns += 1
        answer = self.serve_tools(request)
        self._check_between_calls()
        return answer

    def _recognise_call(self) -> None:
        """A call has arrived at the MCP server. If the program's title did not say so, it is the latest unnamed one."""
        unnamed = [call for call in self._calls.values() if call.kind == "other"]
        if unnamed and not any(call.is_moorages for call in unnamed):
            unnamed[-1].is_moorages = not unnamed[-1].is_recorded

    def _check_between_calls(self) -> None:
        self._thought_characters = 0
        self.check_whether_to_go_on(can_hear_news=not self.has_own_calls)
        self.halt = self.halt or self._over_budget()

    def _over_budget(self) -> Halt | None:
        driver = self.driver
        by_what_it_told = driver.over_budget(self._meter.unsettled)
        if by_what_it_told or self._meter.unsettled or driver.unrecorded.total:
            return by_what_it_told
        return driver.over_budget(estimate_untold(driver.entries), is_estimate=True)

    def _request(self, method: str, params: Json) -> int:
        number = next(self._numbers)
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return number

    def _ask(self, method: str, params: Json) -> Json:
        self._response = None
        self._awaited = self._request(method, params)
        self.listen(lambda: self._response or self.driver.cancelled.is_set(), START_SECONDS)
        return self._result_of(self._response, method)

    def _result_of(self, response: Json | None, method: str) -> Json:
        if response is None:
            raise _fault(f"It gave no answer to {method} within {START_SECONDS} s.")
        if response.get("error") is None:
            result = response.get("result")
            return result if isinstance(result, dict) else {}
        error = _read(schema.Error, response["error"])
        problem = error.message
        if error.data:
            problem += f" {dumps(error.data)}"
        if error.code == _NEEDS_LOGIN:
            sign_in = f"Run `{self._program.command[0]}` once, and sign in"
            raise MoorageError("NO_PROVIDER", f"{problem.rstrip('.')}. {sign_in}.", "")
        if method == "session/prompt":
            self.failure_kind = _failure_kind(error.code, problem)
        raise _fault(f"{method} failed: {problem}")

    def handle(self, message: Json) -> None:
        self._last_message_at = time.monotonic()
        if "method" not in message:
            self._on_response(message)
        elif "id" in message:
            self.send({"jsonrpc": "2.0", "id": message["id"], **self._answer(message)})
        elif message["method"] == "session/update":
            with suppress(ValidationError):  # A kind of update that is newer than the library.
                self._on_update(schema.SessionNotification.model_validate(message.get("params")))

    def _on_response(self, response: Json) -> None:
        number = response.get("id")
        if number is None:
            return
        if number == self._awaited:
            self._response = response
        elif number == self._prompt:
            self._prompt = None
            self.is_working = False
            self._on_turn_ended(self._result_of(response, "session/prompt"))

    def _on_turn_ended(self, result: Json) -> None:
        self.driver.turns += 1
        with suppress(ValidationError):  # It need not tell.
            self.spend(self._meter.on_end_of_turn(schema.Usage.model_validate(result.get("usage"))))
        reason = _read(schema.PromptResponse, result).stop_reason
        if reason == "cancelled" and self.is_over():
            self.was_cut_short = True
        else:
            self.failure = _EARLY_ENDS.get(reason)

    def _on_update(self, notification: schema.SessionNotification) -> None:
        update = notification.update
        if notification.session_id != self._conversation or self._prompt is None:
            return
        self.heard_from_model()
        if isinstance(update, schema.UsageUpdate):
            self.spend(self._meter.on_update(update))
        elif isinstance(update, schema.AgentMessageChunk) and update.content.type == "text":
            self._on_text(update.content.text)
        elif isinstance(update, schema.AgentThoughtChunk) and update.content.type == "text":
            self._on_thought(update.content.text)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._on_call(update)

    def _on_text(self, text: str) -> None:
        self.text += text
        if len(self.text) > MOST_CHARACTERS:
            self.text = self.text[:MOST_CHARACTERS]
            raise _fault(f"It said more than {MOST_CHARACTERS:,} characters in one reply.")

    def _on_thought(self, text: str) -> None:
        """Thoughts are no turns, and their tokens may go untold, so nothing else would stop them."""
        self._thought_characters += len(text)
        if self._thought_characters > MOST_CHARACTERS:
            raise _fault(f"It thought more than {MOST_CHARACTERS:,} characters without acting.")

    def _hear(self, news: News) -> ToldCall:
        call = self._calls.setdefault(news.tool_call_id, ToldCall(news.tool_call_id))
        call.hear(news, [tool.name for tool in self.tools])
        if len(self._calls) > MOST_OPEN_CALLS:
            raise _fault(f"It began more than {MOST_OPEN_CALLS:,} calls without ending them.")
        return call

    def _on_call(self, news: News) -> None:
        call_id = news.tool_call_id
        call = self._hear(news)
        has_ended = call.status in ("completed", "failed")
        if has_ended:
            del self._calls[call_id]
        if call.is_moorages or call.status == "pending":  # A pending call's arguments may be still to come.
            return
        if call.kind == "other" and not has_ended:  # It may yet arrive at the MCP server.
            return
        self._record_beginning(call_id, call)
        if has_ended:
            refusal = self._refusals.pop(call_id, None)
            self.own_call_ended(call_id, refusal or call.output, is_error=call.status == "failed")
            self._check_between_calls()
        else:
            self.retention.add(call_id)

    def _record_beginning(self, call_id: str, call: ToldCall) -> None:
        """The protocol does not tell of model calls, so each tool call counts as a turn."""
        if not call.is_recorded:
            call.is_recorded = True
            self.own_call_began(ToolCall(call_id, call.kind, call.arguments))
            self.driver.turns += 1

    def _answer(self, request: Json) -> Json:
        if request["method"] != "session/request_permission":
            return {"error": {"code": -32601, "message": "Nobody is here to answer that. Do without it."}}
        asked = _read(schema.RequestPermissionRequest, request.get("params"))
        # An answer for always would keep later calls from being asked about.
        wanted = "allow_once" if self._may_run(asked.tool_call) else "reject_once"
        option = next((each for each in asked.options if each.kind == wanted), None)
        if option is None or self.is_over():
            return {"result": {"outcome": {"outcome": "cancelled"}}}
        return {"result": {"outcome": {"outcome": "selected", "optionId": option.option_id}}}

    def _may_run(self, news: News) -> bool:
        if self._prompt is None:
            return False
        call_id = news.tool_call_id
        call = self._hear(news)
        if call.is_moorages:
            return True
        self._record_beginning(call_id, call)
        try:
            with self.deciding_on(call_id):
                call.require_permission(self.driver)
        except MoorageError as error:
            # The answer carries no reason, so it is kept for the call's result in the transcript.
            self._refusals[call_id] = f"{error.code}: {error.message}"
            return False
        return True


def _written(message: BaseModel) -> Json:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)


def _read(model: type[M], data: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        raise _fault(f"It broke the protocol: {describe(invalid, model.__name__)}.") from None


def _fault(message: str) -> MoorageError:
    return MoorageError("TARGET_UNAVAILABLE", message, "")


def _failure_kind(code: int, problem: str) -> Failure | None:
    """Gemini CLI gives its provider's HTTP status as the error's code."""
    if code in range(400, 600):
        return faults.cause_of_reported(code, problem)
    return None
