"""A step's brief: its role's instructions, which are data files, and then the facts of this step."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from mcp_server.devloop import rules
from mcp_server.devloop.documents import api_reference, spec
from mcp_server.devloop.documents.units import contract_path
from mcp_server.devloop.engine import integration_testing, unit_testing
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.models import ChangelogEntry, Contract, IntegrationSpec, Role, RunResult
from mcp_server.devloop.state import Checkout, Step
from mcp_server.devloop.store import logs, memory
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import wire
from mcp_server.knowledge import recall

ROOM = 24_000

Part = tuple[str, str, str]
"""A heading, a text, and the document that has all of it."""


@cache
def prompt(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()


def compose(loop: Loop, step: Step, checkout: Checkout) -> str:
    name = "scaffold" if step.role == "integrator" and loop.state.needs_scaffold else step.role
    head = f"{prompt(name)}\n\n{prompt('every-step')}\n\n{_facts(loop, step, checkout)}"
    parts = list(_PARTS[step.role](loop, step))
    topic = " ".join(text[:600] for _, text, _ in parts)
    parts.append(("Memory", "\n\n".join(_memories(loop, step)), ""))
    known = recall.inject(
        loop.host, topic, session_id=step.holder, purpose=f"the brief of {step.name} in {loop.id}"
    )
    parts += [
        ("Knowledge", "\n\n".join(f"### {each.title} ({each.id})\n{each.content}" for each in known), "")
    ]
    return head + _fit([part for part in parts if part[1]], ROOM - len(wire.dumps(head)))


def _fit(parts: list[Part], room: int) -> str:
    """Short parts go in whole, and the long ones share what is left."""
    shown = {}
    for place, (heading, text, source) in enumerate(sorted(parts, key=lambda part: len(part[1]))):
        kept = wire.fitting(text, max(room // (len(parts) - place) - 250, 100))
        rest = f"\n[Cut short.{source and f' Read all of it: devloop_readDoc, path {source}'}]"
        shown[heading] = f"\n\n## {heading}\n\n{kept}{'' if kept == text else rest}"
        room -= len(wire.dumps(shown[heading]))
    return "".join(shown[heading] for heading, _, _ in parts)


def _memories(loop: Loop, step: Step) -> Iterator[str]:
    scope = memory.Scope(loop.project.company_id, loop.state.project_id)
    for each, path in memory.inject(loop.host, scope, step.role, loop.settings.memories):
        content = loop.secrets.hide_distinctive(each.content)
        shown, archive = wire.excerpt(content, 2000), memory.archive_of(path)
        rest = f"\n(The rest is in {path}.)" if shown != content else ""
        older = f"\n(Older lines are in {archive}.)" if archive.exists() else ""
        yield f"### {each.topic}\n{shown}{rest}{older}"


def _in_place_of_a_serve_command(loop: Loop) -> str:
    if loop.state.project_service:
        return f"the project's service {loop.state.project_service}. Write integration cases if its answers change"
    return "none, so no integration cases are needed"


def _facts(loop: Loop, step: Step, checkout: Checkout) -> str:
    state, unit_id = loop.state, step.unit_id
    own = {"junit": f"{tempfile.gettempdir()}/{loop.id}-{unit_id or step.role}.xml"}
    if unit_id:
        own.update(unit=unit_id, tests=tests_path(state, unit_id))
    shown = {
        name: command and existing_tests.fill(loop.secrets.mask_command(command), own)
        for name, command in state.commands
    }
    facts = {
        "loopId": loop.id,
        "stepId": step.id,
        "unit": unit_id,
        "root (the worktree of this step)": checkout.root,
        "PRD": state.revisions.prd and f"prd@rev{state.revisions.prd}",
        "SDD": state.revisions.sdd and f"sdd@rev{state.revisions.sdd}",
        "retries left": unit_id and str(loop.unit(unit_id).retry_budget - loop.unit(unit_id).retries),
        "tests live at": own.get("tests", state.tests_path),
        "test command": shown["test"],
    }
    lasting = {
        "product": loop.project.name,
        "regression command": state.commands.regression
        and existing_tests.fill(
            loop.secrets.mask_command(state.commands.regression),
            {"junit": f"{tempfile.gettempdir()}/{loop.id}.xml"},
        ),
        "set-up command": shown["setup"],
        "serve command": shown["serve"] or _in_place_of_a_serve_command(loop),
        "the user's acceptance command, run at the end": state.commands.acceptance
        and loop.secrets.mask_command(state.commands.acceptance),
        "OpenAPI document, in root, that every response must fit": state.openapi,
        "no role may change": ", ".join(state.protected),
    }
    return "\n\n".join(
        f"## {heading}\n\n"
        + "\n".join(f"- {name}: {wire.excerpt(value, 600)}" for name, value in listed.items() if value)
        for heading, listed in (("This step", facts), ("This loop", lasting))
    )


def without_repeats(brief: str, already_given: set[int]) -> str:
    """The brief without the sections that are in `already_given`, which gains the others."""
    kept, repeated = [], []
    for section in re.split(r"\n\n(?=## )", brief):
        heading = section.partition("\n")[0]
        if hash(section) not in already_given or heading == "## This step":
            kept.append(section)
        elif heading.startswith("# "):
            kept.append(heading)
            repeated.append("this role's instructions")
        else:
            repeated.append(heading.removeprefix("## "))
        already_given.add(hash(section))
    return "\n\n".join(
        [*kept, *([f"Left out, since you have had them: {'; '.join(repeated)}."] if repeated else [])]
    )


def _requirement(loop: Loop) -> Part:
    return "The requirement", loop.read("requirement.md") or "", "requirement.md"


def _pages(loop: Loop, doc: str) -> Part:
    found = sorted(str(path.relative_to(loop.folder)) for path in (loop.folder / doc).rglob("*.html"))
    return f"The {doc.upper()}'s pages, for devloop_readDoc", "\n".join(found), doc


def _prose(loop: Loop, doc: str) -> str:
    """A document's words, outside any unit's section. Features and flows come first, in case it is cut."""
    pages = json.loads(loop.read(f"{doc}/assets/search-index.json") or "{}").get("pages", [])
    pages.sort(key=lambda page: not page["path"].startswith(("feature/", "flow/")))
    sections = (section for page in pages for section in page["sections"] if not section["hasUnit"])
    return "\n\n".join(
        f"{section['title']}: {section['text'].removeprefix(section['title']).strip()}"
        for section in sections
    )


def _conventions(loop: Loop) -> Part:
    return "What the SDD says to every unit", _prose(loop, "sdd"), "sdd"


def _contracts(loop: Loop, unit_ids: Iterable[str]) -> str:
    found = (_contract(loop, unit_id) for unit_id in islice(unit_ids, 30))
    return "\n\n".join(
        f"### {each.unit_id}\n{wire.excerpt(each.description, 500)}\n{each.text}" for each in found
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
    yield (
        "The OpenAPI document's operations",
        api_reference.outline(api_reference.stored(loop).operations),
        api_reference.PATH,
    )
    yield (
        "What is owed",
        "\n".join(rules.design_gaps(loop.units.units, loop.state)).replace("devloop.", "devloop_"),
        "",
    )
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
    contract, work, source = _contract(loop, unit.id), loop.state.work[unit.id], contract_path(unit.id)
    yield "The unit", f"{contract.description}\n(The design around it is in {contract.page}.)".strip(), source
    yield "Contract", contract.text, source
    yield (
        "The operations that it names",
        api_reference.outline(api_reference.named_in(api_reference.stored(loop), contract.text)),
        source,
    )
    yield "Acceptance", "\n".join(f"- {line}" for line in contract.acceptance), source
    yield _conventions(loop)
    has_old_tests = step.role == "coder" and "tester" in work.needs and "tester" in work.written_by
    outdated = (
        " Its tests may still expect the old behaviour. The tester revises them after you." * has_old_tests
    )
    yield "Why it is back", (work.reason or "") + outdated, ""
    yield "A person says", work.advice or "", ""
    if step.role == "coder":
        yield "Merge conflicts to resolve", "\n".join(work.checkout.conflicts if work.checkout else ()), ""
    else:
        yield (
            "Existing tests that the SDD names, which you may change",
            "\n".join(loop.state.named_tests),
            "sdd",
        )
    path = f"{unit_testing.run_folder(unit.id, unit.last_run or '')}/result.json"
    if unit.last_run and (result := loop.load(path, RunResult)):
        failures = (f"### {each.test}\n{each.hint}\n```\n{each.stack}\n```" for each in result.failures)
        yield "The last failure", "\n\n".join(failures), path
    yield (
        "Contracts of the units that it depends on, which are merged already",
        _contracts(loop, unit.depends_on),
        "sdd",
    )


def _for_integration(loop: Loop, _: Step) -> Iterator[Part]:
    if current := loop.state.round:
        folder, result = (
            integration_testing.run_folder(current.run_id),
            integration_testing.result_of(loop, current.run_id),
        )
        failures = (
            f"### {each.case}\nstep {each.failed_step}; involves {', '.join(each.involves) or 'any unit'}\n"
            f"{each.problem}\ngot: {wire.dumps(each.got)}"
            for each in result.failures
        )
        yield f"The failures of run_id {current.run_id}", "\n\n".join(failures), f"{folder}/result.json"
        yield "The end of its log", (loop.read(result.process_log) or "")[-4000:], result.process_log
        failed, stored = {each.case for each in result.failures}, loop.load(spec.PATH, IntegrationSpec)
        yield (
            "The cases that failed",
            "".join(case.dumps(None) for case in (stored.cases if stored else ()) if case.id in failed),
            spec.PATH,
        )
        involved = dict.fromkeys(unit for failure in result.failures for unit in failure.involves)
        yield "Contracts of the units involved", _contracts(loop, involved), "sdd"
    yield from (_conventions(loop), _pages(loop, "sdd"), _unit_list(loop))


_PARTS: dict[Role, Callable[[Loop, Step], Iterator[Part]]] = {
    "pm": _for_pm,
    "architect": _for_architect,
    "coder": _for_unit,
    "tester": _for_unit,
    "integrator": _for_integration,
    "bug-triager": _for_integration,
}
