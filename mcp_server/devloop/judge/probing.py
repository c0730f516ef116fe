"""Runs the probes against a port of 127.0.0.1: `python -I probing.py ORDER PATH…`.

It runs as an activity, as `cases.py` does. ORDER is a JSON file that says what to do, and PATH is where to import from.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path


def main(order_path: str, *import_path: str) -> None:
    sys.path[:0] = import_path
    from mcp_server.devloop.judge import cases, probes
    from mcp_server.devloop.judge.openapi import Document
    from mcp_server.devloop.judge.probes.exchanges import Exchange

    order = json.loads(Path(order_path).read_bytes())
    document = Document(json.loads(Path(order["openapi"]).read_bytes()), frozenset(order["accepted"]))
    examples = []
    if Path(order["examples"]).exists():  # A loop with an acceptance command need have no cases.
        examples = [Exchange(**example) for example in json.loads(Path(order["examples"]).read_bytes())]

    def send(
        method: str, target: str, headers: dict[str, str], body: bytes | None
    ) -> tuple[int, dict[str, str], bytes]:
        """The probes quote responses as evidence, so they never see the value of an unlisted field."""
        answer = cases.request(order["port"], order["request_seconds"], method, target, headers, body)
        operation = document.find(f"{method} {target}")
        if operation is None:
            return answer
        seen = cases.Seen()
        shown = cases.to_show(answer, document, operation, seen)
        if not seen.unlisted:
            return answer
        return answer[0], answer[1], json.dumps(shown["json"]).encode()

    report = probes.ask(document, examples, send, order["seconds"])
    print(f"{report.questions} probes, in {report.requests} requests, found {len(report.findings)}.")
    Path(order["report"]).write_text(json.dumps(asdict(report)))


if __name__ == "__main__":
    main(*sys.argv[1:])
