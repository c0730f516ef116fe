"""The limits on model calls in flight. A slot is a file lock, so it spans processes and dies with its holder."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.config import Config
from mcp_server.llm.routing import RoutingSettings


@contextmanager
def slot(config: Config, conversation: str | None, give_up: Callable[[], bool]) -> Iterator[bool]:
    """Wait for room for one call, and hold it for the block. False if `give_up` came true first."""
    settings = config.table("routing", RoutingSettings)
    folder = config.path.parent / "locks" / "model"
    # The conversation's slot comes first, so that a call which waits for its siblings holds up nobody else.
    limits = [(conversation, settings.max_calls_per_conversation)] if conversation else []
    with ExitStack() as held:
        yield all(
            _take(held, [folder / f"{name}.{number}" for number in range(count)], give_up)
            for name, count in [*limits, ("all", settings.max_calls)]
        )


def _take(held: ExitStack, paths: list[Path], give_up: Callable[[], bool]) -> bool:
    while not give_up():
        for path in paths:
            if (descriptor := locks.acquire_passing(path)) is not None:
                held.callback(locks.release_passing, path, descriptor)
                return True
        time.sleep(0.02)
    return False
