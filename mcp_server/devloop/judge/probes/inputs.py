"""Questions about odd input. No answer may be a 5xx, which the prober checks of every answer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mcp_server.devloop.judge.openapi import Operation, resolve
from mcp_server.devloop.judge.probes.accounts import IDENTITY, own_operation
from mcp_server.devloop.judge.probes.bodies import is_free_text
from mcp_server.devloop.judge.probes.data import SECRET, Record, record_in, with_value, without
from mcp_server.devloop.judge.probes.prober import NOBODY, Call, CannotAsk, User
from mcp_server.devloop.judge.probes.schemas import Field, answer_fields, body_fields, parameters, shape_of
from mcp_server.devloop.judge.probes.service import Kind, Resource, Service

LONG_TEXT_LENGTH = 5000
NON_ASCII = 'Ünï 漢字 🙂 it\'s "50%" <b>&'
LINES = "One line.\n\n    An  indented line."
PROSE = re.compile(r"body|text|content|message", re.I)
"""Names of fields that hold more than one line."""
BROKEN_BODIES = {
    "broken JSON": b'{"a":',
    "an empty body": b"",
    "a list as the body": b"[]",
    "a body of null": b"null",
}
UNKNOWN_NUMBER = 987_654_321
UNKNOWN_UUID = "00000000-0000-4000-8000-000000000000"
HUGE_NUMBER = 10**20


@dataclass(frozen=True)
class Setting:
    """Who calls an operation, and on what."""

    user: User
    ids: list[Any]
    resource: Resource | None = None
    """What the path's last parameter names."""


def _setting(service: Service, operation: Operation) -> Setting:
    if operation in (service.users.sign_up, service.users.login):
        return Setting(NOBODY, [])
    [user] = service.users.make("A")
    shape = shape_of(operation.path)
    if "{" not in shape:
        return Setting(user, [])
    for kind in service.kinds:
        if kind.item_shape == shape[: shape.rindex("}") + 1]:
            resource = service.make(kind, user)
            return Setting(user, resource.ids, resource)
    return Setting(user, service.user_ids(operation, service.users.make("B")[0]))


def odd_parameters(service: Service, operation: Operation) -> None:
    in_query = parameters(service.document, operation, "query")
    in_path = parameters(service.document, operation, "path")
    if _is_stream(service, operation):
        raise CannotAsk("it answers with a stream that need not end")
    is_plain_read = operation.method == "GET" and answer_fields(service.document, operation)
    if not in_query and not in_path and (operation.name in service.prober.called or not is_plain_read):
        return
    setting = _setting(service, operation)
    required = {one.name: _query_value(service, one) for one in in_query if one.is_required}
    if is_plain_read:
        service.prober.report.questions += 1
        service.prober.call(operation, setting.user, setting.ids, query=required)
    for parameter in in_query:
        values: list[Any] = ["", NON_ASCII]
        if parameter.type in ("integer", "number"):
            values = ["", "abc", -1, 0, 1.5, HUGE_NUMBER]
        for value in values:
            service.prober.report.questions += 1
            query = required | {parameter.name: value}
            service.prober.call(
                operation, setting.user, setting.ids, query=query, oddity=f"an odd `{parameter.name}`"
            )
    for parameter in in_path:
        position = operation.path.partition(f"{{{parameter.name}}}")[0].count("{")
        for value in _unknown_ids(service, parameter, setting.ids[position]):
            ids = [*setting.ids[:position], value, *setting.ids[position + 1 :]]
            body = service.bodies.valid(operation) or None
            call = service.prober.call(
                operation, setting.user, ids, body, required, oddity=f"an unknown `{parameter.name}`"
            )
            has_created = operation.method == "PUT" and call.status == 201
            problem = f"An unknown `{parameter.name}` is answered as a success."
            service.prober.expect(
                not call.succeeded or has_created, "unknown-id", operation, parameter.name, problem, call
            )


def _is_stream(service: Service, operation: Operation) -> bool:
    response = resolve(service.document.data, operation.declaration.get("responses", {}).get("200"))
    return "text/event-stream" in response.get("content", {})


def _query_value(service: Service, parameter: Field) -> Any:
    """A value that the document allows, if it is simple to find one."""
    if parameter.schema.get("enum"):
        return parameter.schema["enum"][0]
    if parameter.type in ("integer", "number"):
        return parameter.schema.get("minimum", 1)
    return "true" if parameter.type == "boolean" else service.bodies.word()


def _unknown_ids(service: Service, parameter: Field, known: Any) -> list[Any]:
    if isinstance(known, int):
        return [UNKNOWN_NUMBER, "abc", HUGE_NUMBER]
    if parameter.schema.get("format") == "uuid":
        return [UNKNOWN_UUID, "abc"]
    return [service.bodies.word(), "漢'字"]


def _odd_values(field: Field, word: str) -> Iterator[tuple[str, Any, bool]]:
    """What is odd about a value, the value, and whether the document forbids it outright."""
    schema = field.schema
    yield "null", None, field.is_required and not schema.get("nullable")
    if field.type == "string":
        yield "mistyped", 12345, False
        yield "mistyped", {"a": ["b"]}, True
        yield "empty", "", schema.get("minLength", 0) > 0
        yield "non-ASCII", f"{NON_ASCII} {word}", "enum" in schema
        if PROSE.fullmatch(field.name):
            yield "multi-line", f"{LINES} {word}", "enum" in schema
        length = min(schema.get("maxLength", LONG_TEXT_LENGTH), 100_000) + 1
        yield "very long", word.ljust(length, "x"), length > schema.get("maxLength", length)
    else:
        yield "mistyped", "text", False
    if field.type == "array":
        yield "empty", [], schema.get("minItems", 0) > 0
        yield "mistyped", [None, {"a": 1}], False
        yield "repeating", [word, word], False
    if field.type in ("integer", "number"):
        for number in (0, -1, HUGE_NUMBER):
            yield (
                "extreme",
                number,
                not schema.get("minimum", number) <= number <= schema.get("maximum", number),
            )
        for bound, step in (("minimum", -1), ("maximum", 1)):
            if bound in schema:
                yield "out-of-range", schema[bound] + step, True


def odd_bodies(service: Service, operation: Operation) -> None:
    fields = body_fields(service.document, operation)
    if not fields:
        if "requestBody" in operation.declaration:
            raise CannotAsk("its body is no JSON object with listed fields")
        return
    expect = service.prober.expect
    send, valid = _sender(service, operation)
    for oddity, payload in BROKEN_BODIES.items():
        service.prober.report.questions += 1
        send(payload, oddity)
    for holder in sorted({field.place[:-1] for field in fields} - {()}):
        for value in (None, "text"):
            send(with_value(valid(), holder, value), f"a mistyped `{holder[-1]}`")
        send(without(valid(), holder), f"a missing `{holder[-1]}`")
    for field in fields:
        call = send(without(valid(), field.place), f"a missing `{field.name}`")
        problem = f"The required `{field.name}` may be left out."
        if not expect(
            not (field.is_required and call.succeeded), "invalid", operation, field.name, problem, call
        ):
            continue
        for how, value, is_forbidden in _odd_values(field, service.bodies.word()):
            call = send(
                with_value(valid(), field.place, value), f"a {how} `{field.name}`".replace("a e", "an e")
            )
            _judge_odd_value(service, operation, field, how, value, is_forbidden, call)


def _judge_odd_value(
    service: Service, operation: Operation, field: Field, how: str, sent: Any, is_forbidden: bool, call: Call
) -> None:
    """A value that is ignored in an optional field does no harm."""
    record = record_in(call.json)
    is_shown = field.name in record
    is_taken = call.succeeded and (field.is_required or (is_shown and record[field.name] == sent))
    problem = f"A `{field.name}` that is {how} is accepted, against the document."
    service.prober.expect(not (is_forbidden and is_taken), "invalid", operation, field.name, problem, call)
    is_kept_as_sent = (
        is_free_text(field) and not IDENTITY.fullmatch(field.name) and not SECRET.search(field.name)
    )
    if (
        call.succeeded
        and is_shown
        and is_kept_as_sent
        and how in ("non-ASCII", "multi-line", "very long")
        and field.name != "slug"
    ):
        problem = f"A {how} `{field.name}` is accepted, and comes back altered."
        service.prober.expect(record[field.name] == sent, "altered", operation, field.name, problem, call)


def _sender(
    service: Service, operation: Operation
) -> tuple[Callable[[Any, str], Call], Callable[[], Record]]:
    """How to send a body, and how to make a valid one. A user or an id that an update changes is followed."""
    setting = _setting(service, operation)
    resource = setting.resource

    def send(body: Any, oddity: str) -> Call:
        if resource and operation == resource.kind.update:
            return service.update(resource, setting.user, body, oddity)
        call = service.prober.call(operation, setting.user, setting.ids, body, oddity=oddity)
        if operation == own_operation(service, "PATCH", "PUT"):
            if call.status == 401:  # An earlier update has ended the token.
                setting.user.headers = service.users.make("A")[0].headers
                call = service.prober.call(operation, setting.user, body=body, oddity=oddity)
            service.users.take_token(setting.user, call)
        return call

    if operation == service.users.sign_up:
        return send, service.users.sign_up_body
    if operation == service.users.login:
        [user] = service.users.make("A")
        return send, lambda: service.users.login_body(user.values)
    return send, lambda: service.bodies.valid(operation)


def emptying(service: Service, kind: Kind) -> None:
    """A required text that a creation may not leave empty cannot be emptied by an update."""
    if not kind.update:
        return
    [owner] = service.users.make("A")
    changeable = {field.name: field for field in body_fields(service.document, kind.update)}
    for field in body_fields(service.document, kind.create):
        if not field.is_required or not is_free_text(field) or field.name not in changeable:
            continue
        oddity = f"an empty `{field.name}`"
        resource = service.make(kind, owner)
        body = with_value(service.bodies.valid(kind.create), field.place, "")
        creation = service.prober.call(kind.create, owner, resource.parent_ids, body, oddity=oddity)
        if creation.succeeded:
            continue
        body = service.update_body(kind.update, service.read(resource).record, changeable[field.name], "")
        change = service.update(resource, owner, body, oddity)
        after = service.read(resource)
        problem = f"An update empties `{field.name}`, which a creation may not leave empty."
        is_kept = after.record.get(field.name) != ""
        service.prober.expect(
            is_kept, "emptied", kind.update, field.name, problem, creation, change, after.call
        )


def empty_texts(service: Service) -> None:
    """Few documents forbid an empty text. But if most required ones are refused, the rest were likely forgotten."""
    trials = []
    for operation in filter(None, [service.users.sign_up, *[kind.create for kind in service.kinds]]):
        send, valid = _sender(service, operation)
        for field in body_fields(service.document, operation):
            if field.is_required and field.type == "string" and not field.schema.get("minLength"):
                call = send(with_value(valid(), field.place, ""), f"an empty `{field.name}`")
                trials.append((operation, field, call))
    if sum(call.succeeded for _, _, call in trials) * 2 < len(trials):
        for operation, field, call in trials:
            problem = f"An empty `{field.name}` is accepted, though most required texts may not be empty."
            service.prober.expect(not call.succeeded, "empty", operation, field.name, problem, call)
