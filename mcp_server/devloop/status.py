"""A loop as people and agents see it. Nothing here grows with the length of its timeline."""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Literal

from mcp_server.activities import workers
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import landed, questions, rules
from mcp_server.devloop.judge.verdicts import NO_PROOF, PROVE_NOTHING
from mcp_server.devloop.models import Event, Unit
from mcp_server.devloop.results import (
    AgentProgress,
    LoopSummary,
    OpenBug,
    RunningJob,
    ShownFinding,
    Status,
    Tried,
)
from mcp_server.devloop.state import Commands, Job, Step
from mcp_server.devloop.store import logs, loops, progress, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import wire
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.wire import PageArguments, excerpt

METERING = "token_used counts hosted agents only. A client's own tokens are not metered."
SHOWN = 12
ROOM_FOR_FINDINGS = 9000


@contextmanager
def observing(host: Host, loop_id: str) -> Iterator[Loop]:
    """The loop held still, with the agents of a dead controller shown for what they are."""
    with loops.viewing(host, loop_id) as loop:
        if not _has_orphans(loop) and not landed.unlogged(loop):
            yield loop
            return
    from mcp_server.devloop.engine import advance

    with loops.editing(host, loop_id) as loop:
        advance.notice_absences(loop)
        landed.log(loop)
    with loops.viewing(host, loop_id) as loop:
        yield loop


def _has_orphans(loop: Loop) -> bool:
    if any(
        step.holder and not step.hosted and not loop.host.is_attached(step.holder)
        for step in loop.state.steps
    ):
        return True
    if not any(step.hosted for step in loop.state.steps):
        return False
    from mcp_server.devloop.engine import advance

    return bool(advance.orphans(loop))


def jobs(loop: Loop) -> list[RunningJob]:
    state = loop.state
    running: list[tuple[str | None, Job]] = []
    for checkout in (state.root, state.baseline, state.fresh):
        if checkout and checkout.job:
            running.append((None, checkout.job))
    for unit_id, work in state.work.items():
        if work.checkout and work.checkout.job:
            running.append((unit_id, work.checkout.job))
    if state.round and state.round.service:
        running.append((None, state.round.service))
    return [
        RunningJob(kind=job.kind, unit_id=unit_id or job.unit_id, activity_id=job.activity_id)
        for unit_id, job in running[:32]
    ]


def events(loop: Loop, before: int | None = None) -> Iterator[tuple[Event, int]]:
    """The newest first, each with its offset."""
    for line, offset in logs.lines_before(loop.folder / logs.TIMELINE, before):
        if event := logs.parse(Event, line):
            yield event, offset


def live_controller(loop: Loop) -> str | None:
    if workers.observe(loop.host, loop.state.controller) == "alive":
        return loop.state.controller
    return None


def _agent(loop: Loop, step: Step) -> AgentProgress | None:
    state = progress.state_of(loop, step)
    if state is None:
        return None
    summary = progress.title(step)
    if state.total_steps:
        summary += f" {state.current_step + 1}/{state.total_steps} {state.doing}"
    return AgentProgress(
        step_id=step.id,
        role=step.role,
        unit_id=step.unit_id,
        status=state.status,
        hosted=step.hosted,
        session_id=step.holder,
        current_step=state.current_step,
        total_steps=state.total_steps,
        progress=summary,
    )


def _summary(loop: Loop) -> LoopSummary:
    return LoopSummary(
        id=loop.id,
        name=loop.project.name,
        status=loop.project.status,
        project=loop.project,
        project_id=loop.state.project_id,
        branch=loop.state.root.branch,
        landed_on=_landed_on(loop),
        held_for_request_id=landed.awaited_approval(loop) if loop.state.shipped else None,
        unit_counts=Counter(unit.status for unit in loop.units.units),
        driver=driver_of(loop),
    )


def _landed_on(loop: Loop) -> str | None:
    if loop.state.shipped:
        with suppress(MoorageError, OSError):  # A loop is still listed when its repository has gone.
            return landed.target_of(loop)
    return None


def driver_of(loop: Loop) -> Literal["hosted", "client", "nobody"]:
    if live_controller(loop):
        return "hosted"
    client = loop.state.driving_session
    if client and loop.host.is_attached(client):
        return "client"
    return "nobody"


def _was_hosted(loop: Loop) -> bool:
    return bool(loop.state.escalations and loop.state.controller) and driver_of(loop) != "client"


def warnings(loop: Loop) -> list[str]:
    unproven = [unit_id for unit_id, work in loop.state.work.items() if work.proves_nothing]
    sentences = [f"{unit_id}: {PROVE_NOTHING}" for unit_id in unproven[:SHOWN]]
    undecided = [unit_id for unit_id, work in loop.state.work.items() if work.needs_code_to_load]
    if undecided:
        sentences.append(f"{excerpt(', '.join(undecided), 300)}: {NO_PROOF}")
    spared = [
        f"{unit_id}: {excerpt(line, 150)}"
        for unit_id, work in loop.state.work.items()
        for line in work.lines_without_a_test
    ]
    if spared:
        named = excerpt("; ".join(spared), 600)
        sentences.append(f"Acceptance lines that were spared a test ({len(spared)}): {named}")
    failed_landing = landed.note_on_failed_landing(loop)
    if failed_landing:
        sentences.append(failed_landing)
    if later := landed.note_on_later_commits(loop):
        sentences.append(later)
    return sentences


def tried(loop: Loop) -> Tried | None:
    """None for a loop that has not shipped, or that an earlier release shipped."""
    figures = loop.state.figures
    if not (figures and loop.state.shipped):
        return None
    not_probed = figures.not_probed[:SHOWN]
    if len(figures.not_probed) > SHOWN:
        not_probed.append(f"And {len(figures.not_probed) - SHOWN} more, in loop.json.")
    return Tried(
        tests=figures.tests, cases=figures.cases, probes=figures.probes, not_probed=not_probed or None
    )


def shown_findings(loop: Loop) -> list[ShownFinding]:
    """As many as fit, those that stand first. Evidence is given with the room that is left."""
    every = [*loop.state.findings, *loop.state.dismissals.values()]
    room = ROOM_FOR_FINDINGS
    shown: list[ShownFinding] = []
    for finding in every:
        brief = ShownFinding(**finding.model_dump(exclude={"evidence"}))
        brief.problem = excerpt(brief.problem, 300)
        room -= len(wire.dumps(brief.to_wire()))
        if room < 0:
            return shown
        shown.append(brief)
    for brief, finding in zip(shown, every, strict=True):
        room -= len(wire.dumps(finding.evidence))
        if room > 0:
            brief.evidence = finding.evidence
    return shown


def _why_pending(loop: Loop, unit: Unit) -> str | None:
    if unit.status != "pending":
        return None
    work = loop.state.work[unit.id]
    why = f"awaits its {work.needs[0]}" if work.needs else "awaits only a retest"
    awaited = [unit_id for unit_id in unit.depends_on if loop.unit(unit_id).status != "passed"]
    if awaited:
        why += f", after {', '.join(awaited)}"
    if work.why_pending:
        why += f": {work.why_pending}"
    return excerpt(why, 200)


def paused_in(host: Host, project_id: str) -> list[str]:
    """The project's loops that have a step which nobody is working on, though somebody began it."""
    loop_ids = []
    for folder in loops.folders(host):
        with suppress(MoorageError):
            if loops.project_of(host, folder) != project_id:
                continue
            loop = loops.read(host, folder.name)
            if not loop.is_closed and (_has_orphans(loop) or _has_stopped_step(loop)):
                loop_ids.append(loop.id)
    return loop_ids


def _has_stopped_step(loop: Loop) -> bool:
    states = (progress.state_of(loop, step) for step in loop.state.steps)
    return any(state and state.status in ("paused", "error") for state in states)


def _shown_commands(loop: Loop) -> Commands:
    shown = dict(loop.state.commands)
    for name, command in loop.state.commands:
        if command:
            shown[name] = excerpt(loop.secrets.mask_command(command), 300)
    return Commands(**shown)


def describe(loop: Loop, cursor: str | None) -> Status:
    state = loop.state
    unresolved = test_records.bugs_having(loop, *test_records.UNRESOLVED)
    steps = [*state.steps, *reversed(state.finished[-3:])][:32]
    findings = shown_findings(loop)
    status = Status(
        **{name: value for name, value in _summary(loop) if name in Status.model_fields},
        dir=str(loop.folder),
        root=state.root.root,
        l2_gate_open=rules.l2_gate_open(loop.units.units, state.work),
        l2_rounds=loop.units.l2_rounds,
        l2_budget=loop.units.l2_budget,
        revisions=state.revisions,
        commands=_shown_commands(loop),
        agents=list(filter(None, (_agent(loop, step) for step in steps))),
        jobs=jobs(loop),
        open_bugs=[OpenBug.model_validate(bug, from_attributes=True) for bug in unresolved[-SHOWN:]],
        open_bug_count=len(unresolved),
        findings=findings or None,
        findings_left_out=len(state.findings) + len(state.dismissals) - len(findings) or None,
        tried=tried(loop),
        escalation=questions.first_open(loop),
        controller_activity_id=live_controller(loop),
        was_hosted=_was_hosted(loop) or None,
        waiting_feedback=[excerpt(text, 300) for text in state.feedback[:SHOWN]] or None,
        cache_read_tokens=state.cache_read_tokens or None,
        warnings=warnings(loop) or None,
        metering=METERING,
        recent=[event for event, _ in islice(events(loop), 4)],
        units=[],
    )
    _add_page_of_units(status, loop, cursor)
    return status


def _add_page_of_units(status: Status, loop: Loop, cursor: str | None) -> None:
    """As many as fit beside the rest of the status, and at least one."""
    room = wire.MAX_RESULT_CHARACTERS - 1000 - len(wire.dumps(status.to_wire()))
    status.units = []
    unit_ids = zlib.crc32(" ".join(unit.id for unit in loop.units.units).encode())
    earlier_ids, start = map(int, wire.last_key(cursor, int, int) or (unit_ids, 0))
    if earlier_ids != unit_ids:
        start = 0  # A revision may put units anywhere in the list, so only beginning again skips none.
    for position, unit in enumerate(loop.units.units[start:], start):
        unit = unit.model_copy(update={"reason": _why_pending(loop, unit)})
        room -= len(unit.dumps(None))
        if room < 0 and status.units:
            status.next_cursor = wire.cursor_of((unit_ids, position))
            break
        status.units.append(unit)


def list_loops(call: Call, cursor: str | None) -> Status:
    """Newest first: the project's loops, or for a person outside any, all."""
    summaries = []
    unreadable = []
    for folder in loops.folders(call.host):
        if call.opened is None or loops.project_of(call.host, folder) == call.opened.project_id:
            try:
                with observing(call.host, folder.name) as loop:
                    summaries.append(_summary(loop))
            except MoorageError as error:
                unreadable.append(excerpt(error.message, 400))
    shown, next_cursor = wire.page_of_list(
        summaries,
        PageArguments(cursor=cursor, limit=1000),
        key=lambda summary: (summary.project.created_at, summary.id),
        show=wire.unchanged,
        descending=True,
    )
    return Status(loops=shown, unreadable=unreadable[:10] or None, next_cursor=next_cursor)
