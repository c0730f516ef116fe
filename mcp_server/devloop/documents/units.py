"""units.json and each contract.json follow from the SDD. Only what a revision touches is reworked."""

import time

from mcp_server.devloop import resets, rules
from mcp_server.devloop.documents import api_reference, contracts, history
from mcp_server.devloop.documents.sdd import Design
from mcp_server.devloop.models import Contract, Diff, Exports, Unit
from mcp_server.devloop.state import Work
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop


def contract_path(unit_id: str) -> str:
    return f"units/{unit_id}/contract.json"


def _is_redefined(loop: Loop, unit: Unit, design: Design) -> bool:
    before = unit.contract_hash, loop.state.work[unit.id].acceptance_hash
    return before != (design.contract_hash, design.acceptance_hash)


def differences(loop: Loop, designs: list[Design]) -> tuple[list[str], list[str], list[str]]:
    """The units added, changed and removed."""
    old = {unit.id: unit for unit in loop.units.units}
    changed = [
        design.id
        for design in designs
        if (unit := old.get(design.id))
        and (_is_redefined(loop, unit, design) or set(unit.depends_on) != set(design.depends_on))
    ]
    kept = {design.id for design in designs}
    return (
        [design.id for design in designs if design.id not in old],
        changed,
        [id for id in old if id not in kept],
    )


def derive(loop: Loop, designs: list[Design], diff: Diff, sdd_rev: int) -> None:
    for unit_id in diff.units_removed:
        resets.retire(loop, unit_id)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        loop.change.moves[f"units/{unit_id}"] = f"history/removed/{unit_id}-{stamp}-{sdd_rev}"
    old = {unit.id: unit for unit in loop.units.units}
    redefined = [each.id for each in designs if each.id in old and _is_redefined(loop, old[each.id], each)]
    loop.units.units = [_unit(loop, design, old.get(design.id)) for design in designs]
    for unit_id in redefined:
        why = f"Its contract or acceptance list changed in sdd@rev{sdd_rev}."
        resets.rework(loop, loop.unit(unit_id), ["coder", "tester"], why)
    test_records.assign_reported_bugs(loop, [*redefined, *diff.units_added])
    rewired = set(diff.units_changed).difference(redefined)
    retested = (rules.dependants(loop.units.units, redefined) | rewired).difference(redefined)
    for unit in loop.units.units:
        if unit.id in retested and unit.status != "blocked":
            resets.retest(loop, unit, f"what it depends on changed in sdd@rev{sdd_rev}")
    loop.units.prd_rev, loop.units.sdd_rev = f"prd@rev{loop.state.designed_for}", f"sdd@rev{sdd_rev}"
    moved = Diff(
        units_added=diff.units_added, units_changed=diff.units_changed, units_removed=diff.units_removed
    )
    if moved != Diff():
        resets.reopen(loop, "the units changed")
    added, changed, removed = map(len, (diff.units_added, diff.units_changed, diff.units_removed))
    summary = f"Units: {added} added, {changed} changed, {removed} removed."
    history.record(loop, "units", {"": loop.units.dumps()}, moved, "system", f"sdd@rev{sdd_rev}", summary)


def _exports(loop: Loop, contract: str) -> Exports:
    found = contracts.exports(contract)
    found.http = [*api_reference.endpoints(api_reference.stored(loop), contract), *(found.http or ())] or None
    return found


def _unit(loop: Loop, design: Design, unit: Unit | None) -> Unit:
    stored = loop.load(contract_path(design.id), Contract)
    contract = Contract(
        unit_id=design.id,
        version=design.contract_hash,
        exports=stored.exports
        if stored and stored.text == design.contract
        else _exports(loop, design.contract),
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
    kind, budget = design.id.rpartition("-")[2], loop.settings.retry_budget
    return Unit.model_validate(
        {"id": design.id, "type": kind, "status": "pending", "retry_budget": budget, **facts}
    )
