"""The client's driver: `next`, `finishStep` and the documents that a role hands in."""

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import briefs, landing_check, questions, status, todo_lists
from mcp_server.devloop.arguments import FinishArguments, NextArguments, TodoArguments, WriteArguments
from mcp_server.devloop.documents import history, site, writing
from mcp_server.devloop.engine import advance, finishing, project_defaults, session, steps
from mcp_server.devloop.models import Diff, Role, Source, TodoItem, TodoList
from mcp_server.devloop.results import Finished, Next, StepView, Written
from mcp_server.devloop.state import Step
from mcp_server.devloop.store import logs, loops, progress
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import wire
from mcp_server.host.call import Call
from mcp_server.host.records import journal
from mcp_server.vcs import objects

POLL_SECONDS = 0.05


def next_step(call: Call, args: NextArguments) -> Next:
    """The answer is saved with the step that it takes, so a repeat of a call that had to wait takes no other."""
    assert call.entry
    assert call.entry.operation_id
    receipt = f".receipts/{journal.lock_name(call.session.id, call.entry.operation_id)}.json"
    with loops.editing(call.host, args.loop_id) as loop:
        if stored := loop.read(receipt):
            return Next.model_validate_json(stored)
        answer = _advance_and_take(loop, call.session.id, args)
        if answer.state == "waiting":
            return answer
        if call.entry.operation_id != call.entry.id:
            loop.write(receipt, answer.model_dump_json())
        given = answer.detail
        if answer.step:
            given = f"{answer.step.role} {answer.step.unit_id or ''} ({answer.step.id})"
        logs.stream(loop.folder, f"[{call.session.id}] {answer.state}: {given}")
        return answer


def _advance_and_take(loop: Loop, me: str, args: NextArguments) -> Next:
    if loop.project.status == "abandoned":
        raise MoorageError("INVALID_STATE", "A person has abandoned this loop.", "Stop work on it.")
    advance.notice_absences(loop, me)
    loop.state.driving_session = me
    holding = any(step.holder == me for step in loop.state.steps) and not args.another
    offers = advance.advance(loop, wanted=0 if holding else 1)
    mine = [step for step in loop.state.steps if step.holder == me and not args.another]
    if question := questions.first_open(loop):
        advice = (
            f"Tell the user; only they can answer, with `moorage loop resolve {loop.id}` or in the console."
        )
        return Next(state="blocked", escalation=question, detail=advice)
    if mine:
        return _step(loop, mine[0])
    if offers:
        return _step(loop, steps.take(loop, offers[0], me))
    if loop.state.shipped:
        return _done(loop)
    busy = [progress.title(step) for step in loop.state.steps if step.holder]
    detail = "Nothing is free yet: call again."
    if busy:
        detail += f" Under way: {wire.excerpt(', '.join(busy), 1000)}."
    return Next(state="waiting", jobs=status.jobs(loop), detail=detail)


def wait_for_step(call: Call, args: NextArguments, result: Next) -> Next:
    def look() -> bool:
        nonlocal result
        if not call.channel.cancelled.wait(POLL_SECONDS):
            result = next_step(call, args)
        return result.state != "waiting"

    if result.state == "waiting" and args.wait_seconds:
        call.wait(look, args.wait_seconds, "Waiting for the loop's tests")
    if result.step:
        # Even a whole brief is noted as given, so that a later lean one can leave its sections out.
        lean = briefs.without_repeats(result.step.brief, call.caller.already_given)
        if args.lean:
            result.step.brief = lean
    return result


def _step(loop: Loop, step: Step) -> Next:
    root = advance.checkout_of(loop, step.unit_id).root or ""
    view = StepView(
        id=step.id,
        role=step.role,
        unit_id=step.unit_id,
        root=root,
        brief=progress.brief_of(loop, step),
        brief_file=str(loop.folder / progress.brief_path(step)),
    )
    if loop.read(progress.brief_path(step)) is None:  # Release 0.1.0 began the step.
        loop.write(progress.brief_path(step), view.brief)
    return Next(state="step", step=view)


def _done(loop: Loop) -> Next:
    root = loop.state.root
    shipped_before = loop.state.shipped_commits[:-1]
    since = shipped_before[-1] if shipped_before else loop.state.base
    stat = objects.diffstat(session.repository(loop), since, root.head)
    projects_check = project_defaults.in_force(loop.host, loop.state.project_id).settings.check
    passed = (
        f"The integration tests passed at {root.head[:12]}. Nothing was merged into the user's branch: "
        f"that is their decision, with `moorage loop land {loop.id}`, "
        f"which first runs {landing_check.description(loop, projects_check)}."
    )
    if since != loop.state.base:
        passed += f" The diffstat is since it last shipped, at {since[:12]}."
    dismissed = [finding.model_copy(update={"evidence": None}) for finding in status.shown_findings(loop)]
    if dismissed:
        passed += f" Tell the user what was dismissed ({len(loop.state.dismissals)}), and why."
    return Next(
        state="done",
        branch=root.branch,
        diffstat=stat,
        merge=f"moorage loop land {loop.id}",
        tried=status.tried(loop),
        dismissed=dismissed or None,
        detail=" ".join([passed, *status.warnings(loop)]),
    )


def finish_step(call: Call, loop: Loop, args: FinishArguments) -> Finished:
    if any(step.id == args.step_id for step in loop.state.finished):
        return Finished(accepted=True, detail="This step is finished already.")
    step = steps.held(call, loop, args.step_id)
    if args.release and step.hosted:
        advance.pause(loop, [step], f"It gave up: {args.summary or 'no reason was given'}")
        return Finished(accepted=False, detail="The step now waits for a person.")
    if args.release:
        progress.release(loop, step, args.summary or "it was released")
        return Finished(accepted=False, detail="The step was released. Its worktree keeps what you changed.")
    finishing.finish(loop, step, args.summary, _dispute(args))
    logs.stream(loop.folder, f"[{step.name}] handed in: {args.summary or ''}")
    return Finished(
        accepted=True, detail="Accepted. Whether anything passes is up to the host's own test run."
    )


def _dispute(args: FinishArguments) -> str | None:
    """Why the coder holds the tests to be wrong, if it does."""
    if args.dispute_tests is True:
        return args.summary or "no reason was given"
    return args.dispute_tests or None


def author(call: Call, loop: Loop, role: Role) -> Source:
    steps.require_role(call, loop, role)
    if call.is_unguarded_person:
        return "human"
    return progress.source_of(role)


def write_doc(call: Call, loop: Loop, args: WriteArguments) -> Written:
    by = author(call, loop, "pm" if args.doc == "prd" else "architect")
    rev: int = getattr(loop.state.revisions, args.doc)
    if args.expected_rev not in (None, rev):
        raise MoorageError(
            "INVALID_STATE",
            f"The {args.doc.upper()} is at revision {rev}, and this call expected {args.expected_rev}.",
            "Read it again, and redo your change on that.",
            details={"rev": rev},
        )
    draft = writing.with_draft(loop, args.doc, args.pages)
    revision = writing.propose(loop, args.doc, draft)
    note = _remarks(revision)
    if args.doc == "prd":
        faulty = {path for path, _ in revision.problems}
        progress.note_done(
            loop,
            *(todo_lists.page_item(path) for path in draft if path in revision.after and path not in faulty),
        )
    if not args.commit:
        writing.save_draft(loop, args.doc, draft)
        return Written(
            rev=rev,
            draft=history.within(sorted(draft), 8000),
            problems=history.listed(revision.problems),
            note=note,
        )
    diff = writing.commit(loop, revision, by, args.summary)
    writing.save_draft(loop, args.doc, None)
    if args.doc == "prd":
        progress.note_done(loop, todo_lists.PRD)
        loop.state.prd = "site"
    else:
        progress.note_done(loop, todo_lists.SDD)
    if getattr(loop.state.revisions, args.doc) == rev:
        note = "Nothing differs from the present revision, so there is no new one."
    # The changelog has the whole of a long diff.
    shown = Diff(**{name: history.within(names, 4000) for name, names in diff})
    return Written(rev=getattr(loop.state.revisions, args.doc), diff=shown, note=note)


def _remarks(revision: writing.Revision) -> str | None:
    """What the author should know, though it is no reason to refuse."""
    remarks = []
    disarmed = ", ".join(path for path, page in revision.after.items() if page.was_active)
    if disarmed:
        remarks.append(f"Scripts and other active content were removed from {wire.excerpt(disarmed, 1000)}.")
    broken = ", ".join(site.broken_links(revision.after))
    if broken:
        remarks.append(f"These links lead to no page: {wire.excerpt(broken, 1000)}.")
    return " ".join(remarks) or None


def update_todo(call: Call, loop: Loop, args: TodoArguments) -> TodoList:
    step = steps.held(call, loop, args.step_id)
    if args.id and args.status and not args.items:
        return progress.mark_todo(loop, step, args.id, args.status, args.output_ref, args.error)
    items = [
        TodoItem(**{**dict(item), "id": item.id or f"step-{number:03}"})
        for number, item in enumerate(args.items or (), 1)
    ]
    if not items or args.id or len({item.id for item in items}) < len(items):
        raise MoorageError(
            "INVALID_ARGUMENT",
            "Pass either items, each with an id of its own, or one id and its status.",
            "Call again.",
        )
    return progress.write_todo(loop, step, items)
