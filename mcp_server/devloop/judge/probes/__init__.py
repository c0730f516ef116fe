"""Probes: requests that the host makes from the OpenAPI document, and that no case made. See docs/probes.md."""

import http.client
import time

from mcp_server.devloop.judge.openapi import Document
from mcp_server.devloop.judge.probes.exchanges import Exchange, Send
from mcp_server.devloop.judge.probes.findings import Finding, Report


def ask(document: Document, examples: list[Exchange], send: Send, seconds: float) -> Report:
    """Probes a service. `examples` are the requests that the cases made, in their order."""
    report = Report()
    deadline = time.monotonic() + seconds
    asked = set()
    for example in examples:
        operation = document.find(f"{example.method} {example.target}")
        if not operation or operation.name in asked or example.body is None or not example.succeeded:
            continue
        asked.add(operation.name)
        if time.monotonic() > deadline:
            report.not_asked.append(f"{operation.name}: the time ran out")
            continue
        report.requests += 1
        report.questions += 1
        try:
            status = send(example.method, example.target, example.headers, b"{")[0]
        except (OSError, http.client.HTTPException):
            status = 0
        if status == 0 or status >= 500:
            evidence = [f"{operation.method} {operation.url} {{ -> {status or 'no answer'}"]
            problem = "Broken JSON makes the service fail."
            report.findings.append(
                Finding(f"crash:{operation.name}", operation.name, True, problem, evidence)
            )
    return report
