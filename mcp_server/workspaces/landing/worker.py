"""A landing's worker. It takes turns with the others at the queue, and copies its own checks' output to its log."""

import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from mcp_server.activities import registry, workers
from mcp_server.activities.models import HELD_EXIT_CODE
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, workspaces
from mcp_server.host.wire import PAGE_CHARACTERS
from mcp_server.vcs import refs
from mcp_server.workspaces import landing_records, verdict
from mcp_server.workspaces.checking.run import Interrupted
from mcp_server.workspaces.landing import holding, publish, queue, stacks
from mcp_server.workspaces.landing_records import Landing

POLL_SECONDS = 0.05


def main(host: Host, activity_id: str, session_id: str) -> int:
    stopping = workers.stop_event()
    landing = landing_records.of_worker(host.db, activity_id)
    assert landing, "a landing is recorded before its worker starts"
    primary = workspaces.primary(host.db, landing.project_id)
    caller = host.worker(session_id, activity_id=activity_id)
    new_round = partial(queue.Round, host, caller, stopping, primary, landing.target)
    print(f"Queued: {landing.branch} ({landing.head[:10]}) onto {landing.target}.")
    for parent in stacks.parents_of(host.db, landing.id)[-1:]:
        verb = "is sent" if landing.route else "lands"
        print(f"It {verb} after its parent, {parent.branch}.")
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(_work, host, landing, stopping, new_round)
        _copy_output(host, landing, working)
        working.result()
    landing = landing_records.get(host.db, landing.id)
    if landing.worker_id != activity_id:
        print(f"It was held, and a person has approved it. It goes on as {landing.worker_id}.")
        return HELD_EXIT_CODE
    if landing.state == "landed" and landing.push:
        _push(host, primary.root, landing)
        landing = landing_records.get(host.db, landing.id)
    if landing.state == "landed":
        holding.lapse_those_for_another_target(host, landing.project_id)
    print(_outcome(host, primary.root, landing))
    if landing.state == "held":
        return HELD_EXIT_CODE
    is_unpushed = landing.push and not landing.pushed
    if landing.state not in ("landed", "passed") or is_unpushed:
        return 1
    return 0


def _push(host: Host, root: Path, landing: Landing) -> None:
    approved_destination = None
    if landing.request_id:
        approved_destination = approvals.get(host.db, landing.request_id).arguments.get("destination")
    try:
        secrets = host.secrets(workspaces.get(host.db, landing.workspace_id), search_afresh=True)
        refusal = publish.push(root, landing, approved_destination, secrets)
    except MoorageError as error:
        refusal = error.message
    reason = refusal
    if refusal:
        reason = f"It was not pushed: {refusal}"
    landing_records.change(host.db, landing.id, pushed=refusal is None, reason=reason)


def _work(host: Host, own: Landing, stopping: threading.Event, new_round: Callable[[], queue.Round]) -> None:
    def while_unfinished() -> Landing | None:
        landing = landing_records.get(host.db, own.id)
        is_mine = landing.worker_id == own.worker_id
        return landing if is_mine and landing.state in landing_records.UNFINISHED else None

    if while_unfinished():
        stacks.await_parent(host, own, stopping)
    with suppress(Interrupted):
        while not stopping.is_set() and (landing := while_unfinished()):
            if landing.is_aside:
                new_round().run_aside(landing)
                continue
            descriptor = locks.acquire(publish.queue_lock(host, own), seconds=POLL_SECONDS)
            if descriptor is None:
                continue
            try:
                if while_unfinished():  # The lock's last holder may have ended it.
                    new_round().run()
            finally:
                locks.release(descriptor)


def _copy_output(host: Host, own: Landing, working: Future[None]) -> None:
    titles_shown = 0
    cursor = 0
    while True:
        is_last_look = working.done()  # Asked first, so that the look below misses no output.
        landing = landing_records.get(host.db, own.id)
        steps = landing.steps if landing.worker_id == own.worker_id else []
        # The last step that was shown may have printed more since.
        for position in range(max(0, titles_shown - 1), len(steps)):
            title, activity_id = steps[position]
            if position == titles_shown:
                print(f"== {title}")
                titles_shown += 1
                cursor = 0
            if activity_id:
                cursor = _print_log(host, activity_id, cursor)
        if is_last_look:
            return
        futures.wait([working], POLL_SECONDS)


def _print_log(host: Host, activity_id: str, cursor: int) -> int:
    """Print what the activity's log has after the cursor. Returns the new cursor."""
    while True:
        page = registry.log(host, activity_id).page(cursor, PAGE_CHARACTERS)
        if page.next_cursor <= cursor:
            return cursor
        print(page.text, end="")
        cursor = page.next_cursor


def _what_landed(landing: Landing) -> str:
    commit = (landing.commit_id or "")[:10]
    if landing_records.adds_nothing(landing):
        ending = ", and was pushed." if landing.pushed else "."
        return f"Nothing to land from {landing.branch}: {landing.target} stays at {commit}{ending}"
    ending = ", and pushed." if landing.pushed else "."
    return f"Landed {landing.branch} on {landing.target} as {commit}{ending}"


def _outcome(host: Host, root: Path, landing: Landing) -> str:
    if landing.state in landing_records.UNFINISHED:
        return "Stopped."
    view = landing_records.observe(host, landing)
    lines = verdict.lines(view)
    if landing.verdict == "passed" and not view.tests and not view.report_problem:
        lines.append(verdict.NO_REPORT)
    if view.reused:
        lines.append("The check did not run again: this very commit has just passed it. --fresh runs it.")
    if landing.state == "held" and landing.route:
        lines.append(f"Held: {landing.branch} has not been pushed yet.")
    elif view.pull_request:
        lines.append(
            f"Pushed {landing.branch}. Its pull request is against {landing.target}: {view.pull_request.url}"
        )
    elif landing.state == "held":
        lines.append(f"Held: {landing.branch} has not landed on {landing.target} yet.")
    elif landing.state == "landed":
        lines.append(_what_landed(landing))
    elif landing.state == "passed":
        lines.append(f"Passed: {landing.branch} on top of {landing.target}.")
    lines += filter(None, [view.note, view.reason])
    lines += [f"  {path}" for path in landing.paths[:100]]
    branch_tip = refs.commit_of(root, f"refs/heads/{landing.branch}")
    if landing.state == "landed" and branch_tip not in (None, landing.head):
        lines.append(f"{landing.branch} has changed since it was queued, and that has not landed.")
    return "\n".join(lines)
