"""Timestamps: UTC, ISO 8601, to the millisecond, so that they sort as text."""

import time
from datetime import UTC, datetime


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    return iso(time.time())


def seconds_since(stamp: str) -> float:
    return time.time() - datetime.fromisoformat(stamp).timestamp()
