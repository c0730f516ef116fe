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
        alone = PLACEHOLDER.fullmatch(data)
        return _look_up(alone, responses) if alone else _fill_text(data, responses)
    if isinstance(data, list):
        return [fill(item, responses) for item in data]
    if isinstance(data, dict):
        return {key: fill(value, responses) for key, value in data.items()}
    return data


def mismatch(expected: Any, got: Any, where: str = "json") -> str | None:
    """An object may have more keys than expected. A list must have the same items, in order."""
    if isinstance(expected, dict) and isinstance(got, dict):
        found = (
            mismatch(value, got[key], f"{where}.{key}") if key in got else f"{where}.{key} is missing"
            for key, value in expected.items()
        )
        return next(filter(None, found), None)
    if isinstance(expected, list) and isinstance(got, list):
        if len(expected) != len(got):
            return f"{where} has {len(got)} items, expected {len(expected)}"
        found = (mismatch(item, got[index], f"{where}.{index}") for index, item in enumerate(expected))
        return next(filter(None, found), None)
    if expected == got and isinstance(expected, bool) == isinstance(got, bool):
        return None
    return f"{where} is {_brief(got)}, expected {_brief(expected)}"


def _brief(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:200].encode(errors="replace").decode()


def _send(
    step: dict[str, Any], responses: list[Any], port: int, seconds: float
) -> tuple[int, dict[str, str], bytes]:
    method, _, target = step["call"].partition(" ")
    target = _fill_text(target, responses, lambda text: quote(text, safe=""))
    headers = {name.title(): _fill_text(value, responses) for name, value in step.get("headers", {}).items()}
    body = None
    if (data := fill(step.get("body"), responses)) is not None:
        is_json = "json" in headers.setdefault("Content-Type", "application/json").lower()
        body = (data if isinstance(data, str) and not is_json else json.dumps(data)).encode()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        connection.request(method, quote(target, safe="%/?&=:@!$'()*+,;"), body, headers)
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read(MAX_RESPONSE_BYTES)


def _read(status: int, content: bytes) -> dict[str, Any]:
    try:
        return {"status": status, "json": json.loads(content)}
    except (ValueError, RecursionError):
        return {"status": status, "text": content[:2000].decode(errors="replace")}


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
        if (false := {name: change(value) for name, value in own.items()}) != own:
            yield f"with {how} credentials", {**step, "headers": others | false}


def _forged(header: str) -> str:
    """Its token, or the value of each of its cookies, is replaced."""
    return re.sub(r"(?<![^ =;])[^ =;]++=*+(?=;|$)", "Zm9yZ2VkOmZvcmdlZA==", header)


def _altered(header: str) -> str:
    """One character differs near the end of each token, where a signature is. The very last may be padding."""
    is_each_changed = all(re.search(r"[\w-]{4}=*$", part) for part in header.split(";"))
    pattern = r"[\w-](?=[\w-]{3}=*(?:;|$))"
    return re.sub(pattern, lambda found: "10"[found[0] == "1"], header) if is_each_changed else header


def _try_step(
    step: dict[str, Any], responses: list[Any], port: int, seconds: float, api: "Document | None"
) -> tuple[dict[str, Any], str | None]:
    """What the service answered, and what is wrong with that."""
    operation = api.find(PLACEHOLDER.sub("x", step["call"])) if api else None
    for how, impostor in _impostors(step, responses, operation.credentials) if operation else ():
        status, _, content = _send(impostor, responses, port, seconds)
        if status not in (401, 403):
            return _read(
                status, content
            ), f"{how} the status is {status}, but the OpenAPI document demands them: expected 401"
    status, headers, content = _send(step, responses, port, seconds)
    got = _read(status, content)
    if problem := _judge(step["expect"], got, responses):
        return got, problem
    departure = api.mismatch(operation, status, headers, content) if api and operation else None
    return got, departure and f"the response departs from the OpenAPI document. {departure}"


def _judge(expect: dict[str, Any], got: dict[str, Any], responses: list[Any]) -> str | None:
    if got["status"] != expect["status"]:
        return f"the status is {got['status']}, expected {expect['status']}"
    if expect.get("json") is None:
        return None
    return (
        mismatch(fill(expect["json"], responses), got["json"])
        if "json" in got
        else "the response is not JSON"
    )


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
                got = {"status": got["status"], "text": text[:2000]}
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
    failures, api = [], None
    if openapi:
        sys.path[:0] = import_path
        from mcp_server.devloop.judge.openapi import Document

        api = Document(json.loads(Path(openapi).read_bytes()))
    for case in json.loads(Path(spec).read_bytes())["cases"]:
        failure = run_case(case, int(port), float(seconds), api)
        print(_brief(case["id"]), f"FAILED {_brief(failure['problem'])}" if failure else "passed", flush=True)
        failures += [failure] if failure else []
    Path(report).write_text(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
