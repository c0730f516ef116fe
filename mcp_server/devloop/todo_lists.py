"""The todo list that the host writes for a step, from what the loop lacks. An agent may replace it."""

from collections.abc import Callable

from mcp_server.devloop.documents import site, units
from mcp_server.devloop.judge.verdicts import WHOLE_RUN
from mcp_server.devloop.models import Contract, Role, RunResult, TodoItem
from mcp_server.devloop.state import Step
from mcp_server.devloop.store import progress, runs
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import excerpt

MOST_ITEMS = 40

PRD = "Commit the PRD"
SDD = "Write the SDD"
CASES = "Write the integration cases"
HAND_IN = "Hand the step in"


def first_items(loop: Loop, step: Step) -> list[TodoItem]:
    work = list(dict.fromkeys(_WORK[step.role](loop, step)))
    if len(work) >= MOST_ITEMS:
        listed = MOST_ITEMS - 2
        work[listed:] = [f"Work on the other {len(work) - listed}, which the brief gives"]
    items = [
        TodoItem(id=f"step-{number:03}", description=excerpt(description, 300), status="todo")
        for number, description in enumerate([*work, HAND_IN], 1)
    ]
    items[0].status = "doing"
    return items


def page_item(path: str) -> str:
    return f"Write {path}"


def _for_pm(loop: Loop, _: Step) -> list[str]:
    work = [f"Take in: {' '.join(text.split())}" for text in loop.state.feedback]
    if not loop.state.revisions.prd:
        work += map(page_item, site.CHAPTERS)
        work.append(PRD)
    return work


def _for_architect(loop: Loop, _: Step) -> list[str]:
    state = loop.state
    work = []
    if state.designed_for < state.revisions.prd:
        work.append(SDD)
    has_no_cases = state.commands.serve and not (state.spec_units or state.commands.acceptance)
    if has_no_cases or state.operations_without_a_case or not work:
        work.append(CASES)
    return work


def _acceptance(loop: Loop, step: Step) -> list[str]:
    contract = loop.load(units.contract_path(step.unit_id or ""), Contract)
    return contract.acceptance if contract else []


def _for_coder(loop: Loop, step: Step) -> list[str]:
    unit = loop.unit(step.unit_id or "")
    progress_of_unit = loop.state.work[unit.id]
    work = []
    if progress_of_unit.checkout:
        work += [f"Resolve the conflict in {path}" for path in progress_of_unit.checkout.conflicts]
    if unit.last_run:
        result = loop.load(f"{runs.unit_folder(unit.id, unit.last_run)}/result.json", RunResult)
        for failure in result.failures if result else ():
            work.append(
                f"Mend: {failure.hint}" if failure.test == WHOLE_RUN else progress.item_of_test(failure.test)
            )
    if progress_of_unit.advice:
        work.append(f"Follow: {' '.join(progress_of_unit.advice.split())}")
    return work or [f"Write the code for: {line}" for line in _acceptance(loop, step)]


def _for_tester(loop: Loop, step: Step) -> list[str]:
    return [f"Write a test for: {line}" for line in units.lines_to_test(_acceptance(loop, step))]


def _problems_of_round(loop: Loop) -> list[str]:
    if not loop.state.round:
        return []
    return [failure.problem for failure in runs.integration_result(loop, loop.state.round.run_id).failures]


def _for_integrator(loop: Loop, _: Step) -> list[str]:
    if loop.state.needs_scaffold:
        return ["Write the manifest", "Configure the test runner"]
    return [f"Mend: {problem}" for problem in _problems_of_round(loop)]


def _for_triager(loop: Loop, _: Step) -> list[str]:
    return [f"Find the cause of: {problem}" for problem in _problems_of_round(loop)]


_WORK: dict[Role, Callable[[Loop, Step], list[str]]] = {
    "pm": _for_pm,
    "architect": _for_architect,
    "coder": _for_coder,
    "tester": _for_tester,
    "integrator": _for_integrator,
    "bug-triager": _for_triager,
}
