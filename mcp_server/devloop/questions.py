"""An escalation as a question to a person, with the answers that each kind takes."""

from mcp_server.devloop.results import Answer, Question
from mcp_server.devloop.state import Escalation, EscalationKind
from mcp_server.devloop.store.loops import Loop

_RETRY = Answer(action="retry", label="Try again")
_ADOPT = Answer(action="adopt", label="I changed the worktree myself: test it as it is")
_ANSWER = Answer(action="answer", label="Answer, and have the PRD revised", needs="text")
ANSWERS: dict[EscalationKind, tuple[Answer, ...]] = {
    "prd_conflict": (_ANSWER, _RETRY),
    "retry_budget": (_RETRY, _ADOPT),
    "l2_budget": (_RETRY, _ADOPT, _ANSWER),
    "token_budget": (Answer(action="raiseBudget", label="Raise the budget", needs="tokenBudget"),),
    "spec_ambiguous": (_ANSWER, _RETRY, _ADOPT),
    "low_confidence": (Answer(action="apply", label="Apply the triage"), _ANSWER, _RETRY, _ADOPT),
    "repeated_flake": (_RETRY, _ANSWER, _ADOPT),
    "setup_failed": (_RETRY, _ADOPT),
    "host_failed": (_RETRY,),
    "paused": (
        Answer(action="resume", label="Resume where they stopped"),
        Answer(action="restart", label="Start their steps afresh"),
    ),
}


def answers_to(loop: Loop, escalation: Escalation) -> list[Answer]:
    barred = set()
    if escalation.kind == "prd_conflict" and loop.state.has_conflict:
        barred.add("retry")
    if loop.state.round is None:
        barred.add("apply")
    return [answer for answer in ANSWERS[escalation.kind] if answer.action not in barred]


def first_open(loop: Loop) -> Question | None:
    if not loop.state.escalations:
        return None
    escalation = loop.state.escalations[0]
    return Question(
        id=escalation.id,
        kind=escalation.kind,
        reason=escalation.reason,
        unit_id=escalation.unit_id,
        answers=answers_to(loop, escalation),
    )
