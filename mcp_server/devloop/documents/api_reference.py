"""A loop's OpenAPI document: its stored copy, the operations that contracts name, and those that no case calls."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from mcp_server.base.errors import MoorageError
from mcp_server.devloop.documents import contracts, history
from mcp_server.devloop.documents.sdd import Design
from mcp_server.devloop.judge.cases import PLACEHOLDER
from mcp_server.devloop.judge.openapi import Document, Operation, resolve
from mcp_server.devloop.models import CaseStep, Contract, Endpoint, IntegrationSpec
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects

PATH = "integration/openapi.json"
MAX_BYTES = 5_000_000
_REFERENCE = re.compile(r"^[ \t]*+operations:(.*)", re.MULTILINE | re.IGNORECASE)


def read_at(repository: Path, commit: str, path: str) -> str:
    """The document as it is committed, checked, as JSON."""
    content = objects.content(repository, commit, path)
    if content is None:
        raise _unusable(path, "it is not in the loop's base commit")
    if len(content) > MAX_BYTES:
        raise _unusable(path, "it is over the limit of 5 MB")
    data = contracts.load(content.decode("utf-8-sig", "replace"))
    if not isinstance(data, dict):
        raise _unusable(path, "it is not a JSON or YAML object")
    problem = Document(data).problem()
    if problem:
        raise _unusable(path, problem)
    return json.dumps(data, ensure_ascii=False, indent=1)


def _unusable(path: str, problem: str) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT", f"openapi: {path} cannot be used: {problem}.", "Correct it, and commit it."
    )


def stored(loop: Loop) -> Document:
    """Without one, a document with no operations."""
    return Document(json.loads(loop.read(PATH) or "{}"))


def _names(contract: str) -> list[str]:
    names = []
    for line in _REFERENCE.findall(contract):
        names += [name.strip() for name in line.split(",") if name.strip()]
    return names


def named_in(document: Document, contract: str) -> list[Operation]:
    names = _names(contract)
    return [operation for operation in document.operations if operation.name in names or "*" in names]


def endpoints(document: Document, contract: str) -> list[Endpoint]:
    return [
        contracts.endpoint(document.data, operation.method, operation.url, operation.declaration)
        for operation in named_in(document, contract)
    ]


def _parameters_to_send(document: Document, operation: Operation) -> list[dict[str, Any]]:
    """All but those of the path, which every call has."""
    return [
        each for each in document.parameters_of(operation) if each.get("in") in ("query", "header", "cookie")
    ]


def outline(document: Document, operations: list[Operation]) -> str:
    lines = []
    for operation in operations:
        statuses = " ".join(operation.declaration.get("responses", {}))
        line = f"{operation.name}: {operation.method} {operation.url} -> {statuses}"
        parameters = ", ".join(parameter["name"] for parameter in _parameters_to_send(document, operation))
        if parameters:
            line += f" (parameters: {parameters})"
        if operation.credentials:
            line += " (needs credentials)"
        lines.append(line)
    return "\n".join(lines)


def problems(loop: Loop, designs: list[Design]) -> Iterator[tuple[str, str]]:
    if not loop.state.openapi:
        return
    valid_names = {"*", *(operation.name for operation in stored(loop).operations)}
    for design in designs:
        unknown = [name for name in _names(design.contract) if name not in valid_names]
        if unknown:
            yield (
                design.page,
                f"unit {design.id!r} names {', '.join(unknown)}, which {loop.state.openapi} lacks",
            )


def note_missing_cases(loop: Loop) -> None:
    """An operation has its case once a step expects it to succeed, and a parameter once such a step sends it."""
    if not loop.state.openapi:
        return
    document = stored(loop)
    steps = _successful_steps(loop, document)
    exported = set(_operations_exported_by_units(loop, document))
    operations = [operation for operation in document.operations if operation.name in exported]
    loop.state.operations_without_a_case = [each.name for each in operations if each.name not in steps]
    loop.state.parameters_without_a_case = [
        f"{parameter['name']} of {operation.name}"
        for operation in operations
        for parameter in _parameters_to_send(document, operation)
        if not any(_sends(document, step, parameter) for step in steps.get(operation.name, ()))
    ]


def _successful_steps(loop: Loop, document: Document) -> dict[str, list[CaseStep]]:
    """The steps that expect a success, by the name of their operation."""
    spec = loop.load(history.SHELVES["spec"].path, IntegrationSpec)
    steps: dict[str, list[CaseStep]] = {}
    for case in spec.cases if spec else ():
        for step in case.steps:
            operation = document.find(PLACEHOLDER.sub("x", step.call))
            if operation and step.expect.status < 400:
                steps.setdefault(operation.name, []).append(step)
    return steps


def _sends(document: Document, step: CaseStep, parameter: dict[str, Any]) -> bool:
    name = parameter["name"]
    headers = {header.title(): value for header, value in (step.headers or {}).items()}
    if parameter["in"] == "header":
        return name.title() in headers
    if parameter["in"] == "cookie":
        return name in re.findall(r"([^\s;=]+)=", headers.get("Cookie", ""))
    sent = set(parse_qs(step.call.partition("?")[2], keep_blank_values=True))
    sent |= {each.partition("[")[0] for each in sent}  # As in filter[tag]=a.
    # An object is sent as its fields.
    fields = resolve(document.data, parameter.get("schema")).get("properties", {})
    return not sent.isdisjoint({name, *fields})


def _operations_exported_by_units(loop: Loop, document: Document) -> Iterator[str]:
    for unit in loop.units.units:
        contract = loop.load(f"units/{unit.id}/contract.json", Contract)
        if contract is None:
            continue
        for endpoint in contract.exports.http or ():
            operation = document.find(f"{endpoint.method} {endpoint.path}")
            if operation:
                yield operation.name
