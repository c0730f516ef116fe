"""Runs the integration cases against a port of 127.0.0.1: `python -I cases.py SPEC PORT SECONDS REPORT [OPENAPI
PATH…]`.

It runs as an activity. PATH is where to import from, to check an OpenAPI document. No call can leave that port: the
address is fixed, and `http.client` follows no redirect and uses no proxy.
"""

import http.client
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from mcp_server.devloop.judge.openapi import Document

PLACEHOLDER = re.compile(r"\{\{ *step(\d{1,4})((?:\.[^\s.{}\"]++)*+) *\}\}")
MAX_RESPONSE_BYTES = 8_000_000


class Unresolved(Exception):
    """A placeholder names what the earlier response does not have."""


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
    return f"{where} is {_brief(got)}, expected {_brief(expected)}"


def _start_of(text: str, length: int) -> str:
    """It ends at no part of a word. Secrets are masked later, and half of one would not be recognised."""
    if len(text) <= length:
        return text
    return re.sub(r'(?<![^\s"])[^\s"]*\Z', "", text[:length]) + "…"


def _brief(value: Any) -> str:
    return _start_of(json.dumps(value, ensure_ascii=False), 200).encode(errors="replace").decode()


def _send(
    step: dict[str, Any], responses: list[Any], port: int, seconds: float
) -> tuple[int, dict[str, str], bytes]:
    method, _, target = step["call"].partition(" ")
    target = _fill_text(target, responses, lambda text: quote(text, safe=""))
    headers = {name.title(): _fill_text(value, responses) for name, value in step.get("headers", {}).items()}
    body = None
    data = fill(step.get("body"), responses)
    if data is not None:
        is_json = "json" in headers.setdefault("Content-Type", "application/json").lower()
        if is_json or not isinstance(data, str):
            data = json.dumps(data)
        body = data.encode()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        connection.request(method, quote(target, safe="%/?&=:@!$'()*+,;"), body, headers)
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read(MAX_RESPONSE_BYTES)


def _read(status: int, content: bytes) -> dict[str, Any]:
    try:
        return {"status": status, "json": json.loads(content)}
    except (ValueError, RecursionError):
        return {"status": status, "text": _start_of(content.decode(errors="replace"), 2000)}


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


def _try_step(
    step: dict[str, Any], responses: list[Any], port: int, seconds: float, api: "Document | None"
) -> tuple[dict[str, Any], str | None]:
    """What the service answered, and what is wrong with that."""
    operation = None
    if api:
        operation = api.find(PLACEHOLDER.sub("x", step["call"]))
    if operation:
        for how, impostor in _impostors(step, responses, operation.credentials):
            status, _, content = _send(impostor, responses, port, seconds)
            if status not in (401, 403):
                admitted = (
                    f"{how} the status is {status}, but the OpenAPI document demands them: expected 401"
                )
                return _read(status, content), admitted
    status, headers, content = _send(step, responses, port, seconds)
    got = _read(status, content)
    if problem := _judge(step["expect"], got, responses):
        return got, problem
    if api and operation:
        departure = api.mismatch(operation, status, headers, content)
        if departure:
            return got, f"the response departs from the OpenAPI document. {departure}"
    return got, None


def _judge(expect: dict[str, Any], got: dict[str, Any], responses: list[Any]) -> str | None:
    if got["status"] != expect["status"]:
        return f"the status is {got['status']}, expected {expect['status']}"
    if expect.get("json") is None:
        return None
    if "json" not in got:
        return "the response is not JSON"
    return mismatch(fill(expect["json"], responses), got["json"])


def run_case(
    case: dict[str, Any], port: int, seconds: float, api: "Document | None" = None
) -> dict[str, Any] | None:
    """The case's first failure, if it has one."""
    responses: list[Any] = []
    for number, step in enumerate(case["steps"], 1):
        got: dict[str, Any] = {}
        try:
            got, problem = _try_step(step, responses, port, seconds, api)
        except Unresolved as error:
            problem = str(error)
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"the call failed with {type(error).__name__}: {error}"
        if problem:
            text = json.dumps(got.get("json"), ensure_ascii=False)
            if len(text) > 2000 or text.count("[") + text.count("{") > 40:  # It is too long or deep to keep.
                got = {"status": got["status"], "text": _start_of(text, 2000)}
            return {
                "case": case["id"],
                "failed_step": number,
                "got": got,
                "involves": case["involves"],
                "problem": f"{step['call']}: {problem}",
            }
        responses.append(got.get("json"))
    return None


def main(spec: str, port: str, seconds: str, report: str, openapi: str = "", *import_path: str) -> None:
    failures = []
    api = None
    if openapi:
        sys.path[:0] = import_path
        from mcp_server.devloop.judge.openapi import Document

        api = Document(json.loads(Path(openapi).read_bytes()))
    for case in json.loads(Path(spec).read_bytes())["cases"]:
        failure = run_case(case, int(port), float(seconds), api)
        if failure:
            print(_brief(case["id"]), f"FAILED {_brief(failure['problem'])}", flush=True)
            failures.append(failure)
        else:
            print(_brief(case["id"]), "passed", flush=True)
    Path(report).write_text(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
