"""The readiness probes. They run in a fork of the keeper, which ends when all of them pass."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from mcp_server.activities.keeper.record import Record
from mcp_server.activities.processes import Survey

ATTEMPT_SECONDS = 10


def wait_until_ready(folder: str, spec: dict[str, Any], record: Record) -> None:
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    probe = spec["probe"]
    checks: list[Callable[[], bool]] = []
    if "pattern" in probe:
        checks.append(_pattern_seen(folder, probe["pattern"]))
    if "ports" in probe:
        checks.append(lambda: set(probe["ports"]) <= set(Survey(os.path.dirname(folder)).ports(record)))
    if "url" in probe:
        checks.append(lambda: _answers(probe["url"]))
    if "argv" in probe:
        checks.append(lambda: _succeeds(probe["argv"], spec))
    began = time.monotonic()
    while not all(check() for check in checks):
        if os.getppid() != int(record["keeper"]):
            raise ProcessLookupError("the keeper has gone")
        time.sleep(min(0.02 + (time.monotonic() - began) / 30, 2))


def _pattern_seen(folder: str, pattern: str) -> Callable[[], bool]:
    from mcp_server.activities.matching import scan

    cursor, seen = 0, False

    def check() -> bool:
        nonlocal cursor, seen
        if not seen:
            signal.alarm(ATTEMPT_SECONDS)  # A pattern that never returns ends the probe, as failed.
            lines, cursor, _ = scan(folder, pattern, cursor, ended=False, room=1)
            signal.alarm(0)
            seen = bool(lines)
        return seen

    return check


def _answers(url: str) -> bool:
    """A status below 400. No proxy is used and no redirect is followed, so nothing leaves the machine."""
    import http.client
    import ssl
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname or "", parts.port or 80, timeout=ATTEMPT_SECONDS)
    if parts.scheme == "https":
        # Development certificates are self-signed, and the socket is already known to be the activity's own.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            parts.hostname or "", parts.port or 443, timeout=ATTEMPT_SECONDS, context=context
        )
    try:
        connection.request("GET", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
        return connection.getresponse().status < 400
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _succeeds(argv: list[str], spec: dict[str, Any]) -> bool:
    import subprocess

    quiet = subprocess.DEVNULL
    try:
        done = subprocess.run(
            argv,
            cwd=spec["cwd"],
            env=spec["env"],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            timeout=ATTEMPT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0
