"""One question to an agent's own Claude Code or Codex, which gets no tools and keeps no copy of it.

The program starts in the agent's workspace and with the agent's settings, so it asks the provider that the agent did.
"""

import json
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from mcp_server import __version__
from mcp_server.agents.conversation import records
from mcp_server.agents.conversation.titles_and_lessons import Ask
from mcp_server.agents.driver import Driver
from mcp_server.agents.runners import claude_code, codex, installed
from mcp_server.agents.runners.pipe import Ended, Json, Pipe
from mcp_server.agents.runners.program import environment_of
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.host.wire import excerpt
from mcp_server.llm.messages import Reply

SECONDS = 90

_CODEX_FEATURES_OFF = (
    *("shell_tool", "unified_exec", "view_image", "image_generation", "sleep_tool", "multi_agent", "goals"),
    *("apps", "plugins", "tool_suggest", "browser_use", "computer_use", "hooks"),
)


def to_program_of(host: Host, session_id: str, cancelled: threading.Event) -> Ask | None:
    """A way to ask the agent's program. None if its runner is `api`."""
    brief = records.get(host.db, session_id).brief
    if brief.runner == "api":
        return None
    if brief.runner not in records.BUILT_IN_RUNNERS:
        raise MoorageError(
            "INVALID_STATE",
            f"{brief.runner} cannot be asked without its tools, and its conversation goes to no other provider.",
            "Read its transcript, and use knowledge.createCandidate.",
        )
    driver = Driver(host, session_id, host.worker(session_id), brief, [], cancelled, say=lambda _: None)
    if brief.runner == "codex":
        return partial(_ask_codex, driver)
    return partial(_ask_claude_code, driver)


class _Exchange:
    """The program, for as long as the question may take."""

    def __init__(self, driver: Driver, arguments: Sequence[str]) -> None:
        workspace = workspaces.get(driver.host.db, driver.session().workspace_id)
        availability.require(workspace)
        program = installed.require(driver.brief.runner, driver.host.environment)
        self.root = workspace.root
        self.pipe = Pipe([program, *arguments], self.root, environment_of(driver), driver.secrets().mask)
        self._driver = driver
        self._deadline = time.monotonic() + SECONDS

    def receive(self) -> Json:
        while time.monotonic() < self._deadline:
            if self._driver.cancelled.is_set():
                raise self.failure("The question was cancelled.")
            try:
                message = self.pipe.receive(0.05)
            except Ended as errors:
                raise self.failure(f"It ended unexpectedly. {errors}") from None
            if message:
                return message
        raise self.failure(f"It gave no answer within {SECONDS} s.")

    def failure(self, why: str) -> MoorageError:
        shown = excerpt(self._driver.secrets().mask(why), 1000)
        return MoorageError("TARGET_UNAVAILABLE", f"{self._driver.brief.runner}: {shown}", "Try again.")

    def close(self) -> None:
        self.pipe.close()


def _ask_claude_code(driver: Driver, system: str, question: str) -> Reply:
    arguments = [
        *claude_code.common_arguments(driver),
        "--print",
        "--tools=",
        "--max-turns=1",
        "--disable-slash-commands",
        "--no-session-persistence",
        f"--settings={json.dumps({'disableAllHooks': True})}",
        f"--system-prompt={system}",
    ]
    reply = Reply(provider=driver.brief.runner)
    with closing(_Exchange(driver, arguments)) as exchange:
        exchange.pipe.send(claude_code.user_message(question))
        while (message := exchange.receive()).get("type") != "result":
            if message.get("type") == "assistant":
                reply.model = message["message"]["model"]
        if message.get("is_error"):
            raise exchange.failure(claude_code.problem_of(message))
    reply.pieces.append(message["result"])
    reply.usage = claude_code.usage_of(message["usage"])
    return reply


def _ask_codex(driver: Driver, system: str, question: str) -> Reply:
    with closing(_Exchange(driver, ["app-server"])) as exchange:
        _call_codex(exchange, "initialize", clientInfo={"name": "moorage", "version": __version__})
        exchange.pipe.send({"method": "initialized"})
        config = _call_codex(exchange, "config/read", cwd=str(exchange.root))["config"]
        opened = _call_codex(
            exchange,
            "thread/start",
            cwd=str(exchange.root),
            model=driver.brief.model,
            ephemeral=True,
            baseInstructions=system,
            # No setting takes away a model's tool for patches, so it must ask, and is refused.
            approvalPolicy="untrusted",
            approvalsReviewer="user",
            sandbox="read-only",
            config={
                "mcp_servers": codex.servers_disabled(config),
                "features": {**codex.FEATURES, **dict.fromkeys(_CODEX_FEATURES_OFF, False)},
                "web_search": "disabled",
            },
        )
        turn = {"threadId": opened["thread"]["id"], "input": [{"type": "text", "text": question}]}
        exchange.pipe.send({"id": "turn/start", "method": "turn/start", "params": turn})
        return _reply_of_codex(exchange, Reply(provider=driver.brief.runner, model=opened["model"]))


def _call_codex(exchange: _Exchange, method: str, **params: object) -> Json:
    exchange.pipe.send({"id": method, "method": method, "params": params})
    while True:
        message = _receive_from_codex(exchange)
        if message.get("id") == method:
            return dict(message["result"])


def _receive_from_codex(exchange: _Exchange) -> Json:
    message = exchange.receive()
    if "error" in message:
        raise exchange.failure(message["error"]["message"])
    if "id" in message and "method" in message:
        raise exchange.failure("It called a tool in place of an answer.")
    return message


def _reply_of_codex(exchange: _Exchange, reply: Reply) -> Reply:
    while (message := _receive_from_codex(exchange)).get("method") != "turn/completed":
        params = message.get("params") or {}
        if message.get("method") == "thread/tokenUsage/updated":
            reply.usage = codex.usage_of(params["tokenUsage"]["total"])
        elif message.get("method") == "item/completed" and params["item"]["type"] == "agentMessage":
            reply.pieces.append(params["item"]["text"])
    if error := message["params"]["turn"].get("error"):
        raise exchange.failure(error["message"])
    return reply
