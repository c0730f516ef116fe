"""A contract's text: its hash, and the HTTP endpoints that it exports."""

import hashlib
import itertools
import json
import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from mcp_server.devloop.judge.openapi import METHODS, operations_in, resolve
from mcp_server.devloop.models import Endpoint, EventExport, Exports

MOST_VALUES = 200_000
"""A few lines of YAML aliases can stand for billions of values."""

_LINE = re.compile(rf"^[ \t]*+(?:[-*][ \t]++)?({'|'.join(METHODS)})[ \t]++(/[^\s?,;]*)", re.MULTILINE)


_EVENT = re.compile(r"^[ \t]*+EVENT[ \t]++(\S++)(.*)", re.MULTILINE)
_TYPE = re.compile(
    r"^(?:export )?(?:interface|type|enum) [A-Z]\w*+\s*+[<={e].*+(?:\n[ \t}|].*+)*+", re.MULTILINE
)
"""A TypeScript declaration, with the indented lines and the closing brace that follow it."""


def normalise(text: str) -> str:
    return textwrap.dedent(re.sub(r"\r\n?", "\n", text)).strip()


def digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def exports(text: str) -> Exports:
    lines = dict.fromkeys((method, path.rstrip(":.")) for method, path in _LINE.findall(text))
    listed = [Endpoint(method=method, path=path, responses={}) for method, path in lines]
    document = load(text) if "paths" in text else None
    declared = [endpoint(document, *operation) for operation in operations_in(document)]
    events = [
        EventExport(name=name, payload=payload.strip() or None) for name, payload in _EVENT.findall(text)
    ]
    return Exports(
        http=declared or listed or None,
        ts_types="\n".join(_TYPE.findall(text)) or None,
        events=events or None,
    )


def endpoint(document: Any, method: str, path: str, operation: dict[str, Any]) -> Endpoint:
    request = resolve(document, operation.get("requestBody"))
    responses = resolve(document, operation.get("responses"))
    return Endpoint(method=method, path=path, request=request or None, responses=responses)


def load(text: str) -> Any:
    import yaml

    for parse in (json.loads, yaml.safe_load):
        try:
            return _as_json(parse(text), itertools.count())
        except (ValueError, RecursionError, yaml.YAMLError):
            continue
    return None


def _as_json(node: Any, counter: Iterator[int]) -> Any:
    if next(counter) > MOST_VALUES:
        raise ValueError("too many values")
    if isinstance(node, dict):
        return {str(key): _as_json(value, counter) for key, value in node.items()}
    if isinstance(node, list):
        return [_as_json(item, counter) for item in node]
    plain = isinstance(node, str | int | None) or (isinstance(node, float) and math.isfinite(node))
    return node if plain else str(node)
