"""A loop's OpenAPI document: its stored copy, the operations that contracts name, and those that no case calls."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.devloop.documents import contracts, history
from mcp_server.devloop.documents.sdd import Design
from mcp_server.devloop.judge.cases import PLACEHOLDER
from mcp_server.devloop.judge.openapi import Document, Operation
from mcp_server.devloop.models import Contract, Endpoint, IntegrationSpec
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects

PATH = "integration/openapi.json"
MAX_BYTES = 5_000_000
_REFERENCE = re.compile(r"^[ \t]*+operations:(.*)", re.MULTILINE | re.IGNORECASE)


def read_at(repository: Path, commit: str, path: str) -> str:
    """The document as it is committed, checked, as JSON."""
    content = objects.content(repository, commit, path)
    if content is None:
        problem: str | None = "it is not in the loop's base commit"
    elif len(content) > MAX_BYTES:
        problem = "it is over the limit of 5 MB"
    elif not isinstance(data := contracts.load(content.decode("utf-8-sig", "replace")), dict):
        problem = "it is not a JSON or YAML object"
    else:
        problem = Document(data).problem()
    if problem:
        raise MoorageError(
            "INVALID_ARGUMENT", f"openapi: {path} cannot be used: {problem}.", "Correct it, and commit it."
        )
    return json.dumps(data, ensure_ascii=False, indent=1)


def stored(loop: Loop) -> Document:
    """Without one, a document with no operations."""
    return Document(json.loads(loop.read(PATH) or "{}"))


def _names(contract: str) -> list[str]:
    return [name.strip() for line in _REFERENCE.findall(contract) for name in line.split(",") if name.strip()]


def named_in(document: Document, contract: str) -> list[Operation]:
    names = _names(contract)
    return [each for each in document.operations if each.name in names or "*" in names]


def endpoints(document: Document, contract: str) -> list[Endpoint]:
    return [
        contracts.endpoint(document.data, each.method, each.url, each.declaration)
        for each in named_in(document, contract)
    ]


def outline(operations: list[Operation]) -> str:
    return "\n".join(
        f"{each.name}: {each.method} {each.url} -> {' '.join(each.declaration.get('responses', {}))}"
        + (" (needs credentials)" if each.credentials else "")
        for each in operations
    )


def problems(loop: Loop, designs: list[Design]) -> Iterator[tuple[str, str]]:
    known = {"*", *(each.name for each in stored(loop).operations)}
    for design in designs if loop.state.openapi else ():
        if unknown := [name for name in _names(design.contract) if name not in known]:
            yield (
                design.page,
                f"unit {design.id!r} names {', '.join(unknown)}, which {loop.state.openapi} lacks",
            )


def note_missing_cases(loop: Loop) -> None:
    """An operation has its case once a step expects it to succeed."""
    if not loop.state.openapi:
        return
    document, spec = stored(loop), loop.load(history.SHELVES["spec"].path, IntegrationSpec)
    steps = (step for case in (spec.cases if spec else ()) for step in case.steps if step.expect.status < 400)
    called = {found.name for step in steps if (found := document.find(PLACEHOLDER.sub("x", step.call)))}
    named: dict[str, None] = {}
    for unit in loop.units.units:
        contract = loop.load(f"units/{unit.id}/contract.json", Contract)
        calls = (f"{each.method} {each.path}" for each in (contract and contract.exports.http) or ())
        named |= dict.fromkeys(found.name for call in calls if (found := document.find(call)))
    loop.state.operations_without_a_case = [name for name in named if name not in called]
