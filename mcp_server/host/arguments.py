"""The first check: the arguments fit the operation's model."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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


NAMES_GIVEN = "namesGiven"
"""Where the journal's copy of the arguments has `Request.names`."""

_ADDED_BY_CLIENTS = ("wait_for_previous",)
"""Gemini CLI adds this to every call, for its own scheduler."""

_TYPES_AS_TEXT = ("int_type", "float_type", "bool_type", "list_type", "dict_type", "model_type")
"""Pydantic's names for the problems that JSON sent as text causes."""


class _Envelope(Arguments):
    operation_id: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    expected_revision: Annotated[int, Field(ge=0, lt=2**53)] | None = None


@dataclass(frozen=True)
class Request:
    args: Arguments
    operation_id: str | None
    expected_revision: int | None
    names: dict[str, str]
    """By argument, the name that the caller gave where `args` now has an id."""

    def digest(self) -> str:
        """What makes two calls the same call. How long the caller will wait for it does not count."""
        data = self.args.model_dump(mode="json", exclude_defaults=True, exclude={"wait_seconds"})
        return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()

    def _given(self) -> dict[str, Any]:
        return self.args.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def for_journal(self, known_secrets: Secrets, length: int) -> dict[str, Any]:
        """A masked copy, with each text cut to `length`."""
        data = self._given()
        if self.names:
            data[NAMES_GIVEN] = self.names
        secrets = known_secrets.including(*_variables_and_commands(data))
        # Cut with a margin first, so that masking costs little and still sees whole a secret at the cut.
        masked = secrets.mask_data(map_text(data, lambda text: secrets.hide(text[: length + 4096])))
        copy: dict[str, Any] = map_text(masked, lambda text: excerpt(text, length))
        return copy

    def for_approval(self, known_secrets: Secrets) -> dict[str, Any]:
        """A whole copy for a person to judge. Only secret values are hidden, and never one that could be code.

        The caller can name anything a secret, so a value that could be a command, a path or an option stays.
        """
        data = self._given()
        declared = Secrets().including(*_variables_and_commands(data)).values
        single_words = [value for value in known_secrets.values if not re.search(r"[\s;&|<>()`]", value)]
        inert_values = [value for value in declared if _INERT.fullmatch(value)]
        values = Secrets.of([*single_words, *inert_values]).values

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
    for name, item in pending:  # The list grows while it is walked.
        if isinstance(item, dict):
            if name == "env":
                variables |= {variable: value for variable, value in item.items() if isinstance(value, str)}
            pending += item.items()
        elif isinstance(item, list):
            pending += [(name, element) for element in item]
        elif isinstance(item, str) and name.lower().endswith("command"):
            commands.append(item)
    return variables, commands


def parse(operation: Operation, arguments: Any) -> Request:
    if not isinstance(arguments, dict):
        raise _invalid(operation, "they must be a JSON object")
    _check_shape(operation, arguments)
    arguments = _without_absent(operation, arguments)
    own_arguments = _own_arguments(operation, arguments)
    own_json = _encode(operation, own_arguments)
    _refuse_unknown_names(operation, own_arguments)
    envelope_json = dumps({name: arguments.get(name) for name in _envelope_names(operation)})
    try:
        envelope = _validate(operation, _Envelope, envelope_json)
        args = _validate(operation, operation.arguments, own_json)
    except ValidationError as invalid:
        raise _invalid(operation, describe(invalid)) from None
    return Request(args, envelope.operation_id, envelope.expected_revision, names={})


def _envelope_names(operation: Operation) -> list[str]:
    """The arguments that the gate reads, and that the operation's function is not given."""
    names = []
    if operation.effect != "read":
        names.append("operationId")
    if operation.binding:
        names.append("expectedRevision")
    return names


def _own_arguments(operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that are meant for the operation's model."""
    not_own = (*_envelope_names(operation), *_ADDED_BY_CLIENTS)
    return {name: value for name, value in arguments.items() if name not in not_own}


def _without_absent(operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """Some models send null or "" for every optional argument of a tool."""
    fields = operation.arguments.model_fields.values()
    optional = {field.alias for field in fields if not field.is_required()}
    optional.update(_envelope_names(operation))
    given = {}
    for name, value in arguments.items():
        is_blank = value == "" and operation.listed and name not in operation.may_be_empty
        if is_blank and name in operation.never_empty:
            raise _invalid(
                operation, f"{name} is empty. Give its value, or leave it out to go without that limit"
            )
        if name not in optional or not (value is None or is_blank):
            given[name] = value
    return given


def _encode(operation: Operation, arguments: dict[str, Any]) -> str:
    try:
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())  # A lone surrogate fails here.
    except (TypeError, ValueError) as problem:
        raise _invalid(operation, f"they are not valid JSON text ({type(problem).__name__})") from None
    if size > MAX_CALL_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED", "The arguments are over the limit of 4 MiB.", "Send less at once."
        )
    return text


def _refuse_unknown_names(operation: Operation, arguments: dict[str, Any]) -> None:
    field_names = [field.alias for field in operation.arguments.model_fields.values()]
    unknown_names = [excerpt(str(name), 80) for name in arguments if name not in field_names]
    if unknown_names:
        accepted = ", ".join(map(str, [*field_names, *_envelope_names(operation)])) or "none"
        raise _invalid(operation, f"unknown argument {', '.join(unknown_names[:10])} (it takes: {accepted})")


def _validate(operation: Operation, model: type[A], text: str) -> A:
    """Models send numbers, booleans, arrays and objects as JSON text, and cursors as numbers. Each has one meaning."""
    while True:
        try:
            return model.model_validate_json(text)
        except ValidationError as invalid:
            data = json.loads(text)
            problems = invalid.errors(include_url=False)
            for problem in problems:
                # Where the place or the text makes no sense, the problem stays and is reported.
                with suppress(LookupError, TypeError, ValueError, RecursionError):
                    _convert_mistyped_value(data, problem)
            if data == json.loads(text) or problems[-1]["type"] == "json_invalid":
                raise
            _check_shape(operation, data)  # What was hidden in a text has not been checked yet.
            text = json.dumps(data)


def _convert_mistyped_value(data: Any, problem: Mapping[str, Any]) -> None:
    """Replace, in `data`, the value that Pydantic's `problem` points at with the one that was meant."""
    *path, key = problem["loc"]
    holder = data
    for step in path:
        holder = holder[step]
    value = holder[key]
    if problem["type"] == "string_type" and type(value) is int:
        holder[key] = str(value)
    elif problem["type"] in _TYPES_AS_TEXT and isinstance(value, str):
        word = value.strip().lower()
        if word in ("true", "false"):
            value = word
        meant = json.loads(value)
        if meant is not None and not isinstance(meant, str):
            holder[key] = meant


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
        if not inner:
            return
        level = inner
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
