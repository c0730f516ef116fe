"""The two jobs in which Moorage's own code calls the service of an L2 run: the cases, and the probes."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mcp_server.activities import keeper
from mcp_server.activities.models import Activity
from mcp_server.base.secrets import MASK, Secrets
from mcp_server.devloop import findings
from mcp_server.devloop.documents import api_reference, spec
from mcp_server.devloop.engine import jobs
from mcp_server.devloop.state import Job, JobKind
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import dumps, excerpt, map_text, printable

SCRIPTS = {"cases": "cases.py", "probes": "probing.py"}
LONGEST_PROBING_SECONDS = 120


def new(loop: Loop, kind: JobKind, serving: Job, service: Activity) -> Job:
    """Its script is given one file, the order, which says all that it needs to know."""
    limits = loop.settings
    job = jobs.new(loop, kind, "", limits.test_timeout_seconds)
    examples = (
        jobs.scratch(loop, serving) / "examples.json"
    )  # They hold tokens, and go when the service does.
    order = {
        "spec": str(loop.folder / spec.PATH),
        "openapi": str(loop.folder / api_reference.PATH) if loop.state.openapi else None,
        "accepted": findings.dismissed_by_a_person(loop.state),
        "port": service.ports[0],
        "request_seconds": limits.request_timeout_seconds,
        "seconds": min(LONGEST_PROBING_SECONDS, limits.test_timeout_seconds / 2),
        "examples": str(examples),
        "report": str(jobs.report_path(loop, job)),
    }
    order_path = jobs.scratch(loop, job) / "order.json"
    for file in (examples, order_path):
        file.parent.mkdir(parents=True, exist_ok=True)
    order_path.write_text(json.dumps(order))
    script = Path(__file__).parents[1] / "judge" / SCRIPTS[kind]
    # The script runs isolated (-I), so it is told where Moorage and its libraries are.
    import_path = [keeper.ROOT, *(path for path in sys.path if os.path.isabs(path))]
    job.command = shlex.join([sys.executable, "-IXutf8", *map(str, [script, order_path, *import_path])])
    return job


def report_of(loop: Loop, job: Job, activity: Activity) -> Any:
    """What the script reported, masked and still whole. None if it did not finish."""
    text = None
    if not jobs.ending(job, activity):
        text = read_text(jobs.report_path(loop, job))
    jobs.discard(loop, job)
    if text is None:
        return None
    return masked(loop, json.loads(text))


def masked(loop: Loop, report: Any) -> Any:
    """A report quotes values as JSON, as Python and as a URL write them."""
    spellings = []
    for value in loop.secrets.values:
        spellings += [
            value,
            json.dumps(value)[1:-1],
            json.dumps(value, ensure_ascii=False)[1:-1],
            repr(value)[1:-1],
            quote(value, safe="", errors="replace"),
        ]
    secrets = Secrets.of(spellings)
    return map_text(report, lambda each: printable(_hide_cut_secrets(secrets.hide(each), secrets)))


def _hide_cut_secrets(text: str, secrets: Secrets) -> str:
    """The probes shorten their evidence themselves, with `…`, which may leave the start of a secret before it."""
    if "…" not in text:
        return text
    for value in secrets.values:
        for length in range(len(value) - 1, 2, -1):
            text = text.replace(f"{value[:length]}…", f"{MASK}…")
    return text


def shortened(problem: str) -> str:
    """Without its middle, since it ends with what was expected."""
    if len(problem) <= 1000:
        return problem
    return f"{problem[:600]}…{problem[-399:]}"


def shortened_response(got: dict[str, Any]) -> dict[str, Any]:
    if "text" in got:
        return {"status": got["status"], "text": excerpt(got["text"], 2000)}
    if len(dumps(got)) > 2000:
        return {"status": got["status"], "text": excerpt(dumps(got["json"]), 2000)}
    return got
