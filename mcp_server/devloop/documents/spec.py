"""integration/spec.json: the HTTP calls that the running service must answer."""

import re
from collections import Counter
from collections.abc import Iterator

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import resets
from mcp_server.devloop.documents import api_reference, history
from mcp_server.devloop.judge.cases import PLACEHOLDER
from mcp_server.devloop.judge.openapi import METHODS
from mcp_server.devloop.models import Case, CaseStep, Diff, IntegrationSpec, Source
from mcp_server.devloop.store.loops import Loop

PATH = history.SHELVES["spec"].path

_CALL = re.compile(rf"(?:{'|'.join(METHODS)}) /(?!/)[^\s\x00-\x1f\x7f]*")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def write(loop: Loop, cases: list[Case], by: Source) -> int:
    if not loop.units.units:
        raise MoorageError(
            "INVALID_STATE", "There are no units for the cases to name.", "Write the SDD first."
        )
    if cases and not loop.state.can_serve:
        raise MoorageError(
            "INVALID_STATE",
            "The loop has no serve command, so these cases would never run.",
            "If the product is an HTTP service, ask the user to run "
            f"`moorage loop resolve {loop.id} set-commands --serve COMMAND`. Otherwise it needs no cases.",
        )
    problems = list(_problems(cases, {unit.id for unit in loop.units.units}))
    if problems:
        raise history.refusal("integration spec", problems)
    for case in cases:
        case.involves = list(dict.fromkeys(step.unit for step in case.steps))
        for step in case.steps:
            if step.headers is None:
                step.model_fields_set.discard("headers")
    stored = loop.load(PATH, IntegrationSpec)
    old = {}
    if stored:
        old = {case.id: case.dumps() for case in stored.cases}
    new = {case.id: case.dumps() for case in cases}
    state = loop.state
    if stored and list(old.items()) == list(new.items()):
        return state.revisions.spec
    diff = Diff(
        sections_added=[name for name in new if name not in old],
        sections_changed=[name for name in new if name in old and old[name] != new[name]],
        sections_removed=[name for name in old if name not in new],
    )
    text = IntegrationSpec(version=str(state.revisions.spec + 1), cases=cases).dumps()
    loop.write(PATH, text)
    state.spec_units = sorted({unit for case in cases for unit in case.involves or ()})
    api_reference.note_missing_cases(loop)
    resets.reopen(loop, "the integration spec changed")
    return history.record(
        loop, "spec", {"": text}, diff, by, loop.units.sdd_rev, f"{len(cases)} integration cases."
    )


def _problems(cases: list[Case], units: set[str]) -> Iterator[tuple[str, str]]:
    for name, count in Counter(case.id for case in cases).items():
        if count > 1 or not 0 < len(name.strip()) <= 200:
            yield f"case {name!r}", "each case needs an id of its own, of up to 200 characters"
    for case in cases:
        if not case.steps:
            yield f"case {case.id!r}", "it has no steps"
        for number, step in enumerate(case.steps, 1):
            for why in _step_problems(step, number, units):
                yield f"case {case.id!r}, step {number}", why


def _step_problems(step: CaseStep, number: int, units: set[str]) -> Iterator[str]:
    if step.unit not in units:
        yield f"{step.unit!r} is not a unit of the SDD"
    if not _CALL.fullmatch(PLACEHOLDER.sub("x", step.call)):
        yield 'call must be a method and a path on the service, like "POST /api/users", with no host and no spaces'
    if not 100 <= step.expect.status <= 599:
        yield "expect.status must be an HTTP status"
    for name, value in (step.headers or {}).items():
        if not _HEADER.fullmatch(name) or not value.isprintable():
            yield f"the header {name!r} has a character that a header cannot hold"
    for path in step.expect.absent or ():
        if "" in path.split(".") or re.search(r"[\[\]{}]|^(?:\$|json)\.", path):
            yield f"expect.absent takes paths like user.password or notes.*.owner, and {path[:80]!r} is none"
    text = step.dumps(None)
    for match in PLACEHOLDER.finditer(text):
        if not 0 < int(match[1]) < number:
            yield f"{match[0]} must name an earlier step of this case; steps count from 1"
    if re.search(r"\{\{\s*step", PLACEHOLDER.sub("", text)):
        yield "a placeholder is written {{step1.user.token}}, with a list's items as .0, .1"
