"""Checking a triage against the run's own files, and acting on it."""

from collections.abc import Iterator
from html import escape

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import findings, resets
from mcp_server.devloop.arguments import Dismissal
from mcp_server.devloop.documents import contracts, history, sdd, units, writing
from mcp_server.devloop.engine import change_review, integration_testing
from mcp_server.devloop.models import CaseFailure, Contract, Patch, Triage
from mcp_server.devloop.state import EscalationKind, Round
from mcp_server.devloop.store import progress, runs, test_records
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import dumps, excerpt

TRUSTED_CONFIDENCE = 0.5


def submit(loop: Loop, triage: Triage | None, dismissals: list[Dismissal]) -> tuple[str, str]:
    """Gives what the host did, as a word and as a sentence."""
    current = loop.state.round
    if current is None or current.stage != "triage":
        raise MoorageError("INVALID_STATE", "No L2 run is waiting for a triage.", "Call devloop.next.")
    failures = runs.integration_result(loop, current.run_id).failures
    left = findings.remaining(loop.state, failures, {dismissal.key for dismissal in dismissals})
    problems = list(_problems_of_dismissals(loop, dismissals, left, triage))
    if triage and left:
        problems += _problems(loop, current, triage)
    if problems:
        raise history.refusal("triage", problems)
    for key, reason in {dismissal.key: dismissal.reason for dismissal in dismissals}.items():
        findings.dismiss(loop, key, reason, by_a_person=False)
    if triage is None:
        return _ship(loop, current)
    if current.is_free:
        current.is_free = False
        integration_testing.count_as_failed(loop, current.run_id, left)
    triage.model_fields_set.add("proposed_sdd_patch")  # So that it is stored even when it is null.
    folder = runs.integration_folder(current.run_id)
    loop.write(f"{folder}/triage.json", triage)
    loop.log("triaged", f"{triage.category}: {triage.root_cause}", f"{folder}/triage.json", "bug-triager")
    test_records.classify(loop, [failure.case for failure in left], triage)
    _finish_step(loop, excerpt(triage.root_cause, 200))
    doubt = _doubt_about(loop, triage)
    if doubt is None:
        return apply(loop, triage)
    kind, why = doubt
    current.stage = "escalated"
    loop.escalate(kind, f"{why}: {triage.root_cause} (see {folder}/triage.json)")
    return "escalated", f"{why}, so a person decides."


def _finish_step(loop: Loop, summary: str) -> None:
    for step in [step for step in loop.state.steps if step.role == "bug-triager"]:
        progress.finish(loop, step, summary)


def _ship(loop: Loop, current: Round) -> tuple[str, str]:
    """All else has passed at this commit, so nothing runs again."""
    result = runs.integration_result(loop, current.run_id)
    _finish_step(loop, "Every finding is dismissed.")
    change_review.settle(loop, loop.state.root)  # This undoes what the triager may have changed.
    may_have_more = len(result.failures) >= findings.MOST_KEPT
    if may_have_more or not current.is_free or loop.state.root.head != result.commit:
        loop.state.round = None
        return "rerun", "The findings are dismissed. L2 runs again."
    result.ok = True
    result.failures = []
    loop.write(f"{runs.integration_folder(current.run_id)}/result.json", result)
    integration_testing.ship(loop, current)
    loop.refresh_status()
    return "shipped", "Every finding is dismissed, so the loop has shipped. The user will see your reasons."


def _problems_of_dismissals(
    loop: Loop, dismissals: list[Dismissal], left: list[CaseFailure], triage: Triage | None
) -> Iterator[tuple[str, str]]:
    dismissible = findings.open_to_the_triager(loop.state)
    standing = {finding.key for finding in loop.state.findings}
    for dismissal in dismissals:
        key = excerpt(dismissal.key, 300)
        if dismissal.key not in standing:
            yield "dismiss", f"{key!r} is not the key of a standing finding of this run"
        elif dismissal.key not in dismissible:
            yield "dismiss", f"only a person can dismiss {key!r}: use spec_ambiguous to ask one"
        elif len(dismissal.reason.strip()) < 20:
            yield "dismiss", f"say in at least 20 characters why {key!r} is no fault"
    if left and triage is None:
        names = excerpt(", ".join(failure.case for failure in left), 1000)
        yield "triage", f"these are not dismissed, so they need one: {names}"
    if triage and not left:
        yield "triage", "everything is dismissed, so leave it out"


def _doubt_about(loop: Loop, triage: Triage) -> tuple[EscalationKind, str] | None:
    """Why a person must decide, if one must."""
    if triage.category == "spec_ambiguous":
        return "spec_ambiguous", "The specification, a case or a check may be wrong"
    if triage.confidence < TRUSTED_CONFIDENCE:
        return "low_confidence", f"The triage ({triage.category}) is unsure"
    if triage.category == "infra_flake" and loop.state.flaked:
        return "repeated_flake", "A rerun has failed too"
    return None


def apply(loop: Loop, triage: Triage) -> tuple[str, str]:
    loop.state.round = None
    loop.state.flaked = triage.category == "infra_flake"
    if loop.state.flaked:
        return "rerun", "L2 runs again, once."
    folder = runs.integration_folder(triage.run_id)
    why = f"L2 failed in {folder}/result.json. The triage says: {triage.root_cause}"
    affected = list(triage.affected_units)
    action = "reset"
    detail = ""
    patch = triage.proposed_sdd_patch
    if patch:
        target = _target(patch)
        _patch(loop, target, patch, triage.root_cause)
        affected.append(target)
        action = "patched"
        detail = f"The contract of {target} was patched, as sdd@rev{loop.state.revisions.sdd}. "
    affected = list(dict.fromkeys(affected))
    for unit_id in affected:
        resets.rework(loop, loop.unit(unit_id), ["coder"], why)
    return action, f"{detail}Back to their coders: {excerpt(', '.join(affected), 2000)}."


def _target(patch: Patch) -> str:
    """The unit that a patch names, as `auth-be`, `#auth-be`, `index.html#auth-be` or `unit/auth-be`."""
    return patch.target_section.strip().replace("#", "/").rpartition("/")[2]


def _contract_text(loop: Loop, unit_id: str) -> str:
    contract = loop.load(units.contract_path(unit_id), Contract)
    return contract.text if contract else ""


def _patched(contract: str, patch: Patch) -> str:
    text = contracts.normalise(patch.text)
    if patch.op == "append":
        return f"{contract}\n{text}"
    return text


def _changes_contract(loop: Loop, patch: Patch) -> bool:
    if not patch.text.strip():
        return False
    contract = _contract_text(loop, _target(patch))
    return _patched(contract, patch) != contract


def _patch(loop: Loop, target: str, patch: Patch, summary: str) -> None:
    revision = writing.propose(loop, "sdd", {})
    for page in revision.after.values():
        for unit_id, section in sdd.unit_sections(page):
            if unit_id != target:
                continue
            block = section.css_first("pre[data-contract]")
            if block:
                block.inner_html = escape(_patched(_contract_text(loop, target), patch))
    revision.designs, _ = sdd.read(revision.after, loop.state.revisions.prd)
    writing.commit(loop, revision, "bug-triager", excerpt(summary, 280), "triage_patch")


def _problems(loop: Loop, current: Round, triage: Triage) -> Iterator[tuple[str, str]]:
    unit_ids = {unit.id for unit in loop.units.units}
    if triage.run_id != current.run_id:
        yield "run_id", f"the run to triage is {current.run_id}"
    if len(triage.root_cause.strip()) < 20:
        yield "root_cause", "explain it in at least 20 characters"
    if not 0 <= triage.confidence <= 1:
        yield "confidence", "it must be from 0 to 1"
    for unit_id in set(triage.affected_units) - unit_ids:
        yield "affected_units", f"{unit_id!r} is not a unit"
    if triage.category == "impl_bug" and not triage.affected_units:
        yield "affected_units", "impl_bug needs the units whose code is wrong"
    for why in _patch_problems(loop, triage, unit_ids):
        yield "proposed_sdd_patch", why
    if len(triage.evidence) > 50:
        yield "evidence", "quote at most 50 strings from the run's files or the SDD"
        return
    texts = list(_sources(loop, current.run_id))
    for quote in triage.evidence:
        if not quote.strip() or not any(quote in text for text in texts):
            yield "evidence", f"{excerpt(quote, 200)!r} is not in the run's files or the SDD: copy it exactly"


def _patch_problems(loop: Loop, triage: Triage, unit_ids: set[str]) -> Iterator[str]:
    patch = triage.proposed_sdd_patch
    if patch is None:
        if triage.category == "contract_mismatch":
            yield "contract_mismatch needs a patch"
    elif triage.category in ("impl_bug", "infra_flake"):
        yield f"it must be null for {triage.category}"
    elif _target(patch) not in unit_ids:
        yield f"target_section must be a unit's id, and {patch.target_section!r} is not"
    elif patch.op not in ("replace", "append"):
        yield 'op must be "replace" or "append"'
    elif not _changes_contract(loop, patch):
        yield "its text must change the contract"


def _sources(loop: Loop, run_id: str) -> Iterator[str]:
    """Each as it is on disk, and as it reads once JSON's escapes and HTML's entities are decoded."""
    for file in (loop.folder / runs.integration_folder(run_id)).iterdir():
        yield read_text(file) or ""
    for failure in runs.integration_result(loop, run_id).failures:
        yield from (failure.problem, failure.stderr_excerpt, dumps(failure.got))
    revision = writing.propose(loop, "sdd", {})
    yield from revision.stored.values()
    yield from (page.article.text() for page in revision.after.values())
    yield from (design.contract for design in revision.designs)
