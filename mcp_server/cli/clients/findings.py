"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal

from mcp_server.base.errors import explain


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "warning", "error"]
    detail: str
    fix: str = ""


def failed(check: str, failure: Exception) -> Finding:
    error = explain(failure)
    return Finding(check, "error", error.message, error.recovery)
