"""The readiness probes. They run in a fork of the keeper, which ends when all of them pass."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp_server.activities.keeper.platforms import signal_group
from mcp_server.activities.keeper.record import Record
from mcp_server.activities.processes import ProcessTable

ATTEMPT_SECONDS = 10


def wait_until_ready(spec: dict[str, Any], record: Record, once: bool) -> bool:
    """The activity's folder is the current one, so it is found even if the state directory is moved."""
    probe = spec["probe"]
    checks: list[Callable[[], bool]] = []
    if "pattern" in probe:
        checks.append(_pattern_seen(os.curdir, probe["pattern"]))
    if spec["is_driver"]:
        checks += _checks_inside(spec)
    elif "ports" in probe:
        checks.append(
            lambda: set(probe["ports"]) <= set(ProcessTable(os.path.dirname(os.getcwd())).sole_ports(record))
        )
    if "url" in probe:
        checks.append(lambda: answers(probe["url"]))
    if "argv" in probe:
        checks.append(lambda: _succeeds(probe["argv"], spec))
    began = time.monotonic()
    while not all(check() for check in checks):
        if once or os.getppid() != int(record["keeper"]):
            return False
        time.sleep(min(0.02 + (time.monotonic() - began) / 30, 2))
    return True


def _checks_inside(spec: dict[str, Any]) -> list[Callable[[], bool]]:
    """A published port accepts a connection even when nothing listens behind it, so the look is from inside."""
    import socket

    from mcp_server.activities.environments import engine

    probe, plan, told = spec["probe"], engine.read(os.curdir, engine.PLAN), set[int]()

    def run(script: str) -> bytes | None:
        report = engine.read(os.curdir, engine.REPORT)
        if report.get("state") != "running":
            return None
        done = engine.open_engine(os.curdir, plan, report, spec["env"]).run_inside(script)
        return None if done.returncode else done.stdout

    def is_listening() -> bool:
        rows = (line.split() for line in (run(engine.LISTENING) or b"").decode().splitlines())
        sockets = [row[1].split(":") for row in rows if row[3:4] == ["0A"]]
        # A cluster's forwarder reaches the pod's loopback. A published port does not reach a container's.
        is_remote = plan["engine"] == "kubernetes"
        reached = {
            int(port, 16)
            for address, port in sockets
            if is_remote or not address.endswith(("7F", "01000000"))
        }
        if hidden := {int(port, 16) for _, port in sockets}.intersection(probe["ports"]) - reached - told:
            told.update(hidden)
            Path(engine.HINT).write_text(
                f"Port {min(hidden)} listens only on the container's loopback. Bind to $HOST, which is 0.0.0.0."
            )
        return reached.issuperset(probe["ports"]) and all(map(accepts, probe["ports"]))

    def accepts(port: int) -> bool:
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    checks = {"ports": is_listening, "inside": lambda: run(engine.in_best_shell(probe["inside"])) is not None}
    return [check for name, check in checks.items() if name in probe]


def _pattern_seen(folder: str, pattern: str) -> Callable[[], bool]:
    from mcp_server.activities.logs.matching import Scan

    scan, seen = Scan(folder, pattern, 0, ended=False, eager=True), False

    def check() -> bool:
        nonlocal seen
        seen = seen or any(scan.hits(ATTEMPT_SECONDS))  # A pattern that hangs ends the probe, as failed.
        return seen

    return check


def answers(url: str) -> bool:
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

    ending: list[bool] = []
    signal.signal(signal.SIGTERM, lambda *_: ending.append(True))
    quiet = subprocess.DEVNULL
    attempt = subprocess.Popen(
        argv, cwd=spec["cwd"], env=spec["env"], stdin=quiet, stdout=quiet, stderr=quiet, process_group=0
    )
    deadline = time.monotonic() + ATTEMPT_SECONDS
    while attempt.poll() is None and not ending and time.monotonic() < deadline:
        time.sleep(0.01)
    signal_group(
        attempt.pid, signal.SIGKILL
    )  # What a try leaves behind would count as the activity's own tree.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if ending:
        os._exit(1)
    return attempt.wait() == 0
