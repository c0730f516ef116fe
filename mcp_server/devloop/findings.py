"""What the host found at L2 that no case asked for, and who has dismissed or upheld it.

A finding is an unlisted field of a response, or what a probe saw. The bug-triager may dismiss one that is only
likely a fault. A person may dismiss any, and may uphold one, which no agent can then dismiss.
"""

import hashlib
from collections.abc import Collection
from typing import Any

from mcp_server.devloop.models import CaseFailure
from mcp_server.devloop.state import Finding, State
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import excerpt

MOST_KEPT = 200


def short_key(key: str) -> str:
    """At most 300 characters, and still different for each key."""
    if len(key) <= 300:
        return key
    return f"{key[:280]}+{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def not_reached(finding: Finding, report: dict[str, Any]) -> list[str]:
    """What the probes that found it asked, and those of this report did not."""
    topics = [need for need in finding.needs if need not in report["covered"]]
    gaps = [gap for need in finding.needs for gap in report["gaps"].get(need, [])]
    return list(dict.fromkeys(topics + [gap for gap in gaps if gap not in finding.gaps]))


def is_for_a_person(state: State, finding: Finding) -> bool:
    """Whether only a person can dismiss it."""
    return finding.is_certain or finding.key in state.upheld_findings


def is_dismissed(state: State, finding: Finding) -> bool:
    dismissal = state.dismissals.get(finding.key)
    if dismissal is None:
        return False
    return dismissal.dismissed_by == "human" or not is_for_a_person(state, finding)


def dismissed_by_a_person(state: State) -> list[str]:
    return [key for key, finding in state.dismissals.items() if finding.dismissed_by == "human"]


def open_to_the_triager(state: State) -> set[str]:
    """The keys of the standing findings that the bug-triager may dismiss."""
    return {finding.key for finding in state.findings if not is_for_a_person(state, finding)}


def take_in(state: State, found: list[Finding]) -> list[CaseFailure]:
    """Keep those that nobody has dismissed, and give them as failures of the run. Each is named by its key."""
    by_key = {finding.key: finding for finding in found if not is_dismissed(state, finding)}
    state.findings = sorted(by_key.values(), key=lambda finding: not finding.is_certain)[:MOST_KEPT]
    failures = []
    for finding in state.findings:
        state.dismissals.pop(finding.key, None)  # It was only likely when the triager dismissed it.
        failures.append(
            CaseFailure(
                case=finding.key,
                failed_step=0,
                got=finding.evidence,
                involves=[],
                stderr_excerpt="",
                problem=f"{_label(state, finding)}: {finding.problem}",
            )
        )
    return failures


def _label(state: State, finding: Finding) -> str:
    if finding.is_certain:
        return "Certain finding"
    if is_for_a_person(state, finding):
        return "Likely finding, whose dismissal the user has taken back"
    return "Likely finding"


def dismiss(loop: Loop, key: str, reason: str, *, by_a_person: bool) -> None:
    state = loop.state
    finding = next(finding for finding in state.findings if finding.key == key)
    state.findings.remove(finding)
    finding.dismissed_by = "human" if by_a_person else "bug-triager"
    finding.reason = excerpt(reason.strip(), 500)
    state.dismissals[key] = finding
    state.upheld_findings = [upheld for upheld in state.upheld_findings if upheld != key]
    loop.log("finding_dismissed", f"Dismissed: {finding.problem} Why: {reason}", by=finding.dismissed_by)


def uphold(state: State, key: str) -> None:
    """Take a dismissal back."""
    finding = state.dismissals.pop(key)
    state.findings.append(finding.model_copy(update={"dismissed_by": None, "reason": None}))
    state.upheld_findings.append(key)


def remaining(state: State, failures: list[CaseFailure], also: Collection[str] = ()) -> list[CaseFailure]:
    """The failures that are not dismissed, nor named in `also`."""
    return [
        failure for failure in failures if failure.case not in state.dismissals and failure.case not in also
    ]
