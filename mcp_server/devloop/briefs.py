"""A step's brief: its role's instructions, which are data files, and then the facts of this step."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

from mcp_server.devloop import rules
from mcp_server.devloop.documents import api_reference, spec
from mcp_server.devloop.documents.units import contract_path
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.models import ChangelogEntry, Contract, Failure, IntegrationSpec, Role, RunResult
from mcp_server.devloop.state import Checkout, Step
from mcp_server.devloop.store import logs, memory, runs
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import wire
from mcp_server.knowledge import recall

ROOM = 24_000
_SAYS_NOTHING = ("It failed.", "assert False", "AssertionError", "AssertionError: assert False", "Failed")
_ALL_OPERATIONS = "The OpenAPI document's operations"
_NAMED_OPERATIONS = "The operations that it names"

F = TypeVar("F")

Part = tuple[str, str, str]
"""A heading, a text, and the document that has all of it."""


@cache
def prompt(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()


def compose(loop: Loop, step: Step, checkout: Checkout) -> str:
    head = f"{_instructions(loop, step)}\n\n{prompt('every-step')}\n\n{_facts(loop, step, checkout)}"
    parts = list(_PARTS[step.role](loop, step))
    topic = " ".join(text[:600] for _, text, _ in parts)
    parts.append(("Memory", "\n\n".join(_memories(loop, step)), ""))
    entries = recall.inject(
        loop.host, topic, session_id=step.holder, purpose=f"the brief of {step.name} in {loop.id}"
    )
    knowledge = "\n\n".join(f"### {entry.title} ({entry.id})\n{entry.content}" for entry in entries)
    parts.append(("Knowledge", knowledge, ""))
    return head + _fit([part for part in parts if part[1]], ROOM - len(wire.dumps(head)))


def _instructions(loop: Loop, step: Step) -> str:
    state = loop.state
    if step.role == "integrator" and state.needs_scaffold:
        return prompt("scaffold")
    names: list[str] = [step.role]
    if step.role == "architect" and state.needs_scaffold:
        names.append("architect-scaffold")
    if step.role == "architect" and (state.commands.serve or state.project_service):
        names.append("architect-service")
    return "\n\n".join(map(prompt, names))


def _fit(parts: list[Part], room: int) -> str:
    """Short parts go in whole, and the long ones share what is left."""
    shown = {}
    shortest_first = sorted(parts, key=lambda part: len(part[1]))
    for place, (heading, text, source) in enumerate(shortest_first):
        share = room // (len(parts) - place)
        kept = wire.fitting(text, max(share - 250, 100))
        shown[heading] = f"\n\n## {heading}\n\n{kept}"
        if kept != text:
            shown[heading] += _note_of_cut(source)
        room -= len(wire.dumps(shown[heading]))
    return "".join(shown[heading] for heading, _, _ in parts)


def _note_of_cut(source: str) -> str:
    if source:
        return f"\n[Cut short. Read all of it: devloop_readDoc, path {source}]"
    return "\n[Cut short.]"


def _memories(loop: Loop, step: Step) -> Iterator[str]:
    scope = memory.Scope(loop.project.company_id, loop.state.project_id)
    for remembered, path in memory.inject(loop.host, scope, step.role, loop.settings.memories):
        content = loop.secrets.hide_distinctive(remembered.content)
        shown = wire.excerpt(content, 2000)
        if shown != content:
            shown += f"\n(The rest is in {path}.)"
        archive = memory.archive_of(path)
        if archive.exists():
            shown += f"\n(Older lines are in {archive}.)"
        yield f"### {remembered.topic}\n{shown}"


def _in_place_of_a_serve_command(loop: Loop) -> str:
    if loop.state.project_service:
        return f"the project's service {loop.state.project_service}. Write integration cases if its answers change"
    return "none, so no integration cases are needed"


def _facts(loop: Loop, step: Step, checkout: Checkout) -> str:
    state = loop.state
    commands = state.commands
    placeholders = {"junit": f"{tempfile.gettempdir()}/{loop.id}-{step.unit_id or step.role}.xml"}
    retries_left = None
    if step.unit_id:
        placeholders.update(unit=step.unit_id, tests=tests_path(state, step.unit_id))
        unit = loop.unit(step.unit_id)
        retries_left = str(unit.retry_budget - unit.retries)
    of_step = {
        "loopId": loop.id,
        "stepId": step.id,
        "unit": step.unit_id,
        "root (the worktree of this step)": checkout.root,
        "PRD": f"prd@rev{state.revisions.prd}" if state.revisions.prd else None,
        "SDD": f"sdd@rev{state.revisions.sdd}" if state.revisions.sdd else None,
        "retries left": retries_left,
        "tests live at": placeholders.get("tests", state.tests_path),
        "test command": _shown_command(loop, commands.test, placeholders),
    }
    loops_report = f"{tempfile.gettempdir()}/{loop.id}.xml"
    of_loop = {
        "product": loop.project.name,
        "regression command": _shown_command(loop, commands.regression, {"junit": loops_report}),
        "set-up command": _shown_command(loop, commands.setup, placeholders),
        "serve command": _shown_command(loop, commands.serve, placeholders)
        or _in_place_of_a_serve_command(loop),
        "the user's acceptance command, run at the end": _shown_command(loop, commands.acceptance, {}),
        "OpenAPI document, in root, that every response must fit": state.openapi,
        "no role may change": ", ".join(state.protected),
    }
    return f"## This step\n\n{_listed(of_step)}\n\n## This loop\n\n{_listed(of_loop)}"


def _shown_command(loop: Loop, command: str | None, placeholders: dict[str, str]) -> str | None:
    if not command:
        return None
    return existing_tests.fill(loop.secrets.mask_command(command), placeholders)


def _listed(facts: dict[str, str | None]) -> str:
    return "\n".join(f"- {name}: {wire.excerpt(value, 600)}" for name, value in facts.items() if value)


def without_repeats(brief: str, already_given: set[int]) -> str:
    """The brief without the sections that are in `already_given`, which gains the others."""
    kept = []
    repeated = []
    for section in re.split(r"\n\n(?=## )", brief):
        heading = section.partition("\n")[0]
        pieces = _hashes_of(section)
        if not pieces <= already_given or heading == "## This step":
            kept.append(section)
        elif heading.startswith("# "):
            kept.append(heading)
            repeated.append("this role's instructions")
        else:
            repeated.append(heading.removeprefix("## "))
        already_given.update(pieces)
    if repeated:
        kept.append(f"Left out, since you have had them: {'; '.join(repeated)}.")
    return "\n\n".join(kept)


def _hashes_of(section: str) -> set[int]:
    """Operations count one by one, since a unit's are among those that the architect was given."""
    heading, _, text = section.partition("\n\n")
    if heading.removeprefix("## ") in (_ALL_OPERATIONS, _NAMED_OPERATIONS):
        return {hash(line) for line in text.splitlines()}
    return {hash(section)}


def _requirement(loop: Loop) -> Part:
    return "The requirement", loop.read("requirement.md") or "", "requirement.md"


def _pages(loop: Loop, doc: str) -> Part:
    paths = sorted(str(path.relative_to(loop.folder)) for path in (loop.folder / doc).rglob("*.html"))
    return f"The {doc.upper()}'s pages, for devloop_readDoc", "\n".join(paths), doc


def _prose(loop: Loop, doc: str) -> str:
    """A document's words, outside any unit's section. Features and flows come first, in case it is cut."""
    pages = json.loads(loop.read(f"{doc}/assets/search-index.json") or "{}").get("pages", [])
    pages.sort(key=lambda page: not page["path"].startswith(("feature/", "flow/")))
    paragraphs = []
    for page in pages:
        for section in page["sections"]:
            if not section["hasUnit"]:
                text = section["text"].removeprefix(section["title"]).strip()
                paragraphs.append(f"{section['title']}: {text}")
    return "\n\n".join(paragraphs)


def _conventions(loop: Loop) -> Part:
    return "What the SDD says to every unit", _prose(loop, "sdd"), "sdd"


def _contracts(loop: Loop, unit_ids: Iterable[str]) -> str:
    contracts = (_contract(loop, unit_id) for unit_id in islice(unit_ids, 30))
    return "\n\n".join(
        f"### {contract.unit_id}\n{wire.excerpt(contract.description, 500)}\n{contract.text}"
        for contract in contracts
    )


def _unit_list(loop: Loop) -> Part:
    lines = (
        f"- {unit.id}: {unit.status}; depends on {', '.join(unit.depends_on) or 'nothing'}"
        for unit in loop.units.units
    )
    return "The units", "\n".join(lines), "units.json"


def _for_pm(loop: Loop, _: Step) -> Iterator[Part]:
    yield _requirement(loop)
    yield "Feedback to take in", "\n\n".join(loop.state.feedback), "timeline"
    yield _pages(loop, "prd")


def _for_architect(loop: Loop, _: Step) -> Iterator[Part]:
    yield "The PRD's text", _prose(loop, "prd"), "prd"
    if loop.state.prd == "site":
        yield _requirement(loop)
    document = api_reference.stored(loop)
    yield (
        _ALL_OPERATIONS,
        api_reference.outline(document, document.operations),
        api_reference.PATH,
    )
    owed = "\n".join(rules.design_gaps(loop.units.units, loop.state))
    yield "What is owed", owed.replace("devloop.", "devloop_"), ""
    yield "What changed in the PRD since the SDD", _prd_changes(loop), "changelog"
    yield from (_pages(loop, "prd"), _pages(loop, "sdd"), _unit_list(loop))


def _prd_changes(loop: Loop) -> str:
    lines = (logs.parse(ChangelogEntry, line) for line, _ in logs.lines_from(loop.folder / logs.CHANGELOG))
    return "\n".join(
        f"- Revision {entry.rev}: {entry.summary} {entry.diff.model_dump_json(exclude_defaults=True)}"
        for entry in lines
        if entry and entry.kind == "prd_rev" and entry.rev > loop.state.designed_for > 0
    )


def _contract(loop: Loop, unit_id: str) -> Contract:
    contract = loop.load(contract_path(unit_id), Contract)
    assert contract, "every unit is derived with its contract"
    return contract


def _for_unit(loop: Loop, step: Step) -> Iterator[Part]:
    unit = loop.unit(step.unit_id or "")
    contract = _contract(loop, unit.id)
    work = loop.state.work[unit.id]
    source = contract_path(unit.id)
    yield "The unit", f"{contract.description}\n(The design around it is in {contract.page}.)".strip(), source
    yield "Contract", contract.text, source
    document = api_reference.stored(loop)
    operations = api_reference.named_in(document, contract.text)
    yield _NAMED_OPERATIONS, api_reference.outline(document, operations), source
    yield "Acceptance", "\n".join(f"- {line}" for line in contract.acceptance), source
    yield _conventions(loop)
    why_back = work.reason or ""
    if step.role == "coder" and "tester" in work.needs and "tester" in work.written_by:
        why_back += " Its tests may still expect the old behaviour. The tester revises them after you."
    yield "Why it is back", why_back, ""
    yield "A person says", work.advice or "", ""
    if step.role != "coder":
        other_tests = [path for path in loop.state.named_tests if path != tests_path(loop.state, unit.id)]
        yield "Existing tests that the SDD names, which you may change", "\n".join(other_tests), "sdd"
    elif work.checkout:
        yield "Merge conflicts to resolve", "\n".join(work.checkout.conflicts), ""
    if unit.last_run:
        yield from _last_failure(loop, unit.id, unit.last_run)
    dependencies = _contracts(loop, unit.depends_on)
    yield "Contracts of the units that it depends on, which are merged already", dependencies, "sdd"


def _last_failure(loop: Loop, unit_id: str, run_id: str) -> Iterator[Part]:
    path = f"{runs.unit_folder(unit_id, run_id)}/result.json"
    result = loop.load(path, RunResult)
    if result:
        told = []
        for first, *others in _alike(result.failures, _symptom_of_test):
            also = _also_in([other.test for other in others], path)
            told.append(f"### {first.test}\n{first.hint}\n```\n{first.stack}\n```{also}")
        yield "The last failure", "\n\n".join(told), path


def _symptom_of_test(failure: Failure) -> str:
    """What the runner said. Where that names no values and no cause, only the trace tells failures apart."""
    if failure.hint.removeprefix("A regression. ") in _SAYS_NOTHING:
        return failure.stack
    return wire.dumps([failure.hint, failure.expected, failure.got])


def _alike(failures: Iterable[F], symptom_of: Callable[[F], str]) -> list[list[F]]:
    """The failures, in groups that have one symptom. A brief tells only the first of each in full."""
    groups: dict[str, list[F]] = {}
    for failure in failures:
        groups.setdefault(symptom_of(failure), []).append(failure)
    return list(groups.values())


def _also_in(names: list[str], path: str) -> str:
    if not names:
        return ""
    return f"\nThe same in {len(names)} more: {wire.excerpt(', '.join(names), 600)}. Each is in {path}."


def _failed_round(loop: Loop, run_id: str) -> Iterator[Part]:
    result = runs.integration_result(loop, run_id)
    path = f"{runs.integration_folder(run_id)}/result.json"
    groups = _alike(result.failures, lambda failure: failure.problem)
    failures = (
        f"### {first.case}\nstep {first.failed_step}; involves {', '.join(first.involves) or 'any unit'}\n"
        f"{first.problem}\ngot: {wire.dumps(first.got)}{_also_in([other.case for other in others], path)}"
        for first, *others in groups
    )
    yield f"The failures of run_id {run_id}", "\n\n".join(failures), path
    log_room = 1500 if len(groups) == 1 else 4000
    yield "The end of its log", (loop.read(result.process_log) or "")[-log_room:], result.process_log
    stored = loop.load(spec.PATH, IntegrationSpec)
    if stored:
        failed = {group[0].case for group in groups}
        cases = "".join(case.dumps(None) for case in stored.cases if case.id in failed)
        yield "The cases that failed", cases, spec.PATH
    involved = dict.fromkeys(unit for failure in result.failures for unit in failure.involves)
    yield "Contracts of the units involved", _contracts(loop, involved), "sdd"


def _for_integration(loop: Loop, _: Step) -> Iterator[Part]:
    if loop.state.round:
        yield from _failed_round(loop, loop.state.round.run_id)
    yield from (_conventions(loop), _pages(loop, "sdd"), _unit_list(loop))


_PARTS: dict[Role, Callable[[Loop, Step], Iterator[Part]]] = {
    "pm": _for_pm,
    "architect": _for_architect,
    "coder": _for_unit,
    "tester": _for_unit,
    "integrator": _for_integration,
    "bug-triager": _for_integration,
}
