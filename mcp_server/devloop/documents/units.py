"""units.json and each contract.json follow from the SDD. Only what a revision touches is reworked."""

import time

from mcp_server.devloop import resets, rules
from mcp_server.devloop.documents import api_reference, contracts, history
from mcp_server.devloop.documents.sdd import Design
from mcp_server.devloop.models import NEEDS_NO_TEST, Contract, Diff, Exports, Role, Unit
from mcp_server.devloop.state import Work
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop


def contract_path(unit_id: str) -> str:
    return f"units/{unit_id}/contract.json"


def _is_redefined(loop: Loop, unit: Unit, design: Design) -> bool:
    before = unit.contract_hash, loop.state.work[unit.id].acceptance_hash
    return before != (design.contract_hash, design.acceptance_hash)


def _roles_to_rework(loop: Loop, design: Design) -> list[Role]:
    """The tester comes back only if what it must test has changed. Ask before the new contract is stored."""
    stored = loop.load(contract_path(design.id), Contract)
    if not stored or stored.version != design.contract_hash:
        return ["coder", "tester"]
    if lines_to_test(stored.acceptance) != lines_to_test(design.acceptance):
        return ["coder", "tester"]
    if test_records.unassigned_reports(loop):  # This design answers a person's bug, which is tested for.
        return ["coder", "tester"]
    return ["coder"]


def lines_to_test(acceptance: list[str]) -> list[str]:
    return [line for line in acceptance if not line.endswith(NEEDS_NO_TEST)]


def differences(loop: Loop, designs: list[Design]) -> tuple[list[str], list[str], list[str]]:
    """The units added, changed and removed."""
    old = {unit.id: unit for unit in loop.units.units}
    added = []
    changed = []
    for design in designs:
        unit = old.get(design.id)
        if unit is None:
            added.append(design.id)
        elif _is_redefined(loop, unit, design) or set(unit.depends_on) != set(design.depends_on):
            changed.append(design.id)
    kept = {design.id for design in designs}
    removed = [unit_id for unit_id in old if unit_id not in kept]
    return added, changed, removed


def derive(loop: Loop, designs: list[Design], diff: Diff, sdd_rev: int) -> None:
    for unit_id in diff.units_removed:
        resets.retire(loop, unit_id)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        loop.change.moves[f"units/{unit_id}"] = f"history/removed/{unit_id}-{stamp}-{sdd_rev}"
    old = {unit.id: unit for unit in loop.units.units}
    redefined = {
        design.id: _roles_to_rework(loop, design)
        for design in designs
        if design.id in old and _is_redefined(loop, old[design.id], design)
    }
    loop.units.units = [_unit(loop, design, old.get(design.id)) for design in designs]
    for design in designs:
        spared = [line for line in design.acceptance if line.endswith(NEEDS_NO_TEST)]
        loop.state.work[design.id].lines_without_a_test = spared
    for unit_id, roles in redefined.items():
        why = f"Its contract or acceptance list changed in sdd@rev{sdd_rev}."
        resets.rework(loop, loop.unit(unit_id), roles, why)
    test_records.assign_reported_bugs(loop, [*redefined, *diff.units_added])
    rewired = set(diff.units_changed).difference(redefined)
    retested = (rules.dependants(loop.units.units, redefined) | rewired).difference(redefined)
    for unit in loop.units.units:
        if unit.id in retested and unit.status != "blocked":
            resets.retest(loop, unit, f"what it depends on changed in sdd@rev{sdd_rev}")
    loop.units.prd_rev = f"prd@rev{loop.state.designed_for}"
    loop.units.sdd_rev = f"sdd@rev{sdd_rev}"
    moved = Diff(
        units_added=diff.units_added, units_changed=diff.units_changed, units_removed=diff.units_removed
    )
    if moved != Diff():
        resets.reopen(loop, "the units changed")
    added, changed, removed = map(len, (diff.units_added, diff.units_changed, diff.units_removed))
    summary = f"Units: {added} added, {changed} changed, {removed} removed."
    history.record(loop, "units", {"": loop.units.dumps()}, moved, "system", f"sdd@rev{sdd_rev}", summary)


def _exports(loop: Loop, contract: str) -> Exports:
    exports = contracts.exports(contract)
    named = api_reference.endpoints(api_reference.stored(loop), contract)
    if named:
        exports.http = named + (exports.http or [])
    return exports


def _unit(loop: Loop, design: Design, unit: Unit | None) -> Unit:
    stored = loop.load(contract_path(design.id), Contract)
    if stored and stored.text == design.contract:
        exports = stored.exports
    else:
        exports = _exports(loop, design.contract)
    contract = Contract(
        unit_id=design.id,
        version=design.contract_hash,
        exports=exports,
        text=design.contract,
        acceptance=design.acceptance,
        description=design.description,
        page=f"sdd/{design.page}",
    )
    if contract != stored:
        loop.write(contract_path(design.id), contract)
    facts = {"depends_on": design.depends_on, "contract_hash": design.contract_hash}
    if unit:
        loop.state.work[unit.id].acceptance_hash = design.acceptance_hash
        return unit.model_copy(update=facts)
    loop.state.work[design.id] = Work(acceptance_hash=design.acceptance_hash, needs=["coder", "tester"])
    kind = design.id.rpartition("-")[2]
    budget = loop.settings.retry_budget
    return Unit.model_validate(
        {"id": design.id, "type": kind, "status": "pending", "retry_budget": budget, **facts}
    )
