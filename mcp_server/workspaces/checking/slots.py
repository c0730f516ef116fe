"""The machine's slots for checks. A check holds one while it runs, or all of them to run alone.

A check that lands nothing must hold up no landing. So a landing that finds no free slot *claims* one, and such a
check in it gives way and starts again later. Slots and claims are held locks, so a kill frees them.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.config import Settings
from mcp_server.base.database import new_id
from mcp_server.host.host import Host


def _half_the_cores() -> int:
    return max(2, (os.cpu_count() or 0) // 2)


class MachineSettings(Settings):
    """`[land]` in config.toml."""

    parallel: int = Field(default_factory=_half_the_cores, ge=1, le=256)


@dataclass
class Slots:
    """Those that one check holds."""

    host: Host
    count: int
    is_for_landing: bool
    pause: Callable[[], None]
    """Waits a moment between two tries, or raises to give up."""
    held: list[int] = field(default_factory=list)
    _locks: ExitStack = field(default_factory=ExitStack)
    _start_mark: str = field(default_factory=lambda: new_id("run"))
    _began_in_company: bool = False

    @property
    def is_alone(self) -> bool:
        return len(self.held) == self.count

    @property
    def must_give_way(self) -> bool:
        return not self.is_for_landing and any(locks.is_held(self._claim(number)) for number in self.held)

    @property
    def had_company(self) -> bool:
        """Whether another check has run at any time since this one took its slot."""
        return self._began_in_company or self._last_start.read_text() != self._start_mark

    def _slot(self, number: int) -> Path:
        return self.host.lock("checks", f"slot-{number}")

    def _claim(self, number: int) -> Path:
        return self.host.lock("checks", f"claim-{number}")

    @property
    def _solitude(self) -> Path:
        """Held by a check that lands nothing and waits to run alone. No other such check starts meanwhile."""
        return self.host.lock("checks", "solitude")

    @property
    def _last_start(self) -> Path:
        return self.host.lock("checks", "last-start")

    def _try(self, *paths: Path) -> bool:
        """Take all these locks, or none."""
        with ExitStack() as taken:
            for path in paths:
                descriptor = locks.acquire(path)
                if descriptor is None:
                    return False
                taken.callback(locks.release, descriptor)
            self._locks.enter_context(taken.pop_all())
        return True

    def _await(self, path: Path) -> None:
        while not self._try(path):
            self.pause()

    def _one_for_a_landing(self) -> list[int]:
        while True:
            for number in range(self.count):
                if self._try(self._slot(number), self._claim(number)):
                    return [number]
            for number in range(self.count):
                if self._try(self._claim(number)):
                    self._await(self._slot(number))
                    return [number]
            self.pause()

    def _all_for_a_landing(self) -> list[int]:
        numbers = list(range(self.count))
        for number in numbers:  # In order, so that two landings cannot each wait for the other.
            self._await(self._claim(number))
        for number in numbers:
            self._await(self._slot(number))
        return numbers

    def _one_aside(self) -> list[int]:
        while True:
            # From the other end than landings, so that the check which has run longest is the last to give way.
            for number in reversed(range(self.count)):
                is_promised = locks.is_held(self._solitude) or locks.is_held(self._claim(number))
                if not is_promised and self._try(self._slot(number)):
                    return [number]
            self.pause()

    def _all_aside(self) -> list[int]:
        self._await(self._solitude)
        numbers = list(range(self.count))
        slots = [self._slot(number) for number in numbers]
        claims = [self._claim(number) for number in numbers]
        while any(map(locks.is_held, [*claims, *slots])) or not self._try(*slots):
            self.pause()
        return numbers

    def take(self, *, alone: bool) -> None:
        ways = {
            (True, False): self._one_for_a_landing,
            (True, True): self._all_for_a_landing,
            (False, False): self._one_aside,
            (False, True): self._all_aside,
        }
        self.held = ways[self.is_for_landing, alone]()
        # The mark first: of two checks that start at once, each then sees the other's mark or its slot.
        write_atomic(self._last_start, self._start_mark, sync=False)
        others = set(range(self.count)).difference(self.held)
        self._began_in_company = any(locks.is_held(self._slot(number)) for number in others)

    def release(self) -> None:
        self._locks.close()


@contextmanager
def taken(host: Host, *, is_for_landing: bool, alone: bool, pause: Callable[[], None]) -> Iterator[Slots]:
    slots = Slots(host, host.config.table("land", MachineSettings).parallel, is_for_landing, pause)
    try:
        slots.take(alone=alone)
        yield slots
    finally:
        slots.release()
