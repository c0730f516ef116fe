"""The state machines, and the one function that decides what comes next. Nothing here touches the disk."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from mcp_server.devloop.models import BugStatus, LoopStatus, Role, Unit, UnitStatus
from mcp_server.devloop.state import State, Work

LOOP_MOVES: dict[LoopStatus, tuple[LoopStatus, ...]] = {
    "prd_drafting": ("running", "blocked", "abandoned"),
    "running": ("prd_drafting", "blocked", "shipped", "abandoned"),
    "blocked": ("prd_drafting", "running", "abandoned"),
    "shipped": ("prd_drafting", "running", "shipped-final", "abandoned"),
    "shipped-final": (),
    "abandoned": (),
}
UNIT_MOVES: dict[UnitStatus, tuple[UnitStatus, ...]] = {
    "pending": ("coding", "testing"),
    "coding": ("testing", "failed", "pending"),
    "testing": ("passed", "failed", "pending"),
    "failed": ("coding", "testing", "blocked", "pending"),
    "passed": ("pending",),
    "blocked": ("pending",),
}
BUG_MOVES: dict[BugStatus, tuple[BugStatus, ...]] = {
    "open": ("fixing", "fixed", "wontfix", "duplicate"),
    "fixing": ("fixed", "wontfix", "duplicate"),
    "fixed": ("verified", "open", "wontfix", "duplicate"),
    "verified": ("open",),
    "wontfix": (),
    "duplicate": (),
}

Chore = Literal["open", "append-feedback", "baseline", "prepare", "test", "tidy", "integrate"]


class Offer(NamedTuple):
    """A step for an agent."""

    role: Role
    unit_id: str | None = None


class Task(NamedTuple):
    """Something for the host to do, or to look in on."""

    chore: Chore
    unit_id: str | None = None


class Plan(NamedTuple):
    tasks: list[Task]
    offers: list[Offer]


def status_of(state: State) -> LoopStatus:
    """The status of a loop that no person has closed."""
    if state.escalations:
        return "blocked"
    if state.shipped:
        return "shipped"
    if _prd_is_due(state) or _is_held(state, "pm"):
        return "prd_drafting"
    return "running"


def l2_gate_open(units: list[Unit], work: Mapping[str, Work]) -> bool:
    return bool(units) and all(
        unit.status == "passed" and work[unit.id].passed_hash == unit.contract_hash for unit in units
    )


def plan(status: LoopStatus, units: list[Unit], state: State, *, wanted: int, parallel: int) -> Plan:
    """What may happen now. Worktrees are made only for the `wanted` number of new steps."""
    if status not in ("prd_drafting", "running"):
        return Plan([], [])
    if state.root.stage == "new":
        return Plan([Task("open")], [])
    role = _root_role(units, state)
    if role:
        if role == "pm" and state.prd == "brief":
            return Plan([Task("append-feedback")], [])
        if _is_held(state, role):
            return Plan([], [])
        return Plan([], [Offer(role)])
    if state.needs_baseline or state.baseline:
        return Plan([Task("baseline")], [])
    tasks, offers = _plan_units(units, state, wanted, parallel)
    if not tasks and l2_gate_open(units, state.work):
        tasks.append(Task("integrate"))
    return Plan(tasks, offers)


def _prd_is_due(state: State) -> bool:
    return not state.revisions.prd or bool(state.feedback)


def _is_held(state: State, role: Role) -> bool:
    return any(step.role == role and step.holder for step in state.steps)


def design_gaps(units: list[Unit], state: State) -> list[str]:
    """What the architect still owes."""
    gaps = []
    if state.designed_for < state.revisions.prd:
        gaps.append(
            f"No SDD is derived from prd@rev{state.revisions.prd} yet: commit one with devloop.writeDoc."
        )
    if state.can_serve and state.operations_without_a_case:
        names = ", ".join(state.operations_without_a_case[:100])
        gaps.append(f"No case expects a success of {names}: send all cases to devloop.writeIntegrationSpec.")
    elif state.commands.serve and not (state.spec_units or state.commands.acceptance):
        gaps.append("There are no integration cases: call devloop.writeIntegrationSpec.")
    if state.can_serve and state.parameters_without_a_case:
        names = ", ".join(state.parameters_without_a_case[:100])
        gaps.append(
            f"No step that expects a success uses these parameters: {names}. "
            "Show the effect of each, and send all cases to devloop.writeIntegrationSpec."
        )
    gone = set(state.spec_units).difference(unit.id for unit in units)
    if gone:
        gaps.append(f"The integration spec names units that the SDD has dropped: {', '.join(sorted(gone))}.")
    return gaps


def _root_role(units: list[Unit], state: State) -> Role | None:
    """The role that has, or must have, the loop's own worktree. Units wait for it."""
    for step in state.steps:
        if step.holder and not step.unit_id:
            return step.role
    if _prd_is_due(state):
        return "pm"
    if design_gaps(units, state):
        return "architect"
    stage = state.round.stage if state.round else None
    if state.needs_scaffold or stage == "wiring":
        return "integrator"
    if stage == "triage":
        return "bug-triager"
    return None


def _plan_units(units: list[Unit], state: State, wanted: int, parallel: int) -> Plan:
    passed = {unit.id for unit in units if unit.status == "passed"}
    held = {step.unit_id for step in state.steps if step.holder}
    tasks = []
    offers = []
    idle = []
    busy = 0  # The units that the host is preparing or testing.
    coming = 0  # Those that will then need an agent.
    for unit in units:
        work = state.work[unit.id]
        checkout = work.checkout
        if unit.status == "passed":
            if checkout and checkout.stage != "kept":
                tasks.append(Task("tidy", unit.id))
        elif unit.status == "blocked" or unit.id in held or not passed.issuperset(unit.depends_on):
            continue
        elif checkout and checkout.stage == "ready" and work.needs:
            offers.append(Offer(work.needs[0], unit.id))
        elif checkout and (checkout.job or work.attempt or checkout.stage in ("new", "bare")):
            tasks.append(_task_for(unit.id, work))
            busy += 1
            if work.needs:
                coming += 1
        else:
            idle.append((unit.id, work))
    for unit_id, work in idle:
        if work.needs and len(offers) + coming < wanted:
            tasks.append(Task("prepare", unit_id))
            coming += 1
        elif not work.needs and busy < parallel:
            tasks.append(_task_for(unit_id, work))
            busy += 1
    return Plan(tasks, offers)


def _task_for(unit_id: str, work: Work) -> Task:
    if work.checkout and work.checkout.stage == "ready":
        return Task("test", unit_id)
    return Task("prepare", unit_id)


def graph_problems(depends_on: Mapping[str, Iterable[str]]) -> list[tuple[str, str]]:
    """(unit, problem) for each dependency that is unknown, and for a cycle."""
    problems = []
    for unit, others in depends_on.items():
        for other in others:
            if other not in depends_on:
                problems.append((unit, f"{unit} depends on {other}, which is not a unit of this SDD"))
    try:
        TopologicalSorter(depends_on).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problems.append((cycle[0], f"the dependencies form a cycle: {' → '.join(cycle)}"))
    return problems


def dependants(units: list[Unit], of: Iterable[str]) -> set[str]:
    """The units that depend on any of these, directly or not."""
    users: dict[str, list[str]] = {}
    for unit in units:
        for other in unit.depends_on:
            users.setdefault(other, []).append(unit.id)
    reached: set[str] = set()
    frontier = list(of)
    while frontier:
        newly_reached = set(users.get(frontier.pop(), ())) - reached
        reached |= newly_reached
        frontier += newly_reached
    return reached
