"""Runs the integration cases against a port of 127.0.0.1: `python -I cases.py ORDER PATH…`.

It runs as an activity. ORDER is a JSON file that says what to do, and PATH is where to import from, to check an OpenAPI
document. No call can leave that port: the address is fixed, and `http.client` follows no redirect and uses no proxy.
Nothing in its report is cut short: the host masks it first, and half of a secret would not be recognised.
"""

import http.client
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from mcp_server.devloop.judge.openapi import Document, Operation

PLACEHOLDER = re.compile(r"\{\{ *step(\d{1,4})((?:\.[^\s.{}\"]++)*+) *\}\}")
MAX_RESPONSE_BYTES = 8_000_000


class Unresolved(Exception):
    """A placeholder names what the earlier response does not have."""


@dataclass
class Seen:
    """What the cases have seen, besides their failures."""

    exchanges: list[dict[str, Any]] = field(default_factory=list)
    """Each step's request and response. The probes take them as examples."""
    unlisted: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A finding for each field that the OpenAPI document does not list, by its key."""


def _look_up(match: re.Match[str], responses: list[Any]) -> Any:
    value = responses[int(match[1]) - 1]
    for key in match[2].split(".")[1:]:
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            raise Unresolved(f"{match[0]} is not in the response of step {match[1]}") from None
    return value


def _fill_text(text: str, responses: list[Any], encode: Callable[[str], str] = str) -> str:
    def as_text(match: re.Match[str]) -> str:
        value = _look_up(match, responses)
        return encode(value if isinstance(value, str) else json.dumps(value))

    return PLACEHOLDER.sub(as_text, text)


def fill(data: Any, responses: list[Any]) -> Any:
    """A placeholder that stands alone keeps its type."""
    if isinstance(data, str):
        if alone := PLACEHOLDER.fullmatch(data):
            return _look_up(alone, responses)
        return _fill_text(data, responses)
    if isinstance(data, list):
        return [fill(item, responses) for item in data]
    if isinstance(data, dict):
        return {key: fill(value, responses) for key, value in data.items()}
    return data


def mismatch(expected: Any, got: Any, where: str = "json") -> str | None:
    """An object may have more keys than expected. A list must have the same items, in order."""
    if isinstance(expected, dict) and isinstance(got, dict):
        for key, value in expected.items():
            if key not in got:
                return f"{where}.{key} is missing"
            if problem := mismatch(value, got[key], f"{where}.{key}"):
                return problem
        return None
    if isinstance(expected, list) and isinstance(got, list):
        if len(expected) != len(got):
            return f"{where} has {len(got)} items, expected {len(expected)}"
        for index, item in enumerate(expected):
            if problem := mismatch(item, got[index], f"{where}.{index}"):
                return problem
        return None
    # In Python, True equals 1.
    if expected == got and isinstance(expected, bool) == isinstance(got, bool):
        return None
    return f"{where} is {_quoted(got)}, expected {_quoted(expected)}"


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def has_field(data: Any, path: list[str]) -> bool:
    """In the path, `*` is any item of a list or any field of an object."""
    if not path:
        return True
    children = {}
    if isinstance(data, dict):
        children = data
    elif isinstance(data, list):
        children = {str(index): item for index, item in enumerate(data)}
    return any(path[0] in ("*", name) and has_field(child, path[1:]) for name, child in children.items())


def request(
    port: int, seconds: float, method: str, target: str, headers: dict[str, str], body: bytes | None
) -> tuple[int, dict[str, str], bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        received = dict(response.getheaders())
        for name in received:
            if name.lower() == "set-cookie":
                received[name] = response.getheader(name, "")  # All of them, joined by commas.
        return response.status, received, response.read(MAX_RESPONSE_BYTES)


def _filled_in(step: dict[str, Any], responses: list[Any]) -> dict[str, Any]:
    """The step's request, with its placeholders filled in."""
    method, _, target = step["call"].partition(" ")
    target = _fill_text(target, responses, lambda text: quote(text, safe=""))
    headers = {name.title(): _fill_text(value, responses) for name, value in step.get("headers", {}).items()}
    body = fill(step.get("body"), responses)
    if body is not None:
        headers.setdefault("Content-Type", "application/json")
    return {
        "method": method,
        "target": quote(target, safe="%/?&=:@!$'()*+,;"),
        "headers": headers,
        "body": body,
    }


def _send(asked: dict[str, Any], port: int, seconds: float) -> tuple[int, dict[str, str], bytes]:
    body = asked["body"]
    if body is not None:
        if "json" in asked["headers"]["Content-Type"].lower() or not isinstance(body, str):
            body = json.dumps(body)
        body = body.encode()
    return request(port, seconds, asked["method"], asked["target"], asked["headers"], body)


def _read(status: int, content: bytes) -> dict[str, Any]:
    try:
        return {"status": status, "json": json.loads(content)}
    except (ValueError, RecursionError):
        return {"status": status, "text": content.decode(errors="replace")}


def _impostors(
    step: dict[str, Any], responses: list[Any], credentials: frozenset[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The same call from somebody who may not make it."""
    if not credentials or step["expect"]["status"] >= 300:
        return
    headers = step.get("headers", {})
    own = {
        name: str(fill(value, responses)) for name, value in headers.items() if name.title() in credentials
    }
    others = {name: value for name, value in headers.items() if name not in own}
    yield "with no credentials", {**step, "headers": others}
    for how, change in (("forged", _forged), ("altered", _altered)):
        false_headers = {name: change(value) for name, value in own.items()}
        if false_headers != own:
            yield f"with {how} credentials", {**step, "headers": others | false_headers}


def _forged(header: str) -> str:
    """Its token, or the value of each of its cookies, is replaced."""
    return re.sub(r"(?<![^ =;])[^ =;]++=*+(?=;|$)", "Zm9yZ2VkOmZvcmdlZA==", header)


def _altered(header: str) -> str:
    """One character differs near the end of each token, where a signature is. The very last may be padding."""
    if not all(re.search(r"[\w-]{4}=*$", part) for part in header.split(";")):
        return header
    return re.sub(r"[\w-](?=[\w-]{3}=*(?:;|$))", lambda match: "0" if match[0] == "1" else "1", header)


def to_show(
    answer: tuple[int, dict[str, str], bytes], api: "Document", operation: "Operation", seen: Seen
) -> dict[str, Any]:
    """The response without the values of its unlisted fields. Each such field is a finding, and the case goes on."""
    status, headers, content = answer
    got = _read(status, content)
    for unlisted in api.unlisted_fields(operation, status, headers, got.get("json")):
        key = operation.key_of_field(unlisted.path)
        if key in api.accepted_fields:
            continue
        unlisted.holder[unlisted.name] = "(not shown)"
        seen.unlisted[key] = {
            "key": key,
            "is_certain": True,
            "problem": f"{operation.name} answers with the field {unlisted.path}, "
            "which the OpenAPI document does not list.",
            "evidence": [f"{operation.method} {operation.url} -> {status}"],
        }
    return got


def _try_step(
    step: dict[str, Any], responses: list[Any], port: int, seconds: float, api: "Document | None", seen: Seen
) -> tuple[dict[str, Any], str | None]:
    """What the service answered, and what is wrong with that."""
    operation = None
    if api:
        operation = api.find(PLACEHOLDER.sub("x", step["call"]))
    if api and operation:
        for how, impostor in _impostors(step, responses, operation.credentials):
            answer = _send(_filled_in(impostor, responses), port, seconds)
            if answer[0] not in (401, 403):
                admitted = (
                    f"{how} the status is {answer[0]}, but the OpenAPI document demands them: expected 401"
                )
                return to_show(answer, api, operation, seen), admitted
    asked = _filled_in(step, responses)
    answer = _send(asked, port, seconds)
    status, headers, content = answer
    got = _read(status, content)
    seen.exchanges.append({**asked, "status": status, "response_headers": headers, "json": got.get("json")})
    problem = _judge(step["expect"], got, responses)
    if not (api and operation):
        return got, problem
    shown = to_show(answer, api, operation, seen)
    if problem:
        return shown, _judge(step["expect"], shown, responses) or "the response is not as expected"
    departure = api.mismatch(operation, status, headers, content, reported=seen.unlisted)
    if departure:
        return shown, f"the response departs from the OpenAPI document. {departure}"
    return got, None


def _judge(expect: dict[str, Any], got: dict[str, Any], responses: list[Any]) -> str | None:
    if got["status"] != expect["status"]:
        return f"the status is {got['status']}, expected {expect['status']}"
    if expect.get("json") is None and not expect.get("absent"):
        return None
    if "json" not in got:
        return "the response is not JSON"
    for path in expect.get("absent") or ():
        if has_field(got["json"], path.split(".")):
            return f"json.{path} is there, expected it to be absent"
    if expect.get("json") is None:
        return None
    return mismatch(fill(expect["json"], responses), got["json"])


def run_case(
    case: dict[str, Any], port: int, seconds: float, api: "Document | None" = None, seen: Seen | None = None
) -> dict[str, Any] | None:
    """The case's first failure, if it has one."""
    seen = seen or Seen()
    responses: list[Any] = []
    for number, step in enumerate(case["steps"], 1):
        got: dict[str, Any] = {}
        try:
            got, problem = _try_step(step, responses, port, seconds, api, seen)
        except Unresolved as error:
            problem = str(error)
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"the call failed with {type(error).__name__}: {error}"
        if problem:
            text = json.dumps(got.get("json"), ensure_ascii=False)
            if text.count("[") + text.count("{") > 40:  # It may be too deep to keep.
                got = {"status": got["status"], "text": text}
            return {
                "case": case["id"],
                "failed_step": number,
                "got": got,
                "involves": case["involves"],
                "problem": f"{step['call']}: {problem}",
            }
        seen.exchanges[-1]["case"] = case["id"]
        responses.append(got.get("json"))
    return None


def main(order_path: str, *import_path: str) -> None:
    order = json.loads(Path(order_path).read_bytes())
    api = None
    if order["openapi"]:
        sys.path[:0] = import_path
        from mcp_server.devloop.judge.openapi import Document

        api = Document(json.loads(Path(order["openapi"]).read_bytes()), frozenset(order["accepted"]))
    cases = json.loads(Path(order["spec"]).read_bytes())["cases"]
    failures = []
    seen = Seen()
    for case in cases:
        failure = run_case(case, order["port"], order["request_seconds"], api, seen)
        if failure:
            print(_quoted(case["id"]), f"FAILED at step {failure['failed_step']}", flush=True)
            failures.append(failure)
        else:
            print(_quoted(case["id"]), "passed", flush=True)
    if api:
        Path(order["examples"]).write_text(json.dumps(seen.exchanges))
    report = {"cases": len(cases), "failures": failures, "findings": list(seen.unlisted.values())}
    Path(order["report"]).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
