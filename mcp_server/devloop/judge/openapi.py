"""Holding a service to its OpenAPI document. `openapi-core` does the validating; nothing is ever fetched."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from mcp_server.devloop.judge import patterns
from mcp_server.devloop.judge.unlisted_fields import Search, UnlistedField

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")


def operations_in(document: Any) -> list[tuple[str, str, dict[str, Any]]]:
    """The method, path and declaration of each operation of an OpenAPI document."""
    if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
        return []
    operations = []
    for path, item in document["paths"].items():
        for method, declaration in resolve(document, item).items():
            if method.upper() in METHODS and isinstance(declaration, dict):
                operations.append((method.upper(), path, declaration))
    return operations


def resolve(document: Any, node: Any) -> dict[str, Any]:
    """An object, following one local reference."""
    if isinstance(node, dict) and str(node.get("$ref")).startswith("#/"):
        node = _pointed_at(document, node["$ref"]) or node
    return node if isinstance(node, dict) else {}


def _pointed_at(document: Any, reference: str) -> Any:
    target = document
    for part in reference.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(part.replace("~1", "/").replace("~0", "~"))  # JSON Pointer's escapes.
    return target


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

    def key_of_field(self, path: str) -> str:
        """The name by which a person accepts a field of its responses that the document does not list."""
        return f"field:{self.name}:{path}"


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    accepted_fields: frozenset[str] = frozenset()
    """The keys of the unlisted fields that a response may have."""

    @cached_property
    def operations(self) -> list[Operation]:
        """Fixed paths come before those with a parameter, as OpenAPI matches them."""
        server = (self.data.get("servers") or [{"url": ""}])[0]
        defaults = {name: variable["default"] for name, variable in server.get("variables", {}).items()}
        server_url = re.sub(r"\{(\w+)\}", lambda match: defaults.get(match[1], ""), server["url"])
        base = urlsplit(server_url).path.rstrip("/")
        operations = []
        for method, path, declared in operations_in(self.data):
            name = declared.get("operationId") or f"{method} {path}"
            credentials = self._credentials(declared)
            operations.append(Operation(name, method, path, base + path, declared, credentials))
        return sorted(operations, key=lambda operation: operation.path.count("{"))

    def _credentials(self, declared: dict[str, Any]) -> frozenset[str]:
        ways = declared.get("security", self.data.get("security", []))
        schemes = self.data.get("components", {}).get("securitySchemes", {})
        used = [resolve(self.data, schemes.get(name)) for way in ways for name in way]
        if not all(ways):  # An empty requirement admits anybody.
            return frozenset()
        fixed_headers = {"header": None, "cookie": "Cookie", None: "Authorization"}
        headers = set()
        for scheme in used:
            place = scheme.get("in")
            if place != "query":
                header = fixed_headers[place] or scheme["name"]
                headers.add(header.title())
        return frozenset(headers)

    def find(self, call: str) -> Operation | None:
        """The operation of a call such as `GET /api/notes/7?full=1`."""
        method, _, target = call.partition(" ")
        for operation in self.operations:
            pattern = "[^/]+".join(map(re.escape, re.split(r"\{[^}]*\}", operation.url)))
            if operation.method == method and re.fullmatch(pattern, target.partition("?")[0]):
                return operation
        return None

    @cached_property
    def _validator(self) -> Any:
        from openapi_core import Config, OpenAPI

        data = _as_meant(patterns.for_python({**self.data, "servers": [{"url": "/"}]}))
        json_types = re.findall(r'"([\w.-]+/[\w.-]+\+json)"', json.dumps(data, default=str))
        readers: Any = dict.fromkeys(json_types, lambda body, **_: json.loads(body))
        return OpenAPI.from_dict(data, Config(extra_media_type_deserializers=readers))

    def problem(self) -> str | None:
        """Why this is no usable document."""
        if outside := next(_references(self.data), None):
            return f"it refers to {outside}, outside itself: bundle it into one file"
        if not str(self.data.get("openapi")).startswith(("3.0", "3.1", "3.2")):
            return "it is not OpenAPI 3"
        try:
            if self._validator and self.operations:
                return None
            return "it has no operations"
        except Exception as invalid:  # The validator raises the errors of several libraries.
            return str(invalid).partition("\n")[0][:300]

    def parameters_of(self, operation: Operation) -> list[dict[str, Any]]:
        """Its own, and those that its path declares."""
        of_path = resolve(self.data, self.data["paths"][operation.path]).get("parameters", [])
        by_place = {}
        for node in (*of_path, *operation.declaration.get("parameters", [])):
            parameter = resolve(self.data, node)
            by_place[parameter.get("in"), parameter.get("name")] = parameter
        # OpenAPI says to ignore a parameter that is one of these headers.
        for header in ("Accept", "Content-Type", "Authorization"):
            by_place.pop(("header", header), None)
        return list(by_place.values())

    @cached_property
    def _search(self) -> Search:
        from openapi_schema_validator import OAS30Validator, OAS31Validator

        kind = OAS30Validator if str(self.data.get("openapi")).startswith("3.0") else OAS31Validator
        of_document = kind(patterns.for_python(self.data))
        return Search(
            follow=lambda reference: _pointed_at(self.data, reference),
            fits=lambda schema, value: of_document.evolve(schema=patterns.for_python(schema)).is_valid(value),
        )

    def unlisted_fields(
        self, operation: Operation, status: int, headers: dict[str, str], value: Any
    ) -> list[UnlistedField]:
        """The fields of a response's JSON that the document does not list, accepted or not."""
        responses = {name.upper(): each for name, each in operation.declaration.get("responses", {}).items()}
        response = (
            responses.get(str(status)) or responses.get(f"{status // 100}XX") or responses.get("DEFAULT")
        )
        by_type = {
            _media_type(name): each for name, each in resolve(self.data, response).get("content", {}).items()
        }
        sent = _media_type({name.title(): text for name, text in headers.items()}.get("Content-Type", ""))
        described = [by_type[sent]] if sent in by_type else by_type.values()
        return list(self._search.unlisted([each.get("schema") for each in described], value))

    def mismatch(
        self,
        operation: Operation,
        status: int,
        headers: dict[str, str],
        body: bytes,
        reported: Collection[str] = (),
    ) -> str | None:
        """How a response departs from the document. The value of a field that it does not list is never quoted.

        `reported` are the keys of unlisted fields that the caller reports itself.
        Nothing is cut short, since half of a secret could not be masked.
        """
        try:
            value = json.loads(body)
            unlisted = self.unlisted_fields(operation, status, headers, value)
        except (ValueError, RecursionError):
            unlisted = []
        paths = dict.fromkeys(each.path for each in unlisted)
        allowed = self.accepted_fields.union(reported)
        refused = [path for path in paths if operation.key_of_field(path) not in allowed]
        if refused:
            return f"{operation.name}: the document does not list the field {', '.join(refused[:20])}"
        for each in unlisted:
            del each.holder[each.name]
        if unlisted:
            body = json.dumps(value).encode()
        return self._invalidity(operation, status, headers, body)

    def _invalidity(
        self, operation: Operation, status: int, headers: dict[str, str], body: bytes
    ) -> str | None:
        """Few documents list every refusal, so any 4xx may be answered."""
        from openapi_core.testing import MockRequest, MockResponse
        from werkzeug.datastructures import Headers

        listed = {name.upper() for name in operation.declaration.get("responses", {})}
        if listed.isdisjoint({str(status), f"{status // 100}XX", "DEFAULT"}):
            if 400 <= status < 500:
                return None
            return f"{operation.name} has no status {status}, only {', '.join(sorted(listed))}"
        declared = operation.declaration["responses"]
        if not resolve(self.data, declared.get(str(status), {"content": True})).get("content"):
            return None  # The document says nothing of this response's body. `content: {}` is common.
        request = MockRequest(
            "http://127.0.0.1", operation.method.lower(), operation.path, path_pattern=operation.path
        )
        given: Any = Headers(headers)
        response = MockResponse(body, status, given, given.get("Content-Type", "").lower())
        for error in self._validator.iter_response_errors(request, response):
            causes = getattr(error.__cause__, "schema_errors", ())
            details = "; ".join(f"{cause.json_path}: {cause.message}" for cause in list(causes)[:5])
            return f"{operation.name}: {details or error.__cause__ or error}"
        return None


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _as_meant(node: Any) -> Any:
    """A copy of a document, in which what common generators write is spelled as the validator needs it."""
    if isinstance(node, list):
        return [_as_meant(child) for child in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _as_meant(child) for key, child in node.items()}
    content = copy.get("content")
    if isinstance(content, dict) and all("/" in str(name) for name in content):
        by_type = {_media_type(name): media for name, media in content.items()}
        for wildcard in ("application/*", "*/*"):
            if wildcard in by_type:
                by_type.setdefault("application/json", by_type[wildcard])
        copy["content"] = by_type
    if copy.get("nullable") is True and copy.keys() & {"allOf", "oneOf", "anyOf", "enum"}:
        kept = {key: copy[key] for key in ("nullable", "readOnly", "writeOnly") if key in copy}
        return kept | {"anyOf": [copy, {"nullable": True, "enum": [None]}]}
    return copy


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        target = node.get("$ref")
        if isinstance(target, str) and not target.startswith("#"):
            yield target
        for child in node.values():
            yield from _references(child)
    elif isinstance(node, list):
        for child in node:
            yield from _references(child)
