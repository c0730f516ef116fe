"""DevLoop's bookkeeping on a loop of 200 units and 100,000 timeline events, beside a loop of one unit."""

import statistics
import time
from itertools import product
from string import ascii_lowercase

from benchmarks.harness import Figure, median_ms, sandbox
from mcp_server import open_host
from mcp_server.devloop.store import logs, loops
from tests.devloop.playing import Play, unit
from tests.support.clients import Direct
from tests.support.repos import make_repo

UNITS, EVENTS, REPEATS, TARGET_MS = 200, 100_000, 40, 50


def _loop(caller, units, events):
    loop = Play(caller)
    names = [f"unit-{a}{b}-be" for a, b in product(ascii_lowercase, repeat=2)][:units]
    loop.design(*(unit(name, names[index // 2] if index else "") for index, name in enumerate(names)))
    line = logs.event_line("coder", "unit_coded", "One of very many events.", "unit/unit-aa-be", {})[0]
    with open(loop.dir / logs.TIMELINE, "a") as timeline:
        timeline.write(line * events)
    return loop


def _taking(loop):
    """`next` when it hands out a step and writes its brief. The worktree is there, so git has no work."""
    taken = []
    for _ in range(REPEATS):
        loop.finish(loop.next()["step"], release=True)
        began = time.perf_counter()
        loop.call("next")
        taken.append((time.perf_counter() - began) * 1000)
    return statistics.median(taken)


def _appending(host, loop):
    opened = loops.read(host, loop.id)

    def append():
        opened.log("tick", "One more.")
        opened.save()

    return median_ms(append, REPEATS)


def run():
    with sandbox() as folder, open_host() as host:
        caller = Direct(host, host.client(make_repo(folder / "repo")))
        big, small, young = _loop(caller, UNITS, EVENTS), _loop(caller, 1, 0), _loop(caller, UNITS, 0)
        measures = {
            "devloop.status": lambda loop: median_ms(loop.status, REPEATS),
            "devloop.next, a new step": _taking,
            "devloop.next, the step that is held": lambda loop: median_ms(loop.next, REPEATS),
        }
        figures = []
        for name, measure in measures.items():
            value = measure(big)
            title = f"{name} ({UNITS} units, {EVENTS:,} events)"
            figures.append(
                Figure(
                    title, value, "ms", measure(small), "one unit", f"≤ {TARGET_MS} ms", value <= TARGET_MS
                )
            )
        long, short = _appending(host, big), _appending(host, young)
        title = f"Saving an event after {EVENTS:,} others"
        return [*figures, Figure(title, long, "ms", short, "a new timeline", "≤ 1.25×", long <= short * 1.25)]
