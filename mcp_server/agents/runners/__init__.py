"""Runners: what does a hosted agent's thinking. `api` calls a model itself; the others drive the user's own program."""

from collections.abc import Callable
from typing import Protocol

from mcp_server.agents.conversation.records import RunnerName
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver, Halt
from mcp_server.agents.runners import installed
from mcp_server.agents.runners.api import Api
from mcp_server.agents.runners.claude_code import ClaudeCode
from mcp_server.agents.runners.codex import Codex
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.host import Host
from mcp_server.llm import routing


class Runner(Protocol):
    """It writes what happens to its driver's transcript, and does nothing that the driver's grant does not allow."""

    def finish_calls(self, reply: TranscriptEntry, answered: int, /, *, superseded: bool) -> None:
        """Give a result to each call that a crash left open. If `superseded`, a new message is about to take over."""

    def work(self) -> Halt | None:
        """Go on from the end of the transcript, for at least one model call. A Halt ends the run."""

    def close(self) -> None:
        """End whatever it has started."""


_RUNNERS: dict[str, Callable[[Driver], Runner]] = {
    "api": Api,
    "claude-code": ClaudeCode,
    "codex": Codex,
}


def open_runner(driver: Driver) -> Runner:
    if driver.brief.runner in _RUNNERS:
        return _RUNNERS[driver.brief.runner](driver)
    from mcp_server.agents.runners.acp.runner import Acp

    return Acp(driver)


def require_usable(
    host: Host, runner: RunnerName, model: str | None = None, *, images: bool = False
) -> str | None:
    """Refuse, before anything starts, a runner that could not work here. Returns its model's name, if known."""
    if runner == "api":
        try:
            return routing.choose(host.config, "chat", model=model, images=images)[0].card.name
        except MoorageError as error:
            if error.code == "NO_PROVIDER" and not (model or images):
                error.recovery = advice(
                    "{} Or give {} as claude-code or codex, which uses your own sign-in.",
                    error.recovery,
                    argument("runner"),
                )
            raise
    installed.path_of(runner, host.config)
    return model
