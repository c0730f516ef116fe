"""Getting one whole reply out of a pool of providers: slots, retries, fallback and stopping.

The SDKs' own retries are off. They would sleep for as long as a server says, deaf to a stop
and holding a slot, and they do not cover a stream that breaks.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError
from mcp_server.llm.faults import RETRIES, Fault
from mcp_server.llm.messages import Reply, Request, Usage
from mcp_server.llm.routing import Choice, RoutingSettings

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60
PATIENT_RETRIES = 10
"""For the last provider of the pool, when it is busy: about four minutes in all."""
_BUSY = (429, 503, 529)
_POLL_SECONDS = 0.02


@contextmanager
def slot(config: Config, conversation: str | None, give_up: Callable[[], bool]) -> Iterator[bool]:
    """Wait for room for one call, and hold it for the block. False if `give_up` came true first."""
    settings = config.table("routing", RoutingSettings)
    folder = config.path.parent / "locks" / "model"
    # The conversation's slot comes first, so that a call which waits for its siblings holds up nobody else.
    limits = []
    if conversation:
        limits.append((conversation, settings.max_calls_per_conversation))
    limits.append(("all", settings.max_calls))
    with ExitStack() as held:
        yield all(_take_slot(held, folder, name, count, give_up) for name, count in limits)


def _take_slot(held: ExitStack, folder: Path, name: str, count: int, give_up: Callable[[], bool]) -> bool:
    """Wait for any of the `count` locks of that name, and keep it in `held`."""
    paths = [folder / f"{name}.{number}" for number in range(count)]
    while not give_up():
        for path in paths:
            descriptor = locks.acquire(path)
            if descriptor is not None:
                held.callback(locks.release_and_remove, path, descriptor)
                return True
        time.sleep(_POLL_SECONDS)
    return False


class ProviderFailure(MoorageError):
    """No provider gave a whole reply. Broken streams may have cost tokens all the same."""

    def __init__(self, faults: Sequence[tuple[Choice, Fault]], usage: Usage) -> None:
        choice, last = faults[-1]
        accounts = dict.fromkeys(
            f"{tried.provider.name} ({tried.card.name}): {fault.why}" for tried, fault in faults
        )
        if last.is_out_of_credit:
            advice = "Add credit at the provider, or add another provider to fall back on."
        elif last.cause == "credentials":
            advice = f"Check the key in ${choice.provider.key_variable or '(set api_key_env)'}."
        elif last.kind == "fatal":
            advice = "Check the provider's base_url and model in config.toml."
        else:
            advice = "Try again later, or add another provider to fall back on."
        super().__init__(
            "TARGET_UNAVAILABLE",
            f"The model gave no reply. {'; '.join(accounts).rstrip('.')}.",
            advice,
            details={"attempts": len(faults), "status": last.status, "retryable": last.kind != "fatal"},
        )
        self.usage = usage
        self.cause = last.cause


def ask(
    config: Config,
    choices: Sequence[Choice],
    request: Request,
    *,
    give_up: Callable[[], bool],
    conversation: str | None = None,
    on_fault: Callable[[str], None] = lambda _: None,
    on_text: Callable[[str], None] = lambda _: None,
) -> Reply:
    """A complete reply, or ProviderFailure. Once `give_up` is true it returns the text so far, as `stopped`.

    `on_text` is given the text so far, many times a second.
    """
    faults: list[tuple[Choice, Fault]] = []
    wasted = Usage()
    position = 0
    while True:
        choice = choices[position]
        reply = Reply(choice.provider.name, choice.card.name)
        try:
            with slot(config, conversation, give_up) as granted:
                is_complete = granted and _attempt(choice, request, reply, give_up, on_text)
                if not is_complete:
                    # A copy, since the abandoned attempt may still write to the first.
                    reply = Reply(
                        reply.provider, reply.model, [reply.text], usage=reply.usage, stop_reason="stopped"
                    )
            reply.usage += wasted
            return reply
        except Fault as fault:
            faults.append((choice, fault))
            wasted += reply.usage
            following = _next_position(choices, position, faults)
            if following is None:
                raise ProviderFailure(faults, wasted) from None
            pause = 0.0
            if following == position:
                pause = _pause(fault, _failures_of(choice, faults))
            on_fault(_notice_of_retry(choice, fault, choices[following], pause))
            until = time.monotonic() + pause
            while time.monotonic() < until and not give_up():
                time.sleep(_POLL_SECONDS)
            position = following


def _notice_of_retry(failed: Choice, fault: Fault, following: Choice, pause: float) -> str:
    notice = f"{failed.provider.name}: {fault.why.rstrip('.')}. Trying {following.provider.name}"
    if pause >= 1:
        return f"{notice} in {pause:.0f} s."
    return f"{notice}."


def _failures_of(choice: Choice, faults: Sequence[tuple[Choice, Fault]]) -> int:
    return sum(tried is choice for tried, _ in faults)


def _next_position(
    choices: Sequence[Choice], position: int, faults: Sequence[tuple[Choice, Fault]]
) -> int | None:
    """Which choice to try after the latest fault: the same one, the next one, or none."""
    choice, latest = faults[-1]
    has_fallback = position + 1 < len(choices)
    broken_streams = sum(fault.kind == "broken" for _, fault in faults)
    if latest.kind == "fatal" or broken_streams > RETRIES:
        return None
    if latest.kind == "broken":
        return position + 1 if has_fallback else position
    retries = RETRIES
    if not has_fallback and latest.status in _BUSY:
        retries = PATIENT_RETRIES
    is_exhausted = latest.is_out_of_credit or _failures_of(choice, faults) > retries
    asks_too_long_a_pause = (latest.retry_after or 0) > LONGEST_PAUSE_SECONDS
    if not (is_exhausted or asks_too_long_a_pause):
        return position
    if has_fallback:
        return position + 1
    return None


def _pause(fault: Fault, failures: int) -> float:
    """A provider that stays busy may keep asking for a short pause, so the pauses grow all the same."""
    seconds = fault.pause(failures, FIRST_PAUSE_SECONDS)
    if failures > RETRIES:
        seconds = max(seconds, FIRST_PAUSE_SECONDS * 2.0 ** (failures - 1))
    return min(seconds, LONGEST_PAUSE_SECONDS)


def _attempt(
    choice: Choice,
    request: Request,
    reply: Reply,
    give_up: Callable[[], bool],
    on_text: Callable[[str], None],
) -> bool:
    """Whether the reply was completed.

    It runs on a thread, so that a stop need not wait for the SDK's import or a name lookup,
    and as a task, because cancelling one hangs up: a blocked read would let the model go on writing.
    """
    outcome: Future[None] = Future()
    abandoned = threading.Event()

    async def read() -> None:
        wire = import_module(f"mcp_server.llm.{choice.provider.wire}_wire")
        if abandoned.is_set():
            return
        task = asyncio.create_task(wire.stream(choice, request, reply))
        while not (task.done() or abandoned.is_set()):
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        if task.done():
            task.result()

    def work() -> None:
        try:
            outcome.set_result(asyncio.run(read()))
        except Exception as failure:
            outcome.set_exception(failure)

    threading.Thread(target=work, name="model call", daemon=True).start()
    try:
        while not wait([outcome], _POLL_SECONDS).done:
            if give_up():
                return False
            on_text(reply.text)
    finally:
        abandoned.set()
    outcome.result()
    return True
