"""Holding a service to its OpenAPI document. `openapi-core` does the validating; nothing is ever fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from mcp_server.devloop.documents import contracts


@dataclass(frozen=True)
class Operation:
    name: str
    """Its operationId, or else its method and path."""
    method: str
    path: str
    """As the document has it, without the server's own path."""
    url: str
    """With the server's own path, such as /api, in front."""
    declaration: dict[str, Any]
    credentials: frozenset[str]
    """If it cannot be called anonymously, the headers that may say who calls."""


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]

    @cached_property
    def operations(self) -> list[Operation]:
        """Fixed paths come before those with a parameter, as OpenAPI matches them."""
        server = (self.data.get("servers") or [{"url": ""}])[0]
        defaults = {name: each["default"] for name, each in server.get("variables", {}).items()}
        base = urlsplit(
            re.sub(r"\{(\w+)\}", lambda match: defaults.get(match[1], ""), server["url"])
        ).path.rstrip("/")
        found = [
            Operation(
                declared.get("operationId") or f"{method} {path}",
                method,
                path,
                base + path,
                declared,
                self._credentials(declared),
            )
            for method, path, declared in contracts.operations_in(self.data)
        ]
        return sorted(found, key=lambda each: each.path.count("{"))

    def _credentials(self, declared: dict[str, Any]) -> frozenset[str]:
        ways = declared.get("security", self.data.get("security", []))
        schemes = self.data.get("components", {}).get("securitySchemes", {})
        used = [contracts.resolve(self.data, schemes.get(name)) for way in ways for name in way]
        headers = {"header": None, "cookie": "Cookie", None: "Authorization"}
        named = (
            (headers[each.get("in")] or each["name"]).title() for each in used if each.get("in") != "query"
        )
        return frozenset(named if all(ways) else ())

    def find(self, call: str) -> Operation | None:
        """The operation of a call such as `GET /api/notes/7?full=1`."""
        method, _, target = call.partition(" ")
        for each in self.operations:
            pattern = "[^/]+".join(map(re.escape, re.split(r"\{[^}]*\}", each.url)))
            if each.method == method and re.fullmatch(pattern, target.partition("?")[0]):
                return each
        return None

    @cached_property
    def _validator(self) -> Any:
        from openapi_core import OpenAPI

        return OpenAPI.from_dict({**self.data, "servers": [{"url": "/"}]})

    def problem(self) -> str | None:
        """Why this is no usable document."""

        if outside := next(_references(self.data), None):
            return f"it refers to {outside}, outside itself: bundle it into one file"
        if not str(self.data.get("openapi")).startswith(("3.0", "3.1", "3.2")):
            return "it is not OpenAPI 3"
        try:
            return None if self._validator and self.operations else "it has no operations"
        except Exception as invalid:  # The validator raises the errors of several libraries.
            return str(invalid).partition("\n")[0][:300]

    def mismatch(self, operation: Operation, status: int, headers: dict[str, str], body: bytes) -> str | None:
        """How a response departs from the document. Few documents list every refusal, so any 4xx may be answered."""
        from openapi_core.testing import MockRequest, MockResponse
        from werkzeug.datastructures import Headers

        listed = {name.upper() for name in operation.declaration.get("responses", {})}
        if listed.isdisjoint({str(status), f"{status // 100}XX", "DEFAULT"}):
            return (
                None
                if 400 <= status < 500
                else f"{operation.name} has no status {status}, only {', '.join(sorted(listed))}"
            )
        declared = operation.declaration["responses"]
        if not contracts.resolve(self.data, declared.get(str(status), {"content": True})).get("content"):
            return None  # The document says nothing of this response's body. `content: {}` is common.
        request = MockRequest(
            "http://127.0.0.1", operation.method.lower(), operation.path, path_pattern=operation.path
        )
        given: Any = Headers(headers)
        response = MockResponse(body, status, given, given.get("Content-Type", "").lower())
        for error in self._validator.iter_response_errors(request, response):
            causes = getattr(error.__cause__, "schema_errors", ())
            details = "; ".join(f"{each.json_path}: {each.message}"[:200] for each in list(causes)[:5])
            return f"{operation.name}: {details or error.__cause__ or error}"[:1000]
        return None


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(target := node.get("$ref"), str) and not target.startswith("#"):
        yield target
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)
