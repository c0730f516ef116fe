"""A landing's worker. It takes turns with the others at the queue, and copies its own checks' output to its log."""

from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mcp_server.activities import registry, workers
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.wire import PAGE_CHARACTERS
from mcp_server.vcs import refs
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.checking.run import Interrupted
from mcp_server.workspaces.landing import publish, queue
from mcp_server.workspaces.landing_records import Landing

POLL_SECONDS = 0.05


def main(host: Host, activity_id: str, session_id: str) -> int:
    stopping, landing = workers.stop_event(), landing_records.get(host.db, activity_id)
    primary = workspaces.primary(host.db, landing.project_id)
    turn = queue.Round(
        host, host.worker(session_id, activity_id=activity_id), stopping, primary, landing.target
    )
    print(f"Queued: {landing.branch} ({landing.head[:10]}) onto {landing.target}.")
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(_take_turns, host, landing, turn)
        _copy_output(host, activity_id, working)
        working.result()
    landing = landing_records.get(host.db, activity_id)
    if landing.state == "landed" and landing.push:
        try:
            refusal = publish.push(primary.root, landing)
        except MoorageError as error:
            refusal = error.message
        landing_records.change(
            host.db, landing.id, pushed=refusal is None, reason=refusal and f"It was not pushed: {refusal}"
        )
        landing = landing_records.get(host.db, activity_id)
    print(_outcome(host, primary.root, landing))
    return int(landing.state not in ("landed", "passed") or (landing.push and not landing.pushed))


def _take_turns(host: Host, own: Landing, turn: queue.Round) -> None:
    while (
        not turn.stopping.is_set()
        and landing_records.get(host.db, own.id).state in landing_records.UNFINISHED
    ):
        if (descriptor := locks.acquire(publish.queue_lock(host, own), seconds=POLL_SECONDS)) is None:
            continue
        try:
            with suppress(Interrupted):
                if landing_records.get(host.db, own.id).state in landing_records.UNFINISHED:
                    turn.run()
        finally:
            locks.release(descriptor)


def _copy_output(host: Host, landing_id: str, working: Future[None]) -> None:
    shown, cursor = 0, 0
    while True:
        is_last_look = working.done()
        steps = landing_records.get(host.db, landing_id).steps
        for position in range(max(0, shown - 1), len(steps)):
            title, activity_id = steps[position]
            if position == shown:
                print(f"== {title}")
                shown, cursor = shown + 1, 0
            while (
                page := registry.log(host, activity_id).page(cursor, PAGE_CHARACTERS)
            ).next_cursor > cursor:
                print(page.text, end="")
                cursor = page.next_cursor
        if is_last_look:
            return
        futures.wait([working], POLL_SECONDS)


def _outcome(host: Host, root: Path, landing: Landing) -> str:
    if landing.state in landing_records.UNFINISHED:
        return "Stopped."
    lines = []
    if landing.state == "landed":
        ending = ", and pushed." if landing.pushed else "."
        lines.append(
            f"Landed {landing.branch} on {landing.target} as {(landing.commit_id or '')[:10]}{ending}"
        )
    elif landing.state == "passed":
        lines.append(f"Passed: {landing.branch} on top of {landing.target}.")
    lines += filter(None, [landing_records.note_on(host.db, landing), landing.reason])
    lines += [f"  {path}" for path in landing.paths[:100]]
    branch_tip = refs.commit_of(root, f"refs/heads/{landing.branch}")
    if landing.state == "landed" and branch_tip not in (None, landing.head):
        lines.append(f"{landing.branch} has changed since it was queued, and that has not landed.")
    return "\n".join(lines)
