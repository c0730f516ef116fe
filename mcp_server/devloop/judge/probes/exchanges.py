"""Requests to the service under test, and its answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Send = Callable[[str, str, dict[str, str], bytes | None], tuple[int, dict[str, str], bytes]]
"""The only way to the service: `send(method, target, headers, body)` gives the status, the headers and the body.

The target is a path with its query, already percent-encoded. A call that gets no answer raises `OSError` or
`http.client.HTTPException`."""


@dataclass(frozen=True)
class Exchange:
    """One request, with its placeholders filled in, and the answer to it."""

    method: str
    target: str
    headers: dict[str, str]
    body: Any
    """As JSON data, or None."""
    status: int
    """0 if there was no answer."""
    response_headers: dict[str, str]
    json: Any
    """The response's body as JSON data, or None."""
    case: str = ""
    """The id of the case that made the request. Empty for a probe's own."""

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300
