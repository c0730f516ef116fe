"""How a command went. Everything that judges a command by its exit asks here."""

from dataclasses import dataclass
from typing import Literal

from mcp_server.activities.models import Activity


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["passed", "failed", "timed-out", "stopped", "unseen"]
    how: str
    """To follow the words "the command"."""
    code: int | None = None

    @property
    def was_cut_short(self) -> bool:
        """A stop or a crash says nothing about the code that the command tests."""
        return self.outcome in ("stopped", "unseen")


def of(activity: Activity) -> Verdict:
    """For an activity that has ended, or whose state is unknown."""
    end = activity.exit
    if end is None or end.reason in ("lost", "settled", "not-started"):
        return Verdict("unseen", "was not seen to end")
    if activity.state == "exited":
        return Verdict("passed", "exited with code 0", 0)
    if end.reason == "timeout":
        return Verdict("timed-out", "ran out of time")
    if activity.state == "stopped":
        return Verdict("stopped", "was stopped")
    how = f"ended by {end.signal or end.reason}" if end.code is None else f"exited with code {end.code}"
    return Verdict("failed", how, end.code)
