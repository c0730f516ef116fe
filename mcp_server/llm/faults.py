"""What can go wrong with one request, in the three ways that call for different answers."""

import random
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import from_json

from mcp_server.base.secrets import Secrets
from mcp_server.llm.providers import Provider

Kind = Literal["unavailable", "broken", "fatal"]
"""Nothing began and it may work later; a stream began and did not finish; the request itself is refused."""

RETRIES = 2
"""For each provider that is unavailable, and for broken streams over the whole pool."""

_RETRYABLE = (408, 409, 429)
"""With 5xx, the statuses that both SDKs retry."""
_BUSY_EVENTS = {"overloaded_error": 529, "rate_limit_error": 429}
"""The types of the errors inside a stream that stand for these statuses."""


@dataclass
class Fault(Exception):
    kind: Kind
    why: str
    status: int | None = None
    retry_after: float | None = None

    def pause(self, failures: int, first: float) -> float:
        """The seconds to wait before another try: what the provider asked for, else `first`, doubling."""
        return self.retry_after or first * 2.0 ** (failures - 1) * random.uniform(0.75, 1)


def classify(failure: Exception, provider: Provider, *, streaming: bool) -> Fault:
    """Both SDKs come from one generator, so their errors have the same attributes."""
    status: int | None = getattr(failure, "status_code", None)
    words = _words(getattr(failure, "body", None)) or " ".join(
        map(str, filter(None, [failure, failure.__cause__]))
    )
    why = " ".join(Secrets.of([provider.key]).mask_command(words[:4000]).split())[:500]
    if streaming and (busy := _BUSY_EVENTS.get(_type(getattr(failure, "body", None)))):
        return Fault("unavailable", f"the stream broke: {why}", busy)
    if streaming:
        return Fault("broken", f"the stream broke: {why or type(failure).__name__}")
    if status is None:
        return Fault("unavailable", f"no answer from {provider.endpoint}: {why}")
    headers = getattr(getattr(failure, "response", None), "headers", {})
    retryable = (status in _RETRYABLE or status >= 500) and headers.get("x-should-retry") != "false"
    return Fault(
        "unavailable" if retryable else "fatal", f"HTTP {status}: {why}", status, _retry_after(headers)
    )


def whole_object(text: str) -> dict[str, Any] | None:
    """A tool call's arguments, or None if they are cut short or malformed. No text at all is no arguments."""
    try:
        arguments = from_json(text or "{}", allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _type(body: Any) -> str:
    return (_type(body.get("error")) or str(body.get("type", ""))) if isinstance(body, dict) else ""


def _words(body: Any) -> str:
    if isinstance(body, dict):
        return _words(body.get("error")) or str(body.get("message", ""))
    return body if isinstance(body, str) else ""


def _retry_after(headers: Any) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := headers.get(name, "")).replace(".", "", 1).isdecimal():
            return float(value) * seconds
    return None
