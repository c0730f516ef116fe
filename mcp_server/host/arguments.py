"""The first check: the arguments fit the operation's model."""

import hashlib
import json
import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.base.masking import mask_tokens_and_key_material
from mcp_server.base.secrets import MASK, Secrets, is_plain_word, is_secret_name
from mcp_server.host.declaration import Operation
from mcp_server.host.wire import MAX_CALL_BYTES, MAX_CALL_DEPTH, Arguments, dumps, excerpt, map_text

A = TypeVar("A", bound=Arguments)

_INERT = re.compile(
    r"\w[\w+=@:%^,#!-]*|(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+][A-Za-z0-9+/=]{23,}|[\w-]{2,}(?:\.[\w-]{16,})+"
)
"""One word that a shell would not take for a path, an option or an expansion; or base64; or a dotted token."""


_ADDED_BY_CLIENTS = ("wait_for_previous",)
"""Gemini CLI adds this to every call, for its own scheduler."""

_TYPES_AS_TEXT = ("int_type", "float_type", "bool_type", "list_type", "dict_type", "model_type")


class _Envelope(Arguments):
    operation_id: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    expected_revision: Annotated[int, Field(ge=0, lt=2**53)] | None = None


@dataclass(frozen=True)
class Request:
    args: Arguments
    operation_id: str | None
    expected_revision: int | None

    def digest(self) -> str:
        """What makes two calls the same call. How long the caller will wait for it does not count."""
        data = self.args.model_dump(mode="json", exclude_defaults=True, exclude={"wait_seconds"})
        return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()

    def _given(self) -> dict[str, Any]:
        return self.args.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def for_journal(self, known: Secrets, length: int) -> dict[str, Any]:
        """A masked copy, with each text cut to `length`."""
        data = self._given()
        secrets = known.including(*_variables_and_commands(data))
        # Cut with a margin first, so that masking costs little and still sees whole a secret at the cut.
        masked = secrets.mask_data(map_text(data, lambda text: secrets.hide(text[: length + 4096])))
        copy: dict[str, Any] = map_text(masked, lambda text: excerpt(text, length))
        return copy

    def for_approval(self, known: Secrets) -> dict[str, Any]:
        """A whole copy for a person to judge. Only secret values are hidden, and never one that could be code.

        The caller can name anything a secret, so a value that could be a command, a path or an option stays.
        """
        data = self._given()
        declared = Secrets().including(*_variables_and_commands(data)).values
        one_word = [each for each in known.values if not re.search(r"[\s;&|<>()`]", each)]
        values = Secrets.of([*one_word, *filter(_INERT.fullmatch, declared)]).values

        def hide(text: str) -> str:
            for value in values:
                # A plain word could be a program's name, so it is hidden only where it is assigned.
                before = r"(?<==)" if is_plain_word(value) else ""
                text = re.sub(before + re.escape(value), MASK, text)
            return mask_tokens_and_key_material(text)

        copy: dict[str, Any] = map_text(data, hide)
        for name, value in data.get("env", {}).items():
            if value in values and is_secret_name(name):
                copy["env"][name] = MASK
        return copy


def _variables_and_commands(data: Any) -> tuple[dict[str, str], list[str]]:
    """Every `env` table and every command among a call's arguments, however deep."""
    variables: dict[str, str] = {}
    commands: list[str] = []
    pending = [("", data)]
    for name, item in pending:
        if isinstance(item, dict):
            variables |= {k: v for k, v in item.items() if name == "env" and isinstance(v, str)}
            pending += item.items()
        elif isinstance(item, list):
            pending += [(name, each) for each in item]
        elif isinstance(item, str) and name.lower().endswith("command"):
            commands.append(item)
    return variables, commands


def parse(operation: Operation, arguments: Any) -> Request:
    if not isinstance(arguments, dict):
        raise _invalid(operation, "they must be a JSON object")
    _check_shape(operation, arguments)
    carried = [
        *(["operationId"] if operation.effect != "read" else []),
        *(["expectedRevision"] if operation.binding else []),
    ]
    # Some models send null for every optional argument.
    fields = {field.alias: field for field in operation.arguments.model_fields.values()}
    own = {
        name: value
        for name, value in arguments.items()
        if name not in (*carried, *_ADDED_BY_CLIENTS)
        and not (value is None and name in fields and not fields[name].is_required())
    }
    try:
        encoded = json.dumps(own, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as problem:
        raise _invalid(operation, f"they are not valid JSON text ({type(problem).__name__})") from None
    if len(encoded) > MAX_CALL_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED", "The arguments are over the limit of 4 MiB.", "Send less at once."
        )
    if unknown := [excerpt(str(name), 80) for name in own if name not in fields][:10]:
        known = ", ".join(map(str, [*fields, *carried])) or "none"
        raise _invalid(operation, f"unknown argument {', '.join(unknown)} (it takes: {known})")
    try:
        envelope = _validate(operation, _Envelope, dumps({name: arguments.get(name) for name in carried}))
        args = _validate(operation, operation.arguments, encoded.decode())
    except ValidationError as invalid:
        raise _invalid(operation, describe(invalid)) from None
    return Request(args, envelope.operation_id, envelope.expected_revision)


def _validate(operation: Operation, model: type[A], text: str) -> A:
    """Models send numbers, booleans, arrays and objects as JSON text, and cursors as numbers. Each has one meaning."""
    while True:
        try:
            return model.model_validate_json(text)
        except ValidationError as invalid:
            data = json.loads(text)
            for problem in invalid.errors(include_url=False):
                with suppress(LookupError, TypeError, ValueError, RecursionError):
                    *path, last = problem["loc"]
                    holder = reduce(operator.getitem, path, data)
                    if problem["type"] == "string_type" and type(holder[last]) is int:
                        holder[last] = str(holder[last])
                    elif problem["type"] in _TYPES_AS_TEXT and isinstance(holder[last], str):
                        word = holder[last].strip().lower()
                        meant = json.loads(word if word in ("true", "false") else holder[last])
                        holder[last] = holder[last] if isinstance(meant, str | None) else meant
            if data == json.loads(text) or problem["type"] == "json_invalid":
                raise
            _check_shape(operation, data)
            text = json.dumps(data)


def _check_shape(operation: Operation, arguments: dict[str, Any]) -> None:
    level: list[Any] = [arguments]
    for _ in range(MAX_CALL_DEPTH + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                inner += [*item, *item.values()]
            elif isinstance(item, list):
                inner += item
            elif isinstance(item, str) and "\0" in item:
                raise _invalid(operation, "a text holds a NUL character")
        if not (level := inner):
            return
    raise MoorageError(
        "LIMIT_EXCEEDED", f"The arguments are nested over {MAX_CALL_DEPTH} levels deep.", "Send flatter data."
    )


def _invalid(operation: Operation, why: str) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"Bad arguments: {why}.",
        "Correct them and try again.",
        details={"operation": operation.name},
    )
