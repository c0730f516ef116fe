"""Putting one question to a model. Every way in which that can fail is a MoorageError."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.wire import map_text, printable
from mcp_server.llm.completion import complete, json_values

A = TypeVar("A", bound=BaseModel)


def for_text(host: Host, prompt: str, material: str, seconds: float, **options: Any) -> str:
    """`prompt` names a file under prompts/. `options` are those of `complete`."""
    if seconds <= 0:
        raise MoorageError("LIMIT_EXCEEDED", "There was no time left to ask one.", "Do fewer at once.")
    system = (Path(__file__).with_name("prompts") / f"{prompt}.md").read_text("utf-8")
    options.setdefault("secrets", host.secrets())
    return printable(complete(host.config, system=system, prompt=material, seconds=seconds, **options).text)


def for_data(host: Host, prompt: str, material: str, shape: type[A], seconds: float, **options: Any) -> A:
    """The one object of this shape in the reply. Of two that differ, either might be a quotation, so neither counts."""
    text = for_text(host, prompt, material, seconds, **options)
    answers: list[A] = []
    problem = "it holds no JSON object"
    for value in json_values(text):
        if not isinstance(value, dict):
            continue
        try:
            answers.append(shape.model_validate(map_text(value, printable)))
        except ValidationError as invalid:
            problem = describe(invalid)
    if not answers:
        raise _not_as_asked(problem)
    if any(answer != answers[0] for answer in answers):
        raise _not_as_asked("it holds several that differ")
    return answers[0]


def _not_as_asked(why: str) -> MoorageError:
    return MoorageError(
        "INVALID_DOCUMENT", f"The model's answer was not the JSON asked for ({why}).", "Try again."
    )
