"""What can go wrong with one request, in the three ways that call for different answers."""

import random
import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import from_json

from mcp_server.base.secrets import Secrets
from mcp_server.llm.providers import Provider

Kind = Literal["unavailable", "broken", "fatal"]
"""Nothing began and it may work later; a stream began and did not finish; the request itself is refused."""

Cause = Literal["provider", "credentials"]
"""The provider cannot serve now, and a later try may work; it does not accept the key."""

RETRIES = 2
"""For each provider that is unavailable, and for broken streams over the whole pool."""

_RETRYABLE = (408, 409, 429)
"""With 5xx, the statuses that both SDKs retry."""
_BUSY_EVENTS = {"overloaded_error": 529, "rate_limit_error": 429}
"""The types of the errors inside a stream that stand for these statuses."""
_OUT_OF_CREDIT = re.compile(
    r"(?i)credit balance is too low|insufficient_quota|exceeded your current quota|billing_error|API usage limits"
)
"""How Anthropic and OpenAI say that an account has nothing left to spend, in an error's message, type or code."""
_PAYMENT_REQUIRED = 402


@dataclass
class Fault(Exception):
    kind: Kind
    why: str
    status: int | None = None
    retry_after: float | None = None
    is_out_of_credit: bool = False

    @property
    def cause(self) -> Cause | None:
        """None when the fault is in the request itself."""
        if self.is_out_of_credit:
            return "provider"
        if self.status in (401, 403):
            return "credentials"
        if self.kind != "fatal" or _is_passing(self.status or 0):
            return "provider"
        return None

    def pause(self, failures: int, first: float) -> float:
        """The seconds to wait before another try: what the provider asked for, else `first`, doubling."""
        if self.retry_after:
            return self.retry_after
        return first * 2.0 ** (failures - 1) * random.uniform(0.75, 1)


def cause_of_reported(status: int | None, message: str) -> Cause | None:
    """The cause of a failed request that another program made. `status` is None if no provider answered it."""
    if _is_out_of_credit(status, message):
        return "provider"
    kind: Kind = "unavailable" if status is None else "fatal"
    return Fault(kind, message, status).cause


def _is_out_of_credit(status: int | None, message: str) -> bool:
    return status == _PAYMENT_REQUIRED or bool(_OUT_OF_CREDIT.search(message))


def _is_passing(status: int) -> bool:
    return status in _RETRYABLE or status >= 500


def classify(failure: Exception, provider: Provider, *, streaming: bool) -> Fault:
    """Both SDKs come from one generator, so their errors have the same attributes."""
    status: int | None = getattr(failure, "status_code", None)
    body = getattr(failure, "body", None)
    why = _explanation(failure, body, provider)
    if _is_out_of_credit(status, str(body)):
        return Fault("unavailable", f"out of credit or quota: {why}", status, is_out_of_credit=True)
    if streaming:
        busy_status = _BUSY_EVENTS.get(_error_type(body))
        if busy_status:
            return Fault("unavailable", f"the stream broke: {why}", busy_status)
        return Fault("broken", f"the stream broke: {why or type(failure).__name__}")
    if status is None:
        return Fault("unavailable", f"no answer from {provider.endpoint}: {why}")
    response = getattr(failure, "response", None)
    headers = getattr(response, "headers", {})
    is_retryable = _is_passing(status) and headers.get("x-should-retry") != "false"
    kind: Kind = "unavailable" if is_retryable else "fatal"
    return Fault(kind, f"HTTP {status}: {why}", status, _retry_after(headers))


def whole_object(text: str) -> dict[str, Any] | None:
    """A tool call's arguments, or None if they are cut short or malformed. No text at all is no arguments."""
    try:
        arguments = from_json(text or "{}", allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    if not isinstance(arguments, dict):
        return None
    return arguments


def _explanation(failure: Exception, body: Any, provider: Provider) -> str:
    """The provider's own words, else the exception's: on one short line, and without the key."""
    words = _error_message(body)
    if not words:
        words = str(failure)
        if failure.__cause__:
            words += f" {failure.__cause__}"
    masked = Secrets.of([provider.key]).mask_command(words[:4000])
    return " ".join(masked.split())[:500]


def _error_type(body: Any) -> str:
    if not isinstance(body, dict):
        return ""
    return _error_type(body.get("error")) or str(body.get("type", ""))


def _error_message(body: Any) -> str:
    if isinstance(body, dict):
        return _error_message(body.get("error")) or str(body.get("message", ""))
    if isinstance(body, str):
        return body
    return ""


def _retry_after(headers: Any) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        if value.replace(".", "", 1).isdecimal():
            return float(value) * seconds
    return None
