"""What the benchmarks share."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.leftovers import end_leftovers


@dataclass
class Figure:
    measure: str
    value: float
    unit: str
    baseline: float | None = None
    against: str = ""
    target: str = ""
    met: bool | None = None


def timings(action, repeats):
    """Milliseconds for each of `repeats` calls."""
    taken = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        taken.append((time.perf_counter() - began) * 1000)
    return taken


def median_ms(action, repeats):
    return statistics.median(timings(action, repeats))


@contextmanager
def sandbox():
    """A scratch folder, with a throwaway HOME and MOORAGE_HOME and none of the shell's keys."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="moorage-bench-") as name:
        folder = Path(name).resolve()
        for variable in before:
            if variable.startswith(("ANTHROPIC_", "OPENAI_", "CLAUDE", "MOORAGE_", "GIT_", "XDG_")):
                del os.environ[variable]
        (folder / "user").mkdir()
        (folder / "user/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        os.environ.update(HOME=str(folder / "user"), MOORAGE_HOME=str(folder / "state"))
        os.environ["MOORAGE_DESKTOP_NOTIFICATIONS"] = "0"
        try:
            yield folder
        finally:
            end_leftovers(folder / "state")
            os.environ.clear()
            os.environ.update(before)


def in_turns(ours, theirs, rounds):
    """Both medians, from alternating runs, so that a change in load falls on both."""
    pairs = [(timings(ours, 1)[0], timings(theirs, 1)[0]) for _ in range(rounds)]
    return [statistics.median(side) for side in zip(*pairs, strict=True)]


def compared(measure, ours, theirs, against, most, rounds=9):
    """A figure whose target is at most `most` times its baseline."""
    value, baseline = in_turns(ours, theirs, rounds)
    return Figure(measure, value, "ms", baseline, against, f"≤ {most}×", value <= most * baseline)
