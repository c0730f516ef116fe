"""The `api` runner: Moorage asks a provider's model itself, and the model's only tools are Moorage's."""

import time

from mcp_server.agents import model_input, tool_calls
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver, Halt
from mcp_server.llm import model_facts, pool, routing
from mcp_server.llm.messages import Reply, Request
from mcp_server.llm.routing import Choice

SILENCE_SECONDS = 20


class Api:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.tools = tool_calls.offered(driver)

    def finish_calls(self, reply: TranscriptEntry, answered: int, /, *, superseded: bool) -> None:
        self._keep_to_named_provider()
        tool_calls.answer(self.driver, reply, first=answered, superseded=superseded)

    def work(self) -> Halt | None:
        driver = self.driver
        session = driver.session()
        self._keep_to_named_provider()
        model_input.tell_what_changed(driver, session)
        choices = self._choices()
        request = model_input.request(driver, self.tools, choices)
        driver.turns += 1
        reply = self._ask(choices, request)
        added = driver.add(_entry_of(reply), during=session)
        driver.after_call(reply.usage)
        tool_calls.answer(driver, added)
        failure = _failure_of(reply, request, choices)
        if failure:
            return Halt("failed", failure)
        return None

    def close(self) -> None:
        """It holds nothing between calls."""

    def _keep_to_named_provider(self) -> None:
        self.driver.caller.provider = routing.named_provider(self.driver.host.config, self.driver.brief.model)

    def _choices(self) -> list[Choice]:
        driver = self.driver
        has_images = any(entry.images for entry in driver.entries)
        first, *others = routing.choose(
            driver.host.config, "chat", model=driver.brief.model, images=has_images
        )
        return [model_facts.with_stated_limits(first), *others]

    def _ask(self, choices: list[Choice], request: Request) -> Reply:
        """The reply is logged as it arrives. A provider's fault, or a long wait, gets a note in the transcript."""
        driver = self.driver
        began = time.monotonic()
        patience = SILENCE_SECONDS

        def on_text(so_far: str) -> None:
            nonlocal patience
            driver.stream(so_far)
            if time.monotonic() - began > patience:
                text = f"Still waiting for the model's whole reply, after {patience:g} s."
                driver.add(TranscriptEntry("note", text))
                patience *= 2

        return pool.ask(
            driver.host.config,
            choices,
            request,
            give_up=driver.cancelled.is_set,
            conversation=driver.session_id,
            on_fault=driver.note_fault,
            on_text=on_text,
        )


def _entry_of(reply: Reply) -> TranscriptEntry:
    return TranscriptEntry(
        "assistant",
        reply.text,
        calls=reply.calls,
        verbatim=reply.verbatim,
        prefix=reply.prefix,
        stop_reason=reply.stop_reason,
        provider=reply.provider,
        model=reply.model,
        usage=reply.usage,
    )


def _failure_of(reply: Reply, request: Request, choices: list[Choice]) -> str | None:
    """Why the run cannot go on after this reply."""
    if reply.stop_reason == "refusal":
        return "The model refused to go on."
    if reply.stop_reason == "window_full":
        return f"The reply was cut off, because the window of {reply.model} is full."
    if reply.stop_reason == "max_tokens" and not (reply.calls or reply.text.strip()):
        return f"{reply.model} reached its output limit before it said anything. Raise its max_tokens."
    provider = next(choice.provider for choice in choices if choice.provider.name == reply.provider)
    if provider.is_vendor or reply.stop_reason == "stopped":
        return None
    unseen = model_facts.unseen_part(request, reply)
    if unseen:
        return f"{reply.model} was not shown the whole request. {unseen}"
    return None
