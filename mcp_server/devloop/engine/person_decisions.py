"""L3: what a person may decide."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import findings, landed, resets
from mcp_server.devloop.arguments import ResolveArguments
from mcp_server.devloop.documents import spec
from mcp_server.devloop.engine import change_review, creation, session, triage, worktrees
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.models import Bug, Triage
from mcp_server.devloop.questions import answers_to
from mcp_server.devloop.rules import BUG_MOVES, l2_gate_open
from mcp_server.devloop.state import Escalation
from mcp_server.devloop.store import progress, runs, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.workspaces import test_files


def lacking(action: str, what: str) -> MoorageError:
    return MoorageError("INVALID_ARGUMENT", f"{action} needs {what}.", "Add it and try again.")


def resolve(loop: Loop, args: ResolveArguments) -> str:
    """New commands may come with any action."""
    done = _set_commands(loop, args)
    if args.action != "setCommands":
        act = _ACTIONS.get(args.action, _answer)
        done = f"{done} {act(loop, args)}".strip()
    elif not done:
        raise lacking("setCommands", "a command")
    loop.log("human_decision", f"{args.action}: {done}", by="human")
    return done


def _given_commands(args: ResolveArguments) -> dict[str, str | None]:
    """By name. None is a command to remove."""
    given = {}
    for name in ("test", "serve", "setup", "regression", "acceptance"):
        command = getattr(args, f"{name}_command")
        if command is not None:
            given[name] = creation.unless_blank(command)
    return given


def _set_commands(loop: Loop, args: ResolveArguments) -> str:
    """An empty command removes it. The regression command is then the default one."""
    state = loop.state
    given = _given_commands(args)
    if not given:
        return ""
    if "test" in given and not given["test"]:
        raise lacking("A loop", "a test command")
    before = state.commands
    _complete_regression(loop, given)
    state.commands = before.model_copy(update=given)
    creation.protect_judges(loop)
    resets.after_new_commands(loop, given)
    if "test" in given:  # Another command may choose other tests, or name them otherwise.
        test_records.forget_tests(loop, state.work)
    changed = f"Changed {', '.join(f'{name}Command' for name in given)}."
    if "serve" in given and not state.can_serve and state.spec_units:
        spec.write(loop, [], "human")
        return f"{changed} With no service to call, the integration cases are withdrawn."
    return changed


def _complete_regression(loop: Loop, given: dict[str, str | None]) -> None:
    """Add to `given` the regression command that follows from it."""
    state = loop.state
    before = state.commands
    repository = session.repository(loop)
    test = given.get("test") or before.test
    if "test" in given and "regression" not in given and before.regression:
        files = test_files.find(repository, state.base)
        if before.regression == existing_tests.derive_command(before.test, files):
            given["regression"] = existing_tests.derive_command(test, files) or before.regression
    if "regression" not in given or given["regression"]:
        return
    if state.check:
        given["regression"] = state.check.command
    else:
        given["regression"] = existing_tests.command(repository, state.base, test)


def _answer(loop: Loop, args: ResolveArguments) -> str:
    escalation = _escalation_answered_by(loop, args)
    loop.state.escalations.remove(escalation)
    return _ANSWERS[args.action](loop, Reply(escalation, args.text))


def _escalation_answered_by(loop: Loop, args: ResolveArguments) -> Escalation:
    """The first that takes this action, unless the person has named one."""
    meant = [
        escalation for escalation in loop.state.escalations if args.escalation_id in (None, escalation.id)
    ]
    for escalation in meant:
        if any(answer.action == args.action for answer in answers_to(loop, escalation)):
            return escalation
    message = "No such question is open."
    if meant:
        accepted = ", ".join(answer.action for answer in answers_to(loop, meant[0]))
        message = f"The open question ({meant[0].kind}) takes: {accepted}."
    raise MoorageError("INVALID_STATE", message, "See `moorage loop status`.")


class Reply(NamedTuple):
    to: Escalation
    text: str | None


def _retry(loop: Loop, reply: Reply) -> str:
    unit = next((unit for unit in loop.units.units if unit.id == reply.to.unit_id), None)
    if unit and unit.status == "blocked":
        work = loop.state.work[unit.id]
        if work.advice and reply.text:
            work.advice += f"\n{reply.text}"
        elif reply.text:
            work.advice = reply.text
        resets.rework(loop, unit, [], work.reason or "A person gave it more retries.")
        return f"{unit.id} has {unit.retry_budget} more retries."
    if reply.to.kind == "l2_budget":
        loop.units.l2_rounds = 0
        return f"L2 has {loop.units.l2_budget} more rounds."
    return "The loop goes on."


def _adopt(loop: Loop, reply: Reply) -> str:
    work = loop.state.work.get(reply.to.unit_id or "")
    checkout = loop.state.root
    if work and work.checkout:
        checkout = work.checkout
    checkout.trusted = True
    if work and reply.to.kind == "retry_budget":
        work.needs = []
        test_records.forget_tests(loop, [reply.to.unit_id or ""])
    elif not work:
        resets.reopen(loop, "a person changed the worktree")
        if checkout.stage == "ready":
            checkout.stage = "bare"
    _retry(loop, reply)
    return f"What {checkout.root} now holds is taken as it is, and will be tested."


def _give_feedback(loop: Loop, reply: Reply) -> str:
    if not reply.text:
        raise lacking("answer", "text")
    resets.add_feedback(loop, f"{reply.text}\n\n(In answer to: {reply.to.reason})", "human")
    return "The PRD is reopened with your answer."


def _apply(loop: Loop, _reply: Reply) -> str:
    assert loop.state.round, "this answer is offered only while the round stands"
    stored = loop.load(f"{runs.integration_folder(loop.state.round.run_id)}/triage.json", Triage)
    assert stored, "a triage is stored before it is escalated"
    _, detail = triage.apply(loop, stored)
    return detail


def _resume(loop: Loop, *, afresh: bool = False) -> str:
    paused = [step for step in loop.state.steps if step.paused]
    for step in paused:
        if afresh:
            progress.dismiss(loop, step)
        progress.release(loop, step, "a person let it go on")
    return f"Free to go on, under either driver: {', '.join(map(progress.title, paused)) or 'the loop'}."


_ANSWERS: dict[str, Callable[[Loop, Reply], str]] = {
    "retry": _retry,
    "adopt": _adopt,
    "answer": _give_feedback,
    "apply": _apply,
    "resume": lambda loop, _: _resume(loop),
    "restart": lambda loop, _: _resume(loop, afresh=True),
}


def _raise_budget(loop: Loop, args: ResolveArguments) -> str:
    project = loop.project
    state = loop.state
    if not args.token_budget or args.token_budget <= project.token_used:
        raise lacking("raiseBudget", f"a tokenBudget above the {project.token_used:,} already used")
    project.token_budget = args.token_budget
    state.escalations = [escalation for escalation in state.escalations if escalation.kind != "token_budget"]
    if not any(escalation.kind == "paused" for escalation in state.escalations):
        _resume(loop)
    return f"The budget is {project.token_budget:,} tokens, for hosted agents."


def _named_bug(loop: Loop, args: ResolveArguments) -> Bug:
    if bug := test_records.current_bugs(loop).get(args.bug_id or ""):
        return bug
    raise MoorageError("NOT_FOUND", "bugId names no bug of this loop.", "See `moorage loop status`.")


def _file_bug(loop: Loop, args: ResolveArguments) -> str:
    if not args.text:
        raise lacking("fileBug", "text")
    unit_ids = [loop.unit(unit_id).id for unit_id in args.units or ()]  # This refuses an unknown id.
    if not unit_ids and len(loop.units.units) == 1:
        unit_ids = [loop.units.units[0].id]
    bug = test_records.file_bug(loop, "human", args.text, unit_ids, args.severity)
    return f"Filed {bug.id}. {_have_fixed(loop, bug)}"


def _reopen_bug(loop: Loop, args: ResolveArguments) -> str:
    bug = _named_bug(loop, args)
    if bug.status in test_records.UNRESOLVED:
        raise MoorageError("INVALID_STATE", f"{bug.id} is {bug.status} already.", "Nothing needs doing.")
    bug = test_records.move_bug(loop, bug, "open", "human", args.text, duplicate_of=None)
    return f"{bug.id} is open again. {_have_fixed(loop, bug, args.text or '')}"


def _have_fixed(loop: Loop, bug: Bug, note: str = "") -> str:
    report = f"A person reports a bug ({bug.severity}). Mend it, and test for it: {bug.detail} {note}".strip()
    units = [unit for unit in loop.units.units if unit.id in bug.affected_units]
    if not units:
        resets.add_feedback(loop, report, "human")
        return "The architect will find its unit."
    loop.units.l2_rounds = 0
    resets.reopen(loop, "a person reported a bug")
    for unit in units:
        loop.state.work[unit.id].advice = report
        loop.state.escalations = [
            escalation for escalation in loop.state.escalations if escalation.unit_id != unit.id
        ]
        resets.rework(loop, unit, ["coder", "tester"], "A person reported a bug.")
    return f"It goes to {', '.join(unit.id for unit in units)}."


def _withdraw_feedback(loop: Loop, _: ResolveArguments) -> str:
    state = loop.state
    if not state.feedback:
        raise MoorageError(
            "INVALID_STATE",
            "No feedback is waiting: the PRD has taken it in.",
            "Give feedback that reverses it.",
        )
    count = len(state.feedback)
    state.feedback = []
    for step in [step for step in state.steps if step.role == "pm" and state.revisions.prd]:
        progress.withdraw(loop, step, "its feedback was withdrawn")
    if not any(step.paused for step in state.steps):
        state.escalations = [escalation for escalation in state.escalations if escalation.kind != "paused"]
    if state.has_conflict:
        loop.escalate("prd_conflict", "The PRD still marks a conflict, and its answer was withdrawn.")
    pieces = "pieces" if count > 1 else "piece"
    _ship_again(loop)
    if state.shipped:
        return f"Withdrew {count} {pieces} of feedback. The loop is shipped again."
    return f"Withdrew {count} {pieces} of feedback."


def _ship_again(loop: Loop) -> None:
    """L2's pass counts again, if the feedback was all that stood against it and the commit is the same."""
    state = loop.state
    root = state.root
    shipped_at = state.shipped_but_for_feedback
    state.shipped_but_for_feedback = None
    if shipped_at != root.head or not worktrees.is_there(loop, root):
        return
    if not root.trusted:  # The pm has had the worktree, so its files may have changed.
        change_review.settle(loop, root)
    if shipped_at == root.head:
        root.trusted = True
        state.shipped = True


def _close_bug(loop: Loop, args: ResolveArguments) -> str:
    bug = _named_bug(loop, args)
    bugs = test_records.current_bugs(loop)
    status = "duplicate" if args.duplicate_of else args.bug_status
    if status == "duplicate" and (args.duplicate_of not in bugs or args.duplicate_of == bug.id):
        raise lacking("A duplicate", "duplicateOf, the id of another bug")
    if status not in BUG_MOVES[bug.status]:
        raise MoorageError("INVALID_STATE", f"{bug.id} is {bug.status} already.", "Nothing needs doing.")
    test_records.move_bug(loop, bug, status, "human", args.text, duplicate_of=args.duplicate_of)
    return f"{bug.id} is closed as {status}."


def _named_findings(args: ResolveArguments, known: Collection[str], kind: str) -> list[str]:
    if not args.findings:
        raise lacking(args.action, "findings, a list of keys")
    for key in args.findings:
        if key not in known:
            raise MoorageError(
                "NOT_FOUND", f"This loop has no {kind} finding {key[:300]!r}.", "See `moorage loop status`."
            )
    return list(dict.fromkeys(args.findings))


def _accept_findings(loop: Loop, args: ResolveArguments) -> str:
    state = loop.state
    keys = _named_findings(args, {finding.key for finding in state.findings}, "standing")
    for key in keys:
        findings.dismiss(loop, key, args.text or "No reason was given.", by_a_person=True)
    for bug in test_records.bugs_having(loop, *test_records.UNRESOLVED):
        if bug.test_name in keys:
            test_records.move_bug(loop, bug, "wontfix", "human", args.text)
    done = "It is accepted." if len(keys) == 1 else f"{len(keys)} findings are accepted."
    if state.round and state.round.stage in ("triage", "escalated"):
        failures = runs.integration_result(loop, state.round.run_id).failures
        if findings.remaining(state, failures):
            return done
    elif state.round is None and (state.findings or not l2_gate_open(loop.units.units, state.work)):
        return done
    resets.reopen(loop, "a person accepted its findings")
    of_the_run = ("l2_budget", "spec_ambiguous", "low_confidence", "repeated_flake")
    state.escalations = [escalation for escalation in state.escalations if escalation.kind not in of_the_run]
    return f"{done} L2 runs again."


def _reopen_findings(loop: Loop, args: ResolveArguments) -> str:
    keys = _named_findings(args, loop.state.dismissals, "dismissed")
    for key in keys:
        findings.uphold(loop.state, key)
    for bug in test_records.bugs_having(loop, "wontfix"):
        if bug.test_name in keys:
            test_records.move_bug(loop, bug, "open", "human", args.text)
    loop.units.l2_rounds = 0
    resets.reopen(loop, "a person took a dismissal back")
    return "The dismissal is taken back, and no agent can repeat it. L2 runs again."


def _accept(loop: Loop, _: ResolveArguments) -> str:
    if loop.project.status != "shipped":
        raise MoorageError(
            "INVALID_STATE", f"The loop is {loop.project.status}.", "Accept it once it has shipped."
        )
    root = loop.state.root
    for unit in loop.units.units:
        worktrees.drop_merged_branch(loop, f"{root.branch}-{unit.id}")
    if worktrees.clean_up(loop, root):
        root.root = None
    loop.move("shipped-final", "human")
    done = (
        f"The loop is final. {root.branch} is yours to merge, or to land with `moorage loop land {loop.id}`."
    )
    if target := landed.target_of(loop):
        done = f"The loop is final, and has landed on {target}."
    if root.root:
        done += f" Its worktree stays: {root.root}"
    return done


def _abandon(loop: Loop, _: ResolveArguments) -> str:
    loop.move("abandoned", "human")
    resets.reopen(loop, "the loop was abandoned")
    for checkout in loop.state.checkouts:
        resets.cancel_job(loop, checkout)
    for step in list(loop.state.steps):
        progress.withdraw(loop, step, "the loop was abandoned")
    loop.state.escalations = []
    return "The loop is abandoned. Its branches and worktrees are kept; `moorage cleanup` removes a worktree."


_ACTIONS: dict[str, Callable[[Loop, ResolveArguments], str]] = {
    "raiseBudget": _raise_budget,
    "fileBug": _file_bug,
    "closeBug": _close_bug,
    "reopenBug": _reopen_bug,
    "acceptFinding": _accept_findings,
    "reopenFinding": _reopen_findings,
    "withdrawFeedback": _withdraw_feedback,
    "accept": _accept,
    "abandon": _abandon,
}
