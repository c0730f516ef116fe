"""How a command went. Everything that judges a command by its exit asks here."""

from dataclasses import dataclass
from typing import Literal

from mcp_server.activities.models import Activity

Outcome = Literal["passed", "failed", "timed-out", "stopped", "unseen"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    how: str
    """To follow the words "the command"."""
    code: int | None = None

    @property
    def was_cut_short(self) -> bool:
        """A stop or a crash says nothing about the code that the command tests."""
        return self.outcome in ("stopped", "unseen")


def is_due(activity: Activity) -> bool:
    """Whether the command can be judged: it has ended, whatever it left running, or its end will never be seen."""
    return not activity.is_live or activity.state == "unknown" or activity.command_exit is not None


def of(activity: Activity) -> Verdict:
    command_exit = activity.command_exit
    if command_exit and not command_exit.after_stop:
        if command_exit.code is None:
            return Verdict("failed", f"was ended by {command_exit.signal}")
        outcome: Outcome = "passed" if command_exit.code == 0 else "failed"
        return Verdict(outcome, f"exited with code {command_exit.code}", command_exit.code)
    reason = activity.exit.reason if activity.exit else None
    if reason == "timeout":
        return Verdict("timed-out", "ran out of time")
    if command_exit or activity.state == "stopped" or reason == "stop-command-failed":
        return Verdict("stopped", "was stopped")
    return Verdict("unseen", "was not seen to end")
