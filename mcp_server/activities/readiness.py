"""The readiness probes. They run in a fork of the keeper, which ends when all of them pass."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp_server.activities.keeper.platforms import TCP_LISTEN, signal_group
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
        checks.append(lambda: _tree_listens_on(probe["ports"], record))
    if "url" in probe:
        checks.append(lambda: answers(probe["url"]))
    if "argv" in probe:
        checks.append(lambda: _succeeds(probe["argv"], spec))
    began = time.monotonic()
    while not all(check() for check in checks):
        has_lost_keeper = os.getppid() != int(record["keeper"])
        if once or has_lost_keeper:
            return False
        time.sleep(min(0.02 + (time.monotonic() - began) / 30, 2))
    return True


def _tree_listens_on(ports: list[int], record: Record) -> bool:
    table = ProcessTable(os.path.dirname(os.getcwd()))
    return set(ports) <= set(table.sole_ports(record))


def _checks_inside(spec: dict[str, Any]) -> list[Callable[[], bool]]:
    """A published port accepts a connection even when nothing listens behind it, so the look is from inside."""
    from mcp_server.activities.environments import engine, open_engine

    probe = spec["probe"]
    plan = engine.read(os.curdir, engine.PLAN)
    hinted_ports: set[int] = set()

    def run_inside(script: str) -> bytes | None:
        """Its output, if it succeeded."""
        report = engine.read(os.curdir, engine.REPORT)
        if report.get("state") != "running":
            return None
        done = open_engine(os.curdir, plan, report, spec["env"]).run_inside(script)
        if done.returncode:
            return None
        return done.stdout

    def is_listening() -> bool:
        listening, beyond_loopback = _listening_ports(run_inside(engine.LISTENING) or b"")
        # A cluster's forwarder reaches the pod's loopback. A published port does not reach a container's.
        reachable = listening if plan["engine"] == "kubernetes" else beyond_loopback
        newly_hidden = listening.intersection(probe["ports"]) - reachable - hinted_ports
        if newly_hidden:
            hinted_ports.update(newly_hidden)
            Path(engine.HINT).write_text(
                f"Port {min(newly_hidden)} listens only on the container's loopback. Bind to $HOST, which is 0.0.0.0."
            )
        return reachable.issuperset(probe["ports"]) and all(map(_accepts, probe["ports"]))

    checks: list[Callable[[], bool]] = []
    if "ports" in probe:
        checks.append(is_listening)
    if "inside" in probe:
        checks.append(lambda: run_inside(engine.in_best_shell(probe["inside"])) is not None)
    return checks


def _listening_ports(socket_table: bytes) -> tuple[set[int], set[int]]:
    """From the lines of /proc/net/tcp: every port that listens, and those that do at more than the loopback."""
    listening = set()
    beyond_loopback = set()
    for line in socket_table.decode().splitlines():
        columns = line.split()
        if len(columns) < 4 or columns[3] != TCP_LISTEN:
            continue
        hex_address, hex_port = columns[1].split(":")
        port = int(hex_port, 16)
        listening.add(port)
        # Each four bytes are written backwards, so these are the endings of 127.x.x.x and of ::1.
        if not hex_address.endswith(("7F", "01000000")):
            beyond_loopback.add(port)
    return listening, beyond_loopback


def _accepts(port: int) -> bool:
    import socket

    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", port)) == 0


def _pattern_seen(folder: str, pattern: str) -> Callable[[], bool]:
    from mcp_server.activities.logs.matching import Scan

    scan = Scan(folder, pattern, 0, ended=False, eager=True)
    has_matched = False

    def check() -> bool:
        nonlocal has_matched
        if not has_matched:
            has_matched = any(scan.hits(ATTEMPT_SECONDS))  # A pattern that hangs ends the probe, as failed.
        return has_matched

    return check


def answers(url: str) -> bool:
    """A status below 400. No proxy is used and no redirect is followed, so nothing leaves the machine."""
    from urllib.parse import urlsplit

    host = urlsplit(url).hostname or ""
    # As for curl and browsers, `localhost` is both loopback addresses, whatever the hosts file says.
    if host == "localhost":
        return _answers_at("127.0.0.1", url) or _answers_at("::1", url)
    return _answers_at(host, url)


def _answers_at(address: str, url: str) -> bool:
    import http.client
    import socket
    import ssl
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname or "", parts.port or 80)
    context = None
    if parts.scheme == "https":
        # Development certificates are self-signed, and the socket is already known to be the activity's own.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection = http.client.HTTPSConnection(parts.hostname or "", parts.port or 443, context=context)
    target = parts.path or "/"
    if parts.query:
        target += f"?{parts.query}"
    try:
        # The socket is made here, so that the request and the TLS handshake still name the URL's host.
        connection.sock = socket.create_connection((address, connection.port), ATTEMPT_SECONDS)
        if context:
            connection.sock = context.wrap_socket(connection.sock, server_hostname=connection.host)
        connection.request("GET", target)
        return connection.getresponse().status < 400
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _succeeds(argv: list[str], spec: dict[str, Any]) -> bool:
    import subprocess

    is_told_to_end = False

    def note_term(*_: object) -> None:
        nonlocal is_told_to_end
        is_told_to_end = True

    signal.signal(signal.SIGTERM, note_term)  # The attempt must be killed before this process ends.
    quiet = subprocess.DEVNULL
    attempt = subprocess.Popen(
        argv, cwd=spec["cwd"], env=spec["env"], stdin=quiet, stdout=quiet, stderr=quiet, process_group=0
    )
    deadline = time.monotonic() + ATTEMPT_SECONDS
    while attempt.poll() is None and not is_told_to_end and time.monotonic() < deadline:
        time.sleep(0.01)
    # What an attempt leaves behind would count as the activity's own tree.
    signal_group(attempt.pid, signal.SIGKILL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if is_told_to_end:
        os._exit(1)
    return attempt.wait() == 0
