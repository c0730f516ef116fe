"""What to do about a refusal, as data.

A *step* is an operation to call, arguments to give, or both. *Advice* is a sentence that names steps. It is worded
for a caller of tools, and keeps its steps, so that a door for people can word them as commands: see
`catalog/command_words.py`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NextStep:
    operation: str = ""
    """Empty for arguments to give to the call that was refused."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """A value of None is for the caller to choose."""

    def as_tool_call(self) -> str:
        arguments = []
        for name, value in self.arguments.items():
            if value is None:
                arguments.append(name)
            else:
                arguments.append(f"{name}: {json.dumps(value)}")
        listed = ", ".join(arguments)
        if self.operation and listed:
            return f"{self.operation} with {listed}"
        return self.operation or listed

    def to_wire(self) -> dict[str, Any]:
        fields = {"operation": self.operation, "arguments": self.arguments}
        return {name: value for name, value in fields.items() if value}


def argument(name: str, value: Any = None) -> NextStep:
    return NextStep(arguments={name: value})


class Advice(str):
    """Is used as any text is."""

    steps: tuple[NextStep, ...] = ()


def advice(template: str, *parts: NextStep | str) -> Advice:
    """Each `{}` in the template stands for one part. Text that a user wrote goes in a part, never in the template."""
    words = []
    steps = []
    for part in parts:
        if isinstance(part, NextStep):
            words.append(part.as_tool_call())
            steps.append(part)
        else:
            words.append(part)
            steps.extend(steps_in(part))
    sentence = Advice(template.format(*words))
    sentence.steps = tuple(steps)
    return sentence


def with_each_step(sentence: str, change: Callable[[NextStep], NextStep]) -> Advice:
    """The sentence, with each of its steps changed, in its words too."""
    parts: list[NextStep | str] = []
    rest = str(sentence)
    for step in steps_in(sentence):
        before, named, rest = rest.partition(step.as_tool_call())
        parts.append(before)
        if named:
            parts.append(change(step))
    parts.append(rest)
    return advice("{}" * len(parts), *parts)


def steps_in(text: str) -> tuple[NextStep, ...]:
    if isinstance(text, Advice):
        return text.steps
    return ()
