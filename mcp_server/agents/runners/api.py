"""The `api` runner: Moorage asks a provider's model itself, and the model's only tools are Moorage's."""

import time

from mcp_server.agents import tool_calls
from mcp_server.agents.conversation import model_input
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver, Halt
from mcp_server.llm import model_facts, pool, routing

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
        config, session = driver.host.config, driver.session()
        self._keep_to_named_provider()
        model_input.tell_what_changed(driver, session)
        has_images = any(entry.images for entry in driver.entries)
        first, *others = routing.choose(config, "chat", model=driver.brief.model, images=has_images)
        choices = [model_facts.with_stated_limits(first), *others]
        request = model_input.request(driver, self.tools, choices)
        driver.turns += 1

        def note(fault: str) -> None:
            driver.add(TranscriptEntry("note", fault))

        began, patience = time.monotonic(), SILENCE_SECONDS

        def on_text(text: str) -> None:
            nonlocal patience
            driver.stream(text)
            if time.monotonic() - began > patience:
                note(f"Still waiting for the model's whole reply, after {patience:g} s.")
                patience *= 2

        reply = pool.ask(
            config,
            choices,
            request,
            give_up=driver.cancelled.is_set,
            conversation=session.id,
            on_fault=note,
            on_text=on_text,
        )
        entry = TranscriptEntry(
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
        stored = driver.add(entry, during=session)
        driver.after_call(reply.usage)
        tool_calls.answer(driver, stored)
        if reply.stop_reason == "refusal":
            return Halt("failed", "The model refused to go on.")
        if reply.stop_reason == "window_full":
            return Halt("failed", f"The reply was cut off, because the window of {reply.model} is full.")
        if reply.stop_reason == "max_tokens" and not (reply.calls or reply.text.strip()):
            return Halt(
                "failed",
                f"{reply.model} reached its output limit before it said anything. Raise its max_tokens.",
            )
        is_vendors = next(each.provider.is_vendor for each in choices if each.provider.name == reply.provider)
        if (
            not is_vendors
            and reply.stop_reason != "stopped"
            and (unseen := model_facts.unseen_part(request, reply))
        ):
            return Halt("failed", f"{reply.model} was not shown the whole request. {unseen}")
        return None

    def close(self) -> None:
        """It holds nothing between calls."""

    def _keep_to_named_provider(self) -> None:
        self.driver.caller.provider = routing.named_provider(self.driver.host.config, self.driver.brief.model)
